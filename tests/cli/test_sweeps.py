"""The grid and CRE sweepers: tables, failed jobs and resumption."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import neuroevo
from neuroevo import NeuroevoError
from support.helpers import read_files, read_scalars, read_summary

GRID = ["game=minority", "steps=30", "replicates=2", "-m", "game.agents=5,9", "game.memory=2,3"]
FAILING_GAME = """
import neuroevo
class Failing(neuroevo.Minority):
    def start(self, step):
        1 / (self.memory - 2)
        return super().start(step)
"""
APP = """
import sys, hydra
from hydra.core.config_store import ConfigStore
ConfigStore.instance().store("app", {"lr": 0.1, "x": 0, "n": 1, "kind": "a", "seed": 0, "stop": "stop"})

@hydra.main(config_name="app", version_base="1.3")
def main(config):
    import math, os, random
    with open("calls", "a") as calls:
        calls.write(f"{config.seed}\\n")
    if os.path.exists(config.stop) and os.path.getsize("calls") > 500:
        raise KeyboardInterrupt
    if config.x > 0.95:
        sys.exit(3) if config.n == 1 else 1 / 0
    return abs(math.log10(config.lr) + 2) + (config.kind != "b c") + random.Random(config.seed).gauss(0, 0.1)

if __name__ == "__main__":
    main()
