"""A directory continues only with the code, files and checkpoint that it was started with."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import neuroevo
from neuroevo import NeuroevoError
from support.helpers import assert_same_results, read_files, read_summary

GAME = """
import numpy, neuroevo
import constants
OFFSET = 0.0

class Drift(neuroevo.Game):
    agents: neuroevo.Count = 3
    rate: neuroevo.Share = 0.5
    region: str = "north"

    def start(self, step):
        return {"level": step.zeros() + float(numpy.loadtxt(f"{self.region}.txt"))}

    def play(self, state, step):
        import lazy_constants
        state["level"] += constants.SCALE * lazy_constants.SCALE * step.uniform("drift")
        return {"level": state["level"], "offset": step.zeros() + OFFSET}
"""
DRIFT = ["game._target_=drift.Drift", "steps=300", "replicates=2"]
MINORITY = ["game=minority", "game.agents=5", "steps=300", "replicates=2", "panel=true"]
CALIBRATION = [
    *("task=calibrate", "game=minority", "game.agents=5", "steps=4", "workers=1", "calibration.check_runs=0"),
    "calibration.method={pool:8,selected:4,replaced:2}",
]
ECONOMY = ["game=economy", "game.agents=4", "steps=300", "replicates=1", "evolution.network._target_=neuroevo.Graph"]

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.fixture
def drift(write_module):
    Path("north.txt").write_text("1\n")
    for name, source in {"constants": "SCALE = 1", "lazy_constants": "SCALE = 1", "drift": GAME}.items():
        write_module(name, source)


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("label", ["module drift", "module constants", "module lazy_constants", "file north.txt"])
def test_changed_source_is_refused_by_name(label, is_finished, drift, write_module, run_cli, interrupt_cli):
    run_cli(*DRIFT, "hydra.run.dir=out") if is_finished else interrupt_cli(DRIFT)
    before, name = read_files("out"), label.split()[1]
    if label.startswith("file"):
        Path(name).write_text("2\n")
    else:
        write_module(name, Path(f"{name}.py").read_text().replace("= 1", "= 2").replace("+=", "-="))
    with pytest.raises(NeuroevoError, match=rf"a change of {label}\. .*accept_changes=true"):
        run_cli(*DRIFT, "hydra.run.dir=out")
    assert read_files("out") == before


def test_accepted_comment_edit_resumes_exactly_and_is_recorded(drift, write_module, run_cli, interrupt_cli):
    run_cli(*DRIFT, "hydra.run.dir=reference")
    interrupt_cli(DRIFT)
    write_module("drift", GAME + "# a comment\n")
    interrupt_cli([*DRIFT, "accept_changes=true"], 0.6)
    run_cli(*DRIFT, "hydra.run.dir=out")
    assert Path("out/steps.csv").read_bytes() == Path("reference/steps.csv").read_bytes()
    assert read_summary("out")["notes"] == ["Continued with accept_changes after a change of module drift."]


def test_added_metric_is_refused_despite_accept_changes(drift, write_module, run_cli, interrupt_cli):
    interrupt_cli(DRIFT)
    steps = neuroevo.load("out").steps
    write_module("drift", GAME.replace('"offset":', '"added": step.zeros() + 1, "offset":'))
    with pytest.raises(NeuroevoError, match=r"metrics \['added'\]"):
        run_cli(*DRIFT, "accept_changes=true", "hydra.run.dir=out")
    assert neuroevo.load("out").steps.equals(steps)


def test_output_file_of_game_is_not_tracked(drift, write_module, run_cli, interrupt_cli):
    Path("log").touch()
    write_module("drift", GAME.replace("import lazy", "open('log', 'a').write('.'); open('log').close(); import lazy"))
    interrupt_cli(DRIFT)
    run_cli(*DRIFT, "hydra.run.dir=out")
    assert len(neuroevo.load("out").steps) == 600


def test_changed_edge_list_is_refused(run_cli, interrupt_cli):
    arguments = [*ECONOMY, "evolution.network.source=read_edgelist", "evolution.network.arguments.path=edges"]
    Path("edges").write_text("0 1\n1 2\n2 3\n")
    interrupt_cli(arguments)
    Path("edges").write_text("0 1\n0 2\n0 3\n")
    with pytest.raises(NeuroevoError, match="a change of file edges"):
        run_cli(*arguments, "hydra.run.dir=out")


def test_input_file_changed_during_run_stops_before_checkpoint(drift, run_cli, on_progress):
    def edit_file(fraction):
        if fraction > 0.5 and Path("edited").exists():
            Path("edited").replace("north.txt")

    Path("edited").write_text("22\n")
    on_progress(edit_file)
    with pytest.raises(NeuroevoError, match=r"file north\.txt changed during the run"):
        run_cli(*DRIFT, "checkpoint_every=0", "hydra.run.dir=out")
    assert not Path("out/summary.json").exists()


def test_graph_object_changed_in_memory_is_refused(write_module, run_cli, interrupt_cli):
    write_module("graphs", "import networkx\nGRAPH = networkx.path_graph(4)")
    arguments = [*ECONOMY, "evolution.network.source=graphs.GRAPH"]
    interrupt_cli(arguments)
    sys.modules["graphs"].GRAPH.remove_edge(0, 1)
    sys.modules["graphs"].GRAPH.add_edge(0, 2)
    with pytest.raises(NeuroevoError, match=r"a change of object evolution\.network\.source"):
        run_cli(*arguments, "hydra.run.dir=out")


def test_node_labels_are_written_to_agents_table(run_cli):
    Path("edges").write_text("dan ann\ndan 007\ndan NA\n")
    network = ["evolution.network.source=read_edgelist", "evolution.network.arguments.path=edges"]
    run_cli(*ECONOMY, *network, "steps=2", "hydra.run.dir=out")
    assert sorted(neuroevo.load("out").agents["agent_label"]) == ["007", "NA", "ann", "dan"]


def test_calibration_workers_run_reloaded_code_and_current_globals(drift, write_module):
    module = importlib.import_module("drift")

    def measure_offsets():
        method = {"pool": 8, "selected": 4, "replaced": 2}
        options = {"metric": "offset_mean", "steps": 1, "iterations": 1, "method": method, "workers": 2}
        return set(neuroevo.calibrate_game(module.Drift(), {"game.rate": (0, 1)}, **options).evaluations["performance"])

    assert measure_offsets() == {0}
    module.OFFSET = 5.0
    assert measure_offsets() == {5}
    Path("drift.py").write_text(GAME.replace("+ OFFSET", "+ 7"))
    importlib.reload(module)
    assert measure_offsets() == {7}


@pytest.mark.parametrize("arguments", [MINORITY, [*CALIBRATION, "calibration.iterations=3"]])
def test_checkpoint_of_other_seed_is_refused(arguments, run_cli, interrupt_cli):
    interrupt_cli([*arguments, "seed=1"], 0.6)
    Path("out").rename("other")
    interrupt_cli(arguments, 0.6)
    shutil.copy("other/checkpoint.pt", "out")
    with pytest.raises(NeuroevoError, match=r"checkpoint\.pt belongs to another run"):
        run_cli(*arguments, "hydra.run.dir=out")
    with pytest.raises(NeuroevoError, match=r"checkpoint\.pt belongs to another run"):
        neuroevo.load("out")


def test_every_version_is_recorded_with_note(run_cli, interrupt_cli, monkeypatch):
    interrupt_cli(MINORITY)
    first = json.loads(Path("out/run.json").read_text())["versions"][0]
    monkeypatch.setattr("neuroevo.storage.continuation.get_versions", lambda: first | {"torch": "9.0"})
    run_cli(*MINORITY, "hydra.run.dir=out")
    summary = read_summary("out")
    assert [versions["torch"] for versions in summary["version_history"]] == [first["torch"], "9.0"]
    assert f"torch {first['torch']} to 9.0" in summary["notes"][0]


def test_key_added_by_later_version_resumes_only_at_default(run_cli, interrupt_cli):
    interrupt_cli(MINORITY)
    manifest = json.loads(Path("out/run.json").read_text())
    del manifest["config"]["game"]["windows"]
    Path("out/run.json").write_text(json.dumps(manifest))
    with pytest.raises(NeuroevoError, match=r"game\.windows \(was 1, now 2\)"):
        run_cli(*MINORITY, "game.windows=2", "hydra.run.dir=out")
    run_cli(*MINORITY, "hydra.run.dir=out")
    assert read_summary("out")["config"]["game"]["windows"] == 1


@pytest.mark.parametrize(("iterations", "progress"), [(2, 0.5), (4, 0.5), (20, 0.5)])
def test_mistaken_extension_can_be_shortened(iterations, progress, run_cli, interrupt_cli):
    run_cli(*CALIBRATION, f"calibration.iterations={iterations}", "hydra.run.dir=reference")
    run_cli(*CALIBRATION, "calibration.iterations=2", "hydra.run.dir=out")
    interrupt_cli([*CALIBRATION, "calibration.iterations=24"], progress)
    run_cli(*CALIBRATION, f"calibration.iterations={iterations}", "hydra.run.dir=out")
    pd.testing.assert_frame_equal(neuroevo.load("out").evaluations, neuroevo.load("reference").evaluations)
    if iterations > 2:
        assert_same_results("out", "reference")


@pytest.mark.parametrize("choices", ["['001','1','1.0']", "['1',1,true,null]", "[1,2,inf]"])
def test_choices_stay_distinct_after_load(choices, write_module, run_cli):
    source = GAME.replace("region: str", "region: object").replace('float(numpy.loadtxt(f"{self.region}.txt"))', "0")
    for name, text in {"constants": "SCALE = 1", "lazy_constants": "SCALE = 1", "drift": source}.items():
        write_module(name, text)
    space = [f"calibration.space.game.region={{choices:{choices}}}", "calibration.metric=level_mean"]
    method = ["calibration.method={pool:40,selected:20,replaced:2}", "calibration.iterations=1"]
    run_cli("task=calibrate", *DRIFT, "steps=1", "workers=1", *space, *method, "hydra.run.dir=out")
    expected = eval(choices, {"true": True, "null": None, "inf": np.inf})
    expected = list(map(float, expected)) if np.inf in expected else expected
    assert set(map(repr, neuroevo.load("out").evaluations["game.region"].tolist())) == set(map(repr, expected))
    json.loads(Path("out/summary.json").read_text(), parse_constant=pytest.fail)


def test_unused_key_is_refused_and_late_shock_is_noted(run_cli):
    arguments = ["game.agents=3", "predictor.hidden=2", "steps=2", "replicates=1"]
    with pytest.raises(neuroevo.ConfigError, match=r"game\.horizon=20 has no effect"):
        run_cli(*arguments, "game.horizon=20")
    with pytest.raises(neuroevo.ConfigError, match=r"game\.horizon=20 has no effect"):
        neuroevo.simulate(neuroevo.ElFarol(horizon=20))
    run_cli(*arguments, "game.capacity={steps:[0,9],values:[0.6,0.4]}", "hydra.run.dir=out")
    assert any("game.capacity" in note for note in read_summary("out")["notes"])


def test_fixed_code_may_rerun_where_no_work_was_stored(drift, write_module, run_cli):
    write_module("drift", GAME.replace("import lazy_constants", "1 / 0"))
    with pytest.raises(ZeroDivisionError):
        run_cli(*DRIFT, "hydra.run.dir=out")
    write_module("drift", GAME)
    run_cli(*DRIFT, "hydra.run.dir=out")
    assert read_summary("out")["notes"] == []


@pytest.mark.parametrize("label", ["module constants", "file north.txt"])
def test_sweep_refuses_changed_source_until_accepted(label, drift, write_module, run_cli, capsys):
    arguments = ["-m", *DRIFT, "steps=2", "seed=0,1", "hydra.sweep.dir=out"]
    run_cli(*arguments)
    run_cli(*arguments)
    assert "Already finished" in capsys.readouterr().out
    shutil.rmtree("out/1_seed-1")
    write_module("constants", "SCALE = 1  # a comment" if label == "module constants" else "SCALE = 1")
    if label == "file north.txt":
        Path("north.txt").write_text("1.0\n")
    with pytest.raises(NeuroevoError, match=f"a change of {label}"):
        run_cli(*arguments)
    run_cli(*arguments, "accept_changes=true")
    run_cli(*arguments)
    assert neuroevo.load("out").notes == [f"Continued with accept_changes after a change of {label}."]


def test_swept_key_has_one_type_in_hparams(run_cli):
    run_cli("-m", "steps=1", "replicates=1", "game.agents=2", "predictor.hidden=2,4,[3,2]", "hydra.sweep.dir=out")
    values = [
        parse_session_start_info_plugin_data(value.metadata.plugin_data.content).hparams["predictor.hidden"]
        for path in sorted(Path("out").rglob("events.out.*"))
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.metadata.plugin_data.plugin_name == "hparams"
    ]
    assert [value.string_value for value in values] == ["2", "4", "[3, 2]"]


@pytest.mark.slow
def test_cre_sweeper_stores_no_app_value_and_refuses_edited_app():
    source = (Path(__file__).parents[1] / "format_1/cre_sweeper/app.py").read_text()
    Path("app.py").write_text(source)
    sweeper = ["hydra/sweeper=cre", "+hydra.sweeper.method={pool:8,selected:4,replaced:2}", "hydra.sweep.dir=out"]

    def run_sweep(*overrides):
        command = [sys.executable, "app.py", "-m", *sweeper, "x=interval(0,1)", "+password=hunter2", *overrides]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run_sweep("hydra.sweeper.iterations=1").returncode == 0
    files = [path for path in Path("out").iterdir() if path.is_file()]
    assert {"report.html", "summary.json", "run.json", "run.log"} <= {path.name for path in files}
    assert not [path for path in files if re.search(b"hunter2|not-for-reports", path.read_bytes())]
    Path("app.py").write_text(source + "# a comment\n")
    assert "a change of module app" in run_sweep("hydra.sweeper.iterations=2").stderr
    assert run_sweep("hydra.sweeper.iterations=2", "hydra.sweeper.accept_changes=true").returncode == 0


@pytest.mark.parametrize(
    "statement",
    ["importlib.import_module('dynamic')", "runpy.run_path('dynamic.py')", "open('dynamic.py', 'r+').close()"],
)
def test_dynamically_loaded_file_is_part_of_identity(statement, write_module, run_cli):
    write_module("dynamic", "SCALE = 1")
    write_module("loader", f"import importlib, runpy, neuroevo\n{statement}\nclass Game(neuroevo.Minority): ...")
    arguments = ["game._target_=loader.Game", "steps=2", "hydra.run.dir=out"]
    run_cli(*arguments)
    write_module("dynamic", "SCALE = 2")
    with pytest.raises(NeuroevoError, match=r"a change of file dynamic\.py\."):
        run_cli(*arguments)


@pytest.mark.slow
def test_cre_sweeper_tells_input_files_from_output_files():
    source = Path(__file__).parents[1].joinpath("format_1/cre_sweeper/app.py").read_text()
    logging = "for log in config.logs: open(log, 'a').write('.')\n    return abs"
    Path("app.py").write_text(source.replace("return abs", logging))
    for name in ("data.txt", "old.log"):
        Path(name).write_text("1")
    sweeper = ["hydra/sweeper=cre", "+hydra.sweeper.method={pool:8,selected:4,replaced:2}", "hydra.sweep.dir=out"]
    command = [sys.executable, "app.py", "-m", *sweeper, "x=interval(0,1)", "+logs=[old.log,new.log]", "+data=data.txt"]
    for iterations in (1, 2, 3):
        subprocess.run([*command, f"hydra.sweeper.iterations={iterations}"], check=True)
    Path("data.txt").write_text("2")
    refused = subprocess.run([*command, "hydra.sweeper.iterations=4"], capture_output=True, text=True, check=False)
    assert "a change of file data.txt." in refused.stderr
