"""Composition of experiment files with the command line, and planning of grids."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

import neuroevo
from neuroevo import ConfigError, NeuroevoError
from neuroevo.cli.config import resolve_config
from neuroevo.cli.hydra_adapter.snapshots import SnapshotConfigLoader, create_snapshot_loader
from neuroevo.cli.hydra_adapter.sweeps import compose_grid
from neuroevo.cli.yaml_files import parse_package_header

HEADER = "# @package _global_\n"


@pytest.fixture
def compose_experiment(run_cli, monkeypatch):
    """Return a function of an experiment's text and overrides, which returns the config that reaches the task."""
    configs = []
    monkeypatch.setattr(
        "neuroevo.cli.job.execute_task", lambda config, *_, **__: configs.append(resolve_config(config))
    )

    def compose_text(text, *overrides, encoding="utf-8"):
        Path("experiment").mkdir(exist_ok=True)
        Path("experiment/mine.yaml").write_text(text, encoding=encoding)
        run_cli("--config-dir", ".", "experiment=mine", *overrides)
        return configs[-1]

    return compose_text


@pytest.mark.parametrize("value", ["", " null", "\n  # sigma: 2"])
def test_empty_sections_keep_chosen_options(value, compose_experiment):
    text = HEADER + "".join(f"{name}:{value}\n" for name in ("game", "predictor", "evolution", "calibration", "hydra"))
    config = compose_experiment(text, "game=minority", "evolution=static", "predictor=table", "evolution.parents=3")
    assert config["game"] == {"_target_": "neuroevo.Minority"}
    assert config["predictor"] == {"_target_": "neuroevo.Table"}
    assert config["evolution"] == {"_target_": "neuroevo.Static", "parents": 3}


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("evolution: {_target_: neuroevo.PlusSelection}", ["evolution=static"]),
        ("evolution: {_target_: neuroevo.PlusSelection}", ["-m", "evolution=plus,static"]),
        ("game: {_target_: neuroevo.ElFarol}", ["game=minority"]),
        ("predictor: mlp", ["predictor=linear"]),
        ("defaults:\n  - override /predictor: rules", ["game.predictor._target_=neuroevo.Linear"]),
    ],
)
def test_file_that_replaces_chosen_class_is_refused(text, overrides, compose_experiment):
    with pytest.raises(ConfigError, match="_target_"):
        compose_experiment(HEADER + text, *overrides)


def test_command_line_task_overrides_file(compose_experiment):
    assert compose_experiment(HEADER + "task: calibrate")["task"] == "calibrate"
    assert compose_experiment(HEADER + "task: calibrate", "task=simulate")["task"] == "simulate"


@pytest.mark.parametrize("task", ["Calibrate", "", "[show]", "1"])
def test_unknown_task_is_refused(task, compose_experiment):
    with pytest.raises(ConfigError, match="simulate, calibrate, report, show, relevance"):
        compose_experiment(f"{HEADER}task: {task}")


@given(st.lists(st.sampled_from(["", "  ", "---", "--- # start", "# @author A B", "# " + "é" * 600, "%YAML 1.1"])))
def test_header_is_found_only_before_first_key(preamble):
    assert parse_package_header("\n".join([*preamble, "# @package _global_  # why", "steps: 3"])) == "_global_"
    assert parse_package_header("\n".join([*preamble, "steps: 3", "# @package _global_"])) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_experiment_with_preamble_is_read(encoding, compose_experiment):
    assert compose_experiment(f"# {'é' * 600}\n\n---\n{HEADER}steps: 3", encoding=encoding)["steps"] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 1.000", "steps=1.000: is ambiguous"),
        ("game:\n  agents: 20.000", "game.agents=20.000: is ambiguous"),
        ("hydra: {mode: MULTIRUN, sweeper: {params: {replicates: '5,1.000'}}}", "replicates=1.000: is ambiguous"),
        ("seed: 010", "line 2: YAML reads seed: 010 as 8"),
    ],
)
def test_ambiguous_integer_in_file_is_refused(text, message, compose_experiment):
    with pytest.raises(NeuroevoError, match=message):
        compose_experiment(HEADER + text)


def test_unambiguous_numbers_are_accepted(compose_experiment):
    config = compose_experiment(
        f"{HEADER}steps: 1.000\nevolution:\n  sigma: 20.000", "steps=2e1", "game.capacity=1.000"
    )
    assert (config["steps"], config["evolution"]["sigma"], config["game"]["capacity"]) == (20, 20, 1)


def test_sweep_of_sampling_with_fixed_horizon_runs(run_cli, monkeypatch):
    monkeypatch.setattr("neuroevo.cli.grid_sweeper.write_report", lambda *_: None)
    run_cli("-m", "game.sampling=whole,recent", "game.horizon=20", "steps=2", "game.agents=3", "hydra.sweep.dir=out")
    summaries = [json.loads(path.read_text()) for path in sorted(Path("out").glob("*/summary.json"))]
    assert [summary["config"]["game"]["sampling"] for summary in summaries] == ["whole", "recent"]


