"""Observed series and their moments, against NumPy and theory."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import neuroevo
from neuroevo.calibration.fitting.moments import ObservedMoments, compute_default_moments
from neuroevo.calibration.fitting.observed import read_observed

METRICS = ["price", "volume"]
PRICES = [0.25 * index * (-1) ** index for index in range(12)]


@given(st.integers(0, 2**32), st.integers(10, 60), st.floats(0, 0.3))
def test_default_moments_match_loop_over_present_values(seed, length, missing_share):
    rng = np.random.default_rng(seed)
    values = np.where(rng.random(length) < missing_share, np.nan, rng.normal(50, 3, length))
    mean, std = np.nanmean(values), np.nanstd(values)
    expected = {"x/mean": mean, "x/std": std}
    for lag in range(1, min(5, length // 4) + 1):
        products = [(values[step] - mean) * (values[step - lag] - mean) for step in range(lag, length)]
        expected[f"x/autocorrelation_{lag}"] = np.nansum(products) / (np.isfinite(values).sum() * std**2)
    moments = compute_default_moments({"x": torch.tensor(values)[None]})
    assert {name: float(value) for name, value in moments.items()} == pytest.approx(expected)


def test_standard_errors_match_autoregression_theory():
    length, persistence = 10_000, 0.6
    values = lfilter([1], [1, -persistence], np.random.default_rng(0).normal(size=length))
    spreads = ObservedMoments(compute_default_moments, {"x": torch.tensor(values)[None]}).spreads
    expected = np.array([1 / (1 - persistence), (1 - persistence**2) ** 0.5]) / length**0.5
    # 100 blocks and 256 resamples give a standard error to about 8%.
    assert spreads[[0, 2]].numpy() == pytest.approx(expected, rel=3.5 * 0.08)


def test_constant_series_has_finite_moments_and_a_note():
    moments = ObservedMoments(compute_default_moments, {"x": torch.full((1, 20), 0.1, dtype=torch.float64)})
    assert moments.values.tolist() == pytest.approx([0.1, *[0] * 6])
    assert (moments.spreads == 0.01).all()
    assert "does not change x/mean" in moments.notes[0]


@pytest.mark.parametrize(
    "text",
    [
        "price\n" + "".join(f"{price}\n" for price in PRICES),
        "Sales report\nAutumn\n\nprice\n" + "".join(f"{price}\n" for price in PRICES),
        "Price\r\n" + "".join(f"{price}\r\n".replace(".", ",") for price in PRICES),
        "\ufeffSales\n\nweek;Price\n" + "".join(f"w{price};{price}\n".replace(".", ",") for price in PRICES),
        "price\tstep\n" + "".join(f"{price}\t{step}\n" for step, price in reversed(list(enumerate(PRICES)))),
    ],
)
def test_csv_dialects_give_same_series(text):
    Path("data.csv").write_text(text)
    assert read_observed("data.csv", METRICS, None).series["price"].tolist() == [PRICES]


def test_file_of_one_column_tells_gaps_from_empty_lines():
    Path("data.csv").write_text("\n".join(["price", "NA", "1", "", *map(str, PRICES)]))
    data = read_observed("data.csv", METRICS, None)
    assert data.series["price"].nan_to_num(-9).tolist() == [[-9, 1, *PRICES]]
    assert "1 lines without a value" in data.notes[0]


def test_step_column_selects_simulated_steps_and_masks_gaps():
    steps = [step for step in range(4, 43, 3) if step != 10]
    data = read_observed(pd.Series(PRICES, pd.Index(steps, name="step"), name="price"), METRICS, None)
    selected = data.select_steps({"price": torch.arange(50.0)[None]}, data.steps)["price"][0]
    assert selected.nan_to_num(-1).tolist() == [4, 7, -1, *steps[2:]]
    assert "lacks 1 values" in data.notes[0]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"prize": PRICES}, "columns prize, but needs one named after a metric: price, volume"),
        ({"price": PRICES[:9]}, "9 values of price, but needs at least 10"),
        ({"price": [*PRICES, "high"]}, "'high' in row 12, column 'price'"),
        ({"price": [*PRICES, math.inf]}, "inf in row 12"),
        ({"price": PRICES, "Price": PRICES}, "two columns for price"),
        ({"price": PRICES, "replicate": [0, 1] * 6}, "2 replicates"),
        ({"price": PRICES, "step": [*range(11), 3]}, "step 3 in row 11"),
        ({"price": PRICES, "step": [*range(11), None]}, "step nan in row 11"),
        ({"price": PRICES, "step": [*range(11), 10**8]}, "only 12 rows"),
    ],
)
def test_invalid_table_is_refused(columns, message):
    with pytest.raises(neuroevo.ConfigError, match=message):
        read_observed(pd.DataFrame(columns), METRICS, None)
