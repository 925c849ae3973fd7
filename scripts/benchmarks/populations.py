"""The algorithms of `Populations` beside their peers: speed against evosax, and quality against cmaes and DEAP."""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import psutil
import torch

from neuroevo import CMAES, CommaSelection, GeneticAlgorithm, Populations
from support import objectives
from support.helpers import compute_standard_error, create_step

POPULATIONS, MEMBERS, GENERATIONS = 1024, 20, 10
ALGORITHMS = {
    "CMA_ES": CMAES(offspring=MEMBERS, covariance="full"),
    "Sep_CMA_ES": CMAES(offspring=MEMBERS, covariance="diagonal"),
    "SimpleGA": GeneticAlgorithm(parents=MEMBERS),
    "SimpleES": CommaSelection(parents=MEMBERS // 2, offspring=MEMBERS),
}
"""By the name of evosax's nearest algorithm."""


def measure_cpu_time(function):
    """Return the CPU milliseconds per generation of `function`, as the minimum of three calls after a warm-up."""
    times = []
    for _ in range(4):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return 1000 * min(times[1:]) / GENERATIONS


def time_populations(evolution, dimension):
    """Return the milliseconds per generation of `evolution` on a sphere with `dimension` weights."""

    def run_generations():
        populations = Populations(torch.ones(POPULATIONS, dimension), evolution)
        for _ in range(GENERATIONS):
            populations.tell(objectives.evaluate_sphere(populations.ask()))

    return measure_cpu_time(run_generations)


def time_evosax(name, dimension):
    """Return the same for the evosax algorithm `name`, with all populations and generations in one compiled call."""
    import jax
    from evosax import algorithms

    start = jax.numpy.ones(dimension)
    algorithm = getattr(algorithms, name)(population_size=MEMBERS, solution=start)
    params = algorithm.default_params
    first = (jax.numpy.ones((MEMBERS, dimension)), jax.numpy.full(MEMBERS, 1.0 * dimension))

    def run_generation(state, keys):
        members, state = algorithm.ask(keys[0], state, params)
        return algorithm.tell(keys[1], members, (members**2).sum(1), state, params)[0], None

    @jax.jit
    @jax.vmap
    def run_generations(key):
        state = algorithm.init(key, *(first if name == "SimpleGA" else [start]), params)
        return jax.lax.scan(run_generation, state, jax.random.split(key, (GENERATIONS, 2)))[0].best_fitness

    keys = jax.random.split(jax.random.key(0), POPULATIONS)
    return measure_cpu_time(lambda: run_generations(keys).block_until_ready())


def _time_on_one_core(sizes):
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # before JAX sizes its thread pool
        process.cpu_affinity(process.cpu_affinity()[-1:])
    torch.set_num_threads(1)
    return [
        {"algorithm": name, "weights": size, "evosax": time_evosax(name, size), "neuroevo": time_populations(own, size)}
        for name, own in ALGORITHMS.items()
        for size in sizes
        if name != "CMA_ES" or size <= 32
    ]


def benchmark_populations(sizes=(10, 30, 100)):
    """Return the milliseconds per generation of 1,024 populations on one core, with `sizes` weights."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        table = pd.DataFrame(executor.submit(_time_on_one_core, sizes).result())
    return table.assign(ratio=table["evosax"] / table["neuroevo"])


def measure_cma_evaluations(dimensions=(5, 10, 20), runs=11):
    """Return the median evaluations of `runs` runs to a loss of 1e-8 in `dimensions`, and the cmaes package's."""
    from support import peer_optimizers  # CUDA images lack its packages

    problems = [(name, "full") for name in ("ellipsoid", "rotated_ellipsoid", "rosenbrock")]
    rows = []
    for name, covariance in [*problems, ("ellipsoid", "diagonal")]:
        for dimension in dimensions:
            arguments = getattr(objectives, f"evaluate_{name}"), dimension, covariance, runs
            own = peer_optimizers.count_cma_evaluations(*arguments)
            peer = peer_optimizers.count_package_evaluations(*arguments)
            rows.append([name, covariance, dimension, own, peer, own / peer])
    return pd.DataFrame(rows, columns=["function", "covariance", "dimension", "neuroevo", "cmaes", "ratio"])


def measure_genetic_losses(runs=200, generations=30):
    """Return the mean log10 of the best loss of `runs` runs after `generations`, and DEAP's, in 10 dimensions."""
    from support import peer_optimizers

    start, rows = 2 * create_step(runs).normal("start", 20, 10), []
    for name in ("sphere", "rastrigin"):
        for crossover in ("uniform", "blend"):
            evolution = GeneticAlgorithm(elites=2, crossover=crossover)
            arguments = getattr(objectives, f"evaluate_{name}"), start, evolution, generations
            functions = peer_optimizers.run_genetic_algorithm, peer_optimizers.run_deap
            own, peer = (np.log10(function(*arguments)[:, 0]) for function in functions)
            error = np.hypot(compute_standard_error(own), compute_standard_error(peer))
            rows.append([name, crossover, own.mean(), peer.mean(), (own.mean() - peer.mean()) / error])
    return pd.DataFrame(rows, columns=["function", "crossover", "neuroevo", "DEAP", "standard errors apart"])
