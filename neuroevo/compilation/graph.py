"""A recorded step as plain data, which can be hashed, sent to the compiler's process and interpreted."""

import functools
import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

GraphFunction = Callable[[list[Tensor]], list[Tensor]]
"""Computes a graph's outputs from its inputs, some of which it may modify in place."""


class Value(NamedTuple):
    """A reference to an input of a graph, or to the result of one of its operations."""

    number: int


class TensorSpec(NamedTuple):
    """The layout of the tensor that is the `value` of a graph."""

    value: Value
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def from_tensor(cls, value: Value, tensor: Tensor) -> "TensorSpec":
        """Return the layout of `tensor`, without gaps or overlaps, for `value`."""
        strides, size = [0] * tensor.ndim, 1
        # A broadcast axis has the stride 0, and becomes the outermost.
        for axis in sorted(range(tensor.ndim - 1, -1, -1), key=lambda axis: tensor.stride(axis) or math.inf):
            strides[axis], size = size, size * max(1, tensor.shape[axis])
        if tensor.is_contiguous():
            strides = list(tensor.stride())
        return cls(value, tuple(tensor.shape), tuple(strides), tensor.dtype, tensor.device)

    def create_tensor(self) -> Tensor:
        """Return an uninitialized tensor with this layout."""
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)

    def convert_tensor(self, tensor: Tensor) -> Tensor:
        """Return `tensor`, or a copy if its strides differ from these. Compiled code assumes them without a check."""
        if tensor.stride() == self.strides:
            return tensor
        strides = zip(self.shape, self.strides, tensor.stride(), strict=True)
        is_same = all(size <= 1 or expected == actual for size, expected, actual in strides)
        return tensor if is_same else self.create_tensor().copy_(tensor)


class Operation(NamedTuple):
    """A call of a function, or of a torch `operator` such as "aten.add.Tensor". Values stand for its tensors."""

    operator: str | Callable[..., Any]
    arguments: list[Any]
    options: dict[str, Any]
    results: list[Value | None]

    def list_inputs(self) -> list[Value]:
        """Return the values that the call reads."""
        return list_values([self.arguments, list(self.options.values())])


@dataclass(frozen=True)
class StepGraph:
    """The operations that compute `outputs` from `inputs`. No tensor's content is part of the graph."""

    inputs: list[TensorSpec]
    operations: list[Operation]
    outputs: list[TensorSpec]

    @functools.cached_property
    def digest(self) -> str:
        """A hash of every layout, operator and constant."""
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def run_operations(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return what `interpret` returns for `inputs`, with the strides of `outputs`."""
        return [spec.convert_tensor(output) for spec, output in zip(self.outputs, self.interpret(inputs), strict=True)]

    def interpret(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Return the outputs for `inputs`, by calling each operator in turn. They may have any strides."""
        values = {spec.value: tensor for spec, tensor in zip(self.inputs, inputs, strict=True)}

        def resolve_argument(argument: Any) -> Any:
            if isinstance(argument, list):
                return [resolve_argument(item) for item in argument]
            return values[argument] if isinstance(argument, Value) else argument

        for operation, unused_values in zip(self.operations, self._last_uses, strict=True):
            operator, arguments, options, results = operation
            options = {key: resolve_argument(option) for key, option in options.items()}
            result = (_get_operator(operator) if isinstance(operator, str) else operator)(
                *resolve_argument(arguments), **options
            )
            values.update(zip(results, list_results(result), strict=True))  # type: ignore[arg-type]
            for value in unused_values:
                del values[value]
        return [values[spec.value] for spec in self.outputs]

    @functools.cached_property
    def _last_uses(self) -> list[set[Value]]:
        """For each operation, the values that no later one reads, whose memory can be released."""
        live, last_uses = {spec.value for spec in self.outputs}, []
        for operation in reversed(self.operations):
            last_uses.append(set(operation.list_inputs()) - live)
            live |= last_uses[-1]
        return last_uses[::-1]


def list_results(result: Any) -> Sequence[Any]:
    """Return the `result` of an operator as a sequence, also if it is a single value."""
    return result if isinstance(result, list | tuple) else [result]


def list_values(argument: Any) -> list[Value]:
    """Return the Values in `argument`, at any depth of lists."""
    if isinstance(argument, list):
        return [value for item in argument for value in list_values(item)]
    return [argument] if isinstance(argument, Value) else []


@functools.cache
def _get_operator(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), torch.ops)
