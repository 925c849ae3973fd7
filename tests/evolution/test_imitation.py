"""Imitation and innovation against a per-agent loop."""

import itertools
import math
from fractions import Fraction

import networkx
import torch

from neuroevo import Graph, ImitationByRank
from neuroevo.evolution.imitation import Habits
from neuroevo.networks.peers import PeerNetwork, argsort_by_welfare
from support.helpers import create_step

CPU = torch.device("cpu")


def test_evolve_strategies_matches_per_agent_loop():
    agents, uses = 40, 4
    poor = dict(zip(Habits.search, (0.6, 0.9, 0.9, 0.3, 0.7), strict=True))
    rich = dict(zip(Habits.search, (0.3, 0.1, 0.6, 1.0, 0.2), strict=True))
    graph = networkx.gnp_random_graph(agents, 0.25, seed=1)
    graph.remove_edges_from(list(graph.edges(0)))
    evolution = ImitationByRank(
        poor=poor, rich=rich, innovation_rank=0.3, imitation_rank=0.6, network=Graph(source=graph), noise="fresh"
    )
    step, reference_step = create_step(6, agents, index=0), create_step(6, agents, index=0)
    old = step.uniform("strategy", agents, uses).softmax(2)
    welfare, tie_breakers = step.integers("welfare", 6, agents) + 1.0, step.draw_bits("coins", 16, agents)  # many ties
    new = evolution.evolve_strategies(
        old.clone(), welfare, argsort_by_welfare(welfare, tie_breakers), evolution.build_network(step), step
    )

    model_draws, imitation_draws, innovation_draws = (
        reference_step.uniform(item, agents) for item in ("whom to imitate", "imitation", "innovation")
    )
    noise = reference_step.normal("innovation noise", agents, uses)
    for row, agent in itertools.product(range(6), range(agents)):
        wealth, peers = welfare[row].tolist(), list(graph[agent])
        rank = Fraction(sum(wealth[item] <= wealth[agent] for item in [agent, *peers]), len(peers) + 1)
        imitating, innovating = (poor if rank <= Fraction(limit) else rich for limit in ("0.6", "0.3"))
        strategy = old[row, agent]
        if peers and imitation_draws[row, agent] < imitating["imitation_rate"]:
            count = max(1, math.ceil((1 - Fraction(str(imitating["imitation_threshold"]))) * len(peers)))
            best = sorted((-wealth[peer], int(tie_breakers[row, peer]), peer) for peer in peers)
            model, weight = best[int(model_draws[row, agent] * count)][2], imitating["imitation_weight"]
            strategy = (1 - weight) * strategy + weight * old[row, model]
        if innovation_draws[row, agent] < innovating["innovation_rate"]:
            mutated = (strategy + innovating["innovation_size"] * noise[row, agent]).clamp(min=0)
            strategy = mutated / mutated.sum() if mutated.sum() > 0 else strategy
        torch.testing.assert_close(new[row, agent], strategy)


def test_candidate_count_is_exact_for_percent_thresholds():
    network = PeerNetwork([[list(range(count)) for count in range(300)]], 1, CPU)
    for percent in range(101):
        tensors = Habits(imitation_threshold=percent / 100).build_tensors(network, create_step(1, 300))
        assert tensors.candidate_count[0].tolist() == [
            max(1, -(-(100 - percent) * count // 100)) for count in range(300)
        ]
