"""Sweeps under submitit, a mock Slurm and joblib: requeues, dead jobs, signals and edited config files."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest

import neuroevo
from support.helpers import COMMAND, read_scalars

pytestmark = pytest.mark.slow

CRE = [sys.executable, "app.py", "-m", "hydra/sweeper=cre", "hydra.sweeper.iterations=1", "hydra.sweep.dir=out"]
CRE += [f"+hydra.sweeper.method.{option}" for option in ("pool=5", "selected=4", "replaced=2")]
GRID = [COMMAND, "-m", "game._target_=hooked.Hooked", "steps=9", "replicates=1", "hydra.sweep.dir=out"]
APP = """
import hydra

@hydra.main(".", "app", version_base="1.3")
def main(config):
    import os, shutil, signal, sys, time
    from pathlib import Path
    from hydra.core.hydra_config import HydraConfig
    number = HydraConfig.get().job.num
    is_first_attempt = not Path(f"started{number}").exists()
    with open(f"started{number}", "a") as file:
        file.write(f"{time.time()} {config.model.offset}\\n")
    ACTION
    return config.x + config.model.offset

main()
"""
GAME = """
import os, shutil, signal, time
from pathlib import Path
import neuroevo

class Hooked(neuroevo.Minority):
    def play(self, state, step):
        is_first_attempt = not Path(f"started{self.memory}").exists()
        Path(f"started{self.memory}").touch()
        ACTION
        return super().play(state, step)
