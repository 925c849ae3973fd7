"""CUDA graphs and compilation on a GPU, and their code paths on the CPU through a stand-in."""

import pandas as pd
import pytest
import torch

from neuroevo import ElFarol, Schedule, simulate
from neuroevo.compilation import cuda_graph
from neuroevo.runtime import executor_choice, fast_steps
from support.games import GAMES
from support.helpers import assert_same_mean
from support.replays import Counting, FakeCudaGraph, Swapping

SHOCK = Schedule(steps=[0, 5], values=[0.6, 0.3])
SCHEDULED = ElFarol(agents=5, capacity=SHOCK, evolution={"sigma": SHOCK}, retention=0.5)


def run_game(game, monkeypatch, *, is_captured, **options):
    monkeypatch.setattr(executor_choice, "is_launch_bound", lambda *_: is_captured)
    monkeypatch.setattr(fast_steps, "_verified_functions", {})
    return simulate(game, **{"steps": 12, "replicates": 2, "device": "cpu"} | options)


@pytest.mark.parametrize("game", [GAMES[4], GAMES[5], SCHEDULED, Swapping()])
def test_fake_capture_matches_eager_steps(game, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)  # selects the GPU's branches
    monkeypatch.setattr(cuda_graph, "capture_operations", FakeCudaGraph)
    captured, eager = (run_game(game, monkeypatch, is_captured=flag) for flag in (True, False))
    assert captured.manifest["executor"] == "cuda_graph"
    pd.testing.assert_frame_equal(captured.steps, eager.steps, rtol=1e-5)


def test_failed_capture_falls_back_to_eager_steps(monkeypatch):
    def fail_capture(operations, device):
        raise RuntimeError("not permitted when stream is capturing")

    monkeypatch.setattr(cuda_graph, "capture_operations", fail_capture)
    with pytest.warns(RuntimeWarning, match="could not be captured"):
        result = run_game(SCHEDULED, monkeypatch, is_captured=True)
    assert result.manifest["executor"] == "eager"
    pd.testing.assert_frame_equal(result.steps, run_game(SCHEDULED, monkeypatch, is_captured=False).steps)


@pytest.mark.cuda
@pytest.mark.parametrize("game", [*GAMES, SCHEDULED, Swapping(), Counting()])
def test_cuda_graph_matches_eager_steps(game, monkeypatch):
    captured, eager = (run_game(game, monkeypatch, is_captured=flag, steps=20, device="cuda") for flag in (True, False))
    assert captured.manifest["executor"] == ("eager" if isinstance(game, Counting) else "cuda_graph")
    pd.testing.assert_frame_equal(captured.steps, eager.steps, rtol=1e-5)


@pytest.mark.cuda
@pytest.mark.parametrize("game", [GAMES[0], GAMES[4], GAMES[5], Swapping()])
def test_compiled_cuda_run_agrees_with_eager_run(game):
    compiled, rerun, eager = (
        simulate(game, steps=100, replicates=32, device="cuda", compile=flag) for flag in (True, True, False)
    )
    assert compiled.manifest["executor"] == "compiled"
    pd.testing.assert_frame_equal(compiled.steps, rerun.steps, check_exact=True)
    assert_same_mean(compiled.results.iloc[:, 0], eager.results.iloc[:, 0])
