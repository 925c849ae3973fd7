"""A peer network from a networkx graph or generator."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from neuroevo.config.base import InactiveKey, import_object
from neuroevo.config.errors import ConfigError
from neuroevo.core.global_rng import seed_global_generators
from neuroevo.networks.base import Network
from neuroevo.networks.edge_list import Peers
from neuroevo.networks.node_labels import compute_sort_key, format_label

if TYPE_CHECKING:
    import networkx


MAX_GRAPH_AGENTS = 10_000_000
_TYPES = {"int": int, "float": float, "str": str}
_TYPE_ARGUMENTS = ("nodetype", "edgetype", "node_type", "edge_key_type")


def _import_graph_source(value: Any) -> Any:
    return import_object(value if "." in value else f"networkx.{value}") if isinstance(value, str) else value


class Graph(Network):
    """A networkx graph, or a generator of them. Loops, repeated edges and edges of weight 0 are dropped.

    A generator gets the number of agents as `n` and a new `seed` for each run, if it has those parameters and
    `arguments` does not set them. The global random generators are seeded for the call. Nothing is cached: every run
    reads `source` again.
    """

    source: Annotated[Any, BeforeValidator(_import_graph_source)]
    """A graph, a function that makes one, or the name of either, such as watts_strogatz_graph."""
    arguments: dict[str, Any] = Field(default_factory=dict)
    """Passed to the function."""
    node_order: Literal["label", "insertion"] = "label"
    """Agents are the nodes sorted by label, so node i of 0..n-1 is agent i, or the nodes in the graph's own order."""
    weight: str | None = "weight"
    """The edge attribute whose value 0 means no edge; null ignores weights."""

    def get_seed_fields(self) -> dict[str, Any]:
        """Return the field values without `node_order` and `weight`, which version 0.1 did not have."""
        return {name: value for name, value in self if name not in ("node_order", "weight")}

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield `arguments` if `source` is no function, for any `steps`."""
        yield from super().find_inactive_keys(steps)
        if not callable(self.source):
            yield from self.declare_inactive(["arguments"], "source is a graph, not a function", is_error=True)

    def check_agent_count(self, agents: int) -> None:
        """Raise a ConfigError unless `source` gives a reproducible undirected graph with `agents` nodes."""
        if agents > MAX_GRAPH_AGENTS:
            raise ConfigError("source", f": a networkx graph can have at most {MAX_GRAPH_AGENTS} agents, not {agents}")
        peers = self.build_peers(agents, 0)
        # networkx's own generators draw only from `seed`, or else from the global generators.
        is_networkx = str(getattr(self.source, "__module__", "")).startswith("networkx.")
        needs_comparison = callable(self.source) and (not is_networkx or "seed" in self.arguments)
        if needs_comparison and list(map(set, peers)) != list(map(set, self.build_peers(agents, 0))):
            problem = ": gives different graphs for one seed. Take a `seed` parameter and draw all randomness from it"
            raise ConfigError("source", problem)

    def build_peers(self, agents: int, seed: int) -> Peers:
        """Return the adjacency lists of the graph for `agents` and `seed`."""
        graph = self._build_graph(agents, seed)
        adjacency = dict(graph.adjacency())  # plain dicts iterate several times faster than networkx's views
        indices = {node: index for index, node in enumerate(self._list_nodes(graph))}

        def is_edge(data: Mapping[Any, Any]) -> bool:
            return any(weight != 0 for weight in self._list_weights(graph, data))

        return [
            [indices[peer] for peer, data in adjacency[node].items() if peer != node and (not data or is_edge(data))]
            for node in indices
        ]

    def count_edges(self, agents: int) -> int:
        """Return the number of edges of the graph for `agents` agents and seed 0."""
        return int(self._build_graph(agents, 0).number_of_edges())

    def get_agent_labels(self, agents: int) -> list[str] | None:
        """Return the node label of each of the `agents`, or None if they equal the indices or differ between runs."""
        labels, other_labels = (self._list_labels(self._build_graph(agents, seed)) for seed in (0, 1))
        return labels if labels == other_labels and labels != list(map(str, range(agents))) else None

    def get_notes(self, agents: int) -> list[str]:
        """Return remarks on the edge weights and node labels that a run with `agents` agents does not use."""
        graph, notes = self._build_graph(agents, 0), []
        edges = (data for node, peers in graph.adjacency() for peer, data in peers.items() if data and peer != node)
        if any(weight not in (0, 1) for data in edges for weight in self._list_weights(graph, data)):
            rule = "0 is no edge, and any other value is a peer"
            notes.append(f"The graph's edge attribute {self.weight!r} is not used: {rule}.")
        if self._list_labels(graph) != self._list_labels(self._build_graph(agents, 1)):
            notes.append("The graph's node labels differ between runs, so they are not recorded.")
        return notes

    def _build_graph(self, agents: int, seed: int) -> "networkx.Graph[Any]":
        import networkx  # slow to import, and needed only here

        graph = self.source
        if callable(graph):
            parameters, seed = inspect.signature(graph).parameters, seed % 2**32
            defaults = {name: value for name, value in {"n": agents, "seed": seed}.items() if name in parameters}
            defaults |= getattr(graph, "keywords", {})  # those that a functools.partial fixes
            try:
                with seed_global_generators(seed):
                    graph = graph(**defaults | _resolve_type_names(self.arguments))
            except (TypeError, ValueError, IndexError, OSError, networkx.NetworkXException) as error:
                raise ConfigError("arguments", f"={self.arguments}: {error}") from error
        if not isinstance(graph, networkx.Graph) or graph.is_directed():
            raise ConfigError("source", f": must give an undirected networkx graph, not a {type(graph).__name__}")
        if len(graph) != agents:
            raise ConfigError("source", f": gives {len(graph)} nodes, but there are {agents} agents")
        return graph

    def _list_nodes(self, graph: Iterable[Any]) -> list[Any]:
        return sorted(graph, key=compute_sort_key) if self.node_order == "label" else list(graph)

    def _list_labels(self, graph: Iterable[Any]) -> list[str]:
        return [format_label(node) for node in self._list_nodes(graph)]

    def _list_weights(self, graph: "networkx.Graph[Any]", data: Mapping[Any, Any]) -> list[Any]:
        """Return the weight of each parallel edge between two nodes, whose adjacency entry is `data`."""
        edges = data.values() if graph.is_multigraph() else [data]
        return [1] if self.weight is None else [_parse_weight(edge.get(self.weight, 1)) for edge in edges]


def _parse_weight(weight: Any) -> Any:
    try:
        return float(weight)
    except (TypeError, ValueError):
        return str(weight)


def _resolve_type_names(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments` with type names as types, which networkx's readers need and YAML cannot express."""

    def resolve_name(value: Any) -> Any:
        return _TYPES.get(value, value) if isinstance(value, str) else value

    resolved = {name: resolve_name(value) if name in _TYPE_ARGUMENTS else value for name, value in arguments.items()}
    columns = resolved.get("data")
    if isinstance(columns, list | tuple) and all(isinstance(item, list | tuple) and len(item) == 2 for item in columns):
        resolved["data"] = [(name, resolve_name(value)) for name, value in columns]
    return resolved
