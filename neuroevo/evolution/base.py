"""The base class of evolutionary algorithms, which define variation and survivor selection."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import torch
from jaxtyping import Float, Int
from pydantic import Field
from torch import Tensor

from neuroevo.config.base import PolymorphicConfig
from neuroevo.config.errors import ContractError
from neuroevo.config.fields import Count
from neuroevo.core.step import Step

MAX_GENERATIONS = 100_000
Generations = Annotated[Count, Field(le=MAX_GENERATIONS)]
Genes = dict[str, Tensor]
"""What members inherit, by name. Each tensor is (rows, agents, members, ...), and "weights" is always present."""
AlgorithmState = dict[str, Tensor]
"""What an algorithm keeps for each population, by name. Each tensor is (rows, agents, ...)."""
Losses = Float[Tensor, "rows agents members"]
Survivors = Int[Tensor, "rows agents survivors"]
"""Indices of members, best first."""


class _ReadOnlyState(AlgorithmState):
    """A copy of an algorithm's state that rejects assignment, which would be lost."""

    def __setitem__(self, name: str, value: Tensor) -> None:
        raise ContractError(f"state[{name!r}] cannot be assigned: return the new value from update_state")

    def update(self, *args: Any, **values: Tensor) -> None:
        for name, value in dict(*args, **values).items():
            self[name] = value


class Members(Mapping[str, Tensor]):
    """What an evolution's methods receive: a mapping from gene names to (rows, agents, members, ...) tensors.

    "weights" is always present. `state` is the algorithm's state by name, which is read-only.
    """

    def __init__(
        self,
        genes: Genes,
        loss: Losses,
        state: AlgorithmState,
        indices: Survivors | None = None,
        ranking: Survivors | None = None,
    ) -> None:
        """Hold the `genes` and `loss` of the members at `indices`, or of all. A gene is gathered when first read.

        `ranking` is what `select_survivors` returned, in `update_state`.
        """
        self._genes, self._loss, self._indices, self._gathered = genes, loss, indices, Genes()
        self.state, self._ranking = _ReadOnlyState(state), ranking

    @property
    def loss(self) -> Losses:
        """The (rows, agents, members) loss: infinite before the first selection, and where it was not finite."""
        return self._loss if self._indices is None else self._loss.gather(2, self._indices)

    @property
    def ranking(self) -> Survivors:
        """The indices that `select_survivors` returned for these members."""
        if self._ranking is None:
            raise ContractError("only the members of update_state have a ranking. The parents are already best first")
        return self._ranking

    def take(self, indices: Int[Tensor, "rows agents count"]) -> "Members":
        """Return the members at the (rows, agents, count) `indices`."""
        sources = indices if self._indices is None else self._indices.gather(2, indices)
        return Members(self._genes, self._loss, self.state, sources)

    def take_in_turn(self, count: int) -> "Members":
        """Return `count` members: these in order, repeated as often as necessary."""
        weights = self._genes["weights"]
        if count == (own_count := (weights if self._indices is None else self._indices).shape[2]):
            return self
        return self.take((torch.arange(count, device=weights.device) % own_count).expand(*weights.shape[:2], -1))

    def __getitem__(self, name: str) -> Tensor:
        if self._indices is not None and name not in self._gathered:
            self._gathered |= gather_genes({name: self._genes[name]}, self._indices)
        return (self._genes if self._indices is None else self._gathered)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._genes)

    def __len__(self) -> int:
        return len(self._genes)

    def __or__(self, changes: Genes) -> Genes:
        return {**self, **changes}


class Evolution(PolymorphicConfig):
    """An evolutionary algorithm. A subclass must define `select_survivors`, and `vary_offspring` to have offspring.

    The members of a generation are the best `elite_count` parents, then `offspring_count` offspring. Selection keeps
    `parents` of them. See docs/extending.md.

    Each agent of each row has one population. Keep what changes in genes or in the state, never in attributes.
    """

    parents: Count = 10
    """K, the predictors that each agent keeps."""

    search: ClassVar[Mapping[str, Any]] = {"parents": (2, 20)}
    """The fields that a calibration searches by default, with their ranges."""

    @property
    def offspring_count(self) -> int:
        """The offspring per population and round: a subclass's `offspring`, or else one for each parent."""
        count: int | None = getattr(self, "offspring", None)
        if count is not None:
            return count
        return 0 if type(self).vary_offspring is Evolution.vary_offspring else self.parents

    @property
    def elite_count(self) -> int:
        """The number of parents that compete with the offspring: by default all."""
        return self.parents

    @property
    def member_count(self) -> int:
        """The number of members that are evaluated in each round."""
        return self.elite_count + self.offspring_count

    @property
    def has_common_parent(self) -> bool:
        """Whether all members of a generation inherit from one parent, so that an inherited loss changes no rank."""
        return self.parents == 1 and not self.elite_count

    @property
    def rounds(self) -> int:
        """The number of rounds of variation and selection in one step."""
        return 1

    def resolve_sizes(self, weight_count: int) -> Self:
        """Return a copy in which the defaults that depend on a member's `weight_count` are set."""
        return self

    def estimate_state_size(self, weight_count: int) -> int:
        """Return about how many elements one population's state has for `weight_count`, for the memory check."""
        return 0

    def initialize_genes(self, step: Step) -> Genes:
        """Return the initial genes other than "weights", each (rows, agents, parents, ...) for the batch of `step`."""
        return {}

    def initialize_state(self, weights: Float[Tensor, "rows agents parents weights"], step: Step) -> AlgorithmState:
        """Return the initial state, each tensor (rows, agents, ...), given the first parents' `weights` at `step`."""
        return {}

    def vary_offspring(self, parents: Members, step: Step) -> Genes:
        """Return the offspring's genes, each (rows, agents, offspring, ...), given the `parents`, best first.

        A gene other than "weights" that is left out is copied from the offspring's parent. That is the one at the
        (rows, agents, offspring) indices under "parent", or else offspring i has parent i modulo `parents`.
        Random draws come from `step`.
        """
        return {}

    @abstractmethod
    def select_survivors(self, loss: Losses, step: Step) -> Survivors:
        """Return the indices of the survivors, best first, given the (rows, agents, members) `loss` at `step`.

        The shape is (rows, agents, parents), or that of `loss` to rank all members. Without offspring all survive,
        and (rows, agents, 1) suffices.
        """

    def update_state(self, members: Members, step: Step) -> AlgorithmState:
        """Return the entries of the state that change after the evaluation of all `members` at `step`."""
        return {}


def select_lowest(loss: Losses, count: int) -> Survivors:
    """Return the (rows, agents, `count`) indices of the members with the lowest `loss`, best first."""
    # Stable, so an offspring must do strictly better than a parent to displace it.
    return loss.argsort(dim=2, stable=True)[..., :count]


def gather_genes(genes: Genes, indices: Int[Tensor, "rows agents count"]) -> Genes:
    """Return the `genes` of the members at `indices`, each (rows, agents, count, ...)."""
    rows, agents, members = next(iter(genes.values())).shape[:3]
    first_members = torch.arange(rows * agents, device=indices.device) * members
    sources = (indices + first_members.view(rows, agents, 1)).flatten()
    return {
        name: gene.flatten(0, 2).index_select(0, sources).unflatten(0, indices.shape) for name, gene in genes.items()
    }
