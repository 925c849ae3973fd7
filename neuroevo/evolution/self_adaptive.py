"""Plus-selection with a self-adaptive mutation strength."""

import math
from collections.abc import Iterator

import torch

from neuroevo.config.base import InactiveKey
from neuroevo.config.parameters import NonNegative, is_constant
from neuroevo.core.step import Step
from neuroevo.evolution.base import Genes, Members
from neuroevo.evolution.plus_selection import PlusSelection

_SIGMA_FACTOR_RANGE = (1e-6, 1e6)  # prevents underflow to 0 and overflow in long runs


class SelfAdaptive(PlusSelection):
    """Plus-selection in which each member has its own sigma, which mutates first, log-normally."""

    adaptation: NonNegative = 1.0
    """The standard deviation of the change in log sigma, times the square root of the number of weights."""

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield the keys that `sigma` leaves without effect in a run of `steps` steps."""
        yield from super().find_inactive_keys(steps)
        if is_constant(self.sigma, 0):
            yield from self.declare_inactive(["adaptation"], "sigma is 0")

    def _get_max_mutation(self) -> float:
        return super()._get_max_mutation() if is_constant(self.adaptation, 0) else math.inf

    def initialize_genes(self, step: Step) -> Genes:
        """Return a (rows, agents, parents) "sigma_factor" of 1 for the batch of `step`."""
        # A multiple of `sigma`, so that a schedule on `sigma` still acts.
        return {"sigma_factor": step.zeros(step.agents, self.parents) + 1}

    def vary_offspring(self, parents: Members, step: Step) -> Genes:
        """Return the mutated sigma factors of `parents`, and their weights plus noise from `step` of that strength."""
        copies, lineage = self.assign_parents(parents, step)
        weights = copies["weights"]
        members, width = weights.shape[2:]
        rate = step.read(self.adaptation)[..., None] / math.sqrt(width)
        factor = copies["sigma_factor"] * torch.exp(rate * step.normal("sigma", step.agents, members))
        factor = factor.clamp(*_SIGMA_FACTOR_RANGE)
        noise = self.draw_mutations(members, width, step, factor * step.read(self.sigma)[..., None])
        return lineage | {"sigma_factor": factor, "weights": noise.to(weights.dtype).add_(weights)}
