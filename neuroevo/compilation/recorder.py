"""Records the torch operators that a step calls, while they run on real tensors.

torch's own tracer, make_fx, takes seconds to import and a millisecond for each operator. This one is fast enough to
run for every chunk, so the cache of compiled steps can be keyed by the operations themselves.
"""

import gc
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from neuroevo.compilation import eager_calls
from neuroevo.compilation.graph import Operation, TensorSpec, Value, list_results
from neuroevo.core.tracing import active_tracer

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_UNDISPATCHED_READS = {
    "tolist", "numpy", "__array__", "__repr__", "__format__", "__dlpack__", "data_ptr", "untyped_storage",
    "__reduce_ex__", "__deepcopy__", "apply_", "map_", "__set__", "tensor_split",
}  # fmt: skip
_LIST_READERS = {"tensor", "as_tensor", "asarray", "new_tensor", "new"}
_HOST_READ = "reads a tensor's value on the host"


class Recorder(TorchDispatchMode):
    """Collects `operations`. Every tensor that they read but did not create is one of the `inputs`.

    `with_regions` also notes which operations belong to each item of a `parallel_map`.
    """

    def __init__(self, *, with_regions: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.inputs: dict[Value, Tensor] = {}
        self.operations: list[Operation] = []
        self.schedules: dict[Value, Callable[[int], Tensor]] = {}
        """The function from the step index to each input that the host rebuilds at every step."""
        self.modified_storages: set[int] = set()
        """The storage address of each input that an operation has changed in place."""
        self.eager_periods: set[int] = set()
        self.rejection: str | None = None
        """What the step first did that a replay would not repeat."""
        # By address. The weak reference keeps the address from being reused, but not the tensor's memory.
        self._values: dict[int, tuple[Value, Any]] = {}
        self._numbers = itertools.count()
        self._with_regions = with_regions
        self.regions: list[list[range]] = []
        self.layouts: dict[Value, TensorSpec] = {}
        self._region_values: set[Value] | None = None
        self._external_storages: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise the first call imports Dynamo

    @contextmanager
    def record_operations(self) -> Iterator[None]:
        """Return a context in which this thread's operators are recorded."""
        token = active_tracer.set(self)
        try:
            with _HostReadDetector(), self:
                yield
        finally:
            active_tracer.reset(token)

    def reject_step(self, reason: str) -> None:
        """Mark the step as one that must run eagerly, because it does what `reason` says."""
        self.rejection = self.rejection or reason

    def add_host_input(self, build: Callable[[int], Tensor], index: int, *, is_constant: bool) -> Tensor:
        """Return `build(index)` as an input of its own. Unless `is_constant`, it is rebuilt for each step index."""
        with _suspend_recording():
            tensor = build(index).detach()  # equal parameters may share a cached tensor, but must not share an input
        if not is_constant:
            self.schedules[self.get_value(tensor)] = build
        self.get_value(tensor)
        return tensor

    def add_eager_period(self, period: int) -> None:
        """Note that the last of every `period` steps differs from the recorded one, and must run eagerly."""
        self.eager_periods.add(period)

    def add_eager_call(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Return `function(*tensors)`, recorded as one call that every replay repeats."""
        with _suspend_recording():
            result, handle = function(*tensors).contiguous(), eager_calls.register_function(function)
            arguments = self._encode_argument([handle, tensors, result.shape, result.dtype])
            self.operations.append(Operation(eager_calls.OPERATOR_NAME, arguments, {}, [self._add_result(result)]))
        return result

    def add_parallel_calls[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `function(item)` for each of `items`, which a replay may compute concurrently."""
        if not self._with_regions or self._region_values is not None or not items:
            return list(map(function, items))
        results, regions = [], []
        for item in items:
            start, self._region_values, self._external_storages = len(self.operations), set(), set()
            results.append(function(item))
            regions.append(range(start, len(self.operations)))
        self._region_values, self._external_storages = None, set()
        self.regions.append(regions)
        return results

    def get_value(self, tensor: Tensor) -> Value:
        """Return the value of `tensor` in the graph. An unknown tensor becomes an input."""
        if entry := self._values.get(tensor._cdata):
            return entry[0]
        if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
            self.reject_step("uses a sparse tensor or a subclass of Tensor")
        value = self._assign_value(tensor)
        self.inputs[value] = tensor
        return value

    def has_other_live_tensors(self, expected: Iterable[Tensor]) -> bool:
        """Return whether a tensor that the step created still exists, apart from the `expected` ones."""
        addresses = self._values.keys() - {tensor._cdata for tensor in (*expected, *self.inputs.values())}
        if all(self._values[address][1].expired() for address in addresses):
            return False
        gc.collect()
        return not all(self._values[address][1].expired() for address in addresses)

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # The parts of a composite operator, such as `item`, show what it does. `_op_dk` needs a kernel in C++.
        if torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE):
            with self:
                return operator._op_dk(_COMPOSITE, *args, **kwargs)
        if operator is torch.ops.aten.lift_fresh.default:  # a literal, which the step may go on to modify
            with _suspend_recording():
                is_borrowed = not args[0].untyped_storage().resizable()
            if is_borrowed:
                self.reject_step("shares a tensor's memory with a NumPy array")
                return args[0]
            operator = torch.ops.aten.clone.default
        arguments = self._encode_argument(args)
        options = {name: self._encode_argument(option) for name, option in kwargs.items()}
        self._check_operator(operator, args, kwargs)
        result = operator(*args, **kwargs)
        if not all(isinstance(item, Tensor | None) for item in list_results(result)):
            self.reject_step(_HOST_READ)
        results = [self._add_result(item) if isinstance(item, Tensor) else None for item in list_results(result)]
        self.operations.append(Operation(str(operator), arguments, options, results))
        return result

    def _check_operator(self, operator: Any, args: Any, kwargs: dict[str, Any]) -> None:
        if operator.namespace not in ("aten", "neuroevo"):
            self.reject_step(f"calls the custom operator {operator}")
        if torch.Tag.nondeterministic_seeded in operator.tags:
            self.reject_step(f"draws from torch's global generator ({operator})")
        if torch.Tag.dynamic_output_shape in operator.tags:
            masks = (index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[-1])
            if operator is not torch.ops.aten.index.Tensor or any(masks):
                self.reject_step(f"creates a tensor whose shape depends on values ({operator})")
        if "native_batch_norm" in operator.name() and args[3] is not None and args[5:6] == (True,):
            self.reject_step("updates the running statistics of a batch norm, which its operator does not declare")
        if operator._schema.is_mutable:
            for position, parameter in enumerate(operator._schema.arguments):
                if parameter.alias_info and parameter.alias_info.is_write:
                    written = list_results(args[position] if position < len(args) else kwargs[parameter.name])
                    addresses = set(map(get_storage_address, written))
                    if addresses & self._external_storages:
                        self.reject_step("modifies the inputs or the stored tensors of a society in place")
                    self.modified_storages |= addresses.intersection(map(get_storage_address, self.inputs.values()))

    def _encode_argument(self, argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [self._encode_argument(item) for item in argument]
        if not isinstance(argument, Tensor):
            return argument
        value = self.get_value(argument)
        if self._region_values is not None and value not in self._region_values:
            self.layouts[value] = TensorSpec.from_tensor(value, argument)
            self._external_storages.add(get_storage_address(argument))
        return value

    def _add_result(self, tensor: Tensor) -> Value:
        value = self._assign_value(tensor)
        if self._region_values is not None:
            self._region_values.add(value)
            self.layouts[value] = TensorSpec.from_tensor(value, tensor)
        return value

    def _assign_value(self, tensor: Tensor) -> Value:
        value = Value(next(self._numbers))
        self._values[tensor._cdata] = value, torch._C._WeakTensorRef(tensor)  # type: ignore[attr-defined]
        return value


def get_storage_address(tensor: Tensor) -> int:
    """Return a number that `tensor` shares with its views, and with no other existing tensor."""
    return int(torch._C._storage_address(tensor))  # type: ignore[attr-defined]


class _HostReadDetector(TorchFunctionMode):
    """Rejects the step for methods that access a tensor's memory without calling an operator."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        # The tensors in a list of data or of indices are read one by one, without an operator.
        data = (*args, *(kwargs or {}).values()) if name in _LIST_READERS else ()
        if name in ("__getitem__", "__setitem__"):
            data = args[1] if isinstance(args[1], tuple) else args[1:2]
        reads_list = any(isinstance(item, list | tuple) and _contains_tensor(item) for item in data)
        if (reads_list or name in _UNDISPATCHED_READS) and (tracer := active_tracer.get()):
            tracer.reject_step(_HOST_READ)
        return function(*args, **kwargs or {})


def _contains_tensor(data: object) -> bool:
    return isinstance(data, Tensor) or (isinstance(data, list | tuple) and any(map(_contains_tensor, data)))


@contextmanager
def _suspend_recording() -> Iterator[None]:
    token = active_tracer.set(None)
    try:
        with _disable_current_modes():
            yield
    finally:
        active_tracer.reset(token)
