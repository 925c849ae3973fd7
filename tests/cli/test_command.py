"""Single runs of the neuroevo command: outputs, help, error messages and user configs."""

import importlib.metadata
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import OverrideParseException
from scipy import stats

import neuroevo
from neuroevo.cli import main
from support.helpers import read_scalars, read_summary

TINY_OVERRIDES = ["steps=60", "replicates=3", "game.agents=9", "predictor.hidden=3"]
EXAMPLES = Path(__file__).parents[2] / "docs/examples"


def test_stored_run_matches_python_result(run_cli, working_directory, capsys):
    run_cli(*TINY_OVERRIDES, "seed=4", "panel=true", "save_predictors=true")
    [directory] = (working_directory / "runs").iterdir()
    game = neuroevo.ElFarol(agents=9, predictor={"hidden": 3})
    expected = neuroevo.simulate(game, steps=60, replicates=3, seed=4, panel=True, save_predictors=True)
    loaded, summary = neuroevo.load(directory), read_summary(directory)
    for table in ("steps", "results", "agents", "panel"):
        pd.testing.assert_frame_equal(getattr(loaded, table), getattr(expected, table), check_index_type=False)
    assert loaded.predictor(2, 8, rank=3)(range(12)) == expected.predictor(2, 8, rank=3)(range(12))

    values = pd.read_csv(directory / "steps.csv").query("step >= 50").groupby("replicate")["attendance"].mean()
    metric = summary["metrics"]["attendance_mean"]
    np.testing.assert_allclose(
        [metric["values"], [metric["mean"], *metric["ci95"]]],
        [values, [values.mean(), *stats.ttest_1samp(values, 0).confidence_interval()]],
    )
    assert (summary["format"], summary["config"]["game"]["capacity"]) == (2, 0.6)
    points = read_scalars(directory)
    assert points["attendance"] == list(enumerate(expected.steps["attendance"][:60]))
    assert {"fitness", "attendance/p10", "attendance/p90", "results/attendance_std"} <= points.keys()
    assert (
        (directory / "report.html").read_text().count("data:image/png")
        == len(list(directory.glob("figures/*.png")))
        == 4
    )
    assert f"--logdir runs/{directory.name}" in capsys.readouterr().out


def test_help_does_not_import_torch():
    script = (
        "import sys, atexit, neuroevo.cli.main as m; atexit.register(lambda: print('torch' in sys.modules)); m.main()"
    )
    output = subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    assert "game: dilemma, economy, elfarol, minority, oligopoly" in output
    assert output.strip().endswith("False")


