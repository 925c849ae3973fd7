"""The emulator and the parameters' ranges, against finite differences and generalized least squares."""

import numpy as np
import pytest
import torch
from scipy import stats
from scipy.optimize import approx_fprime

from neuroevo.calibration.fitting.emulator import Emulator
from neuroevo.calibration.fitting.identification import identify_parameters
from neuroevo.calibration.relevance.basis import Basis
from neuroevo.calibration.space import as_space
from support.helpers import assert_within_sampling_error


def identify_function(space, compute_errors, mixing=None, row_count=200):
    """The identification from uniform settings, whose errors are `compute_errors(values)` plus mixed unit noise."""
    space, rng = as_space(space, ["level"]), np.random.default_rng(0)
    units = torch.tensor(rng.random((row_count, len(space))))

    def simulate_errors(settings, repeats):
        errors = np.stack(compute_errors(*(np.atleast_1d(np.asarray(values)) for values in settings.values())), 1)
        noise = rng.normal(size=(len(errors), repeats, errors.shape[1]))
        return torch.tensor(errors[:, None] + (noise if mixing is None else noise @ mixing))

    history = simulate_errors({name: space[name].values(row) for name, row in zip(space, units.T, strict=True)}, 4)
    return identify_parameters(space, units, history, lambda setting, count: simulate_errors(setting, count)[0])


def test_likelihood_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    bases = [Basis(dimension) for dimension in as_space({"x": (0, 1), "kind": ["a", "b", "c"]}).values()]
    units, noise = torch.tensor(rng.random((40, 2))), torch.tensor(1 + rng.random(40))
    targets = torch.stack([(5 * units[:, 0]).sin(), units.prod(1)], 1) + 0.1 * torch.tensor(rng.normal(size=(40, 2)))
    emulator = Emulator(bases, units, targets, noise)
    arguments = emulator._encode_units(units), targets / noise[:, None], 1 / noise
    point = np.array([0.5, -0.3])
    expected = approx_fprime(point, lambda point: emulator._compute_loss(point, *arguments)[0], 1e-6)
    assert emulator._compute_loss(point, *arguments)[1] == pytest.approx(expected, rel=1e-3)


def test_ranges_match_generalized_least_squares():
    slopes = np.array([[20, 10], [0, 30], [10, -10.0]])
    mixing = np.array([[1, 0.8, 0], [0, 0.6, 0], [0, 0, 2.0]])
    truth = np.array([0.4, 0.6])
    space = {"x": (0, 1), "y": (0, 1), "dummy": (0, 1)}
    table = identify_function(space, lambda x, y, _: list(slopes @ (np.stack([x, y]) - truth[:, None])), mixing).table
    errors = np.sqrt(np.linalg.inv(slopes.T @ np.linalg.inv(mixing.T @ mixing) @ slopes).diagonal())
    half_widths = (table["estimate_high"] - table["estimate_low"]).to_numpy() / 2
    # The noise is measured on 78 runs, so its deviation has a relative standard error of 1 / sqrt(2 * 78).
    assert half_widths[:2] == pytest.approx(stats.norm.isf(0.025) * errors, rel=3.5 / (2 * 78) ** 0.5)
    assert (abs(table["estimate"].to_numpy()[:2] - truth) < errors / 2).all()
    assert table["identified"].tolist() == [True, True, False]
    assert table.loc["dummy", ["estimate_low", "estimate_high"]].tolist() == [0, 1]


def test_range_follows_noise_at_the_estimate():
    space, rng = as_space({"x": (0, 1)}), np.random.default_rng(0)

    def simulate_errors(x):  # the noise is 1 at the solution, 0.5, and 3 from a distance of 0.05 on
        return (20 * (x - 0.5) + (1 + 40 * (x - 0.5).abs()).clamp(max=3) * torch.tensor(rng.normal(size=len(x))))[
            :, None
        ]

    units = torch.tensor(rng.random(300))
    table = identify_parameters(
        space,
        units[:, None],
        simulate_errors(units)[:, None],
        lambda setting, count: simulate_errors(units.new_full((count,), setting["x"])),
    ).table
    assert 2 * 1.96 / 20 < table.at["x", "estimate_high"] - table.at["x", "estimate_low"] < 2 * 2 * 1.96 / 20


def test_parameters_that_act_only_as_a_sum_are_unidentified():
    table, _, notes = identify_function({"x": (0, 1), "y": (0, 1)}, lambda x, y: [300 * (x + y - 0.4)])
    assert not table["identified"].any()
    assert table["estimate_high"].to_numpy() == pytest.approx(0.4, abs=0.03)
    assert notes == ["The data cannot identify x, y: a change is offset by other parameters."]


def test_discrete_parameters_list_their_plausible_values():
    space = {"kind": ["a", "b", "c"], "size": {"choices": [2, 10, 50]}, "level": (1, 20)}
    table, setting, _ = identify_function(
        space, lambda kind, size, level: [9.0 * (kind == "b"), size - 10, 1.3 * (level - 7)]
    )
    assert (setting["size"], setting["level"]) == (10, 7)
    assert table["plausible"].tolist()[:2] == [["a", "c"], ["10"]]
    assert table.loc["level", ["estimate_low", "estimate_high"]].tolist() == [6, 8]


def test_unreachable_moments_are_reported():
    table, _, notes = identify_function({"x": (0, 1)}, lambda x: [50 * (x - 0.5), 0 * x + 8])
    assert notes[0].startswith("No setting in the space reproduces the observed moments")
    assert table.at["x", "estimate_high"] - table.at["x", "estimate_low"] > 3 * 2 * 1.96 / 50


def test_estimate_avoids_region_of_failed_runs():
    table = identify_function({"x": (0, 1)}, lambda x: [np.where(x > 0.7, np.nan, 3 * (x - 1))]).table
    assert 0.6 < table.at["x", "estimate"] <= table.at["x", "estimate_high"] < 0.73


def test_held_out_residuals_have_variance_of_noise():
    rng = np.random.default_rng(1)
    units, noise = torch.tensor(rng.random((200, 1))), torch.tensor(rng.normal(size=(200, 1)))
    targets = 30 * (6 * units).sin() + noise
    emulator = Emulator([Basis(as_space({"x": (0, 1)})["x"])], units, targets, torch.ones(200, dtype=torch.float64))
    # A prediction that had seen its own row would correlate with that row's noise.
    assert_within_sampling_error(((emulator.held_out - targets + noise) * noise).numpy().ravel(), 0)
    assert float((targets - emulator.held_out).std()) == pytest.approx(float(noise.std()), rel=0.1)
