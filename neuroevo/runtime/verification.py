"""The checks that a recorded step stands for every step of every run, and that its fast form gives the eager values."""

import random
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from neuroevo.compilation.errors import CompileError, IneligibleStepError
from neuroevo.compilation.graph import GraphFunction
from neuroevo.compilation.state_tree import flatten_state, format_path
from neuroevo.compilation.trace import Trace
from neuroevo.core.global_rng import seed_global_generators
from neuroevo.runtime.step_executors import RECORDED_STEP, EagerExecutor

_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 3e-4, 1e-5
# Rounding sometimes reverses a near tie, which changes a few values completely. A fault does so at every step.
_MAX_MISMATCH_SHARE = 0.02
_REQUIRED_MATCHES, _MAX_COMPARED_STEPS = 2, 6
_BLOCK_ELEMENTS, _SAMPLE_ELEMENTS = 2**18, 2**10


def record_probe(probe: EagerExecutor) -> Trace:
    """Play the first steps of the new run `probe`, and return their trace.

    Raises IneligibleStepError if two consecutive steps differ in their operations or constants.
    """
    first_metrics = probe.play_step(0)
    with seed_global_generators(0):
        first, second = (probe.record_step(index, first_metrics)[1] for index in (RECORDED_STEP, RECORDED_STEP + 1))
        next_draws = random.random(), np.random.random()
    with seed_global_generators(0):
        if next_draws != (random.random(), np.random.random()):
            raise IneligibleStepError("its step draws from the global generator of Python or NumPy")
    if not first.is_equivalent(second):
        raise IneligibleStepError("its step depends on a Python value that changes outside `state`")
    return second


def verify_function(function: GraphFunction, trace: Trace, probe: EagerExecutor) -> None:
    """Raise CompileError unless `function` gives the next eager steps of `probe`, each from the same state.

    `trace` is what `record_probe` returned for `probe`.
    """
    first_index, matches = RECORDED_STEP + 2, Counter[str]()
    for index in range(first_index, min(first_index + _MAX_COMPARED_STEPS, probe.step.total)):
        if not trace.is_valid_at(index):
            probe.play_step(index)
            continue
        matches.update({name: int(is_match) for name, is_match in _compare_step(function, trace, probe, index).items()})
        if min(matches.values()) >= _REQUIRED_MATCHES:
            return
    name = min(matches, key=matches.__getitem__)
    raise CompileError(f"the fast executor's first steps differ from the eager ones in {name}")


def _compare_step(function: GraphFunction, trace: Trace, probe: EagerExecutor, index: int) -> dict[str, bool]:
    """Run step `index` both ways, and return for each metric and changed tensor whether the two agree."""
    inputs = trace.collect_inputs(probe.state, index)
    previous = {path: inputs[position] for position, path in trace.input_paths.items()}
    for position in {*trace.modified_inputs, *(position for _, position in trace.list_feedback())}:
        inputs[position] = inputs[position].clone()  # `function` may overwrite it
    for position in trace.modified_inputs:
        previous[trace.input_paths[position]] = inputs[position].clone()
    try:
        outputs = function(inputs)
    except RuntimeError as error:
        raise CompileError(f"the fast executor failed: {str(error)[:500]}") from error
    for output, spec in zip(outputs, trace.graph.outputs, strict=True):
        if (output.shape, output.dtype) != (spec.shape, spec.dtype):
            raise CompileError(f"the fast executor returns {output.dtype} of shape {output.shape} for {spec}")
    changes = trace.collect_changes(inputs, outputs)
    metrics, state = probe.play_step(index), flatten_state(probe.state).tensors
    matches = {format_path(path): _is_match(changes[path], state[path], previous.get(path)) for path in changes}
    values = outputs[-1].split([metrics[name].numel() for name in sorted(metrics)])
    for name, actual in zip(sorted(metrics), values, strict=True):
        matches[f"the metric {name!r}"] = _is_match(actual, metrics[name].float(), None)
    return matches


def _is_match(actual: Tensor, expected: Tensor, previous: Tensor | None) -> bool:
    """Return whether `actual` equals `expected` to rounding in nearly all the elements that differ from `previous`."""
    mismatch_count = changed_count = 0
    tensors = actual, expected, expected if previous is None else previous
    for new, reference, old in zip(*(tensor.flatten().split(_BLOCK_ELEMENTS) for tensor in tensors), strict=True):
        if reference.is_floating_point() and reference.numel():
            sample = reference[:: -(-len(reference) // _SAMPLE_ELEMENTS)].nan_to_num(0, 0, 0)
            tolerance = _ABSOLUTE_TOLERANCE + _RELATIVE_TOLERANCE * float(sample.abs().median())
            is_close = torch.isclose(new, reference, _RELATIVE_TOLERANCE, tolerance, equal_nan=True)
        else:
            is_close = new == reference
        mismatch_count += int(is_close.logical_not().count_nonzero())
        changed_count += reference.numel() if previous is None else int((reference != old).count_nonzero())
    return mismatch_count <= _MAX_MISMATCH_SHARE * changed_count
