"""A calibration against observed data recovers planted parameters."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import neuroevo
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.runtime.options import RunOptions
from support.analytic_games import Autoregression
from support.helpers import assert_same_results, read_scalars, read_summary

SPACE = {"game.level": (-3, 3), "game.persistence": (-0.5, 0.8), "game.dummy": (0, 1)}
COMMAND = [
    "task=calibrate",
    "game._target_=support.analytic_games.Autoregression",
    "calibration.observed=data.csv",
    "+calibration.space.game.level=[-3,3]",
    "+calibration.space.game.dummy=[0,1]",
    "calibration.method={pool:40,selected:20,replaced:20}",
    "calibration.iterations=1",
    "calibration.searches=2",
    "workers=1",
]


def simulate_observed(steps=20, seed=0, **fields):
    return neuroevo.simulate(Autoregression(**fields), steps=steps, replicates=1, seed=seed).steps[["value"]]


def create_job(game=None, steps=None, **overrides):
    overrides = {"space": SPACE, "observed": simulate_observed()} | overrides
    return GameCalibration(game or Autoregression(), RunOptions(steps=steps, workers=1), overrides)


@pytest.mark.slow
def test_command_recovers_level_and_resumes_exactly(run_cli, interrupt_cli, no_reports, capsys):
    observed = simulate_observed(level=1)
    observed.to_csv("data.csv", index=False)
    run_cli(*COMMAND, "hydra.run.dir=reference")
    interrupt_cli(COMMAND)
    run_cli(*COMMAND, "hydra.run.dir=out")
    assert_same_results("out", "reference")
    assert "The data cannot identify game.dummy" in capsys.readouterr().out
    result, level = neuroevo.load("out"), read_summary("out")["parameters"]["game.level"]
    assert level["estimate"] == result.recommended["game.level"] == pytest.approx(observed["value"].mean(), abs=0.15)
    assert level["estimate_high"] - level["estimate_low"] == pytest.approx(2 * 1.96 / 20**0.5, rel=0.3)
    assert result.table["identified"].tolist() == [True, False]
    assert result.moments["fitted"][0] == pytest.approx(level["estimate"], abs=3.5 / (20 * 40) ** 0.5)
    assert [value for _, value in read_scalars("out")["fit/value/observed"]] == pytest.approx(observed["value"])
    simulate_observed(level=2).to_csv("data.csv", index=False)
    with pytest.raises(neuroevo.NeuroevoError, match="another config: observed_sha256"):
        run_cli(*COMMAND, "hydra.run.dir=out")


@pytest.mark.slow
def test_extended_fit_equals_fresh_fit(no_reports):
    options = {"observed": simulate_observed(), "method": {"pool": 60, "selected": 20}, "workers": 1, "check_runs": 4}
    for directory, iterations in (("out", 1), ("out", 2), ("reference", 2)):
        space = {"game.level": (-3, 3)}
        neuroevo.calibrate_game(Autoregression(), space, iterations=iterations, directory=directory, **options)
    assert_same_results("out", "reference")


def test_distance_is_zero_for_run_that_produced_the_data():
    game = Autoregression(level=1, transient=5)
    job = create_job(game, observed=simulate_observed(25, seed=7, level=1)[5:], space={"game.dummy": (0, 1)})
    seeds = job.calibration.ask(2)[1].new_tensor([7, 8])
    distances = job._criterion.compute_performance(job.objective({"game.dummy": np.zeros(2)}, seeds)[None])[0]
    assert job.steps == 25
    assert distances[0] == 0 < distances[1]


def test_user_moments_define_the_fit():
    def compute_moments(series):
        return {"median": series["value"].median(1).values}

    observed = simulate_observed(21, level=-1)
    options = {"method": {"pool": 60, "selected": 20}, "iterations": 1, "check_runs": 0, "workers": 1}
    result = neuroevo.calibrate_game(
        Autoregression(), {"game.level": (-3, 3)}, observed=observed, moments=compute_moments, **options
    )
    assert result.moments[["moment", "observed"]].to_numpy().tolist() == [["median", observed["value"].median()]]
    assert result.recommended["game.level"] == pytest.approx(observed["value"].median(), abs=0.15)


def test_checkpoint_of_other_moments_is_refused():
    job = create_job()
    job.record_outputs(job.objective(*job.calibration.ask(2)))
    with pytest.raises(neuroevo.NeuroevoError, match="observed moments have changed"):
        create_job(observed=simulate_observed(seed=1)).load_state_dict(job.state_dict())


def test_run_length_covers_transient_that_grows_with_the_run():
    job = create_job(neuroevo.Minority(agents=5), observed=pd.DataFrame({"excess": [1, -1, 3] * 4}), space={})
    assert job.steps - job.game.count_transient_steps(job.steps) == 12


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"steps": 19}, "calibration.observed needs runs of at least 20 steps, but steps=19"),
        ({"metric": "value_mean"}, "calibration.metric=value_mean: calibration.observed minimizes"),
        ({"direction": "maximize"}, "calibration.direction=maximize"),
        ({"environments": {"game.scale": [1, 2]}}, "cannot be combined"),
        ({"observed": None, "moments": "a.b"}, "calibration.moments: has no effect"),
        ({"observed": [1, 2]}, "must be a CSV file or a DataFrame"),
        ({"observed": "absent.csv"}, "Cannot read absent.csv"),
        ({"decimal": ","}, "not a CSV file"),
        ({"moments": "absent.function"}, "cannot be imported"),
        ({"moments": lambda series: series["value"].mean(1)}, "must return a dict"),
        ({"moments": lambda series: {"m": series["value"].mean()}}, r"m must be a tensor of shape \(rows=1,\)"),
        ({"moments": lambda series: {"m": series["price"].mean(1)}}, "reads 'price', but the observed metrics are"),
        ({"moments": lambda series: {"m": series["value"].log().mean(1)}}, "m is nan for the observed data"),
    ],
)
def test_invalid_option_is_refused(overrides, message):
    with pytest.raises(neuroevo.NeuroevoError, match=message):
        create_job(**overrides)


@pytest.mark.slow
def test_ranges_cover_planted_parameters():
    rng, hits = np.random.default_rng(0), []
    for seed in range(5):
        planted = {"level": rng.uniform(-2, 2), "persistence": rng.uniform(-0.3, 0.6)}
        options = {"iterations": 5, "check_runs": 0, "workers": 1, "seed": seed}
        observed = simulate_observed(100, seed, **planted)
        result = neuroevo.calibrate_game(Autoregression(), SPACE, observed=observed, **options)
        assert result.table["identified"].tolist() == [True, True, False]
        ranges = result.table[["estimate_low", "estimate_high"]].to_numpy()
        hits += [low <= value <= high for value, (low, high) in zip(planted.values(), ranges, strict=False)]
    assert sum(hits) >= stats.binom.ppf(0.01, len(hits), 0.95)


@pytest.mark.slow
def test_saved_fit_loads_and_reports_escaped_names():
    def compute_moments(series):
        return {"=<b>mean": series["value"].mean(1), "$std$": series["value"].std(1)}

    options = {"observed": simulate_observed(), "moments": compute_moments, "iterations": 1, "workers": 1}
    result = neuroevo.calibrate_game(
        Autoregression(), {"game.level": (-3, 3), "game.sign": ["plus", "minus"]}, **options
    )
    result.save("out")
    loaded, page = neuroevo.load("out"), Path("out/report.html").read_text()
    for name in ("moments", "series"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    assert repr(loaded) == repr(result)
    assert "=&lt;b&gt;mean" in page
    assert "Observed minus fitted" in page
    assert "<b>" not in page + loaded._repr_html_()
    assert "\n'=<b>mean" in Path("out/moments.csv").read_text()
    assert len(loaded.plot().axes) == 2
