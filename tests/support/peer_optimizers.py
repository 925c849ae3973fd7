"""The same optimization problems solved by neuroevo, the cmaes package and DEAP, for tests and benchmarks."""

import math
import random

import cmaes
import numpy as np
import torch
from deap import algorithms, base, tools

from neuroevo import CMAES, Populations
from support.objectives import evaluate_rosenbrock

TARGET_LOSS, SIGMA = 1e-8, 0.5


def _get_start(objective, dimension):
    return np.full(dimension, 0.0 if objective is evaluate_rosenbrock else 3.0)


def _get_budget(dimension):
    return 3000 + 100 * dimension**2


def count_cma_evaluations(objective, dimension, covariance, runs, dtype=torch.float64):
    """Return the median evaluations that `runs` runs of CMAES take to reach TARGET_LOSS."""
    start = torch.tensor(_get_start(objective, dimension), dtype=dtype).expand(runs, -1)
    populations = Populations(start, CMAES(sigma=SIGMA, covariance=covariance))
    is_solved, count = torch.zeros(runs, dtype=torch.bool), 0
    while is_solved.sum() <= runs // 2:
        members = populations.ask()
        populations.tell(objective(members.double()))
        is_solved |= populations.best_loss < TARGET_LOSS
        if (count := count + members.shape[1]) > _get_budget(dimension):
            return math.inf
    return count


def count_package_evaluations(objective, dimension, covariance, runs):
    """Return the same median for the cmaes package."""

    def count_evaluations(seed):
        optimizer_class = {"full": cmaes.CMA, "diagonal": cmaes.SepCMA}[covariance]
        optimizer = optimizer_class(_get_start(objective, dimension), SIGMA, seed=seed)
        size = optimizer.population_size
        for count in range(size, _get_budget(dimension), size):
            points = np.array([optimizer.ask() for _ in range(size)])
            losses = objective(torch.from_numpy(points)).numpy()
            if losses.min() < TARGET_LOSS:
                return count
            optimizer.tell(list(zip(points, losses, strict=True)))
        return math.inf

    return np.median([count_evaluations(seed) for seed in range(runs)])


def run_genetic_algorithm(objective, start, settings, generations):
    """Return each run's best and mean loss after `generations` selections from the (runs, parents, weights) `start`."""
    populations = Populations(start, settings)
    for _ in range(generations + 1):
        populations.tell(losses := objective(populations.ask()))
    return np.stack([losses.amin(1), losses.mean(1)], 1)


class _Loss(base.Fitness):
    weights = (-1.0,)


class _Individual(list):
    def __init__(self, values):
        super().__init__(values)
        self.fitness = _Loss()


def run_deap(objective, start, settings, generations):
    """Return the same for DEAP's operators with the `settings` of a GeneticAlgorithm."""
    toolbox = base.Toolbox()
    toolbox.register("clone", _Individual)
    toolbox.register("mutate", tools.mutGaussian, mu=0, sigma=settings.sigma, indpb=settings.mutation_rate)
    if settings.crossover == "blend":
        toolbox.register("mate", tools.cxBlend, alpha=settings.alpha)
    else:
        toolbox.register("mate", tools.cxUniform, indpb=0.5)

    def run_once(seed, first_parents):
        random.seed(seed)
        population = list(map(_Individual, first_parents))
        elites, chosen = population[: settings.elites], population[settings.elites :]
        for _ in range(generations + 1):
            population = elites + algorithms.varAnd(chosen, toolbox, settings.crossover_rate, 1.0)
            losses = objective(torch.tensor(population)).tolist()
            for individual, loss in zip(population, losses, strict=True):
                individual.fitness.values = (loss,)
            elites = tools.selBest(population, settings.elites)
            chosen = tools.selTournament(population, len(chosen), settings.tournament_size)
        return min(losses), np.mean(losses)

    return np.array([run_once(seed, first_parents) for seed, first_parents in enumerate(start.tolist())])
