"""The recommended setting, pooled quartiles and the note on modes, against planted optima."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neuroevo import Choice, Range, calibrate
from neuroevo.calibration.marginals import Marginals
from neuroevo.calibration.pooling import compute_pooled_quartiles
from neuroevo.calibration.recommendation import convert_units

SQUARE = {"x": (0, 1), "y": (0, 1)}


def test_two_peaks_give_pooled_quartiles_and_note():
    result = calibrate(lambda s, _: -((s["x"] - 0.5).abs() - 0.35).abs(), {"x": (0, 1)}, searches=4, repeats=1)
    recent = result.evaluations.query("iteration >= 75")["x"]
    quartiles = result.table.loc["x", ["q25", "q75"]].to_numpy(float)
    np.testing.assert_allclose(quartiles, recent.quantile([0.25, 0.75]), atol=0.03)
    assert "x has at least two modes" in repr(result)
    assert abs(result.recommended["x"] - 0.5) == pytest.approx(0.35, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_recommendation_lies_on_one_of_two_diagonal_peaks(seed):
    def evaluate_settings(settings, seeds):
        return -torch.minimum(*(torch.hypot(settings["x"] - peak, settings["y"] - peak) for peak in (0.2, 0.8)))

    point = list(calibrate(evaluate_settings, SQUARE, repeats=1, seed=seed).recommended.values())
    assert min(math.dist(point, (peak, peak)) for peak in (0.2, 0.8)) < 0.05


def test_random_failures_change_neither_recommendation_nor_relevance():
    rng = np.random.default_rng(0)
    result = calibrate(lambda s, seeds: np.where(rng.random(len(seeds)) < 0.3, np.nan, -(s["x"] - 0.3).abs()), SQUARE)
    assert result.recommended["x"] == pytest.approx(0.3, abs=0.02)
    expected = math.sqrt((0.3**3 + 0.7**3) / 3 - ((0.3**2 + 0.7**2) / 2) ** 2)
    assert result.table["relevance"].tolist() == pytest.approx([expected, 0], abs=0.01)
    assert "modes" not in repr(result)


def test_recommendation_stays_outside_failing_region():
    result = calibrate(lambda s, _: s["x"].masked_fill(s["x"] > 0.6, math.nan), {"x": (0, 1)}, iterations=30, repeats=1)
    assert 0.55 < result.recommended["x"] <= 0.6


def test_recommendation_of_discrete_parameters_is_exact():
    def evaluate_settings(settings, seeds):
        return -(settings["size"] - 10).abs() / 5 - (settings["width"] - 48).abs() / 16

    space = {"size": Choice(2, 10, 50, 7), "width": Range(16, 128, step=16)}
    assert calibrate(evaluate_settings, space, iterations=10, repeats=1).recommended == {"size": 10, "width": 48}


@given(st.floats(0, 1), st.sampled_from([Range(-3, 1e6), Range(1e-9, 1, log=True), Range(1, 1 + 1e-9)]))
def test_rounding_error_of_recommendation_is_bounded(unit, dimension):
    value = convert_units({"x": dimension}, torch.tensor([unit], dtype=torch.float64))["x"]
    assert dimension.low <= value <= dimension.high
    assert float(dimension.compute_units(torch.tensor(value, dtype=torch.float64))) == pytest.approx(unit, abs=1.1e-4)


@given(st.integers(0, 1000), st.integers(1, 5))
def test_pooled_quartiles_match_pooled_samples(seed, search_count):
    selected = torch.tensor(np.sort(np.random.default_rng(seed).beta(0.5, 0.5, (search_count, 1, 10))))
    marginals = Marginals.from_selected(selected, [Range(0, 1)], 0.1)
    samples = marginals.compute_quantiles(torch.linspace(0, 1, 2001, dtype=torch.float64).expand(search_count, 1, -1))
    quartiles = compute_pooled_quartiles({"x": Range(0, 1)}, marginals)[0]
    assert (samples.view(-1, 1) < quartiles).double().mean(0).tolist() == pytest.approx([0.25, 0.5, 0.75], abs=0.002)