"""


def write_programs(action):
    Path("app.py").write_text(APP.replace("ACTION", action))
    Path("hooked.py").write_text(GAME.replace("ACTION", action))
    Path("app.yaml").write_text("defaults: [_self_, {model: a}]\nx: 0")
    Path("model").mkdir()
    Path("model/a.yaml").write_text("offset: 0")
    Path("model/b.yaml").write_text("offset: 10")


def run_command(*arguments):
    return subprocess.run(arguments, capture_output=True, text=True, timeout=400, check=False)


def wait_until(condition, timeout=200):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_command(*arguments):
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def count_attempts():
    return [len(path.read_text().splitlines()) for path in sorted(Path().glob("started*"))]


@pytest.fixture(autouse=True)
def slurm_directory(working_directory, monkeypatch):
    directory = working_directory / "slurm"
    directory.mkdir()
    source = Path(__file__).parents[1].joinpath("support/mock_slurm.py").read_text()
    for name in ("sbatch", "srun", "sacct", "scancel", "scontrol"):
        (directory / name).write_text(f"#!{sys.executable}\n{source}")
        (directory / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    monkeypatch.setenv("MOCK_SLURM_DIRECTORY", str(directory))
    return directory


@pytest.mark.parametrize("launcher", ["submitit_local", "submitit_slurm"])
def test_cre_requeues_preempted_job_and_fails_exiting_job(launcher):
    write_programs(
        "number == 1 and is_first_attempt and os.kill(os.getpid(), signal.SIGUSR2); number == 2 and sys.exit(-1)"
    )
    assert run_command(*CRE, "x=interval(0,1)", f"hydra/launcher={launcher}").returncode == 0
    assert count_attempts() == [1, 2, 1, 1, 1, 1, 1]
    assert pd.read_csv("out/evaluations.csv")["failed"].tolist() == [index == 2 for index in range(7)]


@pytest.mark.parametrize("launcher", ["submitit_local", "slurm"])
def test_requeued_grid_job_uses_config_at_launch(launcher):
    write_programs("is_first_attempt and (shutil.rmtree('experiment'), os.kill(os.getpid(), signal.SIGUSR2))")
    Path("experiment").mkdir()
    Path("experiment/mine.yaml").write_text("# @package _global_\ngame: {agents: 7}")
    arguments = ["experiment=mine", "game.memory=3", f"hydra/launcher={launcher}", "--config-dir", "."]
    assert run_command(*GRID, *arguments).returncode == 0
    expected = neuroevo.simulate(neuroevo.Minority(agents=7, memory=3), steps=9, replicates=1)
    pd.testing.assert_frame_equal(neuroevo.load("out").run(0).steps, expected.steps)
    assert any("Requeued job" in path.read_text() for path in [*Path("out").rglob("*.out"), *Path().glob("slurm/log")])


@pytest.mark.parametrize("launcher", ["basic", "joblib", "submitit_local"])
def test_cre_jobs_use_config_at_launch(launcher):
    write_programs("shutil.rmtree('model', ignore_errors=True); Path('app.yaml').write_text('x: [')")
    assert run_command(*CRE, "x=interval(0,1)", "model=a,b", f"hydra/launcher={launcher}").returncode == 0
    table = pd.read_csv("out/evaluations.csv")
    assert set(table["model"]) == {"a", "b"}
    assert table["performance"].tolist() == pytest.approx((table["x"] + 10 * (table["model"] == "b")).tolist())


def test_slurm_splits_arrays_and_isolates_dead_job(slurm_directory, monkeypatch):
    monkeypatch.setenv("MOCK_SLURM_MAX_ARRAY_SIZE", "2")
    write_programs("number == 0 and os.kill(os.getpid(), signal.SIGKILL)")
    assert run_command(*CRE, "x=interval(0,1)", "hydra/launcher=submitit_slurm").returncode == 0
    assert len(list(slurm_directory.glob("*.sh"))) == 4  # 2 + 2 + 1 jobs of the pool, and 2 of the iteration
    assert count_attempts() == [1] * 7
    assert pd.read_csv("out/evaluations.csv")["failed"].tolist() == [True] + [False] * 6


def test_dead_submitit_job_is_marked_in_grid():
    write_programs("self.memory == 2 and os._exit(9)")
    assert run_command(*GRID, "game.memory=2,3", "hydra/launcher=submitit_local").returncode == 2
    table = pd.read_csv("out/sweep.csv")
    assert table["status"].tolist() == ["failed", "finished"]
    assert "process died" in table["error"][0]


def test_rejected_submission_is_reported():
    write_programs("pass")
    result = run_command(*CRE, "x=interval(0,1)", "hydra/launcher=submitit_slurm", "hydra.launcher.partition=missing")
    assert result.returncode == 1
    assert "invalid partition specified: missing" in result.stderr.splitlines()[-1]


def test_sigint_cancels_slurm_jobs_and_only_cuda_jobs_request_gpu(slurm_directory):
    write_programs("time.sleep(300)")
    with start_command(*GRID, "device=cpu,cuda", "seed=0,1", "hydra/launcher=slurm") as process:
        wait_until(lambda: len(list(slurm_directory.glob("*.pid"))) >= 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert [path.read_text() for path in slurm_directory.glob("100_*.state")] == ["CANCELLED by 0"] * 2
    requests = [re.findall(r"--gpus-per-node=(\d)", path.read_text()) for path in sorted(slurm_directory.glob("*.sh"))]
    assert requests == [[], ["1"]]


def test_local_jobs_are_limited_to_cores_and_see_requested_gpu(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6")
    write_programs(
        "os.mkdir('running'); time.sleep(0.5); os.rmdir('running'); return os.environ['CUDA_VISIBLE_DEVICES']"
    )
    assert run_command(*CRE, "x=interval(0,1)", "+device=cuda", "hydra/launcher=submitit_local").returncode == 0
    assert pd.read_csv("out/evaluations.csv")["performance"].tolist() == [5] * 7


@pytest.mark.parametrize(
    ("task", "launcher", "number"),
    [
        ("simulate", "submitit_local", signal.SIGINT),
        ("simulate", "cores", signal.SIGINT),
        ("calibrate", "basic", signal.SIGTERM),
        ("calibrate", "cores", signal.SIGTERM),
        ("calibrate", "submitit_local", signal.SIGTERM),
    ],
)
def test_signal_saves_running_job_and_ends_all_processes(task, launcher, number):
    write_programs("time.sleep(0.02); Path('block').exists() and (Path('blocked').touch(), time.sleep(1000))")
    arguments = [f"task={task}", "workers=2", "checkpoint_every=1000", f"hydra/launcher={launcher}"]
    if task == "simulate":
        arguments.append("steps=100000")
    else:
        arguments.append("calibration.iterations=1000")
        arguments += ["calibration.metric=volatility", "calibration.direction=minimize"]
        arguments += ["calibration.space.game.memory=[2,4]"]
    if launcher == "cores":
        arguments.append("hydra.launcher.n_jobs=3")  # two workers stay idle
    with start_command(*GRID, *arguments) as process:
        wait_until(lambda: read_scalars("out/0"))  # before its first slice or batch ends, a job has nothing to save
        if task == "calibrate":  # the signal must not wait for the running batch
            Path("block").touch()
            wait_until(Path("blocked").exists)
        assert not Path("out/0/checkpoint.pt").exists()
        descendants = psutil.Process(process.pid).children(recursive=True)
        start_time = time.monotonic()
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # Ctrl-C reaches the whole group
        errors = process.communicate(timeout=100)[1]
        print(f"Exited after {time.monotonic() - start_time:.1f} s")
    assert process.returncode == 128 + number
    assert errors.split("Resume with:")[1].strip().count("\n") == 0
    assert Path("out/0/checkpoint.pt").exists()
    assert not Path("out/0/error.txt").exists()
    wait_until(lambda: not any(child.is_running() and child.status() != "zombie" for child in descendants), 30)


def test_signal_during_finalizer_is_not_lost():
    script = """
