"""Relevances against Optuna's importances, and recommended settings against TPE, CMA-ES and random search."""

import time
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import neuroevo
from support.function_calibration import calibrate_function, run_searches
from support.landscapes import LANDSCAPES, NOISE_TYPES, PARAMETER_COUNT, build_case, compute_rank_error

PARAMETER_NAMES = [f"x{index}" for index in range(PARAMETER_COUNT)]
EVALUATION_COUNT = 1000


def _import_optuna():
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    return optuna


def run_study(function, sampler, seed, count=PARAMETER_COUNT):
    """Return an Optuna study that maximizes `function` of `count` parameters with the sampler named `sampler`."""
    optuna, names = _import_optuna(), [f"x{index}" for index in range(count)]
    study = optuna.create_study(direction="maximize", sampler=getattr(optuna.samplers, sampler)(seed=seed))
    study.optimize(
        lambda trial: function(np.array([[trial.suggest_float(x, 0, 1) for x in names]]))[0], EVALUATION_COUNT
    )
    return study


def compute_importances(study, evaluator, **options):
    """Return the importance of each parameter of `study` by Optuna's class `evaluator`, created with `options`."""
    importance = _import_optuna().importance
    values = importance.get_param_importances(study, evaluator=getattr(importance, evaluator)(**options))
    return np.array([values[f"x{index}"] for index in range(len(values))])


def score_ranks(kind, noise, seed):
    """Return the rank error of each importance measure on one landscape."""
    _, noisy, expected, _ = build_case(kind, noise, seed)
    table = calibrate_function(noisy, seed).table
    # Random samples, on which both of Optuna's evaluators do better than on a TPE search.
    sampled = run_study(noisy, "RandomSampler", seed)
    estimates = {
        "relevance": table["relevance"].to_numpy(),
        "bits": table["bits"].to_numpy(),
        "fANOVA": compute_importances(sampled, "FanovaImportanceEvaluator", seed=seed),
        "PED-ANOVA": compute_importances(sampled, "PedAnovaImportanceEvaluator"),
    }
    errors = {name: compute_rank_error(expected, values) for name, values in estimates.items()}
    return {"kind": kind, "noise": noise, **errors}


def score_intervals(kind, noise, seed):
    """Return the coverage of the 95% intervals on one landscape, and their mean width over the largest effect."""
    _, noisy, indices, signal = build_case(kind, noise, seed)
    table, expected = calibrate_function(noisy, seed).table, signal * indices**0.5
    low, high = table["relevance_low"], table["relevance_high"]
    coverage = ((low <= expected) & (expected <= high)).mean()
    return {"kind": kind, "noise": noise, "coverage": coverage, "width": (high - low).mean() / expected.max()}


def measure_landscapes(score, seeds):
    """Return the output of `score` by landscape and by noise type, averaged over `seeds`."""
    jobs = (delayed(score)(kind, noise, seed) for kind in LANDSCAPES for noise in NOISE_TYPES for seed in seeds)
    errors = pd.DataFrame(Parallel(-1)(jobs))
    tables = [errors.groupby(by, sort=False).mean(numeric_only=True) for by in ("kind", "noise")]
    return pd.concat([*tables, errors.mean(numeric_only=True).to_frame("all").T])


def count_false_positives(search_count):
    """Return in how many of `search_count` searches any of a case's parameters is called relevant."""
    rng = np.random.default_rng(0)
    cases = {
        "nothing matters, Gaussian": (lambda x: rng.standard_normal(len(x)), slice(None)),
        "nothing matters, Cauchy": (lambda x: rng.standard_cauchy(len(x)), slice(None)),
        "dummies beside strong parameters": (lambda x: -np.abs(x[:, :3] - 0.3).sum(1), slice(3, None)),
        "the same with noise": (lambda x: rng.normal(-np.abs(x[:, :3] - 0.3).sum(1), 0.2), slice(3, None)),
        # A tent of this slope has variance 5/95.
        "found: 5% of the variance": (lambda x: rng.normal(-1.589 * np.abs(x[:, 0] - 0.5)), slice(1)),
    }
    counts = {
        name: (run_searches(function, search_count, seed)[:, columns] < 0.05).any(1).sum()
        for seed, (name, (function, columns)) in enumerate(cases.items())
    }
    return pd.Series(counts).to_frame(f"of {search_count} searches")


def _score_settings(kind, noise, seed):
    landscape, noisy, _, signal = build_case(kind, noise, seed)
    settings = {"CRE": calibrate_function(noisy, seed).recommended}
    for name, sampler in {"TPE": "TPESampler", "CMA-ES": "CmaEsSampler", "random": "RandomSampler"}.items():
        settings[name] = run_study(noisy, sampler, seed).best_params
    baseline = landscape(np.random.default_rng(0).random((10_000, PARAMETER_COUNT))).mean()
    gains = {
        name: (landscape(np.array([[best[key] for key in PARAMETER_NAMES]]))[0] - baseline) / signal
        for name, best in settings.items()
    }
    return {"noise": noise} | gains


def measure_quality(seeds):
    """Return each optimizer's gain over a random setting, in landscape standard deviations, averaged over `seeds`."""
    jobs = (
        delayed(_score_settings)(kind, noise, seed) for kind in LANDSCAPES for noise in NOISE_TYPES for seed in seeds
    )
    return pd.DataFrame(Parallel(-1)(jobs)).groupby("noise", sort=False).mean()


def measure_cost(seed):
    """Return the CPU seconds of one calibration and of one TPE study with importances, on the landscape of `seed`."""
    noisy = build_case("additive", "gaussian", seed)[1]
    _import_optuna()
    neuroevo.Range(0, 1)  # excludes import time from both measurements
    start = time.process_time()
    calibrate_function(noisy, seed)
    midpoint = time.process_time()
    compute_importances(run_study(noisy, "TPESampler", seed), "PedAnovaImportanceEvaluator")
    seconds = {"neuroevo": midpoint - start, "TPE and PED-ANOVA": time.process_time() - midpoint}
    return pd.Series(seconds).to_frame("CPU seconds")
