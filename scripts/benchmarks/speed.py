"""Times neuroevo and its peers in the same run, excluding start-up. Each `benchmark_*` function returns a table."""

import itertools
import json
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
import torch
from threadpoolctl import threadpool_limits

import neuroevo
from benchmarks import peer_models
from neuroevo import MLP, Economy, ElFarol, Linear, Minority, Module, PlusSelection, RulePool, SelfAdaptive, Static
from support import numpy_models

COMMAND = str(Path(sys.executable).with_name("neuroevo"))
ELFAROL_SIZES = [
    (100, 50, 500, 8),
    (100, 50, 500, 1),
    (10, 2, 2000, 1),
    (20, 3, 2000, 1),
    (100, 2, 500, 32),
    (100, 200, 200, 2),
    (1000, 50, 100, 2),
    (1000, 50, 100, 1),
    (10_000, 2, 100, 2),
    (10_000, 50, 40, 2),
]
"""Agents, hidden units, weeks and replicates."""


def time_call(function, *arguments, **options):
    """Return the seconds that `function` takes on `arguments` and `options`."""
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def time_neuroevo(game, replicates, steps, device="cpu", compile=True, **options):
    """Return the seconds per replicate of `simulate` for `game` with the other arguments, after a warm-up."""
    warm_up(game, replicates, device, compile)
    return time_warm_run(game, replicates, steps, device, compile, **options)


def time_warm_run(game, replicates, steps, device="cpu", compile=True, **options):
    """Return `time_neuroevo` for the same arguments, without its warm-up."""
    simulate = partial(neuroevo.simulate, game, replicates=replicates, device=device, compile=compile, **options)
    return time_call(simulate, steps=steps, progress=False) / replicates


def warm_up(game, replicates, device="cpu", compile=True):
    """Return the seconds of a short run of `replicates` replicates of `game`: with an empty cache, its compilation."""
    start_time = time.perf_counter()
    result = neuroevo.simulate(game, steps=10, replicates=replicates, device=device, compile=compile)
    if compile is True and result.manifest["executor"] != "compiled":
        raise RuntimeError(result.layout["notes"])
    return time.perf_counter() - start_time


def compare_times(time_peer, time_own, rounds=2):
    """Return the least seconds of `time_peer` and `time_own` in `rounds` alternating rounds, and their ratio."""
    peer, own = map(min, zip(*((time_peer(), time_own()) for _ in range(rounds)), strict=True))
    return {"peer": peer, "neuroevo": own, "ratio": peer / own}


def time_numpy(model, runs, **options):
    """Return the mean seconds of `runs` single-threaded calls of the NumPy `model` with `options`."""
    with threadpool_limits(1):
        return sum(time_call(model, seed, **options) for seed in range(runs)) / runs


def benchmark_elfarol():
    """Return the seconds per replicate of El Farol and of JAX with the same noise table, on all cores."""
    rows = []
    for agents, hidden, weeks, replicates in ELFAROL_SIZES:
        game = ElFarol(agents=agents, predictor=MLP(hidden=hidden))
        peer, first_call = peer_models.build_jax_elfarol(agents, hidden, weeks, table=True), warm_up(game, replicates)
        times = compare_times(
            partial(time_call, peer, 0), partial(time_warm_run, game, replicates, weeks), 2 if agents < 100 else 1
        )
        sizes = {"agents": agents, "hidden": hidden, "weeks": weeks, "replicates": replicates}
        rows.append(sizes | times | {"first call": first_call})
    return pd.DataFrame(rows)


def benchmark_peers():
    """Return each peer's seconds at the paper's size on all cores. The mean and std show that the models agree."""
    neuroevo_seconds, rows = time_neuroevo(ElFarol(), 8, 500), {}
    for name in peer_models.PEERS:
        python = Path(sys.prefix, "evotorch/bin/python") if name == "EvoTorch" else sys.executable
        rows[name] = json.loads(subprocess.check_output([python, peer_models.__file__, name]))
        rows[name]["ratio"] = rows[name]["seconds"] / neuroevo_seconds
    fresh_noise_seconds = time_neuroevo(ElFarol(evolution={"noise": "fresh"}), 2, 500)
    eager_seconds = time_neuroevo(ElFarol(), 2, 500, compile=False)
    rows |= {
        "neuroevo": {"seconds": neuroevo_seconds},
        "neuroevo, eager": {"seconds": eager_seconds, "ratio": eager_seconds / neuroevo_seconds},
        "neuroevo, fresh noise": {"seconds": fresh_noise_seconds, "ratio": fresh_noise_seconds / neuroevo_seconds},
    }
    return pd.DataFrame(rows).T


