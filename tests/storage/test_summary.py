"""A finished run is loaded instead of recomputed, unless its tables are damaged."""

import json
from pathlib import Path

import pytest

import neuroevo
from neuroevo import NeuroevoError

MINORITY = ["game=minority", "game.agents=5", "steps=300", "replicates=2", "panel=true"]
CALIBRATION = [
    *("task=calibrate", "game=minority", "game.agents=5", "steps=4", "workers=1", "calibration.check_runs=0"),
    "calibration.method={pool:8,selected:4,replaced:2}",
]

pytestmark = pytest.mark.usefixtures("no_reports")


def test_finished_directory_reports_stored_results(run_cli, capsys):
    run_cli(*MINORITY, "hydra.run.dir=out")
    first = capsys.readouterr().out
    run_cli(*MINORITY, "hydra.run.dir=out")
    second = capsys.readouterr().out
    assert "Already finished" not in first
    assert second.startswith("Already finished")
    assert second[second.index("\nresult") :] == first[first.index("\nresult") :]


@pytest.mark.parametrize("damage", ["missing", "empty", "half", "last digit"])
@pytest.mark.parametrize(
    ("arguments", "name"),
    [(MINORITY, "steps.csv"), (MINORITY, "panel.csv"), ([*CALIBRATION, "calibration.iterations=1"], "evaluations.csv")],
)
def test_damaged_table_is_refused_by_name_and_repaired_by_rerun(arguments, name, damage, run_cli):
    run_cli(*arguments, "hydra.run.dir=out")
    path = Path("out", name)
    content = path.read_bytes()
    half = content[: content.index(b"\n", len(content) // 2) + 1]
    path.write_bytes({"half": half, "last digit": content[:-2] + b"\n"}.get(damage, b""))
    if damage == "missing":
        path.unlink()
    with pytest.raises(NeuroevoError, match=f"{name} is missing, truncated or modified"):
        neuroevo.load("out")
    run_cli(*arguments, "hydra.run.dir=out")
    assert path.read_bytes() == content


def test_sweep_repairs_damaged_job_table(run_cli):
    arguments = ["-m", *MINORITY, "seed=0,1", "hydra.sweep.dir=out"]
    run_cli(*arguments)
    expected = neuroevo.load("out").steps
    Path("out/1_seed-1/steps.csv").write_text("")
    with pytest.raises(NeuroevoError, match=r"1_seed-1/steps\.csv is missing, truncated"):
        _ = neuroevo.load("out").steps
    run_cli(*arguments)
    assert neuroevo.load("out").steps.equals(expected)


def test_repair_with_other_results_keeps_stored_tables(run_cli):
    run_cli(*MINORITY, "hydra.run.dir=out")
    summary = json.loads(Path("out/summary.json").read_text())
    summary["metrics"]["volatility"]["values"][0] += 1e-9
    Path("out/summary.json").write_text(json.dumps(summary))
    Path("out/agents.csv").unlink()
    with pytest.raises(NeuroevoError, match="stored results differ from the recomputed ones"):
        run_cli(*MINORITY, "hydra.run.dir=out")
    assert json.loads(Path("out/summary.json").read_text()) == summary
    assert not Path("out/agents.csv").exists()
