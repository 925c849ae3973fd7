"""Graphs of disjoint cliques: everyone with everyone, and random pairs or groups."""

from collections.abc import Mapping

import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.config.errors import ConfigError
from neuroevo.core.step import PerAgent, Step
from neuroevo.networks.adjacency import (
    Adjacency,
    AgentIntegers,
    Neighbors,
    RegularAdjacency,
    Slots,
    find_best_by_keys,
    select_agent_values,
)
from neuroevo.networks.base import Network
from neuroevo.networks.edge_list import Peers


class Complete(Network):
    """Every agent is a neighbour of every other. Its matches are a round robin."""

    def build_peers(self, agents: int, seed: int) -> Peers:
        """Return for each of `agents` agents all the others, starting after it. `seed` is ignored."""
        return [[*range(agent + 1, agents), *range(agent)] for agent in range(agents)]

    def count_edges(self, agents: int) -> int:
        """Return the number of pairs of `agents` agents."""
        return agents * (agents - 1) // 2

    def estimate_max_degree(self, agents: int) -> int:
        """Return the number of other agents among `agents`."""
        return agents - 1

    def build_adjacency(self, step: Step) -> Adjacency:
        """Return the complete graph for the rows of `step`. It stores no edge."""
        return self.build_subgraph(range(step.agents), step)

    def build_subgraph(self, agents: range, step: Step) -> Adjacency:
        """Return the complete graph of `agents`, renumbered from 0, for the rows of `step`."""
        return _Cliques(step.rows, len(agents), step.device, len(agents) - 1)

    def describe_drawing(self, agents: int, key: int) -> None:
        """Return None for any `agents` and `key`: a complete graph has no structure to show."""


def draw_groups(size: int, step: Step) -> Adjacency:
    """Return a random partition of the agents of `step` into groups of `size`, whose members are neighbours.

    Each call and each step gives a new partition. `size=2` gives random pairs.
    """
    check_group_size(size, step.agents)
    return _ShuffledCliques(step.draw_bits("groups", 31, step.agents).argsort(dim=1, stable=True), size)


def check_group_size(size: int, agents: int) -> None:
    """Raise a ConfigError unless `agents` agents form whole groups of `size`."""
    if size < 1 or agents % size:
        raise ConfigError("agents", f"={agents}: must be a multiple of {size}, to form groups of {size}")


class _Cliques(RegularAdjacency):
    """Cliques of consecutive agents."""

    def _sum_neighbors(self, values: Float[Tensor, "rows agents ..."]) -> Float[Tensor, "rows agents ..."]:
        cliques: Tensor = values.unflatten(1, (-1, self._neighbor_count + 1)).double()  # for the difference
        return (cliques.sum(2, keepdim=True) - cliques).flatten(1, 2).to(values.dtype)

    def _find_best_neighbor(self, scores: PerAgent, step: Step) -> AgentIntegers:
        return find_best_by_keys(scores, self._compute_maximum, step)

    def _compute_maximum(self, keys: AgentIntegers) -> AgentIntegers:
        cliques: Tensor = keys.unflatten(1, (-1, self._neighbor_count + 1))
        return cliques.amax(2, keepdim=True).expand_as(cliques).flatten(1)

    def _find_neighbors(self, slots: Slots) -> Neighbors:
        return self._advance_positions(self._index_agents(), slots)

    def _advance_positions(self, positions: Int[Tensor, "#rows agents"], slots: Slots) -> Tensor:
        """Return the positions `slots + 1` further than `positions`, cyclically within each clique."""
        size, positions = self._neighbor_count + 1, positions[..., None]
        return positions // size * size + (positions + slots + 1) % size


class _ShuffledCliques(_Cliques):
    """Cliques of `size` agents that are consecutive in each row's `order`."""

    def __init__(self, order: AgentIntegers, size: int) -> None:
        super().__init__(len(order), order.shape[1], order.device, size - 1)
        self._order = order
        self._positions = torch.empty_like(order).scatter_(1, order, self._index_agents().expand_as(order))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the order of the agents, because a game may keep groups that it drew after the start."""
        return {"order": self._order, "positions": self._positions}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Restore the groups from `state`, which `state_dict` returned."""
        self._order, self._positions = (state[name].to(self._device) for name in ("order", "positions"))

    def _sum_neighbors(self, values: Float[Tensor, "rows agents ..."]) -> Float[Tensor, "rows agents ..."]:
        return select_agent_values(super()._sum_neighbors(select_agent_values(values, self._order)), self._positions)

    def _compute_maximum(self, keys: AgentIntegers) -> AgentIntegers:
        return super()._compute_maximum(keys.gather(1, self._order)).gather(1, self._positions)

    def _find_neighbors(self, slots: Slots) -> Neighbors:
        return select_agent_values(self._order, self._advance_positions(self._positions, slots))
