"""The relevance estimator against analytic total effects."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroevo import Choice, Range
from neuroevo.calibration.relevance.effects import compute_p_values, estimate_effects
from neuroevo.calibration.relevance.sobol import compute_differences, compute_interactions
from support.function_calibration import calibrate_function, score_relevance
from support.landscapes import HELD_OUT_FUNCTIONS, LISTED_FUNCTIONS, compute_true_effects

UNIFORM_STD = 12**-0.5
ANALYTIC_EFFECTS = {
    "cliff": [UNIFORM_STD, 4],
    "decay threshold": [0.246, 0.011],
    "steep tail": [UNIFORM_STD, 1.487],
    "Ishigami": [2.778, 2.475, 1.837],
}


def estimate_function(function, row_count, parameter_count):
    units = np.random.default_rng(0).random((row_count, parameter_count))
    space = {f"x{index}": Range(0, 1) for index in range(parameter_count)}
    return estimate_effects(space, torch.tensor(units), torch.tensor(function(units)))


def assert_effects_match(table, expected):
    np.testing.assert_allclose(table["relevance"], expected, atol=0.08 * max(expected))
    assert (table["relevance_low"] <= expected).all()
    assert (table["relevance_high"] >= expected).all()


@pytest.mark.parametrize(
    "name", ["cliff", "decay threshold", "steep tail", pytest.param("Ishigami", marks=pytest.mark.slow)]
)
def test_relevance_matches_analytic_total_effects(name):
    function, count, sign = LISTED_FUNCTIONS[name]
    np.testing.assert_allclose(compute_true_effects(name)[0], ANALYTIC_EFFECTS[name], atol=0.003)
    result = calibrate_function(function, 0, count, sign)
    assert_effects_match(result.table, ANALYTIC_EFFECTS[name])
    assert (result.table["fit"] == result.findings["fit"]).all()
    assert result.findings["fit"] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("name", [*LISTED_FUNCTIONS, *HELD_OUT_FUNCTIONS])
def test_mean_error_and_coverage_on_benchmark_functions(name):
    scores = pd.DataFrame([score_relevance(name, noise, seed) for noise in (0, 0.3) for seed in (5, 6)]).mean()
    assert scores["error"] <= 0.08
    assert scores["coverage"] >= 0.85


def test_cliff_is_signal_and_cauchy_outliers_are_noise():
    rng = np.random.default_rng(0)
    result = calibrate_function(lambda x: x[:, 0] + 10 * (x[:, 1] > 0.8) + 0.3 * rng.standard_cauchy(len(x)), 0, 2, -1)
    assert_effects_match(result.table, [UNIFORM_STD, 4])
    assert "winsorized" in repr(result)
    curve = result.effects.query("parameter == 'x1' and abs(value - 0.8) > 0.05")
    np.testing.assert_allclose(curve["effect"], 10 * (curve["value"] > 0.8) - 2, atol=1)


def test_random_gross_errors_do_not_change_relevance():
    rng = np.random.default_rng(1)
    estimate = estimate_function(lambda x: x[:, 0] + 1000 * (rng.random(len(x)) < 0.03), 400, 2)
    assert_effects_match(estimate.table, [UNIFORM_STD, 0])


def test_narrow_cliff_at_end_of_range_is_significant():
    units = torch.tensor(np.random.default_rng(2).random((500, 3)))
    p_values = compute_p_values(dict.fromkeys("abc", Range(0, 1)), units, units[:, 0] + 100 * (units[:, 1] > 0.98))
    assert (p_values < 0.05).tolist() == [True, True, False]


def test_intervals_widen_when_no_model_fits():
    estimate = estimate_function(lambda x: np.sign(np.sin(16 * np.pi * x)).prod(1), 200, 3)
    assert estimate.fit < 0.2
    assert (estimate.table["relevance_high"] >= 1).all()  # each total effect of the checkerboard is 1
    assert any("held-out" in note for note in estimate.notes)


def test_fit_and_interaction_match_analytic_values():
    rng = np.random.default_rng(3)
    estimate = estimate_function(lambda x: rng.normal(12 * (x[:, 0] - 0.5) * (x[:, 2] - 0.5), 0.5), 400, 3)
    assert estimate.fit == pytest.approx(1 / 1.25, abs=0.07)
    assert estimate.interactions.iloc[0].tolist() == ["x0", "x2", pytest.approx(1, abs=0.1)]
    assert (estimate.interactions["strength"].iloc[1:] < 0.15).all()


def test_repeats_show_that_poor_fit_is_noise():
    generator, space = torch.Generator().manual_seed(0), dict.fromkeys("ab", Range(0, 1))
    units = torch.rand(300, 2, generator=generator, dtype=torch.float64)
    runs = torch.randn(300, 4, generator=generator, dtype=torch.float64)
    repeated, averaged = (estimate_effects(space, units, y).table["relevance_high"] for y in (runs, runs.mean(1)))
    assert (repeated < averaged / 2).all()


def test_numeric_choice_has_curve_in_numeric_order():
    dimension, units = Choice(2, 10, 50, 7), (torch.arange(40, dtype=torch.float64) + 0.5) / 40
    estimate = estimate_effects({"size": dimension}, units[:, None], dimension.values(units).double())
    assert estimate.effects["value"].tolist() == ["2", "7", "10", "50"]
    np.testing.assert_allclose(estimate.effects["effect"], np.array([2, 7, 10, 50]) - 17.25, atol=0.2)


def test_analysis_is_deterministic_and_leaves_global_generator_unchanged():
    state = torch.get_rng_state()
    first, second = (estimate_function(lambda x: x.prod(1), 60, 2).table for _ in range(2))
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    assert torch.equal(state, torch.get_rng_state())


@settings(max_examples=15)
@given(st.lists(st.integers(-5, 5), min_size=4, max_size=4))
def test_sobol_estimators_match_polynomial_coefficients(coefficients):
    linear, pair, other_pair, triple = coefficients

    def evaluate_polynomial(units):
        x, y, z = ((units - 0.5) / UNIFORM_STD).T
        return linear * x + pair * x * y + other_pair * y * z + triple * x * y * z

    totals = (compute_differences(evaluate_polynomial, 3, 4096).square().mean(1) / 2).sqrt()
    terms = [(linear, pair, triple), (pair, other_pair, triple), (other_pair, triple)]
    np.testing.assert_allclose(totals, [math.hypot(*values) for values in terms], rtol=0.03, atol=1e-9)
    strengths = compute_interactions(evaluate_polynomial, totals)
    expected = {(0, 1): abs(pair), (0, 2): 0, (1, 2): abs(other_pair)}
    assert strengths == pytest.approx(expected, rel=0.05, abs=0.3 * abs(triple) + 1e-6)
