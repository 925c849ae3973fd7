"""The (mu, lambda) evolution strategy."""

from typing import Self

from pydantic import model_validator

from neuroevo.config.errors import ConfigError
from neuroevo.config.fields import Count
from neuroevo.evolution.mutation import GaussianMutation

_OFFSPRING_PER_PARENT = 4


class CommaSelection(GaussianMutation):
    """The parents have offspring by Gaussian mutation, and the best offspring replace them."""

    offspring: Count | None = None
    """lambda, the offspring of each round, more than the parents; by default four for each parent."""

    @model_validator(mode="after")
    def _check_offspring(self) -> Self:
        if self.offspring_count <= self.parents:
            problem = f"={self.offspring}: must exceed parents={self.parents}, because only offspring can survive"
            raise ConfigError("offspring", f"{problem}. evolution=plus takes any number")
        return self

    @property
    def offspring_count(self) -> int:
        """`offspring`, or its default."""
        return self.offspring or _OFFSPRING_PER_PARENT * self.parents

    @property
    def elite_count(self) -> int:
        """No parent survives."""
        return 0
