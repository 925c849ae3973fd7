"""The adjacency of arbitrary graphs, as one edge list for a batch of rows."""

from collections.abc import Iterable
from itertools import chain

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.core.step import PerAgent, Step
from neuroevo.core.tracing import call_eagerly
from neuroevo.networks.adjacency import Adjacency, AgentIntegers, Matches, Neighbors, Slots, find_best_by_keys

Peers = list[list[int]]
"""Adjacency lists: the indices of each agent's peers."""
PackedPeers = tuple[Int[Tensor, " flat_agents"], Int[Tensor, " edges"]]
"""The degree of each of the flattened (rows, agents), and the flat indices of their peers, grouped by agent."""


def pack_networks(networks: Iterable[Peers]) -> PackedPeers:
    """Return the adjacency lists `networks`, one for each row, as two tensors on the CPU."""
    degrees, peers = [], []
    for row, network in enumerate(networks):
        degrees.append(np.fromiter(map(len, network), np.int64))
        peers.append(np.fromiter(chain.from_iterable(network), np.int64) + row * len(network))
    return torch.from_numpy(np.concatenate(degrees)), torch.from_numpy(np.concatenate(peers))


class EdgeList(Adjacency):
    """The `packed` networks of `rows` rows, stored on `device` as one edge list grouped by agent."""

    def __init__(self, packed: PackedPeers, rows: int, device: torch.device) -> None:
        degree, peers = packed
        super().__init__(rows, len(degree) // rows, device)
        self._degree = degree.view(rows, -1).to(device, torch.float32)
        self._owners, self._peers = (ends.to(device, torch.int32) for ends in (torch.repeat_interleave(degree), peers))
        self._edge_offsets = torch.constant_pad_nd(degree.cumsum(0), (1, 0)).to(device, torch.int32)
        self._slot_count = count_slots(int(degree.max()))

    @property
    def degree(self) -> PerAgent:
        """The (rows, agents) number of neighbours, as floats."""
        return self._degree

    def build_matches(self) -> Matches:
        """Return a match for each edge. The number of slots is the largest degree, rounded up to a power of two."""
        slots = torch.arange(self._slot_count, device=self._device).view(1, 1, -1)
        own, is_played = self._index_agents()[..., None], slots < self._degree[..., None]
        partners = torch.where(is_played, self._find_neighbors(slots), own)
        # The k-th edge by (agent, partner) is the reverse of the k-th by (partner, agent). Padding pairs with itself.
        forward, backward = (
            (first * self._agents + second).flatten(1).argsort(dim=1, stable=True)
            for first, second in ((own, partners), (partners, own))
        )
        sources = torch.empty_like(forward).scatter_(1, backward, forward).view_as(partners)
        return Matches(partners, sources % self._slot_count, is_played)

    # The operations on the edge list run eagerly, because its length differs between seeds.

    def _sum_neighbors(self, values: Float[Tensor, "rows agents ..."]) -> Float[Tensor, "rows agents ..."]:
        return call_eagerly(self._sum_over_edges, values)

    def _find_best_neighbor(self, scores: PerAgent, step: Step) -> AgentIntegers:
        return find_best_by_keys(scores, lambda keys: call_eagerly(self._maximize_over_edges, keys), step)

    def _find_neighbors(self, slots: Slots) -> Neighbors:
        return call_eagerly(self._look_up_edges, slots)

    def _sum_over_edges(self, values: Float[Tensor, "rows agents ..."]) -> Float[Tensor, "rows agents ..."]:
        # Unlike index_add, this adds in a fixed order on a GPU too.
        table = values.reshape(self._rows * self._agents, -1).contiguous()
        return torch.nn.functional.embedding_bag(self._peers, table, self._edge_offsets[:-1], mode="sum").view_as(
            values
        )

    def _maximize_over_edges(self, keys: AgentIntegers) -> AgentIntegers:
        flat = keys.flatten()
        return flat.scatter_reduce(0, self._owners.long(), flat.index_select(0, self._peers), "amax").view_as(keys)

    def _look_up_edges(self, slots: Slots) -> Neighbors:
        edges = self._edge_offsets[:-1].view(self._rows, self._agents, 1) + slots
        if not len(self._peers):
            return torch.zeros_like(edges)
        peers = self._peers.index_select(0, edges.clamp_(max=len(self._peers) - 1).flatten())
        return peers.view_as(edges).long() % self._agents


def count_slots(max_degree: int) -> int:
    """Return the slots of a table of matches for `max_degree`: a power of two, so that few shapes are compiled."""
    return 1 << (max(1, max_degree) - 1).bit_length()
