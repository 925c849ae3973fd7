"""Sweeps from Python, their paired differences, and sweeps that gain values."""

import gc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import neuroevo
from neuroevo import ConfigError, Minority, NeuroevoError, run_sweep, simulate
from support.helpers import read_files

SIZE = {"steps": 6, "replicates": 3}
STARTED = []


class Counted(Minority):
    agents: neuroevo.Count = 5

    def start(self, step):
        STARTED.append(self.memory)
        1 / (self.memory - 9)
        return super().start(step)


@pytest.fixture(autouse=True)
def started():
    STARTED.clear()


def test_sweep_matches_single_runs_and_paired_t_test():
    sweep = run_sweep(Counted(), {"memory": np.arange(1, 3), "seed": [0, 1]}, **SIZE)
    assert (sweep.swept_keys, sweep.seed, sweep.config["game"]["memory"]) == (["game.memory", "seed"], [0, 1], [1, 2])
    volatility = [simulate(Counted(memory=m), seed=s, **SIZE).results["volatility"] for m in (1, 2) for s in (0, 1)]
    assert sweep.results["volatility"].tolist() == pd.concat(volatility).tolist()
    differences = sweep.compare_jobs().query("result == 'volatility'")
    assert differences[["job", "baseline"]].to_numpy().tolist() == [[2, 0], [3, 1]]
    expected = scipy.stats.ttest_rel(volatility[3], volatility[1]).confidence_interval()
    assert differences[["low", "high"]].iloc[1].tolist() == pytest.approx(expected)
    assert sweep.find_baselines(3) == {0: 2, 1: 3}

    overlay, paired = sweep.plot().axes[:2]
    means = sweep.steps.groupby(["job", "step"])["excess"].mean()
    assert overlay.lines[3].get_ydata() == pytest.approx(means[3].to_numpy())
    assert paired.lines[1].get_ydata() == pytest.approx((means[3] - means[1]).to_numpy())

    directory = sweep.directory
    del sweep
    gc.collect()
    assert not directory.exists()
    assert not list(Path().iterdir())


def test_saved_sweep_has_report_with_differences(monkeypatch):
    monkeypatch.setattr("neuroevo.reporting.page.FIGURE_FORMATS", ("png",))
    sweep = run_sweep(Counted(), {"evolution": [neuroevo.Static(parents=2), neuroevo.Static(parents=3)]}, **SIZE)
    sweep.save("out")
    assert neuroevo.load("out").table.equals(sweep.table)
    assert sweep.table["evolution"].tolist() == ["Static(parents=2)", "Static(parents=3)"]
    pd.testing.assert_frame_equal(pd.read_csv("out/differences.csv"), sweep.compare_jobs(), check_dtype=False)
    assert all(text in Path("out/report.html").read_text() for text in ("Paired differences", "excess over time"))
    with pytest.raises(NeuroevoError, match="holds other files"):
        run_sweep(Counted(), {"memory": [1]}, **SIZE).save("out")


@pytest.mark.usefixtures("no_reports")
def test_added_values_run_only_new_jobs():
    run_sweep(Counted(), {"memory": [2, 4]}, directory="out", **SIZE)
    values = {"memory": [1, 2, 3, 4]}
    grown = run_sweep(Counted(), values, directory="out", **SIZE)
    assert STARTED == [2, 4, 1, 3]
    fresh = run_sweep(Counted(), values, **SIZE)
    assert grown.steps.equals(fresh.steps)
    assert grown.table.drop(columns="folder").equals(fresh.table.drop(columns="folder"))
    before = read_files("out")
    with pytest.raises(NeuroevoError, match=r"game\.memory \(was 1,2,3,4, now 2,4,5\)"):
        run_sweep(Counted(), {"memory": [2, 4, 5]}, directory="out", **SIZE)
    assert read_files("out") == before


@pytest.mark.usefixtures("no_reports")
def test_command_with_added_values_runs_only_new_jobs(run_cli, capsys):
    arguments = ["-m", "game=minority", "steps=4", "replicates=2", "hydra.sweep.subdir=job${hydra.job.num}"]
    run_cli(*arguments, "game.agents=5", "game.memory=3", "hydra.sweep.dir=out")
    run_cli(*arguments, "game.agents=3,5", "game.memory=3,2", "hydra.sweep.dir=out")
    assert "3 of them still to run" in capsys.readouterr().out
    fresh = run_sweep("minority", {"agents": [3, 5], "memory": [3, 2]}, steps=4, replicates=2)
    assert neuroevo.load("out").steps.equals(fresh.steps)


@pytest.mark.usefixtures("no_reports")
def test_changed_variable_refuses_whole_sweep():
    scale = [1]

    class Scaled(Minority):
        def payoff(self, action, excess, step):
            return action * scale[0]

    run_sweep(Scaled(agents=3), {"memory": [1]}, directory="out", **SIZE)
    before, scale[0] = read_files("out"), 2
    with pytest.raises(NeuroevoError, match=r"a change of variable .*scale"):
        run_sweep(Scaled(agents=3), {"memory": [1, 2]}, directory="out", **SIZE)
    assert read_files("out") == before


def test_failed_job_warns_and_others_finish():
    with pytest.warns(RuntimeWarning, match="1 of 2 jobs did not finish.*ZeroDivisionError"):
        sweep = run_sweep(Counted(), {"memory": [9, 2]}, **SIZE)
    assert sweep.table["status"].tolist() == ["failed", "finished"]
    assert sweep.compare_jobs().empty


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({"memory": [2, 0]}, {}, "memory=0"),
        ({"memory": "23"}, {}, "must be a list"),
        ({"memory": [2], "game.memory": [3]}, {}, "given twice"),
        ({"seed": [0, 1]}, {"seed": 2}, "given twice"),
        ({"calibration.repeats": [1]}, {}, "no effect without"),
        ({"memory": [2]}, {"calibration": {}, "replicates": 2}, "only to simulations"),
    ],
)
def test_invalid_sweep_is_refused_before_any_job(values, options, message):
    with pytest.raises(ConfigError, match=message):
        run_sweep(Counted(), values, directory="out", **options)
    assert not STARTED
    assert not Path("out").exists()


@pytest.mark.slow
def test_calibration_sweep_matches_single_calibrations():
    search = {"iterations": 1, "check_runs": 2, "method": {"pool": 6, "selected": 4, "replaced": 2}}
    sweep = run_sweep(Minority(agents=5), {"calibration.repeats": [1, 2]}, calibration=search, steps=4, workers=1)
    expected = neuroevo.calibrate_game(Minority(agents=5), steps=4, workers=1, repeats=2, **search)
    assert sweep.run(1).evaluations.equals(expected.evaluations)


def test_printed_sweep_shows_its_results_in_a_narrow_terminal():
    sweep = run_sweep(Minority(agents=5), {"memory": [1, 2]}, **SIZE)
    with pd.option_context("display.max_columns", 4):
        header, *lines = (line.split() for line in str(sweep).splitlines()[:3])
    printed = [float(line[header.index("volatility")]) for line in lines]
    assert printed == pytest.approx(sweep.table["volatility"].tolist(), rel=1e-5)
