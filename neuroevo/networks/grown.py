"""A Holme-Kim network, grown for each run."""

import random
from collections.abc import Iterator
from math import floor
from typing import Annotated

from pydantic import Field

from neuroevo.config.base import InactiveKey
from neuroevo.config.fields import Finite
from neuroevo.config.parameters import Bounds, Numeric, PerRow, get_value_range, is_constant
from neuroevo.networks.base import Network
from neuroevo.networks.edge_list import Peers

Connectivity = Annotated[Numeric, Bounds(2, 30, by_agent=False, by_step=False)]


class Grown(Network):
    """Holme-Kim growth: each new agent adds connectivity / 2 edges, rounded up or down at random."""

    triangles: Annotated[Finite, Field(ge=0, le=0.99)] = 0.8
    """The probability that a further edge goes to a peer of the last agent chosen by preferential attachment."""
    connectivity: Connectivity = 4.0
    """The mean number of peers."""

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield `triangles` if no agent adds a second edge, for any `steps`."""
        yield from super().find_inactive_keys(steps)
        if is_constant(self.connectivity, 2):
            yield from self.declare_inactive(["triangles"], "with connectivity=2 a new agent adds one edge")

    def _select_row(self, row: int) -> "Grown":
        if not isinstance(self.connectivity, PerRow):
            return self
        return self.model_copy(update={"connectivity": self.connectivity.values[row]})

    def build_peers(self, agents: int, seed: int) -> Peers:
        """Return the adjacency lists of `agents` agents with mean degree `connectivity`, grown from `seed`."""
        # Growth is sequential, and plain lists are many times faster here than batched tensors.
        draw_uniform, triangles = random.Random(seed).random, self.triangles
        connectivity, _ = get_value_range(self.connectivity)
        peers: Peers = [[] for _ in range(agents)]
        endpoints = [0]  # each agent once for each of its edges
        for new_agent in range(1, agents):
            edge_count = min(new_agent, floor(connectivity / 2 + draw_uniform()))
            targets = dict.fromkeys(range(new_agent)) if edge_count == new_agent else {}
            anchor_peers: list[int] = []
            while len(targets) < edge_count:
                if anchor_peers and draw_uniform() < triangles:
                    targets[anchor_peers[floor(draw_uniform() * len(anchor_peers))]] = None
                else:
                    anchor = endpoints[floor(draw_uniform() * len(endpoints))]
                    targets[anchor], anchor_peers = None, peers[anchor]
            for peer in targets:
                peers[peer].append(new_agent)
            peers[new_agent] += targets
            endpoints += targets
            endpoints += [new_agent] * len(targets)
        return peers
