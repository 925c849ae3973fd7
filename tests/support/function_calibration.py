"""Calibration of functions on the unit cube, for the tests and the benchmarks."""

import numpy as np
import torch

import neuroevo
from neuroevo.calibration.relevance.effects import compute_p_values
from neuroevo.calibration.relevance.weights import compute_search_weights
from support.landscapes import FUNCTIONS, PARAMETER_COUNT, build_noisy_function, compute_true_effects


def calibrate_function(function, seed, count=PARAMETER_COUNT, sign=1):
    """Return the calibration of `function`, of an array with `count` columns, to be maximized if `sign` is 1."""

    def evaluate_settings(settings, seeds):
        return function(torch.stack(list(settings.values()), 1).numpy())

    space, direction = {f"x{index}": (0, 1) for index in range(count)}, "maximize" if sign > 0 else "minimize"
    return neuroevo.calibrate(evaluate_settings, space, repeats=1, seed=seed, direction=direction)


def run_searches(function, search_count, seed, count=PARAMETER_COUNT, iterations=85):
    """Return the p-values, of shape (search_count, count), of independent searches that maximize `function`."""
    space = {f"x{index}": (0, 1) for index in range(count)}
    calibration = neuroevo.Calibration(space, seed=seed, iterations=iterations, repeats=1, searches=search_count)
    while not calibration.finished:
        calibration.tell(function(torch.stack(list(calibration.ask()[0].values()), 1).numpy()))
    state, weights = calibration.state_dict(), compute_search_weights(calibration.trace).view(search_count, -1)
    blocks = torch.repeat_interleave(torch.tensor([iteration.units.shape[2] for iteration in calibration.trace]))
    histories = zip(state["units"], state["runs"], weights, strict=True)
    return np.array([compute_p_values(calibration.space, x.T, y, blocks, weights=w).numpy() for x, y, w in histories])


def score_relevance(name, noise, seed):
    """Return the worst error, the coverage and the mean width of one search's relevances on FUNCTIONS[name].

    Error and width are fractions of the largest true effect.
    """
    (_, count, sign), expected = FUNCTIONS[name], compute_true_effects(name)[0]
    table = calibrate_function(build_noisy_function(name, noise, seed), seed, count, sign).table
    return {
        "error": (table["relevance"] - expected).abs().max() / expected.max(),
        "coverage": ((table["relevance_low"] <= expected) & (expected <= table["relevance_high"])).mean(),
        "width": (table["relevance_high"] - table["relevance_low"]).mean() / expected.max(),
    }