import signal, time
from neuroevo.cli import main

class Resource:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

main.run_command = lambda arguments: (Resource() and None, time.sleep(100))
main.main()
"""
    result = run_command(sys.executable, "-c", script)
    assert (result.returncode, result.stderr) == (143, "")


def test_interrupted_command_does_not_wait_for_threads():
    script = """
import os, signal, threading, time
from neuroevo.cli import main

def run_command(arguments):
    threading.Thread(target=time.sleep, args=(1000,)).start()
    print("buffered")
    os.kill(os.getpid(), signal.SIGTERM)

main.run_command = run_command
main.main()
"""
    result = run_command(sys.executable, "-c", script)
    assert (result.returncode, result.stdout) == (143, "buffered\n")


@pytest.mark.parametrize(("value", "launcher"), [("None", "basic"), ("(1, 2)", "joblib")])
def test_cre_refuses_non_numeric_result_at_first_job(value, launcher):
    write_programs(f"return {value}")
    result = run_command(*CRE, "x=interval(0,1)", f"hydra/launcher={launcher}")
    assert f"the app returned {value}, not a number" in result.stderr
    assert (result.returncode, count_attempts()) == (1, [1])


def test_cre_preserves_level_types():
    write_programs("open('values', 'a').write(repr(dict(config.v)) + '\\n')")
    levels = {
        "flag": ("choice(0,false,true)", [0, False, True]),
        "text": ("choice('001','1','1.0')", ["001", "1", "1.0"]),
        "norm": ("choice(1,2,inf)", [1, 2, float("inf")]),
        "single": ("choice(a)", ["a"]),
        "size": ("range(16,64,16)", [16, 32, 48, 64]),
        "down": ("range(0.5,0.15,-0.1)", [0.2, 0.3, 0.4, 0.5]),
    }
    sweeps = [f"+v.{name}={sweep}" for name, (sweep, _) in levels.items()]
    result = run_command(*CRE, "+hydra.sweeper.method={pool:40}", "x=range(0,1,0.01)", *sweeps)
    assert result.returncode == 0, result.stderr
    jobs = [eval(line, {"inf": float("inf")}) for line in Path("values").read_text().splitlines()]
    for name, (_, expected) in levels.items():
        assert {repr(job[name]) for job in jobs} == set(map(repr, expected))
    space = json.loads(Path("out/run.json").read_text())["search"]["space"]
    assert (space["x"]["step"], space["v.size"]["step"], "v.single" in space) == (0.01, 16, False)


@pytest.mark.parametrize(
    ("override", "message"),
    [("hydra.sweeper.n_trials=20", "Set hydra.sweeper.iterations"), ("x=range(0,1,0)", "x=range(0,1,0): the step")],
)
def test_cre_refuses_invalid_option_in_one_line(override, message):
    write_programs("pass")
    [line] = run_command(*CRE, "model=a,b", override).stderr.splitlines()
    assert message in line


def test_cre_resumes_stepped_range_stored_as_choice():
    write_programs("pass")
    assert run_command(*CRE, "x=choice(16,32,48)").returncode == 0
    assert run_command(*CRE, "x=range(16,48,16)", "hydra.sweeper.iterations=2").returncode == 0
    assert count_attempts() == [1] * 9


def test_local_job_is_requeued_at_time_limit():
    write_programs("is_first_attempt and [time.sleep(0.1) for _ in range(350)]")  # the warning comes after 30 s
    assert run_command(*GRID, "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=1").returncode == 0
    assert neuroevo.load("out").table["status"].tolist() == ["finished"]
    assert any("Requeued job" in path.read_text() for path in Path("out").rglob("*.out"))
