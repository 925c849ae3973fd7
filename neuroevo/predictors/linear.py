"""Linear autoregression with an evolving number of lags."""

from typing import ClassVar

import torch
from torch import Tensor

from neuroevo.config.parameters import InitialWidth
from neuroevo.core.step import Step
from neuroevo.predictors.base import Inputs, Outputs, Predictor, Weights, draw_uniform_weights


class Linear(Predictor):
    """A constant plus the weighted latest inputs.

    The weights are one coefficient for each input, the constant (in the inputs' units), and the number of lags in use.
    """

    absolute: bool = True
    """Forecast the absolute value of the sum."""
    width: InitialWidth = 1.0
    """Initial coefficients are uniform on -width..width."""

    max_memory: ClassVar[int | None] = 10_000  # the lag masks have memory^2 elements

    def count_weights(self, memory: int) -> int:
        """Return `memory` coefficients plus the constant and the lag count."""
        return memory + 2

    def initialize_weights(self, members: int, memory: int, step: Step) -> Weights:
        """Return uniform coefficients, and a lag count from 1 to `memory`, for `members` members per agent."""
        weights = draw_uniform_weights(members, self.count_weights(memory), step.read(self.width), step)
        weights[..., -1] = step.integers("first lags", memory, step.agents, members) + 1
        return weights

    def repair_offspring(self, parents: Tensor, offspring: Tensor, memory: int, step: Step) -> None:
        """Set each lag count in `offspring` to that in `parents` plus -1, 0 or 1, within 1..`memory`."""
        lag_change = step.integers("lags", 3, *parents.shape[1:3]) - 1
        offspring[..., -1] = (parents[..., -1] + lag_change).clamp_(1, memory)

    def compute_outputs(self, weights: Weights, inputs: Inputs, scale: float) -> Outputs:
        """Return the constant plus the weighted lags of `inputs`, divided by `scale`, for each member of `weights`."""
        rows, agents, members, weight_count = weights.shape
        lags = torch.arange(weight_count - 2, -2, -1, device=weights.device)
        lag_masks = (lags <= lags[:, None]).flip(0)[1:].to(weights.dtype)  # row n keeps n lags and the constant
        lag_counts = weights[..., -1].long().reshape(-1)
        masked_weights = lag_masks.index_select(0, lag_counts).view(weights.shape).mul_(weights)
        cases = torch.cat([inputs, inputs.new_ones(*inputs.shape[:3], 1), inputs.new_zeros(*inputs.shape[:3], 1)], 3)
        # Agents who share their inputs share one bmm entry.
        sums = torch.bmm(cases.flatten(0, 1) / scale, masked_weights.view(rows * inputs.shape[1], -1, weight_count).mT)
        sums = sums.abs_() if self.absolute else sums
        return sums.mT.reshape(rows, agents, members, -1)
