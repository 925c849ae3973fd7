"""CMA-ES against the cmaes package and the textbook covariance update, and on losses that teach nothing."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroevo import CMAES, ConfigError, Populations
from neuroevo.evolution.cma_constants import compute_constants
from support import objectives
from support.peer_optimizers import count_cma_evaluations, count_package_evaluations


@pytest.mark.parametrize(
    ("objective", "dimension", "covariance"),
    [
        (objectives.evaluate_rotated_ellipsoid, 4, "full"),
        pytest.param(objectives.evaluate_rosenbrock, 8, "full", marks=pytest.mark.slow),
        pytest.param(objectives.evaluate_rotated_ellipsoid, 10, "full", marks=pytest.mark.slow),
        pytest.param(objectives.evaluate_ellipsoid, 20, "diagonal", marks=pytest.mark.slow),
    ],
)
def test_evaluations_are_within_30_percent_of_cmaes_package(objective, dimension, covariance):
    reference = count_package_evaluations(objective, dimension, covariance, 5)
    assert count_cma_evaluations(objective, dimension, covariance, 15, torch.float32) <= 1.3 * reference < math.inf


def compute_covariance(state):
    factor = state["factor"][0] * state["sigma_factor"][0]
    return factor.diag() ** 2 if factor.ndim == 1 else factor @ factor.T


@settings(max_examples=15)
@given(st.integers(1, 6), st.integers(1, 5), st.integers(1, 20), st.sampled_from(["full", "diagonal"]))
def test_factor_update_equals_update_of_covariance(dimension, parents, surplus, covariance):
    evolution = CMAES(parents=parents, offspring=parents + surplus, sigma=1, covariance=covariance)
    constants = compute_constants(dimension, parents, parents + surplus, covariance == "diagonal")
    weights, c_c = torch.tensor(constants.rank_weights, dtype=torch.float64), constants.c_c
    populations = Populations(torch.ones(1, dimension, dtype=torch.float64), evolution)
    for _ in range(4):
        old, members = populations.algorithm_state, populations.ask()
        populations.tell(losses := objectives.evaluate_ellipsoid(members))
        new, old_covariance = populations.algorithm_state, compute_covariance(old)
        shifts = members[0, losses[0].argsort()] - old["mean"]
        mean_shift = weights[:parents] @ shifts[:parents]
        torch.testing.assert_close(new["mean"], old["mean"] + mean_shift)

        length = new["sigma_path"].norm() / constants.expected_norm
        is_moving = float(length / new["path_variance"].sqrt() < 1.4 + 2 / (dimension + 1))
        path = (1 - c_c) * old["covariance_path"][0] * old["sigma_factor"][0]
        path += is_moving * math.sqrt(c_c * (2 - c_c) * constants.mu_eff) * mean_shift
        distances = (shifts @ old_covariance.inverse() * shifts).sum(1)
        active = torch.where(weights < 0, weights * dimension / distances, weights)
        expected = old_covariance * (1 + constants.c_1 * ((1 - is_moving) * c_c * (2 - c_c) - 1))
        expected += constants.c_1 * path.outer(path)
        expected += constants.c_mu * (shifts.T @ active.diag() @ shifts - weights.sum() * old_covariance)
        expected *= math.exp(min(1, constants.c_sigma / constants.d_sigma * (length - 1))) ** 2
        torch.testing.assert_close(
            compute_covariance(new), expected if covariance == "full" else expected.diag().diag()
        )


@pytest.mark.slow
@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_members_stay_finite_on_degenerate_losses(covariance):
    """The losses are flat, undefined, unbounded, solved, and independent of all weights but one combination."""
    populations = Populations(torch.zeros(20, 3), CMAES(covariance=covariance))
    for _ in range(2500):
        flat, undefined, linear, sphere, ridge = populations.ask().chunk(5)
        losses = [flat[..., 0] * 0, undefined[..., 0] * math.nan, linear.sum(2), sphere.square().sum(2)]
        populations.tell(torch.cat([*losses, (ridge.sum(2) - 1).abs()]))
    assert populations.ask().isfinite().all()
    assert populations.best_loss[12:16].max() < 1e-20


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [({}, 10), ({"parents": 7}, 14), ({"offspring": 9}, 9), ({"parents": 2, "offspring": 30}, 30)],
)
def test_population_size_defaults(sizes, expected):
    assert Populations(torch.zeros(2, 10), CMAES(**sizes)).ask().shape == (2, expected, 10)


def test_covariance_is_diagonal_above_100_weights():
    shapes = [Populations(torch.zeros(1, count), CMAES()).algorithm_state["factor"].shape for count in (100, 101)]
    assert shapes == [(1, 100, 100), (1, 101)]


def test_offspring_must_exceed_parents():
    with pytest.raises(ConfigError, match="offspring=4: must exceed parents=4"):
        CMAES(parents=4, offspring=4)
