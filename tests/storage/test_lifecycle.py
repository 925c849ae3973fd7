"""The run lifecycle: resuming after signals and failures, extending and locking."""

import os
import random
import re
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

import neuroevo
from neuroevo import NeuroevoError
from support.helpers import COMMAND, assert_same_results, read_files, read_scalars

SIMULATION = ["steps=1500", "replicates=3", "game.agents=11", "predictor.hidden=3", "evolution=self_adaptive"]
CALIBRATION = ["task=calibrate", "game=economy", "steps=10", "game.agents=20", "calibration.iterations=20", "workers=1"]
ECONOMY = ["game=economy", "evolution=imitation_by_rank", "steps=450", "replicates=2", "game.agents=20", "panel=true"]
MINORITY = ["game=minority", "steps=450", "replicates=2", "save_predictors=true"]
KILL_COUNT = int(os.environ.get("NEUROEVO_KILLS", "3"))


def start_command(*arguments, marker="out/checkpoint.pt"):
    """Start the command, and return its process once it has written a file that matches `marker`."""

    def get_modification_times():
        return [path.stat().st_mtime_ns for path in Path().glob(marker)]

    before, deadline = get_modification_times(), time.monotonic() + 100
    process = subprocess.Popen([COMMAND, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while get_modification_times() == before and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.002)
    return process


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [[*SIMULATION, "steps=4000"], [*CALIBRATION, "calibration.iterations=60"]])
def test_resume_after_sigkill_matches_uninterrupted_run(arguments, run_cli, capsys):
    run_cli(*arguments, "hydra.run.dir=reference")
    generator = random.Random(0)
    for _ in range(KILL_COUNT):
        with start_command(*arguments, "checkpoint_every=0", "hydra.run.dir=out") as process:
            time.sleep(generator.uniform(0, 0.05))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        assert Path("out/checkpoint.pt").exists()
        assert not Path("out/summary.json").exists()
    capsys.readouterr()
    run_cli(*arguments, "hydra.run.dir=out")
    assert 0 < int(re.search(r"Resuming at (\d+)%", capsys.readouterr().out)[1]) < 100
    assert_same_results("out", "reference")


@pytest.mark.parametrize("arguments", [ECONOMY, MINORITY])
def test_resume_matches_uninterrupted_run(arguments, run_cli, interrupt_cli, capsys):
    run_cli(*arguments, "hydra.run.dir=reference")
    interrupt_cli(arguments)
    run_cli(*arguments, "hydra.run.dir=out", "workers=1")
    assert "Resuming at" in capsys.readouterr().out
    assert_same_results("out", "reference")


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "signal_number"), [(SIMULATION, signal.SIGINT), (CALIBRATION, signal.SIGTERM)])
def test_signal_saves_checkpoint_and_prints_resume_command(arguments, signal_number, run_cli):
    run_cli(*arguments, "hydra.run.dir=reference")
    with start_command(*arguments, marker="runs/*/events.out.*") as process:
        [directory] = Path("runs").iterdir()
        while not read_scalars(directory) and process.poll() is None:  # before that, there is no work to save
            time.sleep(0.01)
        process.send_signal(signal_number)
        command = shlex.split(process.communicate()[1].split("Resume with:")[1])
    assert list(Path("runs").iterdir()) == [directory]
    assert process.returncode == 128 + signal_number
    assert (directory / "checkpoint.pt").exists()
    run_cli(*command[1:])
    assert_same_results(directory, "reference")


@pytest.mark.slow
def test_interrupted_parallel_sweep_saves_running_jobs():
    arguments = ["-m", *SIMULATION, "steps=200000", "seed=0,1,2", "hydra/launcher=cores", "hydra.launcher.n_jobs=2"]
    with start_command(*arguments, "hydra.sweep.dir=out", marker="out/1_*/events.out.*") as process:
        while not list(Path().glob("out/0_*/events.out.*")):
            time.sleep(0.05)
        time.sleep(0.5)
        process.terminate()
        assert "Resume with" in process.communicate()[1]
    assert len(list(Path().glob("out/*/checkpoint.pt"))) == 2


