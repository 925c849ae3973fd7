"""A history with several values at each step, which may differ by agent."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.core.step import Step
from neuroevo.games.history import History


class VectorHistory(History):
    """Some values per row, agent and step, after the (rows, agents or 1, initial, values) `first_values`.

    A window is the values of `memory + 1` consecutive steps, flattened by step. Only the last `horizon` windows are
    kept, or all for the length of the run of `step` if that is None.
    """

    def __init__(
        self, first_values: Float[Tensor, "rows agents initial values"], memory: int, horizon: int | None, step: Step
    ) -> None:
        self._horizon = horizon
        super().__init__(first_values.transpose(1, 2), memory, step)  # `values` is a ring buffer along the steps

    def append(self, value: Float[Tensor, "rows agents values"], step: Step) -> None:
        """Record the (rows, agents or 1, values) `value` of `step`."""
        self.values.index_copy_(1, self.get_length(step) % self.values.shape[1], value.unsqueeze(1))

    def _count_stored_steps(self, step: Step) -> int:
        return count_stored_steps(self._initial_length, self._memory, self._horizon, step.buffer_steps)

    def _gather_windows(self, starts: Int[Tensor, "..."]) -> Float[Tensor, "rows #agents cases window"]:
        rows, length, agents, value_count = self.values.shape
        row, agent, lag = (torch.arange(count, device=starts.device) for count in (rows, agents, self._memory + 1))
        steps = row.view(-1, 1, 1, 1) * length + (starts[..., None] + lag) % length
        indices = steps * agents + agent.view(-1, 1, 1)
        return self.values.view(-1, value_count).index_select(0, indices.flatten()).view(*indices.shape[:3], -1)


def count_stored_steps(initial_length: int, memory: int, horizon: int | None, steps: int) -> int:
    """Return the length of a VectorHistory with `initial_length`, `memory` and `horizon` in a run of `steps` steps."""
    if horizon is None:
        return initial_length + (1 << steps.bit_length())  # rounded up, so that similar runs share a compiled step
    return max(initial_length, memory + horizon)
