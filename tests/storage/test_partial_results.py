"""Completed steps survive undefined values, errors in the game and signals."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neuroevo
from neuroevo import NeuroevoError
from support.helpers import COMMAND, assert_same_results, read_summary

GAME = """
import collections, pathlib, time
import numpy, torch, neuroevo

class Counter:
    value = None
    def state_dict(self): return {"value": self.value}
    def load_state_dict(self, state): self.value = state["value"]

class Walk(neuroevo.Game):
    agents: neuroevo.Count = 3
    growth: float = 1.0
    delay: float = 0.0
    stored_value: str = "numpy.float64(1)"
    result_names: list[str] = []

    def start(self, step):
        counter = Counter()
        counter.value = eval(self.stored_value)
        return {"position": step.zeros(self.agents) + 1, "scale": numpy.float64(1), "counter": counter}

    def play(self, state, step):
        state["scale"] *= numpy.float64(0.999)
        state["position"] *= self.growth
        if self.delay:
            pathlib.Path(f"step-{step.index}").touch()
            time.sleep(self.delay * (1000 if pathlib.Path(f"hang-{step.index}").exists() else 1))
        state["position"] += state["scale"] * step.uniform("move", self.agents)
        return {"position": state["position"], "job": step.uniform("coin").round()}

    def results(self, series):
        named = {name: series["job"][:, 0] + index for index, name in enumerate(self.result_names)}
        return {"ratio": series["job"][:, 0] / series["job"][:, 0], **named}
"""
WALK = ["game._target_=walk.Walk", "steps=250", "replicates=8"]


@pytest.fixture(autouse=True)
def walk_module(write_module):
    write_module("walk", GAME)


@pytest.mark.parametrize("value", ["numpy.float32(2)", "numpy.arange(3)", "[1, {2: None}]"])
def test_numpy_values_in_state_resume_exactly(value, run_cli, interrupt_cli, no_reports):
    arguments = [*WALK, f"game.stored_value='{value}'"]
    run_cli(*arguments, "hydra.run.dir=reference")
    interrupt_cli(arguments)
    run_cli(*arguments, "hydra.run.dir=out")
    assert_same_results("out", "reference")


def test_unrestorable_state_is_refused_before_first_checkpoint(run_cli):
    with pytest.raises(neuroevo.ContractError, match=r"state\['counter'\] holds a deque"):
        run_cli(*WALK, "game.stored_value='collections.deque()'", "hydra.run.dir=out")


def test_undefined_result_is_nan_with_note_and_all_data(run_cli, capsys):
    run_cli(*WALK, "hydra.run.dir=out")
    result = neuroevo.load("out")
    is_zero = result.steps.query("step == 0")["job"].eq(0).tolist()
    assert 0 < sum(is_zero) < 8
    assert result.results["ratio"].isna().tolist() == is_zero
    assert len(result.steps) == 8 * 250
    assert np.isnan(result.summary.at["ratio", "mean"])
    assert read_summary("out")["metrics"]["ratio"]["mean"] is None
    assert f"ratio is undefined (NaN or infinite) in {sum(is_zero)} of 8" in capsys.readouterr().out


def test_overflow_stops_run_and_keeps_steps(run_cli):
    arguments = [*WALK, "steps=200000", "game.growth=2", "hydra.run.dir=out"]
    for _ in range(2):
        with pytest.raises(NeuroevoError, match=r"position is not finite at step 12[56] of replicate"):
            run_cli(*arguments)
        for steps in (neuroevo.load("out").steps, pd.read_csv("out/steps.csv")):
            assert 126 <= steps["step"].max() < 400
            assert np.isfinite(steps.query("step < 120")["position"]).all()
    assert "not finite" in Path("out/report.html").read_text()


def test_overflow_error_carries_partial_result():
    import walk

    with pytest.raises(NeuroevoError, match="not finite") as error:
        neuroevo.simulate(walk.Walk(growth=2), steps=200_000)
    assert 126 <= error.value.result.steps["step"].max() < 400


def test_error_in_results_keeps_played_steps(write_module, run_cli, capsys, no_reports):
    write_module("walk", GAME.replace("named = ", "1 / 0; named = "))
    with pytest.raises(ZeroDivisionError):
        run_cli(*WALK, "hydra.run.dir=out")
    write_module("walk", GAME)
    run_cli(*WALK, "accept_changes=true", "hydra.run.dir=out")
    assert "Resuming at 100%" in capsys.readouterr().out
    run_cli(*WALK, "hydra.run.dir=reference")
    assert neuroevo.load("out").results.equals(neuroevo.load("reference").results)


def test_result_names_do_not_collide_with_sweep_columns(run_cli):
    names = ["price", "price_low", "error", "job", "status", "replicate", "seed", "folder"]
    run_cli("-m", *WALK, "steps=2", f"game.result_names=[{','.join(names)}]", "seed=0,1", "hydra.sweep.dir=out")
    sweep = neuroevo.load("out")
    table, first_draws = pd.read_csv("out/sweep.csv"), sweep.steps.query("step == 0")["metrics/job"].to_numpy()
    assert (table["job"].tolist(), table["seed"].tolist(), set(table["status"])) == ([0, 1], [0, 1], {"finished"})
    assert (table["price_low"] < table["price"]).all()
    for index, name in enumerate(names):
        column = name if name == "price" else f"results/{name}"
        assert sweep.results[column].tolist() == (first_draws + index).tolist()
        assert table[column].tolist() == (first_draws.reshape(2, 8).mean(1) + index).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0.2, 1.2])
def test_signal_does_not_wait_for_block_or_slow_step(delay, run_cli):
    """A block takes 100 steps, and with the longer delay step 3 hangs for 20 minutes."""
    arguments = [*WALK, "steps=100" if delay < 1 else "steps=5", f"game.delay={delay}", "hydra.run.dir=out"]
    if delay > 1:
        Path("hang-3").touch()
    with subprocess.Popen([COMMAND, *arguments]) as process:
        try:
            while not Path("step-3").exists() and process.poll() is None:
                time.sleep(0.02)
            process.terminate()
            assert process.wait(60) == 128 + signal.SIGTERM
        finally:
            process.kill()
    assert 2 <= neuroevo.load("out").steps["step"].max() < 50
    if delay > 1:
        Path("hang-3").unlink()
        run_cli(*arguments)
        run_cli(*WALK, "steps=5", "hydra.run.dir=reference")
        assert_same_results("out", "reference")