def benchmark_economy():
    """Return the seconds per simulation on one core, in a calibration's batch of 25 runs or fewer."""
    rows = []
    for agents, nonviable, replicates in [
        (200, 2, 25),
        (200, 20, 25),
        (200, 200, 25),
        (2000, 2, 25),
        (2000, 20, 25),
        (2000, 200, 6),
    ]:
        game = Economy(agents=agents, nonviable=nonviable)
        first_call = warm_up(game, replicates)
        times = compare_times(
            partial(time_numpy, numpy_models.simulate_economy, 2000 // agents, agents=agents, nonviable=nonviable),
            partial(time_warm_run, game, replicates, 500, workers=1),
        )
        rows.append({"agents": agents, "nonviable": nonviable} | times | {"first call": first_call})
    return pd.DataFrame(rows)


def benchmark_cournot():
    """Return the seconds per replicate of the tutorial's game on one core, eager (as the peer) and compiled."""
    game = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/cournot.py"))["Cournot"]()
    first_call = warm_up(game, 8)
    times = compare_times(*(partial(time_warm_run, game, 8, 2000, compile=flag, workers=1) for flag in (False, True)))
    return pd.DataFrame([times | {"first call": first_call}])


def benchmark_predictors():
    """Return each predictor's seconds per replicate on one core."""
    latest, small = {"sampling": "latest"}, PlusSelection(sigma=0.1)
    shares = {**latest, "inputs": "shares"}
    deep = MLP(hidden=(16, 16), activation="tanh")
    layers = [
        torch.nn.Linear(12, 16),
        torch.nn.Tanh(),
        torch.nn.Linear(16, 16),
        torch.nn.Tanh(),
        torch.nn.Linear(16, 1),
    ]
    module = Module(network=torch.nn.Sequential(*layers, torch.nn.Sigmoid()))
    fogel = {
        **latest,
        "predictor": Linear(),
        "evolution": small.changed({"generations": 10}),
        "memory": 10,
        "windows": 12,
    }
    cases = {
        "rules": (
            numpy_models.simulate_arthur,
            {},
            {**latest, "predictor": RulePool(), "evolution": Static(parents=12)},
            500,
        ),
        "linear": (numpy_models.simulate_fogel, {}, fogel, 100),
        "deep MLP": (numpy_models.simulate_networks, {}, {**shares, "predictor": deep, "evolution": small}, 150),
        "module": (numpy_models.simulate_networks, {}, {**shares, "predictor": module, "evolution": small}, 150),
        "self-adaptive": (
            numpy_models.simulate_networks,
            {"adaptive": True},
            {**shares, "predictor": deep, "evolution": SelfAdaptive(sigma=0.1)},
            150,
        ),
    }
    rows = []
    for name, (model, options, fields, weeks) in cases.items():
        agents, replicates = (1000, 32) if name == "rules" else (100, 4)
        peer = time_numpy(model, 2, agents=agents, weeks=weeks, **options)
        rows.append((name, agents, peer, time_neuroevo(ElFarol(agents=agents, **fields), replicates, weeks, workers=1)))
    peer = time_numpy(numpy_models.simulate_minority, 2, agents=1001, memory=9, steps=3000)
    rows.append(("tables", 1001, peer, time_neuroevo(Minority(agents=1001, memory=9), 32, 3000, workers=1)))
    table = pd.DataFrame(rows, columns=["predictor", "agents", "NumPy", "neuroevo"])
    return table.assign(ratio=table["NumPy"] / table["neuroevo"])


def time_commands(*commands):
    """Return the seconds until all `commands`, started concurrently, have exited."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.perf_counter()
        processes = [subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) for command in commands]
        if any(process.wait() for process in processes):
            raise RuntimeError(f"{commands} failed")
        return time.perf_counter() - start_time


def benchmark_shell():
    """Return the seconds of typical commands, including process start-up."""
    tiny_overrides = ["steps=20", "replicates=2", "game.agents=10", "predictor.hidden=2"]
    python_command = [sys.executable, "-c", "import neuroevo; neuroevo.simulate('elfarol', replicates=24)"]
    times = {
        "import torch": time_commands([sys.executable, "-c", "import torch"]),
        "neuroevo --help": time_commands([COMMAND, "--help"]),
        "neuroevo replicates=1": time_commands([COMMAND, "replicates=1"]),
        "neuroevo": time_commands([COMMAND]),
        "two of those at once": time_commands([COMMAND], [COMMAND]),
        "neuroevo replicates=24": time_commands([COMMAND, "replicates=24"]),
        "the same from Python, unrecorded": time_commands(python_command),
        "a sweep of 200 tiny jobs, a job": time_commands([COMMAND, "-m", "seed=range(200)", *tiny_overrides]) / 200,
    }
    return pd.Series(times).to_frame("seconds")


def benchmark_calibrations():
    """Return the seconds of calibration commands, including process start-up."""
    cases = (["game=economy"], ["game=economy", "calibration.iterations=200"], ["game=elfarol"])
    return pd.Series(
        {" ".join(overrides): time_commands([COMMAND, "task=calibrate", *overrides]) for overrides in cases}
    ).to_frame("seconds")


def benchmark_cuda():
    """Return the seconds per replicate on the GPU, and the estimated seconds of the CRE study."""
    times = {}
    for game, replicates in itertools.product((ElFarol(), Economy()), (8, 256)):
        name = f"{type(game).__name__} x {replicates}"
        times[f"{name}, compiled"] = time_neuroevo(game, replicates, 500, "cuda")
        times[f"{name}, eager"] = time_neuroevo(game, replicates, 500, "cuda", compile=False)
        if replicates == 8:  # `auto` replays such a short run as a CUDA graph
            times[f"{name}, CUDA graph"] = time_neuroevo(game, replicates, 500, "cuda", compile="auto")
    # Each game represents three vulnerabilities of 5,000 runs, which a calibration evaluates 50 at a time.
    games = itertools.product((200, 2000), (2, 20, 200), (neuroevo.Imitation(), neuroevo.ImitationByRank()))
    times["the CRE study, scaled up from one batch a game"] = sum(
        3
        * 5000
        * time_neuroevo(Economy(agents=agents, nonviable=nonviable, evolution=model), 50, 200, "cuda", compile="auto")
        for agents, nonviable, model in games
    )
    try:
        import jax

        jax.devices("gpu")
    except (ImportError, RuntimeError):
        return pd.Series(times).to_frame("seconds")
    torch.cuda.empty_cache()
    return pd.Series(
        times | {"JAX x 256": time_call(peer_models.build_jax_elfarol(table=True, batch=256), 0) / 256}
    ).to_frame("seconds")
