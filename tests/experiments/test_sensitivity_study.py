"""A sensitivity study, against analytic Sobol indices."""

from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import neuroevo
from neuroevo.calibration.sensitivity import draw_design
from support.analytic_games import HANDOVER_VARIANCES, Handover
from support.helpers import assert_same_results, read_scalars


def test_indices_match_analytic_values_before_and_after_handover():
    options = {"points": 128, "windows": 2, "results": ["output_mean", "constant_mean"], "workers": 1}
    result = neuroevo.estimate_sensitivity(Handover(noise=0.2), **options)
    tables = result.over_time.loc[0], result.over_time.loc[4], result.table.loc["output_mean"]
    for table, (totals, variance) in zip(tables, HANDOVER_VARIANCES, strict=True):
        assert table["total_index"].to_numpy() == pytest.approx(totals / variance, abs=0.04)
        assert (table["relevance_low"] <= totals**0.5).all()
        assert (table["relevance_high"] >= totals**0.5).all()
        assert table["relevant"].tolist() == list(totals > 0)
    assert result.over_time["last_step"].unique().tolist() == [3, 7]
    assert not result.table.loc["constant_mean", ["total_index", "relevant"]].any(axis=None)
    assert result.notes == ["Equal in all runs: constant_mean."]
    row = result.evaluations.iloc[77]
    run = neuroevo.simulate(
        Handover(noise=0.2).changed(row[list(result.space)].to_dict()), replicates=1, seed=int(row["seed"])
    )
    assert row["output_mean"] == pytest.approx(run.results.at[0, "output_mean"])


@given(st.integers(4, 8), st.integers(1, 30), st.integers(0, 2**48))
def test_design_has_one_point_in_each_stratum_and_contains_shorter_designs(exponent, parameter_count, seed):
    count = 2**exponent
    design = draw_design(count, parameter_count, seed)
    assert (design * count).long().sort(0).values.T.tolist() == [list(range(count))] * parameter_count
    assert design[: count - 3].equal(draw_design(count - 3, parameter_count, seed))


def test_failed_runs_are_omitted_and_reported():
    class Fragile(Handover):
        def start(self, step):
            if (step.read(self.early) > 0.5).any():
                raise ValueError("too early")
            return {}

    options = {"windows": 1, "results": ["root"], "workers": 1, "metric": "constant"}
    result = neuroevo.estimate_sensitivity(Fragile(), {"game.early": (-1, 1)}, points=32, **options)
    assert result.table["relevance"].isna().all()
    assert result.notes[:3] == [
        "8 of 32 runs failed. The first error was ValueError: too early",
        "Not analyzed, because fewer than 16 points have a finite value: root.",
        "Up to 8 points have no finite value and are omitted, so the estimates extrapolate to them: "
        "constant in 1 of 1 windows.",
    ]
    with pytest.raises(neuroevo.NeuroevoError, match="All of the first 16 runs failed: ValueError: too early"):
        neuroevo.estimate_sensitivity(Fragile(), {"game.early": (0.6, 1)}, points=16, **options)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("sensitivity.points=15", "sensitivity.points=15: must be greater than or equal to 16"),
        ("sensitivity.metric=price", "sensitivity.metric=price: must be one of attendance"),
        ("sensitivity.results=[price]", "must list one or more of attendance_mean"),
        ("+sensitivity.space.game.capacity=[0,2]", "sensitivity.space.game.capacity reaches 2"),
        ("+sensitivity.space.game.agents=[1.000,2.000]", "ambiguous for an integer"),
        ("+sensitivity.space.game.capacity=[0,1] game.capacity=0.5", "both fixed and varied"),
        ("calibration.repeats=2", "has no effect without task=calibrate"),
        ("sensitivity.points=32 task=simulate", "has no effect without task=sensitivity"),
    ],
)
def test_invalid_option_is_refused(overrides, message, run_cli):
    with pytest.raises(neuroevo.ConfigError, match=message):
        run_cli("task=sensitivity", "steps=2", *overrides.split())


@pytest.mark.slow
def test_command_resumes_exactly_and_matches_python(run_cli, interrupt_cli):
    command = ["task=sensitivity", "game._target_=support.analytic_games.Handover", "game.noise=0.1", "workers=1"]
    command += ["sensitivity={points:48,repeats:2,windows:2,results:[output_mean]}"]
    options = {"points": 48, "repeats": 2, "windows": 2, "results": ["output_mean"]}
    result = neuroevo.estimate_sensitivity(Handover(noise=0.1), workers=2, directory="reference", **options)
    interrupt_cli(command, 0.3)  # among the runs
    with pytest.raises(neuroevo.NeuroevoError, match="unfinished"):
        neuroevo.load("out")
    with pytest.raises(neuroevo.NeuroevoError, match=r"the order of sensitivity\.space"):
        reordered = dict(reversed(result.space.items()))
        neuroevo.estimate_sensitivity(Handover(noise=0.1), reordered, directory="out", **options)
    interrupt_cli(command, 0.7)  # in the analysis
    run_cli(*command, "hydra.run.dir=out")
    assert_same_results("out", "reference")
    loaded = neuroevo.load("out")
    for name in ("table", "over_time", "evaluations"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name), check_exact=True)
    steps, indices = zip(*read_scalars("out")["over_time/output/game.early"], strict=True)
    assert (steps, indices) == ((0, 4), pytest.approx(result.pivot_column(over_time=True)["game.early"].tolist()))
    assert EventAccumulator("out").Reload().Tags()["images"] == ["sensitivity/results", "sensitivity/over_time"]
    assert Path("out/report.html").read_text().count("<img") == len(loaded.plot().axes) == 2
    assert "output_mean" in loaded._repr_html_()
