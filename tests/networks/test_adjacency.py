"""Every kind of adjacency against plain loops over adjacency lists."""

import itertools
import math
import random
from collections import Counter

import networkx
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import Complete, ConfigError, ContractError, Graph, Grown, Lattice
from neuroevo.config.parameters import PerRow
from support.helpers import create_step

AGENTS = 12
NETWORKS = {
    "moore": Lattice(width=4),
    "von_neumann": Lattice(width=3, neighborhood="von_neumann"),
    "bounded": Lattice(width=6, periodic=False),
    "complete": Complete(),
    "grown": Grown(connectivity=3),
    "sparse": Graph(source="gnp_random_graph", arguments={"p": 0.15}),
    "empty": Graph(source=networkx.empty_graph(AGENTS)),
}
KINDS = [*NETWORKS, "pairs", "groups"]


def build_case(kind, step):
    """Return the adjacency and each row's adjacency lists."""
    if kind in NETWORKS:
        return NETWORKS[kind].build_adjacency(step), list(NETWORKS[kind].iter_peers(step))
    size = 2 if kind == "pairs" else 4
    adjacency = neuroevo.draw_groups(size, step)
    networks = adjacency.gather_neighbors(torch.arange(AGENTS).expand(step.rows, -1), size - 1).tolist()
    for network in networks:
        cliques = list(networkx.connected_components(networkx.Graph(dict(enumerate(network)))))
        assert all(len(clique) == size for clique in cliques)
        assert all({agent, *peers} in cliques for agent, peers in enumerate(network))
    return adjacency, networks


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_sums_and_observations_match_loops(kind, seed):
    step = create_step(agents=AGENTS, seed=seed, index=0)
    (adjacency, networks), values = build_case(kind, step), step.normal("values", AGENTS, 2)
    sums, means = adjacency.sum_neighbors(values), adjacency.average_neighbors(values[..., 0])
    gathered = adjacency.gather_neighbors(values, 5)
    for row, agent in itertools.product(range(step.rows), range(AGENTS)):
        expected = values[row, networks[row][agent]]
        assert adjacency.degree[row, agent] == len(expected)
        assert torch.allclose(sums[row, agent], expected.sum(0), atol=1e-5)
        assert torch.allclose(means[row, agent], expected[:, 0].mean().nan_to_num(), atol=1e-5)
        assert torch.equal(gathered[row, agent], torch.cat([expected, torch.zeros(5, 2)])[:5])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 999),
    scores=st.lists(st.sampled_from([-2.5, -0.0, 0.0, 1.0, 7.0, math.nan, math.inf]), min_size=12, max_size=12),
)
def test_best_neighbor_matches_loop(kind, seed, scores):
    step = create_step(agents=AGENTS, seed=seed, index=0)
    adjacency, networks = build_case(kind, step)
    best = adjacency.find_best_neighbor(torch.tensor([scores] * step.rows), step).tolist()
    scores = [score if math.isfinite(score) else -math.inf for score in scores]
    for row, agent in itertools.product(range(step.rows), range(AGENTS)):
        highest = max(scores[peer] for peer in [agent, *networks[row][agent]])
        winners = [peer for peer in networks[row][agent] if scores[peer] == highest]
        assert best[row][agent] in ([agent] if scores[agent] == highest else winners)


@pytest.mark.parametrize("kind", KINDS)
def test_matches_pair_each_edge_with_its_reverse(kind):
    step = create_step(agents=AGENTS, index=0)
    adjacency, networks = build_case(kind, step)
    matches = adjacency.build_matches().add_self_matches()
    own = torch.arange(AGENTS).view(1, -1, 1)
    partners = matches.partners.expand(step.rows, -1, -1)
    received, is_played = matches.exchange_values(100 * own + partners), matches.is_played.expand_as(partners)
    for row, agent in itertools.product(range(step.rows), range(AGENTS)):
        expected = [100 * peer + agent for peer in [*networks[row][agent], agent]]
        assert received[row, agent][is_played[row, agent]].tolist() == expected


def assert_uniform(draws, outcomes):
    counts, probability = Counter(draws), 1 / len(outcomes)
    assert counts.keys() == set(outcomes)
    standard_error = math.sqrt(len(draws) * probability * (1 - probability))
    assert all(abs(count - len(draws) * probability) <= 3.5 * standard_error for count in counts.values())


@pytest.mark.parametrize("kind", KINDS)
def test_drawn_neighbors_are_uniform(kind):
    step = create_step(agents=AGENTS, index=0)
    adjacency, networks = build_case(kind, step)
    assert_uniform(adjacency.draw_neighbors("peer", 2000, step)[1, 5].tolist(), networks[1][5] or [5])


