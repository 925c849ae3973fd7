"""The base class of network topologies, which determine whom an agent meets, observes or imitates."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NotRequired, TypedDict

from pydantic import BeforeValidator, InstanceOf

from neuroevo.config.base import PolymorphicConfig, build_config
from neuroevo.config.errors import ContractError
from neuroevo.core.rng import derive_key
from neuroevo.core.step import Step
from neuroevo.networks.adjacency import Adjacency
from neuroevo.networks.edge_list import EdgeList, Peers, pack_networks

MAX_DRAWN_AGENTS, MAX_DRAWN_EDGES = 1000, 10_000


class NetworkDrawing(TypedDict):
    """What a report needs to draw one run's network, as JSON data: one of the two keys."""

    grid: NotRequired[list[int]]
    """The height and width of a lattice whose agents are numbered by line."""
    peers: NotRequired[list[str]]
    """For each agent, the indices of its later peers, separated by spaces."""


class Network(PolymorphicConfig):
    """A topology that builds one undirected graph for each run. A subclass must define `build_peers`."""

    @abstractmethod
    def build_peers(self, agents: int, seed: int) -> Peers:
        """Return for each of `agents` agents the indices of its peers. All randomness must come from `seed`."""

    def check_agent_count(self, agents: int) -> None:
        """Raise a ConfigError if this topology cannot have `agents` agents."""

    def count_edges(self, agents: int) -> int | None:
        """Return the number of edges for `agents` agents, or None if the mean degree is at most about 30."""
        return None

    def estimate_max_degree(self, agents: int) -> int:
        """Return the largest degree in a typical graph of `agents` agents, for the memory check."""
        return max(map(len, self.build_peers(agents, derive_network_seed(0))))

    def get_agent_labels(self, agents: int) -> list[str] | None:
        """Return the label of each of the `agents`, or None if the labels equal their indices."""
        return None

    def get_notes(self, agents: int) -> list[str]:
        """Return remarks on the network for `agents` agents, to be shown with the results."""
        return []

    def build_adjacency(self, step: Step) -> Adjacency:
        """Return the graphs of the rows of `step`. Call it in a game's `start`, and keep the result in the state."""
        return EdgeList(pack_networks(self.iter_peers(step)), step.rows, step.device)

    def build_subgraph(self, agents: range, step: Step) -> Adjacency:
        """Return the graphs of the rows of `step` among only `agents`, which are renumbered from 0."""
        if len(agents) == step.agents:
            return self.build_adjacency(step)
        subgraphs = (
            [[peer - agents.start for peer in network[agent] if peer in agents] for agent in agents]
            for network in self.iter_peers(step)
        )
        return EdgeList(pack_networks(subgraphs), step.rows, step.device)

    def iter_peers(self, step: Step) -> Iterator[Peers]:
        """Yield the adjacency lists of each row of `step`, seeded by the row's random key."""
        for row, key in enumerate(step.rng.keys):
            peers = self._select_row(row).build_peers(step.agents, derive_network_seed(key))
            if not type(self).build_peers.__module__.startswith("neuroevo."):
                check_peers(peers, step.agents, f"{type(self).__name__}.build_peers")
            yield peers

    def describe_drawing(self, agents: int, key: int) -> NetworkDrawing | None:
        """Return the graph of `agents` agents in the run with the random `key`, or None if it is too large to draw."""
        if agents > MAX_DRAWN_AGENTS or (self.count_edges(agents) or 0) > MAX_DRAWN_EDGES:
            return None
        network = self.build_peers(agents, derive_network_seed(key))
        check_peers(network, agents, f"{type(self).__name__}.build_peers")
        return {"peers": [" ".join(str(peer) for peer in peers if peer > agent) for agent, peers in enumerate(network)]}

    def _select_row(self, row: int) -> "Network":
        """Return the topology of `row`, which differs from this one if a parameter has one value for each row."""
        return self


def _build_network(value: Any) -> Any:
    if isinstance(value, str):
        raise ValueError("set its _target_ to neuroevo.Lattice, neuroevo.Grown, neuroevo.Graph or another network")
    return build_config(value, Network) if isinstance(value, Mapping) else value  # type: ignore[type-abstract]


OptionalNetwork = Annotated[InstanceOf[Network] | None, BeforeValidator(_build_network)]
"""A field that holds a network, a mapping whose `_target_` names one, or None."""


def derive_network_seed(key: int) -> int:
    """Return the seed of the graph of the run with the random `key`."""
    return derive_key(key, "network")


def check_peers(network: Any, agents: int, method: str) -> None:
    """Raise a ContractError naming `method` unless `network` is a simple undirected graph of `agents` agents."""
    if not isinstance(network, list) or len(network) != agents or not all(isinstance(item, list) for item in network):
        raise ContractError(f"{method} must return a list with one list of peers for each of the {agents} agents")
    peer_sets = [set(peers) for peers in network]
    for agent, peers in enumerate(network):
        if len(peers) != len(peer_sets[agent]) or agent in peer_sets[agent]:
            raise ContractError(f"{method} lists a peer of agent {agent} twice, or the agent itself")
        for peer in peers:
            if not (hasattr(peer, "__index__") and 0 <= peer < agents):
                raise ContractError(f"{method} gives agent {agent} the peer {peer!r}: must be from 0 to {agents - 1}")
            if agent not in peer_sets[peer]:
                raise ContractError(f"{method} lists {peer} as a peer of {agent}, but not {agent} as a peer of {peer}")