AXES = {
    "model": ["small", "large"],
    "model.size": ["1", "2.5", "null", "'001'"],
    "rate": ["0.1", "true", "text", "${model.size}"],
    "layers": ["[1,2]", "[]", "3"],
    "nested": ["{a:5}", "{b:{c:6}}"],
    "nested.a": ["7", "8"],
    "+extra.key": ["1", "two"],
    "++nested.b.c": ["0", "false"],
}
grids = st.lists(
    st.sampled_from(list(AXES)).flatmap(
        lambda key: st.tuples(st.just(key), st.lists(st.sampled_from(AXES[key]), min_size=1, max_size=2, unique=True))
    ),
    min_size=1,
    max_size=3,
    unique_by=lambda axis: axis[0],
)


def write_application_config(directory):
    (directory / "model").mkdir(parents=True, exist_ok=True)
    (directory / "model/small.yaml").write_text("size: 1")
    (directory / "model/large.yaml").write_text("size: 9\ncopy: ${rate}")
    (directory / "app.yaml").write_text(
        "defaults: [_self_, {model: small}]\nrate: 1\nlayers: [4]\nnested: {a: 1, b: {c: 2}}\n"
        "hydra: {sweep: {subdir: '${hydra.job.override_dirname}'}}"
    )


def summarize_config(config):
    values = OmegaConf.masked_copy(config, [key for key in config if key != "hydra"])
    return repr(OmegaConf.to_container(values, resolve=True))


@pytest.mark.slow
@settings(max_examples=20)
@given(grids)
def test_grid_matches_hydra_composition(working_directory, grid):
    write_application_config(working_directory)
    with initialize_config_dir(str(working_directory), version_base="1.3"):
        overrides = OverridesParser.create().parse_overrides([f"{key}={','.join(values)}" for key, values in grid])
        jobs = compose_grid(create_snapshot_loader(), compose("app", return_hydra_config=True), overrides)
        combinations = itertools.product(*([f"{key}={value}" for value in values] for key, values in grid))
        for (job, config), combination in zip(jobs, combinations, strict=True):
            assert summarize_config(config) == summarize_config(compose("app", list(combination)))
            assert config.hydra.sweep.subdir == ",".join(sorted(override.input_line for override in job))


def test_grid_composes_once_for_each_group_choice(working_directory, monkeypatch):
    write_application_config(working_directory)
    calls, load_sweep_config = [], SnapshotConfigLoader.load_sweep_config
    monkeypatch.setattr(
        SnapshotConfigLoader, "load_sweep_config", lambda *arguments: calls.append(1) or load_sweep_config(*arguments)
    )
    with initialize_config_dir(str(working_directory), version_base="1.3"):
        overrides = OverridesParser.create().parse_overrides(["rate=range(20)", "model=small,large", "nested.a=1,2"])
        jobs = compose_grid(create_snapshot_loader(), compose("app", return_hydra_config=True), overrides)
        assert (len(list(jobs)), len(calls)) == (80, 2)


def test_snapshot_survives_deletion_of_search_path(working_directory):
    write_application_config(working_directory / "conf")
    (working_directory / "extra/model").mkdir(parents=True)
    (working_directory / "extra/model/other.yaml").write_text("size: 5")
    with initialize_config_dir(str(working_directory / "conf"), version_base="1.3"):
        sweep_config = compose("app", [f"hydra.searchpath=[{working_directory / 'extra'}]"], return_hydra_config=True)
        loader = create_snapshot_loader(GlobalHydra.instance().config_loader())
        loader.load_sweep_config(sweep_config, ["model=other"])
        shutil.rmtree(working_directory / "conf")
        shutil.rmtree(working_directory / "extra")
        config = loader.load_sweep_config(sweep_config, ["model=other", "rate=3"])
    assert (config.model.size, config.rate) == (5, 3)


def test_user_option_replaces_later_built_in_but_not_reserved_one(run_cli, no_reports):
    Path("mine/game").mkdir(parents=True)
    for name in ("dilemma", "minority"):
        Path(f"mine/game/{name}.yaml").write_text("_target_: neuroevo.Minority\nagents: 9\n")
    options = ["--config-dir", "mine", "steps=2", "replicates=1"]
    run_cli(*options, "game=dilemma", "hydra.run.dir=own")
    assert neuroevo.load("own").layout["title"] == "Minority"
    run_cli(*options, "experiment=nowak_may", "game.agents=9", "hydra.run.dir=lattice")
    assert neuroevo.load("lattice").snapshots["cooperation"].isin([0, 1]).sum() == 18
    with pytest.raises(neuroevo.ConfigError, match="has the name of a built-in option"):
        run_cli(*options, "game=minority")
