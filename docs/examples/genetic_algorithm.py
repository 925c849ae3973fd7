"""A Hydra app that does not import neuroevo: a textbook genetic algorithm from DEAP on a classic test function."""

import math
import random

import hydra
from deap import algorithms, base, benchmarks, creator, tools
from hydra.core.config_store import ConfigStore

BITS, VARIABLES, POPULATION, GENERATIONS = 10, 3, 30, 40
HALF_WIDTHS = {"sphere": 5.12, "rastrigin": 5.12, "schwefel": 500}

ConfigStore.instance().store("ga", {"function": "sphere", "mutation": 0.05, "crossover": 0.7, "seed": 0})
creator.create("Cost", base.Fitness, weights=(-1,))
creator.create("Genome", list, fitness=creator.Cost)


def decode_genome(genome, half_width):
    """Return the real variables in [-half_width, half_width) that the bits of `genome` encode."""
    genes = (int("".join(map(str, genome[start : start + BITS])), 2) for start in range(0, len(genome), BITS))
    return [half_width * (2 * gene / 2**BITS - 1) for gene in genes]


@hydra.main(config_name="ga", version_base="1.3")
def main(config):
    """Return the logarithm of the lowest cost found. `config.mutation` is the probability that each bit flips."""
    random.seed(config.seed)
    function, half_width = getattr(benchmarks, config.function), HALF_WIDTHS[config.function]
    toolbox = base.Toolbox()
    toolbox.register("clone", lambda genome: creator.Genome(genome))
    toolbox.register("evaluate", lambda genome: function(decode_genome(genome, half_width)))
    toolbox.register("mate", tools.cxOnePoint)
    toolbox.register("mutate", tools.mutFlipBit, indpb=config.mutation)
    toolbox.register("select", tools.selTournament, tournsize=2)
    population = [creator.Genome(random.choices((0, 1), k=BITS * VARIABLES)) for _ in range(POPULATION)]
    best = tools.HallOfFame(1)
    algorithms.eaSimple(population, toolbox, config.crossover, 1.0, GENERATIONS, halloffame=best, verbose=False)
    return math.log10(best[0].fitness.values[0] + 1e-4)


if __name__ == "__main__":
    main()
