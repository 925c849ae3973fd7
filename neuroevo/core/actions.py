"""Discrete actions from a predictor's vector of scores."""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.config.errors import ContractError
from neuroevo.config.parameters import Numeric, get_value_range, is_constant
from neuroevo.core.step import Step


def choose_actions(
    scores: Float[Tensor, "rows agents *cases actions"], step: Step, temperature: Numeric = 0.0
) -> Int[Tensor, "rows agents *cases"]:
    """Return an index into the last axis of `scores`, sampled at `step` from the softmax of scores / `temperature`.

    At a temperature of 0 it is the argmax, with ties broken at random. A NaN score ranks last.
    """
    if scores.ndim < 3 or scores.shape[:2] != (step.rows, step.agents):
        expected = f"(rows={step.rows}, agents={step.agents}, ..., actions), not {tuple(scores.shape)}"
        raise ContractError(f"the scores of choose_actions must have shape {expected}. Define count_outputs")
    if get_value_range(temperature)[0] < 0:
        raise ContractError(f"temperature={temperature} in choose_actions: must be at least 0")
    # Agents come last in the draw, so that padded cases do not shift the draws of the others.
    uniform = step.uniform("actions", *scores.shape[2:], step.agents).movedim(-1, 1)
    if not is_constant(temperature, 0):
        gumbel = -(-uniform.log()).log()  # the argmax of scores plus Gumbel noise follows their softmax
        scores = scores + gumbel * step.read(temperature)[(..., *[None] * (scores.ndim - 2))]
    scores = scores.nan_to_num(-math.inf)
    return torch.where(scores == scores.amax(-1, keepdim=True), uniform, 0).argmax(-1)