@pytest.mark.slow
def test_extended_calibration_matches_longer_calibration(run_cli):
    run_cli(*CALIBRATION, "hydra.run.dir=reference")
    run_cli(*CALIBRATION, "calibration.iterations=5", "hydra.run.dir=out")
    run_cli(*CALIBRATION, "hydra.run.dir=out")
    assert_same_results("out", "reference")
    with pytest.raises(NeuroevoError, match=r"calibration.iterations \(was 20, now 5\)"):
        run_cli(*CALIBRATION, "calibration.iterations=5", "hydra.run.dir=out")


def test_refused_or_finished_run_modifies_no_file(run_cli):
    run_cli(*MINORITY, "hydra.run.dir=out")
    before = read_files("out")
    with pytest.raises(NeuroevoError, match=r"game.memory \(was 6, now 3\); seed \(was 0, now 1\)"):
        run_cli(*MINORITY, "seed=1", "game.memory=3", "hydra.run.dir=out")
    with pytest.raises(NeuroevoError, match="holds a simulation, not a sweep"):
        run_cli("-m", *MINORITY, "hydra.sweep.dir=out")
    run_cli(*MINORITY, "hydra.run.dir=out", "workers=1", "checkpoint_every=5")
    assert read_files("out") == before


@pytest.mark.parametrize(
    ("arguments", "overrides"),
    [
        (MINORITY, ["game.groups.a.memory=2", "game.groups.b.memory=3"]),
        (CALIBRATION, ["calibration.space.game.niche=[0,1]", "calibration.space.evolution.connectivity=[2,9]"]),
    ],
)
def test_reordered_groups_or_space_is_refused(arguments, overrides, run_cli, interrupt_cli):
    interrupt_cli([*arguments, *overrides])
    with pytest.raises(NeuroevoError, match="the order of"):
        run_cli(*arguments, *reversed(overrides), "hydra.run.dir=out")


@pytest.mark.slow
def test_locked_directory_is_refused(run_cli):
    arguments = [*SIMULATION, "steps=200000", "checkpoint_every=0", "hydra.run.dir=out"]
    with start_command(*arguments) as process:
        try:
            with pytest.raises(NeuroevoError, match="Another process"):
                run_cli(*arguments)
        finally:
            process.kill()


def test_directory_creation_error_names_path(run_shell):
    Path("file").touch()
    process = run_shell("hydra.run.dir=file/out")
    assert process.returncode == 2
    assert "file/out" in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("arguments", "progress", "note"), [(MINORITY, 0.4, "0 of 2 replicates"), (CALIBRATION, 0.5, "3 of 20 iterations")]
)
def test_report_of_unfinished_run(arguments, progress, note, run_cli, interrupt_cli):
    interrupt_cli(arguments, progress)
    run_cli("task=report", "source=out")
    assert f"Unfinished: {note}" in Path("out/report.html").read_text()


@pytest.mark.parametrize("task", ["simulate", "calibrate"])
def test_signal_before_first_step_saves_resumable_checkpoint(task, run_cli, on_progress, no_reports):
    arguments = [f"task={task}", "game=minority", "game.agents=5", "steps=4", "workers=1"]
    if task == "calibrate":
        arguments += ["calibration.iterations=1", "calibration.method={pool:8,selected:4,replaced:2}"]
    run_cli(*arguments, "hydra.run.dir=whole")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        on_progress(lambda _: signal.raise_signal(signal.SIGINT), patch)
        run_cli(*arguments, "hydra.run.dir=out")
    assert Path("out/checkpoint.pt").exists()
    run_cli(*arguments, "hydra.run.dir=out")
    assert_same_results("out", "whole")


def test_calibration_with_only_failures_starts_over(run_cli, write_module, no_reports):
    write_module(
        "fragile",
        "import os, neuroevo\n"
        "class Fragile(neuroevo.Minority):\n"
        "    def start(self, step):\n"
        "        assert step.total == 2 or os.path.exists('mounted')\n"
        "        return super().start(step)\n",
    )
    arguments = ["task=calibrate", "game._target_=fragile.Fragile", "steps=4", "workers=1", "checkpoint_every=0"]
    arguments += ["calibration.iterations=1", "calibration.method={pool:8,selected:4,replaced:2}", "hydra.run.dir=out"]
    with pytest.raises(neuroevo.NeuroevoError, match="first pool failed"):
        run_cli(*arguments)
    Path("mounted").touch()
    run_cli(*arguments)
    assert not neuroevo.load("out").evaluations["failed"].any()