"""


def test_sweep_table_matches_single_runs(run_cli):
    run_cli(*GRID, "hydra.sweep.dir=out")
    table = pd.read_csv("out/sweep.csv")
    assert len(table) == 4
    for _, job in table.iterrows():
        game = neuroevo.Minority(agents=job["game.agents"], memory=job["game.memory"])
        expected = neuroevo.simulate(game, steps=30, replicates=2).summary.loc["volatility"]
        assert job[["volatility", "volatility_low", "volatility_high"]].tolist() == pytest.approx(expected.tolist())
        assert f"game.memory-{job['game.memory']}" in job["folder"]
        assert len(read_scalars(Path("out", job["folder"]))["excess"]) == 30
    assert len(neuroevo.load("out").steps) == 4 * 2 * 30
    assert Path("out/figures/volatility.png").exists()


@pytest.mark.parametrize("launcher", ["cores", "submitit_local"])
@pytest.mark.slow
def test_launchers_match_basic_launcher(launcher, run_cli, run_shell):
    run_cli(*GRID[:-1], "hydra.sweep.dir=basic")
    assert run_shell(*GRID[:-1], f"hydra/launcher={launcher}", "hydra.sweep.dir=other").returncode == 0
    assert Path("other/sweep.csv").read_text() == Path("basic/sweep.csv").read_text()
    assert read_summary("other/0_game.agents-5")["config"]["workers"] >= 1


def test_failed_job_is_marked_and_others_finish(run_cli, working_directory):
    (working_directory / "failing.py").write_text(FAILING_GAME)
    with pytest.raises(NeuroevoError, match="3 of 4 jobs did not finish"):
        run_cli("-m", "game._target_=failing.Failing", "steps=9", "game.memory=0,2,3,nan", "hydra.sweep.dir=out")
    table = pd.read_csv("out/sweep.csv")
    assert table["status"].tolist() == ["failed", "failed", "finished", "failed"]
    assert "game.memory=0" in table["error"][0]
    assert "1 / (self.memory - 2)" in Path("out/1_game.memory-2/run.log").read_text()


@pytest.mark.slow
def test_dead_worker_fails_only_one_job(run_shell, working_directory):
    (working_directory / "failing.py").write_text(
        FAILING_GAME.replace("1 / (self.memory - 2)", "self.memory == 2 and __import__('os')._exit(9)")
    )
    arguments = ["game._target_=failing.Failing", "steps=9", "game.memory=2,3,4", "hydra/launcher=cores"]
    assert run_shell("-m", *arguments, "hydra.launcher.n_jobs=2", "hydra.sweep.dir=out").returncode == 2
    assert pd.read_csv("out/sweep.csv")["status"].tolist() == ["failed", "finished", "finished"]


def test_sweep_reports_job_notes(run_cli, capsys):
    run_cli("-m", "game=minority", "game.transient=5", "steps=5,6", "hydra.sweep.dir=out")
    note = "Jobs [0]: The run ends within its transient"
    assert note in capsys.readouterr().out
    assert note in Path("out/report.html").read_text()


def test_sweep_resumes_missing_jobs_and_rejects_changed_config(run_cli, capsys):
    run_cli(*GRID, "hydra.sweep.dir=out")
    table, before = Path("out/sweep.csv").read_text(), read_files("out")
    with pytest.raises(NeuroevoError, match=r"game.memory \(was 2,3, now 2,4\)"):
        run_cli(*GRID[:-1], "game.memory=2,4", "hydra.sweep.dir=out")
    assert read_files("out") == before
    shutil.rmtree("out/1_game.agents-5_game.memory-3")
    run_cli("task=report", "source=out")
    assert pd.read_csv("out/sweep.csv")["status"].tolist() == ["finished", "unfinished", "finished", "finished"]
    run_cli(*GRID, "hydra.sweep.dir=out", "workers=1")
    assert "1 of them still to run" in capsys.readouterr().out
    assert Path("out/sweep.csv").read_text() == table


def test_equal_job_names_get_distinct_tensorboard_trials(run_cli, monkeypatch):
    monkeypatch.setattr("neuroevo.cli.grid_sweeper.write_report", lambda *_: None)
    for agents in (5, 9):
        run_cli("-m", "game=minority", "steps=2", f"game.agents={agents}", "seed=0,1", f"hydra.sweep.dir=runs/{agents}")
    trials = {
        parse_session_start_info_plugin_data(value.metadata.plugin_data.content).group_name
        for path in Path("runs").rglob("events.out.*")
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.metadata.plugin_data.plugin_name == "hparams"
    }
    assert len(trials) == 4


def test_sweeps_in_same_second_get_distinct_directories(run_cli):
    for _ in range(3):
        with pytest.raises(NeuroevoError):
            run_cli("-m", "steps=0")
    assert len(list(Path("runs").iterdir())) == 3


@pytest.mark.slow
def test_calibration_sweep_reports_models_and_can_be_extended(run_cli):
    overrides = [
        "task=calibrate",
        "game=economy",
        "game.agents=10",
        "steps=3",
        "game.warmup=1",
        "calibration.repeats=1",
        "workers=1",
    ]
    arguments = ["-m", *overrides, "game.nonviable=0,2", "evolution=imitation,imitation_by_rank", "hydra.sweep.dir=out"]
    for iterations in (1, 3):
        run_cli(*arguments, f"calibration.iterations={iterations}")
    sweep, page = neuroevo.load("out"), Path("out/report.html").read_text()
    assert sweep.parameters.groupby("job").size().tolist() == [6, 13, 6, 13]
    assert sweep.iterations.groupby("job").size().tolist() == [4] * 4
    assert all(text in page for text in ("Model 2: 13 parameters", "Figure 4", "Figure 5"))


@pytest.mark.slow
def test_cre_sweeper_calibrates_external_app_and_resumes(working_directory):
    Path("app.py").write_text(APP)
    space = ["lr=tag(log, interval(1e-4, 1))", "x=interval(0, 1)", "n=int(interval(1, 3))", "kind=choice(a, 'b c')"]
    sweeper = ["hydra/sweeper=cre", "hydra.sweeper.iterations=2", "hydra.sweeper.seed_key=seed", "hydra.sweep.dir=out"]

    def run_sweep(*overrides):
        return subprocess.run(
            [sys.executable, "app.py", "-m", *space, *sweeper, *overrides], capture_output=True, text=True, check=False
        )

    Path("stop").touch()
    assert "Resume with" in run_sweep().stderr
    Path("stop").unlink()
    assert run_sweep().returncode == 0
    seeds, summary = Path("calls").read_text().split(), read_summary("out")
    assert len(set(seeds)) == 170 <= len(seeds) <= 180
    assert summary["parameters"]["lr"]["q25"] < 0.01 < summary["parameters"]["lr"]["q75"]
    assert summary["parameters"]["lr"]["relevant"]
    assert summary["recommended"]["kind"] == "b c"
    assert summary["failed_settings"] == (pd.read_csv("out/evaluations.csv")["x"] > 0.95).sum() > 0
    assert len(read_scalars("out")["calibration/complexity"]) == 3
    assert "another config: app.stop." in run_sweep("stop=other").stderr


@pytest.mark.slow
def test_cre_sweeper_fails_only_setting_of_dead_worker(working_directory):
    Path("app.py").write_text(APP.replace("config.x > 0.95", "config.x > 0.8").replace("sys.exit(3)", "os._exit(3)"))
    overrides = [f"+hydra.sweeper.method.{option}" for option in ("pool=8", "selected=4", "replaced=2")]
    sweeper = ["hydra/sweeper=cre", "hydra/launcher=joblib", "hydra.sweeper.iterations=1", "hydra.sweep.dir=out"]
    subprocess.run([sys.executable, "app.py", "-m", "x=interval(0, 1)", *sweeper, *overrides], check=True)
    evaluations = pd.read_csv("out/evaluations.csv")
    assert evaluations["failed"].any()
    assert evaluations["failed"].equals(evaluations["x"] > 0.8)


def test_plugin_imports_neither_neuroevo_nor_torch(working_directory):
    Path("app.py").write_text(APP + "    assert not {'neuroevo', 'torch'} & sys.modules.keys()\n")
    assert subprocess.run([sys.executable, "app.py"], check=False).returncode == 0