def test_ties_and_pairs_are_uniform():
    step, agents = create_step(rows=100_000, agents=AGENTS, index=0), torch.arange(AGENTS).expand(100_000, -1)
    best = NETWORKS["moore"].build_adjacency(step).find_best_neighbor((agents != 0).float(), step)
    assert_uniform(best[:, 0].tolist(), NETWORKS["moore"].build_peers(AGENTS, 0)[0])
    assert_uniform(neuroevo.draw_groups(2, step).sum_neighbors(agents)[:, 0].tolist(), range(1, AGENTS))


@pytest.mark.parametrize("periodic", [True, False])
def test_lattice_matches_networkx(periodic):
    grid = networkx.grid_2d_graph(3, 5, periodic=periodic)
    peers = Lattice(width=5, neighborhood="von_neumann", periodic=periodic).build_peers(15, 0)
    assert [sorted(item) for item in peers] == [sorted(item) for item in Graph(source=grid).build_peers(15, 0)]
    lines = (networkx.cycle_graph if periodic else networkx.path_graph)(4)
    expected = Graph(source=networkx.strong_product(lines, lines)).build_peers(16, 0)
    assert list(map(sorted, Lattice(periodic=periodic).build_peers(16, 0))) == list(map(sorted, expected))


@pytest.mark.parametrize("kind", ["moore", "complete", "grown"])
def test_subgraph_keeps_edges_within_range(kind):
    step = create_step(agents=AGENTS)
    expected = [[sum(3 <= peer < 9 for peer in peers) for peers in row[3:9]] for row in NETWORKS[kind].iter_peers(step)]
    assert NETWORKS[kind].build_subgraph(range(3, 9), step).degree.tolist() == expected


def test_grown_network_takes_connectivity_for_each_row():
    degree = Grown(connectivity=PerRow((2, 10))).build_adjacency(create_step(agents=300)).degree
    assert degree.mean(1).tolist() == pytest.approx([2, 10], rel=0.03)


class Averaging(neuroevo.Game):
    agents: neuroevo.Count = AGENTS
    network: neuroevo.Network = Grown()

    def start(self, step):
        network = self.network.build_adjacency(step)
        return {"network": network, "matches": network.build_matches(), "value": step.uniform("value", self.agents)}

    def play(self, state, step):
        best = state["network"].find_best_neighbor(state["value"], step)
        partner = neuroevo.draw_groups(2, step).sum_neighbors(state["value"].gather(1, best))
        state["value"] = (state["network"].average_neighbors(state["value"]) + partner) / 2
        return {"value": state["value"]}


@pytest.mark.parametrize("kind", ["moore", "complete", "grown", "empty"])
def test_game_on_network_passes_contract(kind):
    assert neuroevo.check_game(Averaging(network=NETWORKS[kind])) is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"network": Lattice()}, "network: a square lattice cannot have 12 agents. Use 9 or 16"),
        ({"network": Lattice(width=5)}, "network.width=5: must divide"),
        ({"network": Lattice(width=2)}, "at least 3 x 3, not 6 x 2"),
    ],
)
def test_game_rejects_unfit_network(fields, message):
    with pytest.raises(ConfigError, match=message):
        Averaging(**fields)


@pytest.mark.parametrize(
    ("build_peers", "message"),
    [
        (lambda self, agents, seed: [[]], "one list of peers for each"),
        (lambda self, agents, seed: [[agent] for agent in range(agents)], "the agent itself"),
        (lambda self, agents, seed: [[agent ^ 1] * 2 for agent in range(agents)], "twice"),
        (lambda self, agents, seed: [[agent - 1] for agent in range(agents)], "must be from 0"),
        (lambda self, agents, seed: [[(agent + 1) % agents] for agent in range(agents)], "but not 0 as a peer of 1"),
    ],
)
def test_invalid_graph_is_rejected_by_check_and_by_run(build_peers, message):
    network_class = type("Custom", (neuroevo.Network,), {"build_peers": build_peers, "__module__": __name__})
    with pytest.raises(ContractError, match=message):
        neuroevo.check_network(network_class)
    with pytest.raises(ContractError, match=message):
        neuroevo.simulate(Averaging(network=network_class()), steps=1, replicates=1)


def test_check_network_rejects_unseeded_graph():
    class Unseeded(neuroevo.Network):
        def build_peers(self, agents, seed):
            return Grown().build_peers(agents, random.getrandbits(32))

    neuroevo.check_network(Grown)
    with pytest.raises(ContractError, match="different graphs for one seed"):
        neuroevo.check_network(Unseeded)
