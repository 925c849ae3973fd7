"""A generational genetic algorithm on real weights."""

import functools
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from jaxtyping import Int
from pydantic import Field, model_validator
from torch import Tensor

from neuroevo.config.base import InactiveKey
from neuroevo.config.errors import ConfigError
from neuroevo.config.fields import Count, Whole
from neuroevo.config.parameters import MAX_MAGNITUDE, Bounds, NonNegative, Numeric, Share, is_constant, is_scalar
from neuroevo.core.noise import FloatTensor, build_noise_table, gather_slices, transform_to_gaussian_
from neuroevo.core.step import Step
from neuroevo.evolution.base import Genes, Losses, Members
from neuroevo.evolution.mutation import GaussianMutation, Mutations
from neuroevo.evolution.operators import compute_blend_shares_, compute_uniform_shares_
from neuroevo.evolution.sampling import draw_uniform_vectors

_MAX_TOURNAMENT_SIZE = 1000


class GeneticAlgorithm(GaussianMutation):
    """Tournament winners cross over in pairs and mutate. Their children replace all parents but the elites."""

    parents: Count = 20
    """The size of the population."""
    sigma: NonNegative = 0.3
    """The standard deviation of a weight's mutation."""
    bound: Annotated[Numeric | None, Bounds(0, above_low=True, allows_none=True)] = MAX_MAGNITUDE
    """The mutation is truncated to -bound..bound, by default never; null means max(1, sigma)."""
    offspring: Count | None = None
    """The offspring of each round; by default parents minus elites. Of more, the best survive."""
    elites: Whole = 1
    """The number of best parents that stay unchanged."""
    tournament_size: Annotated[Count, Field(le=_MAX_TOURNAMENT_SIZE)] = 3
    """Each parent of a pair is the best of this many, drawn with replacement."""
    crossover: Literal["uniform", "blend"] = "uniform"
    """uniform swaps each weight with probability 1/2; blend draws it from around the parents' two."""
    crossover_rate: Share = 0.7
    """The probability that a pair crosses over."""
    alpha: NonNegative = 0.5
    """How far blend crossover reaches beyond each parent, as a share of their distance."""
    mutation_rate: Share = 0.1
    """The probability that each weight mutates."""

    search: ClassVar[Mapping[str, Any]] = {**GaussianMutation.search, "crossover_rate": (0, 1), "mutation_rate": (0, 1)}

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.elites > self.parents or (self.elites == self.parents and self.offspring is None):
            problem = f"={self.elites}: must be below parents={self.parents}, or equal to it if offspring is set"
            raise ConfigError("elites", problem)
        if self.member_count < self.parents:
            problem = f"={self.offspring}: must be at least parents={self.parents} minus elites={self.elites}"
            raise ConfigError("offspring", f"{problem}, or the population would shrink")
        return self

    @property
    def offspring_count(self) -> int:
        """`offspring`, or its default."""
        return self.offspring or self.parents - self.elites

    @property
    def elite_count(self) -> int:
        """`elites`."""
        return self.elites

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield the keys that the operators' choice or rates leave without effect in a run of `steps` steps."""
        # Crossover draws from the noise table too, so its keys act without mutation.
        entries = super().find_inactive_keys(steps)
        yield from (entry for entry in entries if entry.is_error or entry.key not in ("noise", "table_bits"))
        if self.crossover != "blend":
            yield from self.declare_inactive(["alpha"], "it needs crossover=blend", is_error=True)
        if self.parents == 1:
            keys = ["tournament_size", "crossover", "crossover_rate", "alpha"]
            yield from self.declare_inactive(keys, "there is only one parent")
        if is_constant(self.crossover_rate, 0):
            yield from self.declare_inactive(["crossover", "alpha"], "crossover_rate is 0")
        if is_constant(self.sigma, 0):
            yield from self.declare_inactive(["mutation_rate"], "sigma is 0")
        elif is_constant(self.mutation_rate, 0):
            yield from self.declare_inactive(["sigma", "bound"], "mutation_rate is 0")

    def vary_offspring(self, parents: Members, step: Step) -> Genes:
        """Return the children of the tournament winners among `parents`, with draws from `step`."""
        count, pair_count = self.offspring_count, -(-self.offspring_count // 2)
        winners = self._select_winners(parents.loss, 2 * pair_count, step)
        first, second = parents.take(winners)["weights"].chunk(2, 2)
        width, bits = first.shape[3], self.count_table_bits(first.shape[3])
        draws = draw_uniform_vectors("crossover", pair_count, width, bits, step)
        if self.crossover == "blend":
            shares = compute_blend_shares_(draws, step.read(self.alpha))
        else:
            shares = compute_uniform_shares_(draws)
        is_crossed = step.uniform("crossover rate", step.agents, pair_count) < step.read(self.crossover_rate)[..., None]
        shares = shares.mul_(is_crossed[..., None].float()).to(first.dtype)

        weights = self._draw_sparse_mutations(2 * pair_count, width, bits, step).to(first.dtype)
        weights[:, :, :pair_count] += torch.lerp(first, second, shares)  # exact for shares of 0 and 1
        weights[:, :, pair_count:] += torch.lerp(second, first, shares)
        return {"weights": weights[:, :, :count], "parent": winners[..., :count]}

    def _draw_sparse_mutations(self, members: int, width: int, bits: int, step: Step) -> Mutations:
        """Return noise for `members` members of `width` weights at `step`, from a table of 2^`bits` slices."""
        parameters = self.mutation_rate, self.sigma, self.bound
        if bits and all(map(is_scalar, parameters)):
            table = step.build_input(functools.partial(_build_sparse_table, width, bits, step.device), *parameters)
            return gather_slices(table, step.draw_bits("mutation", bits, step.agents, members), width)
        values = step.read(self.mutation_rate), step.read(self.sigma), self.read_bound(step)
        uniform = draw_uniform_vectors("mutation", members, width, bits, step)
        return _transform_to_sparse_gaussian(uniform, *(value[..., None, None] for value in values))

    def _select_winners(self, loss: Losses, count: int, step: Step) -> Int[Tensor, "rows agents count"]:
        """Return the indices of the winners of `count` tournaments among parents with `loss`."""
        entrants = step.integers("tournaments", self.parents, step.agents, count, self.tournament_size)
        best = loss.gather(2, entrants.flatten(2)).view(entrants.shape).argmin(3, keepdim=True)
        # Before the first evaluation each parent has one child, because random winners would only lose diversity.
        in_turn = torch.arange(self.elites, self.elites + count, device=step.device) % self.parents
        return torch.where(loss[..., :1].isinf(), in_turn, entrants.gather(3, best).squeeze(3))


def _transform_to_sparse_gaussian(uniform: FloatTensor, rate: Tensor, sigma: Tensor, bound: Tensor) -> FloatTensor:
    """Return Gaussian noise of `sigma` within `bound` for the central share `rate` of `uniform`, and 0 for the rest."""
    stretched = (uniform - 0.5) / rate
    quantiles = torch.where(stretched.abs() < 0.5, stretched + 0.5, 0.5).clamp_(2**-24, 1 - 2**-24)
    return transform_to_gaussian_(quantiles, sigma, bound)


@functools.lru_cache(maxsize=16)
def _build_sparse_table(
    width: int, bits: int, device: torch.device, rate: float, sigma: float, bound: float | None
) -> FloatTensor:
    """Return the read-only noise table for `width` and `bits` on `device`, with a share `rate` of non-zero entries."""
    uniform = build_noise_table(width, bits, device)
    values = rate, sigma, bound or max(1.0, sigma)
    return _transform_to_sparse_gaussian(uniform, *(uniform.new_full((), value) for value in values))
