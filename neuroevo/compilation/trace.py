"""A trace: the graph of one step, and where its inputs come from and its outputs go."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from neuroevo.compilation.eager_calls import is_handle
from neuroevo.compilation.graph import StepGraph, TensorSpec, Value
from neuroevo.compilation.recorder import Recorder, get_storage_address
from neuroevo.compilation.state_tree import Path, StateLeaves, flatten_state, format_path, replace_tensors
from neuroevo.config.errors import ContractError


@dataclass
class Trace:
    """A `graph` whose inputs, by position, are `constants`, `schedules` or the state's tensors at `input_paths`."""

    graph: StepGraph
    constants: dict[int, Tensor]
    schedules: dict[int, Callable[[int], Tensor]]
    """The function from the step index to each input that the host builds for every step."""
    input_paths: dict[int, Path]
    modified_inputs: list[int]
    output_paths: list[Path]
    """Where in the state each output goes, except the last, which is the step's result."""
    regions: list[list[range]]
    """For each call of `parallel_map`, the indices of each item's operations."""
    layouts: dict[Value, TensorSpec]
    """The layout of every value that a region reads or computes."""
    eager_periods: set[int]

    def is_valid_at(self, index: int) -> bool:
        """Return whether the graph stands for the step `index`, which it does unless that ends an eager period."""
        return not self.eager_periods or all((index + 1) % period for period in self.eager_periods)

    def is_equivalent(self, other: "Trace") -> bool:
        """Return whether `other` has the same operations, and constants with the same values."""
        if (self.graph.digest, self.input_paths, self.output_paths) != (
            other.graph.digest,
            other.input_paths,
            other.output_paths,
        ):
            return False
        pairs = ((tensor, other.constants[position]) for position, tensor in self.constants.items())
        return all(is_handle(first) or torch.allclose(first, second, 0, 0, equal_nan=True) for first, second in pairs)

    def list_feedback(self) -> list[tuple[int, int]]:
        """Return the position of each output that the next step reads, with the position of that input."""
        input_positions = {path: position for position, path in self.input_paths.items()}
        outputs = enumerate(self.output_paths)
        return [(position, input_positions[path]) for position, path in outputs if path in input_positions]

    def collect_inputs(self, state: dict[str, Any], index: int) -> list[Tensor]:
        """Return the inputs for step `index` of `state`, with the strides that the graph expects."""
        leaves = flatten_state(state).tensors
        tensors = self.constants | {position: build(index) for position, build in self.schedules.items()}
        for position, path in self.input_paths.items():
            spec, tensor = self.graph.inputs[position], leaves.get(path)
            if tensor is None or (tensor.shape, tensor.dtype) != (spec.shape, spec.dtype):
                raise ContractError(f"{format_path(path)} must be restored as {spec.dtype} of shape {spec.shape}")
            tensors[position] = tensor
        return [spec.convert_tensor(tensors[position]) for position, spec in enumerate(self.graph.inputs)]

    def collect_changes(self, inputs: list[Tensor], outputs: list[Tensor]) -> dict[Path, Tensor]:
        """Return by path the state's tensors that a step changed, given its `inputs` afterwards and its `outputs`."""
        modified = {self.input_paths[position]: inputs[position] for position in self.modified_inputs}
        return modified | dict(zip(self.output_paths, outputs, strict=False))


def trace_step(
    run_step: Callable[[], Tensor], state: dict[str, Any], *, with_regions: bool
) -> tuple[Tensor, Trace | str]:
    """Call `run_step`, which updates `state`. Return its result, and its trace or why a replay would differ."""
    # One tensor may be stored at two paths that later diverge, so each path gets an object of its own.
    tensors = flatten_state(state).tensors
    replace_tensors(state, {path: tensor.detach() for path, tensor in tensors.items() if type(tensor) is Tensor})
    del tensors
    before, recorder = flatten_state(state), Recorder(with_regions=with_regions)
    with recorder.record_operations():
        result = run_step()
    after = flatten_state(state)
    outputs = {path: tensor for path, tensor in after.tensors.items() if tensor is not before.tensors.get(path)}
    output_values = [recorder.get_value(tensor) for tensor in (*outputs.values(), result)]
    paths = {id(tensor): path for path, tensor in before.tensors.items()}
    if reason := recorder.rejection or _compare_leaves(before, after) or _check_side_effects(recorder, paths, after):
        return result, reason
    if recorder.has_other_live_tensors([*outputs.values(), result]):
        return result, "stores a tensor outside `state`"

    inputs = list(recorder.inputs.items())
    input_paths = {index: paths[id(tensor)] for index, (_, tensor) in enumerate(inputs) if id(tensor) in paths}
    schedules = {
        index: recorder.schedules[value] for index, (value, _) in enumerate(inputs) if value in recorder.schedules
    }
    constants = {index: tensor for index, (_, tensor) in enumerate(inputs) if index not in input_paths | schedules}
    modified = [index for index in input_paths if get_storage_address(inputs[index][1]) in recorder.modified_storages]
    # An output is the next step's input, so it gets the layout of the tensor that it replaces.
    layouts = [*(before.tensors[path] for path in outputs), result]
    graph = StepGraph(
        [TensorSpec.from_tensor(value, tensor) for value, tensor in inputs],
        recorder.operations,
        [TensorSpec.from_tensor(value, tensor) for value, tensor in zip(output_values, layouts, strict=True)],
    )
    return result, Trace(
        graph,
        constants,
        schedules,
        input_paths,
        modified,
        list(outputs),
        recorder.regions,
        recorder.layouts,
        recorder.eager_periods,
    )


def _compare_leaves(before: StateLeaves, after: StateLeaves) -> str | None:
    """Return how the state changed in anything but the content of its tensors, or None if it did not."""
    if paths := before.tensors.keys() ^ after.tensors.keys():
        return f"adds or removes the tensor {min(map(format_path, paths))}"
    for path in before.python_values | after.python_values:
        if before.python_values.get(path) != after.python_values.get(path):
            return f"changes, or may change, the Python value {format_path(path)}"
    for path, old in before.tensors.items():
        new = after.tensors[path]
        if (old.shape, old.dtype, old.device) != (new.shape, new.dtype, new.device):
            return f"changes the shape or dtype of {format_path(path)}"
    return None


def _check_side_effects(recorder: Recorder, paths: dict[int, Path], after: StateLeaves) -> str | None:
    """Return which in-place change of an input a replay would not repeat, since it gives each path its own memory.

    `paths` locates the state's tensors before the step by their ids, and `after` is the state after it.
    """
    input_counts = Counter(map(get_storage_address, recorder.inputs.values()))
    path_counts = Counter(map(get_storage_address, after.tensors.values()))
    has_sharing = max(path_counts.values(), default=0) > 1
    for tensor in recorder.inputs.values():
        if (address := get_storage_address(tensor)) not in recorder.modified_storages:
            continue
        if (path := paths.get(id(tensor))) is None:
            return "modifies a tensor that is not in `state`"
        next_address = get_storage_address(after.tensors[path])
        # A tensor that moves here from another path may be a shared one at a later step.
        may_receive_shared = has_sharing and next_address != address and next_address in input_counts
        if max(input_counts[address], path_counts[address], path_counts[next_address]) > 1 or may_receive_shared:
            return f"modifies {format_path(path)}, which shares its memory with another tensor"
    return None