def test_show_lists_keys_with_values_and_meanings(run_cli, working_directory, capsys):
    run_cli("task=show", "game=economy", "game.agents=50")
    assert re.search(
        r"game.agents +50 +N, the number.*evolution.innovation_rate +0.04 +f,.*calibration.repeats +5",
        capsys.readouterr().out,
        re.S,
    )
    assert not list(working_directory.iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("game.agents=0", "game.agents=0: must be greater than or equal to 1"),
        ("game.agents=2.5", "game.agents=2.5: must be a valid integer"),
        ("game.capacity=nan", "game.capacity=nan: must be a number from 0 to 1"),
        ("game.capacity=0,6", "game.capacity=0,6 has a comma"),
        ("""game.capacity="'0,6'" """, "not a comma"),
        ("evolution.sigma=-1", "evolution.sigma=-1: must be a number from 0"),
        ("predictor.hidden=0", "predictor.hidden=0: must be greater"),
        ("predictor.hidden=[4,0]", "predictor.hidden=0: must be greater"),
        ("replicates=true", "replicates=True: must be a number"),
        ("+game.agnets=5", "game.agnets=5: unknown key. Did you mean agents?"),
        ("+typo=1", "typo=1: unknown key"),
        ("typo=1", "typo: unknown key"),
        ("evolution=0.5", "take an option's name"),
        ("game.capacity={0:0.6,300:0.4}", "The keys of Schedule are steps, values"),
        ("hydra.sweep.dir=x", "named by hydra.run.dir"),
        ("experiment=readings hydra.run.dir=x", "named by hydra.sweep.dir"),
        ("game=nothing", "elfarol"),
        ("device=cuda:99", "device=cuda:99: torch sees"),
        ("device=cuda:01", "device='cuda:01': must be auto, cpu"),
        ("device=cuda:256", "device=cuda:256: torch sees"),
        ("-m seed=range(0,1,0)", "seed=range(0,1,0): the step"),
        ("-m game.capacity=range(0.1,1,0.0)", "game.capacity=range(0.1,1,0.0): the step"),
        ("-m hydra.sweeper.n_trials=5", "calibration.iterations"),
        ("-m game.horizon=7 seed=0,1", "game.horizon=7 has no effect"),
        ("relevance.target=loss", "relevance.target: has no effect without task=relevance"),
        ("steps=1.000", "steps=1.000: is ambiguous for an integer. Write 1000 or 1"),
        ("-m game.agents=50,2.000", "game.agents=2.000: is ambiguous"),
        ("predictor.hidden=[4,1.000]", "predictor.hidden=1.000: is ambiguous"),
        ("task=calibrate calibration.iterations=1.000", "calibration.iterations=1.000: is ambiguous"),
        ("task=calibrate calibration.space.game.agents=[1.000,2.000]", "is ambiguous"),
        ("device=tpu", "device='tpu': must be auto, cpu"),
        ("evolution=imitation", "needs evolution=plus"),
        ("evolution=static evolution.sigma=1", "evolution.sigma=1: unknown key"),
        ("game=economy evolution=plus", "needs evolution=imitation"),
        ("game=economy predictor=mlp", "predictor"),
        ("game=economy game.vulnerability=dire", "low, moderate, high"),
        ("game=minority game.agents=100", "must be odd"),
        ("calibration.iterations=3", "no effect without task=calibrate"),
        ("task=calibrate calibration.metric=x calibration.direction=minimize", "must be one of attendance_mean"),
        ("task=calibrate calibration.metric=crowded_share", "calibration.direction is missing"),
        ("task=calibrate calibration.space.game.capacity=[0,2]", "reaches 2"),
        ("task=calibrate calibration.space.evolution.sgima=[0,2]", "Did you mean evolution.sigma"),
        ("task=calibrate game.memory=3 calibration.space.game.memory=[2,5]", "both fixed and searched"),
        ("task=report source=nowhere", "not the directory of a run"),
        ("hydra.run.dir=é", "\"hydra.run.dir='é'\""),
        ("--steps 100", "as in steps=VALUE"),
        ("game=stag_hunt", "DIR/game/stag_hunt.yaml add --config-dir DIR"),
        ("evolution=differential", "evolution._target_=MODULE.CLASS"),
        ("game.agents=90000000", "GB"),
    ],
)
def test_invalid_arguments_print_one_line_and_create_no_files(
    arguments, message, working_directory, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", ["neuroevo", *shlex.split(arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main.main()
    output = capsys.readouterr()
    assert exit_info.value.code == 2
    assert message in output.err
    assert len((output.out + output.err).splitlines()) == 1
    assert not list(working_directory.glob("runs/*"))


def test_version_is_that_of_neuroevo(run_cli, capsys):
    run_cli("--version")
    assert f"neuroevo {importlib.metadata.version('neuroevo')}" in capsys.readouterr().out


def test_config_with_bom_and_crlf_is_read(run_cli, working_directory):
    text = "# @package _global_\nsteps: 2e1\nreplicates: 1\ngame:\n  agents: 9\nevolution:\n  sigma: 1e-3\n"
    (working_directory / "mine/experiment").mkdir(parents=True)
    (working_directory / "mine/experiment/clean.yaml").write_text(text.replace("1e-3", "0.001").replace("2e1", "20"))
    (working_directory / "mine/experiment/saved.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    for name in ("clean", "saved"):
        run_cli("--config-dir", "mine", f"experiment={name}", f"hydra.run.dir={name}")
    assert read_summary("saved")["config"] == read_summary("clean")["config"]
    assert read_summary("saved")["config"]["evolution"]["sigma"] == 0.001


@pytest.mark.parametrize("sweep", [[], ["-m", "seed=0,1"]])
@pytest.mark.parametrize("text", ["steps: 3", "steps: 3\n# @package _global_"])
def test_experiment_without_package_header_is_rejected(text, sweep, run_cli, working_directory):
    (working_directory / "experiment").mkdir()
    (working_directory / "experiment/mine.yaml").write_text(text)
    with pytest.raises(neuroevo.ConfigError, match="must have the header `# @package _global_`"):
        run_cli("--config-dir", ".", "experiment=mine", *sweep)


def test_user_option_with_builtin_name_is_rejected(run_cli, working_directory):
    (working_directory / "game").mkdir()
    (working_directory / "game/elfarol.yaml").write_text("agents: 5")
    with pytest.raises(neuroevo.ConfigError, match="Rename"):
        run_cli("--config-dir", ".")


def test_group_names_are_escaped_in_html_and_csv(run_cli, working_directory):
    name = "=<b>é $x^$"
    (working_directory / "experiment").mkdir()
    groups = {"game": {"groups": {name: {}, "NA": {"memory": 2}}}}
    (working_directory / "experiment/odd.yaml").write_text(f"# @package _global_\n{json.dumps(groups)}")
    run_cli("--config-dir", ".", "experiment=odd", *TINY_OVERRIDES, "hydra.run.dir='mes données <i>'")
    directory = working_directory / "mes données <i>"
    assert "<b>" not in (directory / "report.html").read_text("utf-8")
    assert "&lt;b&gt;é" in (directory / "report.html").read_text("utf-8")
    assert f",'{name}," in (directory / "agents.csv").read_text("utf-8")
    assert set(neuroevo.load(directory).agents["group"]) == {name, "NA"}


@pytest.mark.slow
def test_user_game_simulates_and_calibrates_from_shell(run_shell, working_directory):
    shutil.copytree(EXAMPLES, working_directory, dirs_exist_ok=True)
    common = ["--config-dir", ".", "game=cournot", "steps=8", "game.agents=3"]
    assert run_shell(*common, "hydra.run.dir=one").returncode == 0
    assert {"quantity", "profit"} <= read_scalars("one").keys()
    search = ["calibration.metric=profit_mean", "calibration.iterations=1", "calibration.space.game.cost=[0,0.5]"]
    assert run_shell(*common, "task=calibrate", *search, "hydra.run.dir=two", "workers=2").returncode == 0
    assert read_summary("two")["parameters"]["game.cost"]["relevant"]


@pytest.mark.slow
def test_calibration_excludes_fixed_keys_and_prints_valid_overrides(run_cli, capsys):
    overrides = ["steps=5", "game.agents=5", "game.memory=3", "workers=1"]
    run_cli("task=calibrate", *overrides, "calibration.iterations=2", "calibration.check_runs=3", "hydra.run.dir=out")
    summary = read_summary("out")
    assert set(summary["parameters"]) == {"evolution.sigma", "evolution.parents", "predictor.hidden"}
    assert pd.read_csv("out/evaluations.csv")["predictor.hidden"].dtype == int
    assert {"calibration/performance", "calibration/complexity", "bits/predictor.hidden"} <= read_scalars("out").keys()
    run_cli(*shlex.split(capsys.readouterr().out.split("overrides:\n")[1].splitlines()[0]), "hydra.run.dir=pasted")
    config = read_summary("pasted")["config"]
    assert (config["game"]["memory"], config["evolution"]["sigma"]) == (3, summary["recommended"]["evolution.sigma"])


@pytest.mark.slow
def test_choices_and_keys_of_groups_can_be_calibrated(run_cli):
    space = ["calibration.space.game.sampling=[whole,latest]", "calibration.space.game.groups.a.memory=[1,3]"]
    groups = ["game.groups.a.agents=2", "game.groups.b.memory=2", "calibration.check_runs=2", "workers=1"]
    run_cli(
        "task=calibrate",
        *TINY_OVERRIDES[2:],
        "steps=4",
        *space,
        *groups,
        "calibration.iterations=1",
        "hydra.run.dir=out",
    )
    evaluations = neuroevo.load("out").evaluations
    assert set(evaluations["game.sampling"]) == {"whole", "latest"}
    assert set(evaluations["game.groups.a.memory"]) == {1, 2, 3}
    assert not evaluations["failed"].any()


@pytest.mark.parametrize("value", ["año, 1.csv", "a=$HOME `id`.csv", 'a="b".csv'])
def test_suggested_argument_survives_shell_and_hydra(value, run_cli):
    with pytest.raises(OverrideParseException) as error:
        run_cli("task=relevance", f"source={value}")
    suggestion = main._format_error(error.value).partition("for the shell: ")[2]
    argument = subprocess.check_output(f"printf %s {suggestion}", shell=True, text=True)
    assert OverridesParser.create().parse_override(argument).value() == value
