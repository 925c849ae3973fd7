"""Relevances against true total effects: on test functions beside SALib and Optuna, and on the economy."""

import time

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed
from scipy.stats import qmc

import neuroevo
from benchmarks.relevance import EVALUATION_COUNT, compute_importances, run_study
from neuroevo.calibration.relevance.effects import compute_p_values, estimate_effects
from neuroevo.calibration.space import as_space
from neuroevo.experiments.objective import GameObjective
from neuroevo.runtime.executor_choice import ExecutorChoice
from neuroevo.runtime.options import RunOptions
from support.landscapes import (
    FUNCTIONS,
    HELD_OUT_FUNCTIONS,
    LISTED_FUNCTIONS,
    build_noisy_function,
    compute_true_effects,
)

NOISE_LEVELS = (0.0, 0.3)


def score_peers(name, noise, seed, *, fanova=True):
    """Return the worst error of each peer on FUNCTIONS[name], with at most EVALUATION_COUNT evaluations each.

    Optuna's evaluator, which takes most of the time, runs only if `fanova`.
    """
    from SALib.analyze import rbd_fast, sobol
    from SALib.sample.sobol import sample

    count, expected = FUNCTIONS[name][1], compute_true_effects(name)[0]
    function = build_noisy_function(name, noise, seed)
    problem = {"num_vars": count, "names": [f"x{index}" for index in range(count)], "bounds": [[0, 1]] * count}
    values = function(sample(problem, EVALUATION_COUNT // (count + 2), calc_second_order=False, seed=seed))
    shares = sobol.analyze(problem, values, calc_second_order=False, num_resamples=2, seed=seed)["ST"]
    variances = {"SALib Sobol": shares * values.var()}
    units = qmc.LatinHypercube(count, rng=seed).random(EVALUATION_COUNT)
    values = function(units)
    shares = rbd_fast.analyze(problem, units, values, num_resamples=2, seed=seed)["S1"]
    variances["SALib RBD-FAST"] = np.array(shares) * values.var()
    if fanova:
        study = run_study(function, "RandomSampler", seed, count)
        shares = compute_importances(study, "FanovaImportanceEvaluator", seed=seed)
        variances["fANOVA"] = shares * np.var([trial.value for trial in study.trials])
    return {peer: np.abs(np.sqrt(value.clip(0)) - expected).max() / expected.max() for peer, value in variances.items()}


def measure_functions(score, seeds, names=(*LISTED_FUNCTIONS, *HELD_OUT_FUNCTIONS)):
    """Return the mean over `seeds` of the output of `score`, for each of the functions `names` and each noise level."""
    cases = [(name, noise, seed) for name in names for noise in NOISE_LEVELS for seed in seeds]
    index = pd.MultiIndex.from_tuples(cases, names=["function", "noise", "seed"])
    scores = pd.DataFrame(Parallel(-1)(delayed(score)(*case) for case in cases), index)
    table = scores.groupby(["function", "noise"]).mean().unstack().loc[list(names)]
    table.loc["all"] = table.mean()
    return table


def measure_economy(seeds, point_count=512, agents=50, steps=100):
    """Return the relevances of a calibration of the economy for each of `seeds`, and a brute-force estimate.

    That is Jansen's estimator at `point_count` points. The product of the differences under two independent sets of
    seeds has no bias from the noise of the runs.
    """
    game, tables = neuroevo.Economy(agents=agents), {}
    for seed in seeds:
        result = neuroevo.calibrate_game(game, steps=steps, repeats=1, seed=seed, workers=1, check_runs=0)
        tables[f"seed {seed}"] = result.table[["relevance", "relevance_low", "relevance_high"]]
    space = as_space(result.findings["space"])
    options = RunOptions(steps=steps, compile=False)
    objective = GameObjective(game, "performance", options, 1, ExecutorChoice(game, options, 1, 1), print)
    base, other = torch.tensor(qmc.Sobol(2 * len(space), rng=0).random(point_count)).chunk(2, 1)

    def evaluate_twice(units):
        settings = {name: space[name].values(column.repeat(2)) for name, column in zip(space, units.T, strict=True)}
        return objective(settings, torch.arange(2 * point_count)).view(2, -1)

    values = evaluate_twice(base)
    swapped = (torch.where(mask, other, base) for mask in torch.eye(len(space), dtype=torch.bool))
    products = torch.stack([(evaluate_twice(units) - values).prod(0) / 2 for units in swapped]).numpy()
    means, errors = products.mean(1, keepdims=True), products.std(1, keepdims=True) / point_count**0.5
    bounds = np.sqrt((means + errors * [0, -1.96, 1.96]).clip(0))
    reference = pd.DataFrame(bounds, list(space), ["relevance", "relevance_low", "relevance_high"])
    return pd.concat({"brute force": reference} | tables)


def measure_scaling(shapes=((1000, 10), (10_000, 10), (1000, 50), (10_000, 50))):
    """Return the CPU seconds of the analysis of a table, p-values included, for each of `shapes` (rows, parameters)."""
    rng, seconds = np.random.default_rng(0), {}
    for row_count, count in shapes:
        units = rng.random((row_count, count))
        target = np.sin(3 * units[:, 0] * units[:, 1]) + units @ (1 / np.arange(1, count + 1))
        space = {f"x{index}": neuroevo.Range(0, 1) for index in range(count)}
        start = time.process_time()
        arguments = space, torch.tensor(units), torch.tensor(rng.normal(target, 0.1))
        estimate_effects(*arguments)
        compute_p_values(*arguments)
        seconds[f"{row_count} rows, {count} parameters"] = time.process_time() - start
    return pd.Series(seconds).to_frame("CPU seconds")
