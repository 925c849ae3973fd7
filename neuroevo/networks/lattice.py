"""A two-dimensional lattice, whose sums and maxima are stencils and need no edge list."""

import functools
import math
from collections.abc import Callable
from typing import Literal

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.config.errors import ConfigError
from neuroevo.config.fields import Count
from neuroevo.core.operators import materialize_tensor
from neuroevo.core.step import PerAgent, Step
from neuroevo.networks.adjacency import Adjacency, AgentIntegers, Neighbors, RegularAdjacency, Slots
from neuroevo.networks.base import Network, NetworkDrawing
from neuroevo.networks.edge_list import Peers

Neighborhood = Literal["moore", "von_neumann"]
_OFFSETS: dict[Neighborhood, list[tuple[int, int]]] = {
    "moore": [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)],
    "von_neumann": [(-1, 0), (0, -1), (0, 1), (1, 0)],
}
MAX_LATTICE_AGENTS = 2**27  # int32 indexes the table of neighbours
_TIE_BITS = 20  # with a slot, they fit float32's mantissa
_MIN_PERIODIC_SIDE = 3  # on a shorter side an agent would meet one neighbour twice


class Lattice(Network):
    """A rectangular grid. Agent i is in line i // width and column i % width."""

    neighborhood: Neighborhood = "moore"
    """moore has the 8 surrounding agents, and von_neumann the 4 adjacent ones."""
    width: Count | None = None
    """The agents in a line; by default the lattice is square."""
    periodic: bool = True
    """Join opposite edges, so that every agent has all its neighbours."""

    def get_shape(self, agents: int) -> tuple[int, int]:
        """Return the height and width for `agents` agents."""
        width = self.width or math.isqrt(agents)
        return agents // width, width

    def check_agent_count(self, agents: int) -> None:
        """Raise a ConfigError unless `agents` agents fill the lattice."""
        height, width = self.get_shape(agents)
        if agents > MAX_LATTICE_AGENTS:
            raise ConfigError("", f": a lattice can have at most {MAX_LATTICE_AGENTS} agents, not {agents}")
        if self.width is None and width**2 != agents:
            squares = f"{width**2} or {(width + 1) ** 2}"
            raise ConfigError("", f": a square lattice cannot have {agents} agents. Use {squares}, or set its width")
        if height * width != agents:
            raise ConfigError("width", f"={width}: must divide the number of agents, {agents}")
        if self.periodic and min(height, width) < _MIN_PERIODIC_SIDE:
            raise ConfigError("", f": a periodic lattice must be at least 3 x 3, not {height} x {width}")

    def count_edges(self, agents: int) -> int:
        """Return the number of edges of the periodic lattice of `agents` agents, which bounds that of the other."""
        return agents * len(_OFFSETS[self.neighborhood]) // 2

    def estimate_max_degree(self, agents: int) -> int:
        """Return the size of the neighbourhood, for any number of `agents`."""
        return len(_OFFSETS[self.neighborhood])

    def build_peers(self, agents: int, seed: int) -> Peers:
        """Return the adjacency lists of `agents` agents, in reading order around each. `seed` is ignored."""
        height, width = self.get_shape(agents)
        return [
            [
                (line + down) % height * width + (column + right) % width
                for down, right in _OFFSETS[self.neighborhood]
                if self.periodic or (0 <= line + down < height and 0 <= column + right < width)
            ]
            for line in range(height)
            for column in range(width)
        ]

    def build_adjacency(self, step: Step) -> Adjacency:
        """Return the lattice for the rows of `step`."""
        self.check_agent_count(step.agents)
        if not self.periodic or type(self).build_peers is not Lattice.build_peers:
            return super().build_adjacency(step)
        return _Torus(step, self.get_shape(step.agents), self.neighborhood)

    def describe_drawing(self, agents: int, key: int) -> NetworkDrawing:
        """Return the shape of the lattice of `agents` agents, for any `key`."""
        return {"grid": list(self.get_shape(agents))}


class _Torus(RegularAdjacency):
    """A periodic lattice of `shape` with the given `neighborhood`, for the rows of `step`."""

    def __init__(self, step: Step, shape: tuple[int, int], neighborhood: Neighborhood) -> None:
        super().__init__(step.rows, step.agents, step.device, len(_OFFSETS[neighborhood]))
        self._shape, self._offsets = shape, _OFFSETS[neighborhood]
        own = self._index_agents().int()
        # Each agent's neighbours by slot, and then the agent itself.
        self._table = torch.stack([*self._list_shifts(self._pad_grid(own)), own.unflatten(1, shape)], 3).flatten(1, 2)

    # Results are materialized as grids. Fused with a loop over the flat agents, their loads would not be vectorized.

    def _sum_neighbors(self, values: Float[Tensor, "rows agents ..."]) -> Float[Tensor, "rows agents ..."]:
        return materialize_tensor(self._reduce_stencil(self._pad_grid(values), torch.add)).flatten(1, 2)

    def _find_best_neighbor(self, scores: PerAgent, step: Step) -> AgentIntegers:
        """The keys are float32, whose arithmetic is vectorized, unlike that of `find_best_by_keys`."""
        count, grid = self._neighbor_count, self._pad_grid(scores)
        best = self._reduce_stencil(grid, torch.maximum)
        tie_breakers = materialize_tensor(step.draw_bits("best neighbor", _TIE_BITS, self._agents).float() * count)
        shifts = zip(self._list_shifts(grid), self._list_shifts(self._pad_grid(tie_breakers)), strict=True)
        # A key is a tie breaker and a slot, and is negative unless the neighbour has the best score.
        keys = (
            (tie_breaker + slot).add_((score - best).sign_(), alpha=count << _TIE_BITS)
            for slot, (score, tie_breaker) in enumerate(shifts)
        )
        key = functools.reduce(torch.maximum, keys)
        slots = torch.where(best > grid[:, 1:-1, 1:-1], key - (key / count).floor_() * count, count)
        entries = self._index_agents().int() * (count + 1) + materialize_tensor(slots).flatten(1).int()
        return self._table.flatten().index_select(0, entries.flatten()).view_as(entries).long()

    def _find_neighbors(self, slots: Slots) -> Neighbors:
        slots = (slots % self._neighbor_count).expand(-1, self._agents, -1)
        return self._table.expand(len(slots), -1, -1).gather(2, slots).long()

    def _pad_grid(self, values: Tensor) -> Tensor:
        """Return (rows, agents, ...) `values` as (rows, height + 2, width + 2, ...), wrapped around the edges."""
        grid = values.unflatten(1, self._shape)
        grid = torch.cat([grid[:, :, -1:], grid, grid[:, :, :1]], 2)
        return torch.cat([grid[:, -1:], grid, grid[:, :1]], 1)

    def _list_shifts(self, grid: Tensor) -> list[Tensor]:
        """Return for each slot the (rows, height, width, ...) values of that neighbour in the padded `grid`."""
        height, width = self._shape
        return [grid.narrow(1, 1 + down, height).narrow(2, 1 + right, width) for down, right in self._offsets]

    def _reduce_stencil(self, grid: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Return the (rows, height, width, ...) reduction by `combine` of the neighbours in the padded `grid`."""
        sides, lines = combine(grid[:, :, :-2], grid[:, :, 2:]), grid[:, :, 1:-1]
        if (1, 1) in self._offsets:
            lines = combine(lines, sides)
        return functools.reduce(combine, [lines[:, :-2], sides[:, 1:-1], lines[:, 2:]])
