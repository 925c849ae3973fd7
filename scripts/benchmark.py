"""Measure neuroevo beside its peers: python scripts/benchmark.py [PART ...]. Install them with scripts/setup peers."""

import argparse
import platform
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))  # the benchmarks import tests/support

from benchmarks import accuracy, games, populations, relevance, speed, studies
from support.function_calibration import score_relevance

DEFAULT_BENCHMARKS = {
    "elfarol": speed.benchmark_elfarol,
    "peers": speed.benchmark_peers,
    "economy": speed.benchmark_economy,
    "predictors": speed.benchmark_predictors,
    "cournot": speed.benchmark_cournot,
    "games": games.benchmark_games,
    "lattice": games.benchmark_lattice,
    "shell": speed.benchmark_shell,
    "calibrations": speed.benchmark_calibrations,
}
OTHER_BENCHMARKS = {
    "populations": populations.benchmark_populations,
    "cma": populations.measure_cma_evaluations,
    "genetic": populations.measure_genetic_losses,
    "cuda": speed.benchmark_cuda,
    "cost": lambda: relevance.measure_cost(0),
    "accuracy": lambda: accuracy.measure_functions(score_relevance, range(5, 8)),
    "corners": lambda: accuracy.measure_functions(score_relevance, range(5, 8), ("Bratley", "exponential")),
    "sensitivity_peers": lambda: accuracy.measure_functions(accuracy.score_peers, range(5, 6)),
    "economy_sobol": lambda: accuracy.measure_economy(range(3)),
    "scaling": accuracy.measure_scaling,
    "ranking": lambda: relevance.measure_landscapes(relevance.score_ranks, range(3)),
    "intervals": lambda: relevance.measure_landscapes(relevance.score_intervals, range(3)),
    "alarms": lambda: relevance.count_false_positives(100),
    "quality": lambda: relevance.measure_quality(range(1)),
    "fit_autoregression": studies.measure_autoregression_fits,
    "fit_elfarol": studies.measure_elfarol_fits,
    "environments": studies.measure_environments,
    "sensitivity": studies.measure_sensitivity,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    description = f"by default {', '.join(DEFAULT_BENCHMARKS)}; also {', '.join(OTHER_BENCHMARKS)}"
    parser.add_argument("parts", nargs="*", help=description)
    parts = parser.parse_args().parts or list(DEFAULT_BENCHMARKS)
    if unknown := set(parts) - {*DEFAULT_BENCHMARKS, *OTHER_BENCHMARKS}:
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"{torch.get_num_threads()} threads, Python {platform.python_version()}, torch {torch.__version__}")
    for name in parts:
        table = (DEFAULT_BENCHMARKS | OTHER_BENCHMARKS)[name]()
        print(f"\n{name}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)
