"""Relevance from tables, against the analytic total effects of simple functions."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import neuroevo
from neuroevo import ConfigError, NeuroevoError, estimate_relevance
from neuroevo.calibration.tables.columns import normalize_column
from neuroevo.calibration.tables.encoding import _is_uniform, encode_column, infer_dimension

UNIFORM_STD = 12**-0.5
ROW_COUNT = 200


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture
def trials(generator):
    x, unused = generator.random((2, ROW_COUNT))
    return pd.DataFrame({"x": x, "unused": unused, "loss": 2 * x + 0.02 * generator.normal(size=ROW_COUNT)})


def assert_relevances(result, expected):
    assert result.table["relevance"].to_dict() == pytest.approx(expected, abs=0.08 * max(expected.values()))


def join_notes(result):
    return " ".join(result.notes)


def test_column_types_and_roles_are_inferred(trials, generator):
    exponent, kind = generator.uniform(-5, -1, ROW_COUNT), generator.choice(["a", "b"], ROW_COUNT)
    width = generator.choice([2, 10, 50], ROW_COUNT)
    trials = trials.assign(rate=10**exponent, kind=kind, width=width, epochs=10, seed=generator.integers(9, size=200))
    trials["loss"] += exponent / 2 + (kind == "b") + (width == 50)
    trials = trials.assign(val_accuracy=-trials["loss"], started=pd.date_range("2026-01-01", periods=ROW_COUNT))
    trials = trials.assign(n=range(1, 201), name=[f"run-{index:x}" for index in range(ROW_COUNT)])
    result = estimate_relevance(trials, target="LOSS")
    expected = {"x": 2 * UNIFORM_STD, "unused": 0, "rate": 2 * UNIFORM_STD, "kind": 0.5, "width": 2**0.5 / 3}
    assert_relevances(result, expected)
    assert result.ranges["scale"].tolist() == ["linear", "linear", "log", "categories", "levels"]
    assert result.ranges.loc["width", "choices"] == [2, 10, 50]
    assert result.ranges.loc["x", ["low", "high"]].tolist() == [trials["x"].min(), trials["x"].max()]
    for exclusion in ("epochs (constant)", "seed (identifiers)", "val_accuracy (other", "started (time", "n (row"):
        assert exclusion in join_notes(result)


def test_named_index_becomes_parameter(trials):
    result = estimate_relevance(trials.set_index("x"), "loss")
    assert_relevances(result, {"x": 2 * UNIFORM_STD, "unused": 0})
    assert "dependent columns" not in join_notes(result)


def test_relevance_of_conditional_parameter(generator):
    is_sgd, momentum = generator.random(ROW_COUNT) < 0.5, generator.random(ROW_COUNT)
    table = pd.DataFrame({"momentum": np.where(is_sgd, momentum, np.nan), "loss": is_sgd * (2 * momentum + 1)})
    # The momentum acts in half the settings. The switch moves the loss by 2m + 1, with mean square 13/3.
    expected = {"momentum": 2 * UNIFORM_STD * 0.5**0.5, "optimizer": (13 / 12) ** 0.5}
    result = estimate_relevance(table.assign(optimizer=np.where(is_sgd, "sgd", "adam")), "loss")
    assert_relevances(result, expected)
    assert "depending on optimizer" in join_notes(result)
    expected["momentum is blank"] = expected.pop("optimizer")
    assert_relevances(estimate_relevance(table, "loss"), expected)


def test_frequent_blank_becomes_level_and_rare_blank_is_excluded(trials, generator):
    depth = generator.choice([3, math.nan], ROW_COUNT)
    trials = trials.assign(depth=depth, loss=trials["loss"] + np.isnan(depth))
    trials.loc[[5, 50], "x"] = math.nan
    result = estimate_relevance(trials, "loss")
    assert_relevances(result, {"x": 2 * UNIFORM_STD, "unused": 0, "depth": 0.5})
    assert result.row_count == ROW_COUNT - 2


def test_optuna_dataframe_matches_csv(trials):
    states = np.array(["COMPLETE"] * 180 + ["FAIL"] * 10 + ["PRUNED"] * 9 + ["RUNNING"])
    study = pd.DataFrame(
        {
            "number": range(ROW_COUNT),
            "value": np.select([states == "COMPLETE", states == "PRUNED"], [trials["loss"], 99.0], math.nan),
            "datetime_start": pd.date_range("2026-01-01", periods=ROW_COUNT, freq="s"),
            "duration": pd.to_timedelta(trials["x"], "s"),
            "params_x": trials["x"],
            "params_unused": trials["unused"],
            "user_attrs_error": trials["loss"] ** 2,
            "state": states,
        }
    )
    result = estimate_relevance(study)
    assert_relevances(result, {"x": 2 * UNIFORM_STD, "unused": 0})
    assert result.row_count == 180
    assert result.table[["p_value", "relevant"]].isna().all(axis=None)
    study.to_csv("study.csv", sep=";", decimal=",", encoding="utf-8-sig")
    pd.testing.assert_frame_equal(estimate_relevance("study.csv").table, result.table, check_exact=True)


def test_direction_decides_whether_failures_count(trials):
    trials["loss"] = trials["loss"].astype(object).mask(trials["unused"] > 0.7, "error")
    assert estimate_relevance(trials, "loss").row_count == (trials["unused"] <= 0.7).sum()
    result = estimate_relevance(trials, "loss", direction="minimize")
    effect = result.effects.query("parameter == 'unused'")["effect"]
    assert effect.iloc[-3] > effect.iloc[2] + 0.5


def test_p_values_require_random_sampling_or_full_grid(trials, generator):
    assert estimate_relevance(trials, "loss", sampling="random").table["relevant"].tolist() == [True, False]
    grid = pd.DataFrame(itertools.product(range(6), "abcd", range(2)), columns=["x", "unused", "seed"])
    grid["loss"] = grid["x"] + generator.normal(size=len(grid))
    p_values = estimate_relevance(grid, "loss").table["p_value"]
    assert p_values["x"] < 1e-4 < p_values["unused"]  # the p-value of a null parameter is uniform
    assert estimate_relevance(grid[1:], "loss").table["p_value"].isna().all()
    assert estimate_relevance(grid, "loss", sampling="adaptive").table["p_value"].isna().all()


def test_dependent_columns_are_named_and_get_no_p_values(trials):
    result = estimate_relevance(trials.assign(square=(trials["x"] - 0.5) ** 2), "loss", sampling="random")
    assert "square (100%, most by x)" in join_notes(result)
    assert result.table["p_value"].isna().all()


def test_declared_space_overrides_inferred_range(trials):
    result = estimate_relevance(trials, "loss", parameters="x", space={"x": (0, 0.5)})
    assert_relevances(result, {"x": UNIFORM_STD})
    assert result.row_count == (trials["x"] <= 0.5).sum()
    assert "extrapolated" in join_notes(estimate_relevance(trials, "loss", parameters="x", space={"x": (0, 2)}))


@given(st.integers(0, 2**32), st.booleans(), st.integers(-6, 3), st.integers(2, 8))
def test_scale_is_inferred_and_encoding_is_invertible(seed, log, exponent, decades):
    low, high = 10.0**exponent, 10.0 ** (exponent + decades)
    uniform = np.random.default_rng(seed).random(100)
    values = low * (high / low) ** uniform if log else low + (high - low) * uniform
    column = normalize_column(pd.Series(values))
    dimension = infer_dimension(column)
    assert dimension.log == log
    assert dimension.values(torch.tensor(encode_column(column, dimension))).numpy() == pytest.approx(values)


@pytest.mark.parametrize("log", [False, True])
def test_scale_inference_under_adaptive_sampler(log, generator):
    # Ten random trials, then convergence to the end of the range at which the other scale would be densest.
    offsets = np.concatenate([generator.random(10), generator.random(190) ** 2 / 4])
    values = 10 ** (-4 * offsets) if log else offsets
    assert infer_dimension(normalize_column(pd.Series(values))).log == log


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda table: table, {"target": "los"}, "target=los: no such column. Did you mean loss"),
        (lambda table: table, {"target": None}, "target is missing"),
        (lambda table: table.assign(Loss=1), {"target": "LOSS"}, "ambiguous"),
        (lambda table: table[:9], {}, "Only 9 usable rows"),
        (lambda table: table.assign(loss=1), {}, "is 1 in every usable row"),
        (lambda table: table.assign(loss="0.5 s"), {}, "'0.5 s' on row 0 is not a number"),
        (lambda table: table.assign(x=["auto", *table["x"][1:]]), {}, "'auto' on row 0"),
        (lambda table: table.assign(kind=["Adam", "adam"] * 100), {}, "both 'Adam' and 'adam'"),
        (lambda table: table.assign(x=1, unused=2), {}, r"no column is usable.*x, unused \(constant\)"),
        (lambda table: table, {"parameters": ["x", "loss"]}, "both the target and a parameter"),
        (lambda table: table, {"space": {"x": (5, 6)}}, "space.x: contains no value"),
        (lambda table: table, {"sampling": "tpe"}, "sampling"),
        (lambda table: table, {"decimal": ","}, "not a CSV file"),
        (lambda table: table.sample(100_001, replace=True, random_state=0), {}, "above the limit"),
    ],
)
def test_unusable_input_error_names_cause(trials, change, options, message):
    with pytest.raises(NeuroevoError, match=message):
        estimate_relevance(change(trials), **{"target": "loss"} | options)


def test_calibration_supplies_space_direction_and_blocks():
    def compute_loss(settings, seeds):
        return settings["x"].numpy() + (settings["code"] == "001")

    space = {"x": (0, 1), "code": neuroevo.Choice("001", "1")}
    calibration = neuroevo.calibrate(compute_loss, space, iterations=3, repeats=1, direction="minimize")
    result = estimate_relevance(calibration)
    assert_relevances(result, {"x": UNIFORM_STD, "code": 0.5})
    assert result.space == calibration.findings["space"]
    assert result.table["relevant"].all()


@pytest.mark.slow
def test_sweep_uses_swept_keys_and_every_replicate(run_cli):
    run_cli("-m", "game.agents=10,20,40", "steps=4", "replicates=6", "workers=1", "device=cpu", "hydra.sweep.dir=sweep")
    result = estimate_relevance("sweep", "attendance_mean")
    means = pd.read_csv("sweep/sweep.csv")["attendance_mean"]
    assert result.row_count == 18
    assert list(result.table.index) == ["game.agents"]
    assert result.table.loc["game.agents", "relevance_low"] < means.std(ddof=0)
    assert result.table.loc["game.agents", "relevance_high"] > means.std(ddof=0)


def test_saved_result_round_trip_escapes_names(trials, generator):
    name = "=<b>$x^$</b>"
    trials = trials.rename(columns={"x": name}).assign(code=generator.choice(["001", "1"], ROW_COUNT))
    result = estimate_relevance(trials, "loss")
    result.save("saved")
    loaded = neuroevo.load("saved")
    pd.testing.assert_frame_equal(loaded.table, result.table, check_exact=True)
    pd.testing.assert_frame_equal(loaded.effects, result.effects, check_exact=True)
    assert loaded.interactions.to_numpy().tolist() == result.interactions.to_numpy().tolist()
    assert (loaded.space, loaded.config, loaded.notes) == (result.space, result.config, result.notes)
    assert "<b>" not in Path("saved/report.html").read_text()
    assert f"\n'{name}," in Path("saved/parameters.csv").read_text()
    assert [axes.get_title() for axes in loaded.plot().axes[1:]] == [name, "unused", "code"]


def test_task_writes_results_and_rejects_changed_table(trials, run_cli, capsys):
    trials.to_csv("trials.csv")
    command = ["task=relevance", "source=trials.csv", "relevance.target=loss", "relevance.sampling=random"]
    command += ["relevance.space.x=[0,1]", "relevance.decimal=.", "hydra.run.dir=output"]
    run_cli(*command)
    assert "cross-validated" in capsys.readouterr().out
    summary = json.loads(Path("output/summary.json").read_text())
    assert summary["parameters"]["x"]["relevance"] == pytest.approx(2 * UNIFORM_STD, rel=0.05)
    assert summary["parameters"]["x"]["relevant"] is True
    [event] = EventAccumulator("output").Reload().Scalars("relevance/x")
    assert event.value == pytest.approx(summary["parameters"]["x"]["relevance"])

    report = Path("output/report.html").read_text()
    Path("output/report.html").unlink()
    run_cli("task=report", "source=output")
    assert Path("output/report.html").read_text() == report

    Path("output/effects.csv").write_text("parameter,value,effect,error\n")
    with pytest.raises(NeuroevoError, match=r"effects\.csv"):
        neuroevo.load("output")
    trials[1:].to_csv("trials.csv")
    with pytest.raises(NeuroevoError, match="source_sha256"):
        run_cli(*command)
    with pytest.raises(ConfigError, match="steps=5: has no effect"):
        run_cli(*command, "steps=5")


@pytest.mark.parametrize(("column", "cell"), [("loss", None), ("loss", "#DIV/0!"), ("state", "PRUNED")])
def test_row_counter_is_excluded_although_a_row_is(column, cell, generator):
    table = pd.DataFrame({"Plot No.": range(1, 41), "x": generator.random(40), "state": "COMPLETE"})
    table["loss"] = (table["x"] ** 2).astype(object)
    table.loc[7, column] = cell
    result = estimate_relevance(source=table, target="loss")
    assert (list(result.table.index), result.row_count) == (["x"], 39)
    assert "Excluded 1 row " in result.notes[0]
    assert result.manifest["seconds"] > 0


def test_uniformity_verdict_matches_scipy(generator):
    verdicts = []
    for size, exponent in itertools.product((12, 50, 400), np.geomspace(0.2, 5, 40)):
        values = generator.random(size) ** exponent
        units = (values - values.min()) / np.ptp(values)
        crowding = min(stats.beta(rank, size - rank).cdf(np.sort(units)[rank]) for rank in range(1, 6))
        verdicts.append(min(crowding, stats.kstest(units, "uniform", method="asymp").pvalue) >= 0.001)
        assert _is_uniform(units) == verdicts[-1]
    assert 30 < sum(verdicts) < 90
