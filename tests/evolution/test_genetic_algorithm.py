"""The genetic algorithm against DEAP, and its operators against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroevo import ConfigError, GeneticAlgorithm, Populations
from support.helpers import assert_same_mean, assert_within_sampling_error, create_step
from support.objectives import evaluate_rastrigin, evaluate_sphere
from support.peer_optimizers import run_deap, run_genetic_algorithm


@pytest.mark.parametrize(
    ("objective", "changes", "runs"),
    [
        (evaluate_sphere, {"elites": 2}, 40),
        pytest.param(evaluate_sphere, {"elites": 0, "crossover": "blend", "sigma": 0.8}, 200, marks=pytest.mark.slow),
        pytest.param(evaluate_rastrigin, {"elites": 2, "tournament_size": 2}, 200, marks=pytest.mark.slow),
    ],
)
def test_final_losses_agree_with_deap(objective, changes, runs):
    evolution, start = GeneticAlgorithm(**changes), 2 * create_step(400).normal("start", 20, 6)
    own, reference = (
        run_genetic_algorithm(objective, start, evolution, 20),
        run_deap(objective, start[:runs], evolution, 20),
    )
    for column in range(2):
        assert_same_mean(np.log(own[:, column]), np.log(reference[:, column]))


def test_tournament_winners_follow_theory():
    evolution = GeneticAlgorithm(parents=4, elites=0, tournament_size=3, crossover_rate=0, mutation_rate=0)
    populations = Populations(torch.tensor([2.0, 0, 3, 1]).expand(2000, 4)[..., None], evolution)
    populations.tell(populations.ask()[..., 0])
    winners = populations.ask().flatten().numpy()
    for rank in range(4):
        assert_within_sampling_error(winners == rank, (1 - rank / 4) ** 3 - (1 - (rank + 1) / 4) ** 3)


def test_mutation_has_its_rate_and_is_not_truncated():
    members = Populations(torch.zeros(50, 200), GeneticAlgorithm(sigma=2, mutation_rate=0.25)).ask()[:, 1:].flatten()
    assert_within_sampling_error((members != 0).numpy(), 0.25)
    assert_within_sampling_error(members[members != 0].square().numpy(), 4)


@settings(max_examples=15)
@given(st.integers(1, 3), st.integers(0, 5), st.sampled_from(["uniform", "blend"]))
def test_elites_survive_unchanged(elites, surplus, crossover):
    evolution = GeneticAlgorithm(parents=5, elites=elites, offspring=5 - elites + surplus, crossover=crossover)
    populations = Populations(create_step(1).normal("start", 5, 3), evolution)
    members = populations.ask()
    populations.tell(losses := evaluate_sphere(members))
    assert members.shape == (1, 5 + surplus, 3)
    assert torch.equal(populations.ask()[0, :elites], members[0, losses[0].argsort(stable=True)[:elites]])


@pytest.mark.parametrize(
    ("sizes", "message"), [({"elites": 20}, "elites=20: must be below"), ({"offspring": 5}, "offspring=5: must be at")]
)
def test_inconsistent_sizes_are_rejected(sizes, message):
    with pytest.raises(ConfigError, match=message):
        GeneticAlgorithm(**sizes)
