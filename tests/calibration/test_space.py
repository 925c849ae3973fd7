"""Ranges, choices and their mapping from unit coordinates."""

import json
import math
from fractions import Fraction

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import neuroevo
from neuroevo import Choice, ConfigError, Range
from neuroevo.calibration.space import as_dimension, as_space
from support.helpers import assert_within_sampling_error


def make_bin_centers(dimension):
    edges = dimension.get_bin_edges()
    return (edges[1:] + edges[:-1]) / 2


@given(st.integers(-500, 500), st.integers(1, 40), st.integers(2, 200), st.sampled_from([10, 100, 1000]))
def test_stepped_range_yields_exact_decimal_levels(first, spacing, count, denominator):
    expected = [float(Fraction(first + index * spacing, denominator)) for index in range(count)]
    dimension = Range(expected[0], expected[-1], step=spacing / denominator)
    assert dimension.values(make_bin_centers(dimension)).tolist() == expected
    assert dimension.get_bin_edges().diff().tolist() == pytest.approx([1 / count] * count)
    assert as_dimension(json.loads(json.dumps(dimension.to_dict()))) == dimension


@given(st.integers(1, 50), st.integers(1, 20), st.integers(20, 250), st.booleans())
def test_integer_step_matches_builtin_range(low, step, width, log):
    dimension = as_dimension({"low": low, "high": low + width, "step": step, "log": log})
    values = dimension.values(make_bin_centers(dimension))
    assert values.dtype == torch.int64
    assert values.tolist() == list(range(low, low + width + 1, step))
    assert dimension.high == values[-1]
    assert dimension.values(dimension.compute_units(values.double())).tolist() == values.tolist()


def test_stepped_range_supports_billion_levels():
    dimension = Range(0, 1, step=1e-9)
    assert dimension.values(torch.tensor([0, 0.25, 1], dtype=torch.float64)).tolist() == [0, 0.25, 1]
    assert len(dimension.get_bin_edges()) == 257


def test_stored_config_and_choice_mapping_are_stable():
    assert Range(0, 1).to_dict() == {"low": 0, "high": 1, "log": False, "integer": False}
    choice = Choice(2, 10, 50)
    assert choice.values(make_bin_centers(choice)).tolist() == [10, 2, 50]


@given(st.lists(st.integers(-1000, 1000) | st.floats(allow_nan=False), min_size=2, max_size=9, unique=True))
def test_level_ranks_follow_numeric_order(options):
    choice = Choice(*options)
    assert choice.ordered
    assert [choice.options[index] for index in choice.get_level_ranks().argsort()] == sorted(options)
    centers = make_bin_centers(choice)
    assert choice.values(centers)[choice.sort_units(centers).argsort()].tolist() == sorted(options)


@pytest.mark.parametrize("options", [(0, False, True), ("001", "1", "1.0"), (1, "1"), (1, 1.0), (1, 2, math.inf)])
def test_similar_options_stay_distinct_through_json(options):
    choice = as_dimension(json.loads(json.dumps(Choice(*options).to_dict(), allow_nan=False)))
    assert sorted(map(repr, choice.options)) == sorted(map(repr, options))
    assert len(set(map(repr, choice.values(make_bin_centers(choice)).tolist()))) == len(options)
    assert len(set(choice.labels)) == len(options)
    assert choice.ordered == (math.inf in options)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (["2", "24"], "ambiguous"),
        (["1e-4", 1], "ambiguous"),
        (range(10**9), "Python range"),
        (range(10**30), "Python range"),
        ([0] * 10**5, "100000 items"),
        (["a"], "fix the key"),
        ({"choices": [3]}, "fix the key"),
        ({"low": 0, "high": 1, "step": 0}, "step=0"),
        ({"low": 0, "high": 1, "step": 2}, "step=2"),
        ({"low": 0, "high": 1, "step": "a"}, "step='a'"),
        ({"low": 0, "high": 1, "step": 1e-30}, "resolution"),
        ({"low": 0, "high": 9, "step": 1.5, "integer": True}, "step=1.5"),
    ],
)
def test_invalid_dimension_is_refused_by_name(spec, message):
    with pytest.raises(ConfigError, match=rf"^space\.x.*{message}"):
        as_space({"x": spec})


@pytest.mark.parametrize("dimension", [Range(0, 1, step=0.1), Range(16, 128, step=16), Range(0, 1, step=0.001)])
def test_irrelevant_stepped_range_has_zero_bits(dimension):
    calibration = neuroevo.Calibration({"x": dimension}, iterations=10, repeats=1, searches=50)
    while not calibration.finished:
        calibration.tell(torch.zeros(len(calibration.ask()[1])))
    last = calibration.trace[-1]
    baseline_error = float(last.noise_bits.std()) / last.noise_bits.numel() ** 0.5
    assert_within_sampling_error(last.bits[:, 0].numpy(), 0, baseline_error)
