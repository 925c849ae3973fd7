"""Directories written by release 0.1.0 load, resume and extend. `format_1/` must never be regenerated."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

import neuroevo
from support.helpers import read_files

FIXTURES = Path(__file__).parents[1] / "format_1"
SIMULATIONS = ["elfarol_groups", "elfarol_unused_key", "elfarol_wide", "economy", "economy_edge_list", "minority"]
CALIBRATIONS = ["elfarol_calibration", "minority_calibration", "cre_sweeper"]


@pytest.fixture(autouse=True)
def fixture_copy(tmp_path):
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)


def read_command(name, state, iterations=None):
    arguments = Path(name, "command.txt").read_text().split()
    if iterations:
        arguments = [argument.replace("iterations=3", f"iterations={iterations}") for argument in arguments]
    return [*arguments, f"hydra.{'sweep' if '-m' in arguments else 'run'}.dir={name}/{state}"]


def read_tables(directory, file_name):
    paths = sorted(Path(directory).rglob(file_name))
    return pd.concat([pd.read_csv(path) for path in paths], ignore_index=True) if paths else pd.DataFrame()


def assert_tables_close(actual, expected):
    """The tolerance allows for the float32 rounding of another CPU model."""
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", SIMULATIONS)
def test_finished_simulation_loads_completely(name):
    directory = Path(name, "finished")
    result, summary = neuroevo.load(directory), json.loads((directory / "summary.json").read_text())
    assert result.results.to_dict("list") == {key: metric["values"] for key, metric in summary["metrics"].items()}
    for table in ("steps", "agents", "panel"):
        if (directory / f"{table}.csv").exists():
            assert_tables_close(getattr(result, table), pd.read_csv(directory / f"{table}.csv"))
    if (directory / "predictors.pt").exists():
        groups = torch.load(directory / "predictors.pt")["groups"]
        torch.testing.assert_close(
            [group["weights"] for group in result.predictors], [group["weights"] for group in groups]
        )
        assert 0 <= result.predictor(1, 4)([1] * groups[-1]["memory"]) <= 1


@pytest.mark.parametrize("name", CALIBRATIONS)
def test_finished_calibration_loads_completely(name):
    directory = Path(name, "finished")
    result, summary = neuroevo.load(directory), json.loads((directory / "summary.json").read_text())
    assert result.findings["recommended"] == summary["recommended"]
    for column in ("bits", "relevance"):
        assert result.table[column].to_dict() == {key: row[column] for key, row in summary["parameters"].items()}
    for table in ("evaluations", "iterations", "curves"):
        assert_tables_close(getattr(result, table), pd.read_csv(directory / f"{table}.csv"))


def test_finished_sweeps_load_completely():
    sweep, calibrations = neuroevo.load("sweep/finished"), neuroevo.load("calibration_sweep/finished")
    assert_tables_close(sweep.table, pd.read_csv("sweep/finished/sweep.csv").dropna(axis="columns"))
    assert_tables_close(sweep.steps, read_tables("sweep/finished", "steps.csv"))
    assert 0 < sweep.run(1).predictor(0, 3)([2, 2]) < 1
    stored = pd.read_csv("calibration_sweep/finished/parameters.csv")
    assert_tables_close(calibrations.parameters, stored[["job", "parameter", "bits", "relevance"]])


@pytest.mark.parametrize("name", ["elfarol_groups", "sweep", "elfarol_calibration", "calibration_sweep"])
def test_finished_directory_is_not_recomputed(name, run_cli):
    def read_results():
        return {path: data for path, data in read_files(name).items() if path.name in ("summary.json", "steps.csv")}

    before = read_results()
    run_cli(*read_command(name, "finished"))
    assert read_results() == before


@pytest.mark.parametrize("name", [*SIMULATIONS, "sweep", "elfarol_calibration", "calibration_sweep"])
def test_interrupted_directory_resumes_to_released_results(name, run_cli, capsys):
    assert repr(neuroevo.load(f"{name}/interrupted"))
    run_cli(*read_command(name, "interrupted"))
    assert "Resuming at" in capsys.readouterr().out
    for file_name in ("steps.csv", "agents.csv", "panel.csv", "evaluations.csv", "curves.csv"):
        assert_tables_close(*(read_tables(f"{name}/{state}", file_name) for state in ("interrupted", "finished")))


@pytest.mark.parametrize("state", ["finished", "interrupted"])
@pytest.mark.parametrize("name", ["elfarol_calibration", "calibration_sweep"])
def test_calibration_extends_to_released_results(name, state, run_cli):
    run_cli(*read_command(name, state, iterations=5))
    expected = pd.read_csv(f"{name}/extended_evaluations.csv")
    assert_tables_close(read_tables(f"{name}/{state}", "evaluations.csv"), expected)


@pytest.mark.slow
def test_cre_sweeper_directory_extends_to_released_results():
    command = [sys.executable, "cre_sweeper/app.py", *read_command("cre_sweeper", "finished", iterations=5)]
    subprocess.run(command, check=True)
    expected = pd.read_csv("cre_sweeper/extended_evaluations.csv")
    assert_tables_close(pd.read_csv("cre_sweeper/finished/evaluations.csv"), expected)


@pytest.mark.parametrize("source", ["economy/finished", "elfarol_calibration/finished", "calibration_sweep/finished"])
def test_report_is_rebuilt(source, run_cli):
    run_cli("task=report", f"source={source}")
    assert "data:image/png" in Path(source, "report.html").read_text()


def test_recommended_overrides_keep_original_defaults(run_cli, capsys):
    run_cli(*read_command("elfarol_calibration", "finished"))
    assert "evolution.bound=1.0" in capsys.readouterr().out.split("Recommended overrides:")[1]
