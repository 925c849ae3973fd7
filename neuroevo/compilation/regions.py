"""Compilation of a large step in parts: the independent regions, such as a society's shards, each on its own.

As one function, such a step would fault in fresh pages for all its tensors, and use one core. Its regions mostly have
the same graph, so they share machine code, and the few operations between them are interpreted.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from neuroevo.compilation.graph import GraphFunction, Operation, StepGraph, TensorSpec, Value, list_values
from neuroevo.compilation.trace import Trace
from neuroevo.core.threads import parallel_map


def compile_regions(trace: Trace, compile_graph: Callable[[StepGraph], GraphFunction]) -> GraphFunction:
    """Return a function of the graph of `trace` that runs its regions as `compile_graph` compiles them.

    A state tensor that one region alone reads and replaces is overwritten in place. If each step allocated the whole
    state anew, its memory would go back to the operating system and be faulted in again.
    """
    graph, layouts = trace.graph, trace.layouts
    last_uses = {value: index for index, operation in enumerate(graph.operations) for value in operation.list_inputs()}
    last_uses |= {spec.value: len(graph.operations) for spec in graph.outputs}
    predecessors = {graph.outputs[output].value: graph.inputs[index].value for output, index in trace.list_feedback()}
    use_counts = Counter(value for operation in graph.operations for value in operation.list_inputs())
    use_counts.update(spec.value for spec in graph.outputs)
    functions: dict[str, GraphFunction] = {}
    operations, position = list[Operation](), 0
    for siblings in trace.regions:
        calls, arguments, results = [], [], list[Value | None]()
        for indices in siblings:
            region = graph.operations[indices.start : indices.stop]
            defined = dict.fromkeys(value for operation in region for value in operation.results if value)
            inputs = dict.fromkeys(value for item in region for value in item.list_inputs() if value not in defined)
            outputs = [value for value in defined if last_uses.get(value, -1) >= indices.stop]
            part = _renumber_values(StepGraph([layouts[v] for v in inputs], region, [layouts[v] for v in outputs]))
            if part.digest not in functions:
                functions[part.digest] = compile_graph(part)
            own_counts = Counter(value for operation in region for value in operation.list_inputs())
            positions = {value: index for index, value in enumerate(inputs) if own_counts[value] == use_counts[value]}
            targets = [positions.get(predecessors[value]) if value in predecessors else None for value in outputs]
            calls.append(_RegionCall(functions[part.digest], part.inputs, targets))
            arguments.append(list(inputs))
            results += outputs
        operations += graph.operations[position : siblings[0].start]
        operations.append(Operation(_build_parallel_call(calls), arguments, {}, results))
        position = siblings[-1].stop
    return StepGraph(graph.inputs, operations + graph.operations[position:], graph.outputs).run_operations


class _RegionCall(NamedTuple):
    function: GraphFunction
    input_specs: list[TensorSpec]
    targets: list[int | None]
    """For each output, the position of the input that it overwrites, if any."""

    def compute_outputs(self, arguments: list[Tensor]) -> list[Tensor]:
        inputs = [spec.convert_tensor(tensor) for spec, tensor in zip(self.input_specs, arguments, strict=True)]
        outputs = zip(self.function(inputs), self.targets, strict=True)
        return [output if target is None else inputs[target].copy_(output) for output, target in outputs]


def _build_parallel_call(calls: list[_RegionCall]) -> Callable[..., list[Tensor]]:
    def call_regions(*arguments: list[Tensor]) -> list[Tensor]:
        results = parallel_map(lambda index: calls[index].compute_outputs(arguments[index]), range(len(calls)))
        return [output for outputs in results for output in outputs]

    return call_regions


def _renumber_values(graph: StepGraph) -> StepGraph:
    """Return `graph` with its values numbered from 0, so that equal regions have equal digests."""
    results = list_values([operation.results for operation in graph.operations])
    numbers = {value: Value(number) for number, value in enumerate([spec.value for spec in graph.inputs] + results)}

    def renumber_argument(argument: Any) -> Any:
        if isinstance(argument, list):
            return [renumber_argument(item) for item in argument]
        if isinstance(argument, dict):
            return {name: renumber_argument(item) for name, item in argument.items()}
        return numbers[argument] if isinstance(argument, Value) else argument

    return StepGraph(
        [spec._replace(value=numbers[spec.value]) for spec in graph.inputs],
        [Operation(operation.operator, *map(renumber_argument, operation[1:])) for operation in graph.operations],
        [spec._replace(value=numbers[spec.value]) for spec in graph.outputs],
    )
