"""Relevances, intervals and p-values of whole calibrations on random and noisy functions."""

import numpy as np
import pytest

from neuroevo import calibrate
from support.function_calibration import calibrate_function, run_searches
from support.landscapes import LANDSCAPES, build_case, compute_rank_error


@pytest.mark.slow
@pytest.mark.parametrize("kind", LANDSCAPES)
def test_relevance_matches_root_of_total_sobol_variance(kind):
    _, noiseless, expected, signal = build_case(kind, "none", 100)
    relevance = calibrate_function(noiseless, 0).table["relevance"].to_numpy()
    np.testing.assert_allclose(relevance / signal, expected**0.5, atol=0.1)
    assert compute_rank_error(expected, relevance) < 0.1


@pytest.mark.slow
def test_interval_coverage_and_effect_curves_under_heavy_noise():
    rng, slopes, covered = np.random.default_rng(0), np.arange(1, 11), []
    for seed in range(5):
        result = calibrate_function(lambda x: x @ slopes + rng.standard_t(2, len(x)), seed)
        expected = slopes / 12**0.5
        covered += list((result.table["relevance_low"] <= expected) & (expected <= result.table["relevance_high"]))
        effect = result.effects[result.effects["parameter"] == "x9"]
        np.testing.assert_allclose(effect["effect"], 10 * (effect["value"] - 0.5), atol=1)
    assert np.mean(covered) >= 0.85


@pytest.mark.slow
@pytest.mark.parametrize("strength", [0, 20])
def test_false_positive_rate_of_adaptive_search(strength):
    rng = np.random.default_rng(1)
    p_values = run_searches(lambda x: -strength * np.abs(x[:, 0] - 0.3) + rng.standard_cauchy(len(x)), 100, 0, 4, 30)
    assert (p_values[:, bool(strength) :] < 0.05).any(1).sum() <= 10  # holds with probability 0.99 at a rate of 5%


@pytest.mark.slow
def test_power_at_five_percent_of_variance():
    rng = np.random.default_rng(2)
    detections = [
        calibrate_function(lambda x: rng.normal(0.795 * x[:, 0]), seed).table.at["x0", "relevant"] for seed in range(10)
    ]
    assert sum(detections) >= 9


@pytest.mark.slow
def test_pure_interaction_is_detected():
    rng = np.random.default_rng(3)
    result = calibrate_function(lambda x: rng.normal(6 * (x[:, 2] - 0.5) * (x[:, 7] - 0.5)), 0)
    assert set(result.table["relevance"].nlargest(2).index) == {"x2", "x7"}
    assert result.table.loc[["x2", "x7"], "relevant"].all()
    assert "three at once was not tested" in repr(result)


@pytest.mark.slow
def test_failure_causing_parameter_is_relevant():
    rng = np.random.default_rng(4)
    table = calibrate_function(lambda x: np.where(x[:, 1] > 0.7, np.nan, rng.normal(size=len(x))), 0).table
    assert table["relevance"].idxmax() == "x1"
    assert table.at["x1", "relevant"]


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_relevance_scales_with_performance(scale):
    def compute_table(factor):
        return calibrate(
            lambda s, seeds: factor * (5 + s["x"] + (seeds % 97) / 97), {"x": (0, 1), "y": (0, 1)}, iterations=2
        ).table

    np.testing.assert_allclose(compute_table(scale)["relevance"] / scale, compute_table(1)["relevance"], rtol=1e-3)
    np.testing.assert_allclose(compute_table(scale)["p_value"], compute_table(1)["p_value"], atol=1e-3)
