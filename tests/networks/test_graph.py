"""Peer networks from networkx: node order, weights, seeds and memory."""

import functools
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import networkx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neuroevo import ConfigError, Economy, Graph, simulate


def create_economy(agents, **fields):
    return Economy(agents=agents, warmup=1, evolution={"network": Graph(**fields)})


def list_peers(game, seed=0):
    return [sorted(peers) for peers in game.evolution.network.build_peers(game.agents, seed)]


@given(st.permutations(range(12)), st.sampled_from([int, str, np.int64]), st.integers(0, 100))
def test_node_i_is_agent_i_for_any_insertion_order(order, convert, seed):
    reference = networkx.gnp_random_graph(12, 0.3, seed=seed)
    graph = networkx.Graph()
    graph.add_nodes_from(map(convert, order))
    graph.add_edges_from((convert(first), convert(second)) for first, second in reference.edges)
    game = create_economy(12, source=graph)
    assert list_peers(game) == [sorted(reference[node]) for node in range(12)]
    assert game.get_agent_labels() is None


@given(st.permutations([2, "10", 11.5, "ann", "bob", (0, 9), (0, 10)]))
def test_other_labels_are_sorted_and_exposed(labels):
    game = create_economy(7, source=networkx.path_graph(labels))
    assert game.get_agent_labels() == ["2", "10", "11.5", "ann", "bob", "(0, 9)", "(0, 10)"]
    first, second = (game.get_agent_labels().index(str(label)) for label in labels[:2])
    assert list_peers(game)[first] == [second]


def test_insertion_order_without_weights_keeps_every_edge():
    graph = networkx.Graph([(3, 0, {"weight": 0}), (3, 1, {"weight": 5}), (3, 2)])
    game = create_economy(4, source=graph, node_order="insertion", weight=None)
    assert list_peers(game) == [[1, 2, 3], [0], [0], [0]]
    assert (game.get_agent_labels(), game.get_notes()) == (["3", "0", "1", "2"], [])


@pytest.mark.parametrize("graph_class", [networkx.Graph, networkx.MultiGraph])
def test_zero_weight_drops_edge_and_other_weights_add_note(graph_class):
    graph = graph_class([(0, 1, {"weight": 0}), (1, 2, {"weight": 0}), (1, 2, {"weight": 1}), (2, 3, {"trust": 0})])
    game = create_economy(4, source=graph)
    assert (list_peers(game), game.get_notes()) == ([[], [2], [1, 3], [2]], [])
    assert list_peers(create_economy(4, source=graph, weight="trust")) == [[1], [0, 2], [1], []]
    graph.add_edge(0, 3, weight=0.5)
    assert "'weight' is not used" in game.get_notes()[0]


@pytest.mark.parametrize("arguments", [{}, {"nodetype": "int"}, {"nodetype": int}])
def test_edge_list_is_read_again_for_each_run(arguments):
    Path("edges.txt").write_text("3 0 1\n3 1 1\n3 2 0\n")
    arguments = {"path": "edges.txt", "data": [["weight", "float"]], **arguments}
    game = create_economy(4, source="read_edgelist", arguments=arguments)
    assert list_peers(game) == [[3], [3], [], [0, 1]]
    Path("edges.txt").write_text("0 1 1\n2 3 1\n")
    assert list_peers(game) == [[1], [0], [3], [2]]


def test_graph_edit_between_runs_changes_results():
    graph = networkx.path_graph(6)
    game = create_economy(6, source=graph)
    before = simulate(game, steps=4, replicates=1).steps
    graph.add_edges_from(networkx.complete_graph(6).edges)
    after = simulate(game, steps=4, replicates=1).steps
    assert after.equals(simulate(create_economy(6, source="complete_graph"), steps=4, replicates=1).steps)
    assert not after.equals(before)


@pytest.mark.parametrize("draw", [random.random, np.random.random, lambda: torch.rand(()).item()])
def test_generator_without_seed_is_reproducible_across_threads(draw):
    def get_global_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = get_global_state()
    game = create_economy(30, source=lambda n: networkx.path_graph(sorted(range(n), key=lambda _: draw())))
    expected = [list_peers(game, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda seed: list_peers(game, seed), range(8))) == expected
    assert len(set(map(str, expected))) == 8
    assert get_global_state() == before


def test_nondeterministic_generator_is_rejected():
    with pytest.raises(ConfigError, match=r"evolution\.network\.source: gives different graphs for one seed"):
        create_economy(30, source=lambda n: networkx.path_graph(np.random.default_rng().permutation(n)))


def test_memory_estimate_grows_with_edge_count():
    sparse, dense = (create_economy(200, source=source).stored(1) for source in ("path_graph", "complete_graph"))
    assert sparse == Economy(agents=200).stored(1)
    # Building a PeerNetwork holds at least sixteen int64 values for each direction of an edge.
    assert 4 * (dense - sparse) > 16 * 8 * 200 * 199


def test_named_generator_is_seeded_per_run():
    network = Graph(source="watts_strogatz_graph", arguments={"k": 4, "p": 0.3})
    assert network.build_peers(30, 1) == network.build_peers(30, 1) != network.build_peers(30, 2)
    assert sum(map(len, network.build_peers(30, 1))) == 120


def test_partial_keeps_fixed_seed():
    game = create_economy(12, source=functools.partial(networkx.gnp_random_graph, p=0.3, seed=5))
    expected = networkx.gnp_random_graph(12, 0.3, seed=5)
    assert list_peers(game, 1) == list_peers(game, 2) == [sorted(expected[node]) for node in range(12)]


def test_unwrapped_networkx_graph_is_rejected_with_advice():
    with pytest.raises(ConfigError, match=r"neuroevo\.Graph\(source=graph\)"):
        Economy(agents=4, evolution={"network": networkx.cycle_graph(4)})
