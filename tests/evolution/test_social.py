"""Social evolution against the probabilities of its rules, and in games that learn from counterfactual loss."""

import math

import pytest
import torch

import neuroevo
from neuroevo import Complete, ConfigError, ElFarol, Lattice, SocialEvolution
from neuroevo.evolution.social_population import SocialPopulation
from support.helpers import assert_within_sampling_error, create_step

ROWS = 2000


def imitate_once(evolution, losses, weight_count=1):
    """Return the (ROWS, agents, weights) weights after one generation, in which agent i starts with weights of i."""
    step = create_step(rows=ROWS, agents=len(losses), index=0)
    weights = torch.arange(len(losses)).float().view(1, -1, 1, 1).repeat(ROWS, 1, 1, weight_count)
    population = SocialPopulation({"weights": weights}, evolution, Complete().build_adjacency(step), step)
    population.replace_generation(torch.tensor(losses).expand(ROWS, -1).unsqueeze(2))
    return population.weights.squeeze(2)


def compute_fermi(difference):
    return 1 / (1 + math.exp(-difference / 2))


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"rule": "best"}, [0, 1, 0, 0]),
        ({"rule": "best", "imitation_rate": 0.3}, [0.7, 0.3, 0, 0]),
        ({}, [1 / 3, 1 / 3, 1 / 3, 0]),
        ({"tournament_size": 3}, [1 / 9, 5 / 9, 3 / 9, 0]),
        (
            {"rule": "fermi", "temperature": 2},
            [1 - (compute_fermi(3) + compute_fermi(1)) / 3, compute_fermi(3) / 3, compute_fermi(1) / 3, 0],
        ),
    ],
)
def test_rule_copies_each_peer_with_its_probability(fields, expected):
    sources = imitate_once(SocialEvolution(sigma=0, **fields), [3.0, 0.0, 2.0, math.nan])[:, 0, 0]
    for peer, probability in enumerate(expected):
        assert_within_sampling_error((sources == peer).float().numpy(), probability)


@pytest.mark.parametrize(("crossover", "variance"), [("uniform", 1 / 4), ("blend", 4 / 12)])
def test_crossover_mixes_imitator_with_peer(crossover, variance):
    weights = imitate_once(SocialEvolution(sigma=0, crossover=crossover), [0.0, 1.0], weight_count=8)
    assert not weights[:, 0].any()
    assert_within_sampling_error(weights[:, 1].mean(1).numpy(), 0.5)
    assert_within_sampling_error(weights[:, 1].var(1).numpy(), variance)


def test_mutation_has_its_rate_and_size():
    mutations = imitate_once(SocialEvolution(sigma=0.1, mutation_rate=0.25), [0.0, 1.0])[:, 0, 0]
    assert_within_sampling_error((mutations != 0).float().numpy(), 0.25)
    assert_within_sampling_error(mutations[mutations != 0].square().numpy(), 0.01)


class Regression(neuroevo.LearningGame):
    agents: neuroevo.Count = 25
    memory: neuroevo.Count = 1
    predictor: neuroevo.Predictor = neuroevo.Constant()
    evolution: neuroevo.Evolution = SocialEvolution(rule="best", sigma=0)

    def start(self, step):
        return {"society": self.society(step)}

    def play(self, state, step):
        return {"output": state["society"].learn(step.zeros(1, 2, 1), step.zeros(1, 1) - 1).output}


@pytest.mark.parametrize("network", [None, Lattice(neighborhood="von_neumann")])
@pytest.mark.parametrize("groups", [{}, {"a": {"agents": 10}, "b": {}}])
def test_best_predictor_spreads_one_edge_a_step_within_its_group(network, groups):
    game = Regression(groups=groups, evolution={"network": network})
    outputs = neuroevo.simulate(game, steps=3, replicates=1, panel=True).panel["output"].to_numpy().reshape(3, 25)
    for agent, peers in enumerate((network or Complete()).build_peers(25, 0)):
        visible = [peer for peer in [agent, *peers] if not groups or (peer < 10) == (agent < 10)]
        assert outputs[1:, agent].tolist() == outputs[:-1, visible].min(1).tolist()


@pytest.mark.parametrize(
    "game",
    [
        ElFarol(agents=9, memory=2, predictor=neuroevo.Linear(), evolution=SocialEvolution(generations=2)),
        neuroevo.Minority(agents=9, memory=2, evolution=SocialEvolution(network=Lattice(), crossover="uniform")),
    ],
)
def test_social_evolution_in_learning_game_passes_contract(game):
    assert neuroevo.check_game(game) is None


def test_invalid_uses_are_rejected():
    with pytest.raises(ConfigError, match="acts between the agents of a game"):
        neuroevo.Populations(torch.zeros(2, 3), SocialEvolution())
    with pytest.raises(ConfigError, match="parents=3: must be 1"):
        SocialEvolution(parents=3)
    with pytest.raises(ConfigError, match="needs evolution=imitation"):
        neuroevo.Economy(evolution=SocialEvolution())
    with pytest.raises(ConfigError, match=r"groups\.a\.evolution\.network: a square lattice cannot have 10 agents"):
        ElFarol(agents=10, groups={"a": {"evolution": SocialEvolution(network=Lattice())}})
