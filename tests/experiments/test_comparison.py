"""Paired comparisons against scipy's paired t-test and against known effects."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import ConfigError, Economy, ElFarol, NeuroevoError, Schedule, compare_results, simulate
from support.helpers import read_scalars


class Growth(neuroevo.Game):
    """An autoregression with multiplicative noise, so that the effect of `inflow` differs between replicates."""

    agents: neuroevo.Count = 1
    inflow: neuroevo.Number = 1.0

    def start(self, step):
        return {"level": step.zeros() + 20 * step.normal("first")}

    def play(self, state, step):
        state["level"] = 0.8 * state["level"] + step.read(self.inflow)[:, 0] * 2 * step.uniform("factor")
        return {"level": state["level"] + 5 * step.normal("noise"), "=noise": step.normal("other")}


SHOCKED = Growth(inflow=Schedule(steps=(0, 5), values=(1, 2)))


@pytest.fixture(scope="module")
def runs():
    return simulate(SHOCKED, steps=12, replicates=6, seed=3), simulate(Growth(), steps=15, replicates=5, seed=3)


@settings(max_examples=10)
@given(st.lists(st.integers(5, 12), min_size=2, max_size=2, unique=True).map(sorted))
def test_interval_matches_paired_t_test(runs, window):
    comparison = compare_results(*runs, start_step=window[0], stop_step=window[1])
    selected = (run.steps.query(f"replicate < 5 and {window[0]} <= step < {window[1]}") for run in runs)
    treated, control = (steps["level"].astype(float).groupby(steps["replicate"]).mean() for steps in selected)
    expected = [(treated - control).mean(), *scipy.stats.ttest_rel(treated, control).confidence_interval()]
    assert list(comparison.columns) == ["difference", "low", "high"]
    assert comparison.loc["level"].tolist() == pytest.approx(expected)
    assert comparison.loc["=noise"].tolist() == [0, 0, 0]
    assert "6 and 5 replicates" in comparison.notes[0]
    assert "12 and 15 steps" in comparison.notes[1]


@pytest.mark.parametrize(
    ("game", "key", "values", "metric"),
    [
        (ElFarol(agents=20, predictor={"hidden": 3}), "capacity", (0.6, 0.2), "attendance"),
        (ElFarol(agents=20, predictor={"hidden": 3}, evolution={"sigma": 0.1}), "evolution.sigma", (0.1, 1), "fitness"),
        (Economy(agents=20, emission=0.02), "emission", (0.02, 0.5), "damage"),
    ],
)
def test_difference_is_exactly_zero_before_shock(game, key, values, metric):
    shocked = game.changed({key: Schedule(steps=(0, 10), values=values)})
    treatment, control = (simulate(variant, steps=20, replicates=3) for variant in (shocked, game))
    assert (compare_results(treatment, control, stop_step=10) == 0).all(axis=None)
    response = compare_results(treatment, control).response[["difference", "low", "high"]]
    assert (response.query("step < 10") == 0).all(axis=None)
    assert response.loc[metric, "difference"][10:].ne(0).any()


@pytest.mark.slow
def test_interval_covers_known_effect():
    expected = np.mean([(1 - 0.8 ** (lag + 1)) / 0.2 for lag in range(5)])
    covered = []
    for seed in range(120):
        row = compare_results(*(simulate(game, steps=10, seed=seed) for game in (SHOCKED, Growth())), 5).loc["level"]
        covered.append(row["low"] <= expected <= row["high"])
    assert abs(np.mean(covered) - 0.95) <= 3.5 * np.sqrt(0.95 * 0.05 / len(covered))
    assert not all(covered)


def test_unpairable_input_is_refused(runs):
    with pytest.raises(NeuroevoError, match="seed=3 and the control seed=4"):
        compare_results(runs[0], simulate(Growth(), steps=12, seed=4))
    with pytest.raises(NeuroevoError, match="no metric in common"):
        compare_results(runs[0], simulate("minority", steps=2, seed=3))
    with pytest.raises(ConfigError, match="control is a DataFrame"):
        compare_results(runs[0], runs[1].steps)
    for window in ({"start_step": 12}, {"start_step": -1}, {"start_step": 2.5}, {"stop_step": 13}, {"stop_step": 0}):
        with pytest.raises(ConfigError, match=f"{next(iter(window))}=.*must be an integer"):
            compare_results(*runs, **window)
    reordered = pickle.loads(pickle.dumps(runs[1]))
    reordered.steps = reordered.steps.sort_values("level")
    with pytest.raises(ConfigError, match="reordered"):
        compare_results(runs[0], reordered)


def test_one_pair_has_no_interval(runs):
    comparison = compare_results(runs[0], simulate(Growth(), steps=12, replicates=1, seed=3))
    assert comparison.notna().sum().tolist() == [2, 0, 0]


def test_comparison_saves_loads_and_plots(runs, monkeypatch):
    monkeypatch.setattr("neuroevo.reporting.page.FIGURE_FORMATS", ("png",))
    comparison = compare_results(*runs, start_step=5)
    comparison.save("out")
    loaded = neuroevo.load("out")
    pd.testing.assert_frame_equal(loaded, comparison, check_exact=True)
    pd.testing.assert_frame_equal(loaded.response, comparison.response, check_exact=True)
    assert (loaded.config, loaded.seed, loaded.notes) == (comparison.config, 3, comparison.notes)
    assert "\n'=noise," in Path("out/differences.csv").read_text()
    assert "game.inflow.steps" in Path("out/report.html").read_text()
    difference = comparison.response.loc["level", "difference"].tolist()
    assert [value for _, value in read_scalars("out")["level/difference"]] == pytest.approx(difference)
    assert loaded.plot("level").axes[1].lines[-1].get_ydata().tolist() == difference
    assert type(comparison[["low"]]) is pd.DataFrame
    assert pickle.loads(pickle.dumps(comparison)).config == comparison.config
