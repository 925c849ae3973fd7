"""`check_predictor`: tests that a user's predictor evaluates each member of a batch on its own, as a pure function."""

import functools
import itertools

import torch
from torch import Tensor

from neuroevo.config.errors import ContractError
from neuroevo.config.parameters import count_listed_agents
from neuroevo.core.rng import CounterRNG, derive_replicate_keys
from neuroevo.core.step import Step
from neuroevo.predictors.base import Inputs, Outputs, Predictor, Scores, Weights

_ROWS, _AGENTS, _MEMBERS, _CASES = 2, 3, 5, 7  # all different, so that swapped axes show
_LAYOUT = "weights are (rows, agents, members, weights), and inputs (rows, agents or 1, cases, memory)"


@torch.inference_mode()
def check_predictor(predictor: Predictor | type[Predictor], inputs: int = 4, outputs: int | None = None) -> None:
    """Raise ContractError for the first rule that `predictor`, an instance or a class, breaks.

    It runs with `inputs` inputs, and a scalar output or a vector of `outputs` values.
    """
    predictor_class = predictor if isinstance(predictor, type) else type(predictor)
    if not issubclass(predictor_class, Predictor):
        raise ContractError(f"{predictor_class.__name__} must be a subclass of neuroevo.Predictor")
    bound = (predictor() if isinstance(predictor, type) else predictor).with_outputs(outputs).create_snapshot(inputs)
    name = predictor_class.__name__
    weights, cases = _draw_arguments(bound, inputs, "cpu")
    check_initial_weights(bound, weights, (*cases.shape[:2], _MEMBERS), inputs)
    if not torch.equal(weights, _draw_arguments(bound, inputs, "cpu")[0]):
        raise ContractError(f"{name}.initialize_weights differs between two equal runs: draw from `step` alone")
    expected = _compute_outputs(bound, weights, cases, "for a batch")
    if not expected.isfinite().all():
        raise ContractError(f"{name}.compute_outputs returns values that are not finite")

    def compare_outputs(expected: Tensor, weights: Tensor, cases: Tensor, condition: str) -> None:
        if not _is_close(_compute_outputs(bound, weights, cases, condition), expected):
            raise ContractError(f"{name} gives other outputs {condition}")

    advice = "a checkpoint holds only the weights and the hidden state of a StatefulPredictor, and no attribute"
    compare_outputs(expected, weights, cases, f"in two equal calls: {advice}")
    for row, agent, member in itertools.product([0, -1], repeat=3):
        index = row, agent, member, None, None, None
        condition = f"when a member runs on its own: {_LAYOUT}"
        compare_outputs(expected[index], weights[index], cases[row, agent, None, None], condition)
    # A hidden state depends on the earlier cases.
    part = slice(0, 1) if bound.state_size else slice(-1, None)
    compare_outputs(expected[:, :, :, part], weights, cases[:, :, part], f"when a case runs on its own: {_LAYOUT}")
    shared = _compute_outputs(bound, weights, cases[:, :1].repeat(1, cases.shape[1], 1, 1), "for a batch")
    compare_outputs(shared, weights, cases[:, :1], f"when the agents share their inputs: {_LAYOUT}")

    scores = bound.score_members(weights, cases, 1.0, _score_outputs)
    if not all(map(_is_close, scores, _score_outputs(expected))):
        raise ContractError(f"{name}.score_members must give the scores of compute_outputs")
    if bound.state_size:
        _check_hidden_state(bound, weights, cases)
    condition = "without values, as on a GPU: make tensors on the weights' device, and read none (no .item(), no `if`)"
    try:
        bound.compute_outputs(*_draw_arguments(bound, inputs, "meta"), 1.0)
    except (RuntimeError, TypeError) as error:
        raise ContractError(f"{name} fails {condition}. The error was: {error}") from error


def check_initial_weights(predictor: Predictor, weights: Tensor, axes: tuple[int, ...], memory: int) -> None:
    """Raise a ContractError unless the initial `weights` of `predictor` for `memory` inputs have the leading `axes`."""
    if weights.shape != (expected := (*axes, predictor.count_weights(memory))) or not weights.is_floating_point():
        shapes = f"(rows, agents, members, count_weights)={expected}, not {tuple(weights.shape)} of {weights.dtype}"
        raise ContractError(f"{type(predictor).__name__}.initialize_weights must return floats of shape {shapes}")


def _draw_arguments(predictor: Predictor, memory: int, device: str) -> tuple[Tensor, Inputs]:
    rng = CounterRNG(derive_replicate_keys(0, range(_ROWS)), torch.device(device))
    step = Step(rng, count_listed_agents(predictor) or _AGENTS, 1)
    return predictor.initialize_weights(_MEMBERS, memory, step), step.uniform("inputs", step.agents, _CASES, memory)


def _compute_outputs(predictor: Predictor, weights: Weights, inputs: Inputs, condition: str) -> Outputs:
    """Return the outputs of `predictor`, after a check of their shape and that its arguments are unchanged."""
    name, weights_copy, inputs_copy = type(predictor).__name__, weights.clone(), inputs.clone()
    try:
        outputs = predictor.compute_outputs(weights_copy, inputs_copy, 1.0)
    except (RuntimeError, IndexError) as error:
        raise ContractError(f"{name} fails {condition}. The error was: {error}") from error
    if outputs.shape != (expected := (*weights.shape[:3], inputs.shape[2], *predictor.output_shape)):
        shapes = f"(rows, agents, members, cases, *output_shape)={expected}, not {tuple(outputs.shape)}"
        raise ContractError(f"{name} must return outputs of shape {shapes}")
    if not (torch.equal(weights, weights_copy) and torch.equal(inputs, inputs_copy)):
        raise ContractError(f"{name} must not modify its weights or inputs")
    return outputs


def _check_hidden_state(predictor: Predictor, weights: Weights, inputs: Inputs) -> None:
    label, state = (
        f"{type(predictor).__name__}.advance_state",
        weights.new_zeros(*weights.shape[:3], _CASES, predictor.state_size),
    )
    advance = functools.partial(predictor.advance_state, weights, scale=1.0)
    next_state = advance(inputs, state)[1]
    if next_state.shape != state.shape:
        shapes = f"(rows, agents, members, cases, state_size)={tuple(state.shape)}, not {tuple(next_state.shape)}"
        raise ContractError(f"{label} must return a state of shape {shapes}")
    if state.any() or not next_state.any():
        raise ContractError(f"{label} must return the new state, and leave its argument unchanged")
    if not _is_close(advance(inputs[:, :, -1:], state[:, :, :, -1:])[1], next_state[:, :, :, -1:]):
        raise ContractError(f"{label} must treat each case as one step of its own sequence")


def _score_outputs(outputs: Tensor) -> Scores:
    return outputs.square().flatten(3).sum(3), outputs[:, :, :, -1]


def _is_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5)
