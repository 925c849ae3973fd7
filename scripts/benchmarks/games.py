"""Times the reward games beside their NumPy versions, and a lattice at growing sizes, in CPU seconds on one core."""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import pandas as pd
from threadpoolctl import threadpool_limits

import neuroevo
from support import numpy_games
from support.games import create_spatial_dilemma

REPLICATES = 32


def measure_seconds(function, *arguments, **options):
    """Return the CPU seconds that `function` takes on `arguments` and `options`."""
    start_time = time.process_time()
    function(*arguments, **options)
    return time.process_time() - start_time


def benchmark_games():
    """Return the microseconds of a step of 32 replicates. NumPy runs them one at a time, or all as one batch."""
    social = neuroevo.Oligopoly(evolution=neuroevo.SocialEvolution())
    cases = {
        "oligopoly": (neuroevo.Oligopoly(), 6000, numpy_games.run_oligopoly),
        "oligopoly, social": (social, 6000, partial(numpy_games.run_oligopoly, is_social=True)),
        "dilemma": (neuroevo.Dilemma(), 1000, numpy_games.run_dilemma),
        "nowak_may": (create_spatial_dilemma(), 600, numpy_games.run_nowak_may),
    }
    rows = {}
    for name, (game, steps, peer) in cases.items():
        simulate = partial(neuroevo.simulate, game, steps=steps, replicates=REPLICATES, device="cpu", workers=1)
        simulate(compile=True)
        with threadpool_limits(1):
            seconds = {
                "compiled": measure_seconds(simulate, compile=True),
                "eager": measure_seconds(simulate, compile=False),
                "NumPy, singly": REPLICATES * measure_seconds(peer, 0, steps=steps),
                "NumPy, batched": measure_seconds(peer, 0, REPLICATES, steps=steps),
            }
        ratios = {f"ratio, {mode}": seconds[f"NumPy, {mode}"] / seconds["compiled"] for mode in ("singly", "batched")}
        rows[name] = {label: 1e6 * value / steps for label, value in seconds.items()} | ratios
    return pd.DataFrame(rows).T


def measure_lattice(agents, steps=50):
    """Return the time per agent and step, and this process's peak memory, for one eager run on `agents` agents."""
    game = create_spatial_dilemma(agents=agents, transient=0)
    simulate = partial(neuroevo.simulate, game, replicates=1, device="cpu", workers=1, compile=False)
    simulate(steps=1)
    nanoseconds = 1e9 * measure_seconds(simulate, steps=steps) / (agents * steps)
    return {"ns an agent and step": nanoseconds, "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}


def benchmark_lattice():
    """Return the cost of the spatial dilemma up to a million agents. Each size runs in a process of its own."""
    sizes = [250**2, 500**2, 1000**2]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return pd.DataFrame(pool.map(measure_lattice, sizes), index=sizes)
