"""The choice of the executor, its fallbacks, and its persistence on resume."""

from pathlib import Path

import pandas as pd
import pytest

from neuroevo import ConfigError, ElFarol, NeuroevoError, simulate
from neuroevo.compilation import cache
from neuroevo.runtime import executor_choice, fast_steps
from neuroevo.runtime.executor_choice import ExecutorChoice
from neuroevo.runtime.options import RunOptions
from support.helpers import read_summary
from support.replays import Swapping, replace_compiler

SMALL_RUN = ["game.agents=6", "predictor.hidden=2", "steps=150", "replicates=1", "save_predictors=true"]


@pytest.mark.parametrize(
    ("run_count", "sweep", "varied_keys", "expected"),
    [
        (8, [], [], "eager"),
        (100, [], [], "compiled"),
        (8, [{"seed": seed} for seed in range(20)], [], "compiled"),
        (8, [{"game.capacity": index / 20} for index in range(20)], [], "compiled"),
        (8, [{"predictor.hidden": size} for size in range(1, 21)], [], "eager"),
        (500, [], ["evolution.sigma", "game.capacity"], "compiled"),
        (500, [], ["evolution.sigma", "game.memory"], "eager"),
    ],
)
def test_auto_choice_follows_shared_work(run_count, sweep, varied_keys, expected, monkeypatch):
    replace_compiler(monkeypatch)
    for workers in (1, 64):
        options = RunOptions(device="cpu", workers=workers).with_sweep(sweep)
        assert ExecutorChoice(ElFarol(), options, run_count, 1, varied_keys).name == expected


def test_missing_compiler_gives_note_or_error(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(executor_choice, "_MIN_COMPILED_SECONDS", 0)
    assert "no C++ compiler" in simulate(Swapping(), steps=20, device="cpu").layout["notes"][-1]
    with pytest.raises(ConfigError, match=r"compile=true: no C\+\+ compiler"):
        simulate(Swapping(), compile=True, device="cpu")


@pytest.mark.parametrize("value", ["yes", 1, None])
def test_invalid_compile_value_is_refused(value):
    with pytest.raises(ConfigError, match="must be auto, true or false"):
        simulate(Swapping(), compile=value)


@pytest.mark.parametrize("position", [0, -1])
def test_mismatch_is_never_silent(position, monkeypatch):
    def corrupt_function(function):
        def compute_outputs(inputs):
            outputs = function(inputs)
            outputs[position] = outputs[position] * 1.002
            return outputs

        return compute_outputs

    replace_compiler(monkeypatch, corrupt_function)
    with pytest.raises(ConfigError, match="differ from the eager ones"):
        simulate(Swapping(), steps=20, compile=True, device="cpu")
    monkeypatch.setattr(executor_choice, "_MIN_COMPILED_SECONDS", 0)
    with pytest.warns(RuntimeWarning, match="differ from the eager ones"):
        result = simulate(Swapping(), steps=20, device="cpu")
    assert result.manifest["executor"] == "eager"
    pd.testing.assert_frame_equal(result.steps, simulate(Swapping(), steps=20, compile=False, device="cpu").steps)


def test_resume_keeps_executor(run_cli, interrupt_cli, monkeypatch, no_reports):
    replace_compiler(monkeypatch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor_choice, "_MIN_COMPILED_SECONDS", 0)
        run_cli(*SMALL_RUN, "device=cpu", "hydra.run.dir=reference")
        patch.setattr("neuroevo.runtime.chunk._SLICE_SECONDS", 0)
        interrupt_cli([*SMALL_RUN, "device=cpu"], 0.1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CXX", "no-such-compiler")
        patch.setattr(fast_steps, "load_compiled_step", cache.load_compiled_step)
        patch.setattr(fast_steps, "_verified_functions", {})
        with pytest.raises((NeuroevoError, SystemExit)):
            run_cli(*SMALL_RUN, "device=cpu", "hydra.run.dir=out")
    run_cli(*SMALL_RUN, "device=cpu", "hydra.run.dir=out")
    assert read_summary("out")["executor"] == "compiled"
    for name in ("steps.csv", "predictors.pt"):
        assert Path("out", name).read_bytes() == Path("reference", name).read_bytes()
