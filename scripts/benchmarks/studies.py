"""The accuracy and cost of fits to observed data, calibrations across environments and sensitivity studies."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import neuroevo
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.runtime.options import RunOptions
from support.analytic_games import HANDOVER_VARIANCES, Autoregression, Handover

_OPTIONS = {"workers": 1, "progress": False, "compile": False}


def measure_recovery(game, metric, space, seeds, **options):
    """Return for each key of `space` how often a fit's range holds the planted value, and how often it is identified.

    For each of `seeds` the values are drawn from the middle 80% of the ranges, and 100 steps of `metric` are observed.
    """
    tables = []
    for seed in seeds:
        rng = np.random.default_rng(seed)
        planted = pd.Series({key: low + (high - low) * rng.uniform(0.1, 0.9) for key, (low, high) in space.items()})
        run = neuroevo.simulate(game.changed(planted), steps=game.transient + 100, replicates=1, seed=seed, **_OPTIONS)
        observed = run.steps[[metric]].tail(100)
        fit = neuroevo.calibrate_game(game, space, observed=observed, seed=seed, check_runs=0, **_OPTIONS, **options)
        low, high = fit.table["estimate_low"], fit.table["estimate_high"]
        shares = (high - low) / [high - low for low, high in space.values()]
        columns = {"covered": planted.between(low, high), "identified": fit.table["identified"], "width": shares}
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables).groupby(level=0, sort=False).mean()


def measure_autoregression_fits():
    space = {"game.level": (-3, 3), "game.persistence": (-0.5, 0.9), "game.scale": (0.2, 2), "game.dummy": (0, 1)}
    return measure_recovery(Autoregression(), "value", space, range(40), iterations=25)


def measure_elfarol_fits():
    game = neuroevo.ElFarol(agents=30, memory=4, predictor={"hidden": 4}, evolution={"parents": 3})
    space = {"game.capacity": (0.2, 0.8), "evolution.sigma": (0.01, 0.5)}
    return measure_recovery(game, "attendance", space, range(20), iterations=10)


def measure_environments():
    """Return each vulnerability's losses, and the CPU time of a run in the joint search and in one of it alone."""
    game, names, options = neuroevo.Economy(agents=50), ["low", "moderate", "high"], {"repeats": 1, "iterations": 40}

    def run_calibration(game, **overrides):
        job, start = (
            GameCalibration(game, RunOptions(steps=100, workers=1, compile=False), options | overrides),
            time.process_time(),
        )
        list(job.iterate_progress())
        return 1000 * (time.process_time() - start) / job.run_count, job.compute_result()

    milliseconds, joint = run_calibration(game, environments={"game.vulnerability": names}, aggregate="worst")
    separate = [run_calibration(game.changed({"vulnerability": name})) for name in names]
    return joint.environments.iloc[:, :7].assign(
        calibrated_alone=[result.findings["check"]["recommended"]["mean"] for _, result in separate],
        ms_a_run=milliseconds,
        ms_a_run_alone=[milliseconds for milliseconds, _ in separate],
    )


def measure_sensitivity(point_counts=(512, 5120)):
    """Return the worst error of a total index, the CPU time and the peak memory for each of `point_counts`."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        return pd.DataFrame(pool.map(_run_study, point_counts), point_counts)


def _run_study(point_count):
    game, start = Handover(noise=0.2), time.process_time()
    options = {"steps": 200, "windows": 4, "results": ["output_mean"]}
    study = neuroevo.estimate_sensitivity(game, points=point_count, **options, **_OPTIONS)
    first, second, whole = (totals / variance for totals, variance in HANDOVER_VARIANCES)
    indices = np.vstack([study.pivot_column(over_time=True), study.pivot_column()])
    return {
        "error": abs(indices - [first, first, second, second, whole]).max(),
        "seconds": time.process_time() - start,
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
