"""One calibration across environments, against analytic optima and separate simulations."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import neuroevo
from neuroevo.calibration.options import GameCalibrationOptions
from neuroevo.experiments import objective
from neuroevo.experiments.environments import EnvironmentCriterion
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.reporting.calibration import report_calibration
from neuroevo.reporting.criteria import format_criterion_tables
from neuroevo.runtime.options import RunOptions
from support.analytic_games import Parabola
from support.helpers import assert_same_results, read_scalars

OPTIMA = np.array([0.1, 0.2, 0.9])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({}, OPTIMA.mean(), marks=pytest.mark.slow),
        ({"aggregate": "worst", "metric": "cost_mean", "direction": "minimize"}, 0.5),
    ],
)
def test_recommendation_and_losses_match_analytic_values(options, expected):
    environments = {"game.optimum": OPTIMA}
    result = neuroevo.calibrate_game(
        Parabola(noise=0.002), environments=environments, iterations=1, workers=1, **options
    )
    assert result.recommended == {"game.position": pytest.approx(expected, abs=0.03)}
    table = result.environments
    assert table["own_best/game.position"].to_numpy() == pytest.approx(OPTIMA, abs=0.03)
    assert table["loss"].to_numpy() == pytest.approx((result.recommended["game.position"] - OPTIMA) ** 2, abs=0.001)
    printed = format_criterion_tables(result)[-1].table  # with more environments than parameters, one row for each
    assert list(printed.columns) == ["environment", "game.position"]
    assert printed["game.position"].astype(float).to_numpy() == pytest.approx(OPTIMA, abs=0.03)
    payoffs = result.evaluations["performance/game.optimum=0.9"].abs()
    assert payoffs.to_numpy() == pytest.approx((result.evaluations["game.position"] - 0.9) ** 2, abs=0.01)


@given(st.integers(0, 2**32), st.integers(1, 4), st.sampled_from(["maximize", "minimize"]))
def test_worst_case_is_worst_mean_over_repeats(seed, repeats, direction):
    options = GameCalibrationOptions(metric="m", direction=direction, environments={"a": [1, 2, 3]}, aggregate="worst")
    outputs = np.random.default_rng(seed).normal(size=(5, repeats, 3))
    outputs[0, 0, 1] = np.nan
    performance = EnvironmentCriterion(options, ["m"], 1).compute_performance(torch.tensor(outputs)).mean(1)
    np.testing.assert_allclose(performance, (np.min if direction == "maximize" else np.max)(outputs.mean(1), 1))


def test_environments_share_one_batch_and_match_separate_simulations(monkeypatch):
    game, environments = neuroevo.Economy(agents=10, warmup=0), {"game": {"vulnerability": ["low", 1, "high"]}}
    job = GameCalibration(game, RunOptions(steps=4, workers=1), {"environments": environments, "repeats": 1})
    (settings, seeds), row_counts, run_chunk = job.calibration.ask(2), [], objective.run_chunk
    monkeypatch.setattr(objective, "run_chunk", lambda chunk: row_counts.append(len(chunk.keys)) or run_chunk(chunk))
    outputs = job.objective(settings, seeds)
    assert row_counts == [6]
    for index, vulnerability in enumerate(environments["game"]["vulnerability"]):
        changes = {key: float(values[1]) for key, values in settings.items()} | {"vulnerability": vulnerability}
        run = neuroevo.simulate(game.changed(changes), steps=4, replicates=1, seed=int(seeds[1]) + index * 2**31)
        assert float(outputs[1, index]) == pytest.approx(run.results.at[0, "performance"], rel=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("calibration.aggregate=worst", "has no effect without calibration.environments"),
        ("+calibration.environments.game.capacity=0.4", "must list two or more values"),
        ("+calibration.environments.game.capacity=[0.4,4]", "includes game.capacity=4, but game.capacity=4: must be"),
        ("+calibration.environments.game.capacty=[0.4,0.6]", "Did you mean capacity"),
        ("+calibration.environments.game.capacity=[1,1.0]", "the same environment twice"),
        ("+calibration.environments.game.horizon=[5,9]", "environments.game.horizon has no effect"),
        ("+calibration.environments.game.agents=[1.000,2.000]", "ambiguous for an integer"),
        ("+calibration.environments.game.agents=[5,9] game.agents=7", "both fixed and listed"),
        (
            "+calibration.environments.game.memory=[5,9] +calibration.space.game.memory=[2,9]",
            "both searched and listed",
        ),
    ],
)
def test_invalid_environments_are_refused(overrides, message, run_cli):
    with pytest.raises(neuroevo.ConfigError, match=message):
        run_cli("task=calibrate", "steps=2", *overrides.split())


@pytest.mark.slow
def test_economy_resumes_exactly_and_beats_random_settings(run_cli, interrupt_cli, no_reports):
    command = ["task=calibrate", "game=economy", "game.agents=20", "game.warmup=5", "steps=20", "workers=1"]
    command += ["+calibration.environments.game.vulnerability=[low,moderate,high]", "calibration.aggregate=worst"]
    command += ["calibration.method={pool:40,selected:20,replaced:20}", "calibration.repeats=2"]
    command += [
        "+calibration.space.evolution={innovation_rate:[0,1],innovation_size:[0,1]}",
        "calibration.iterations=2",
    ]
    run_cli(*command, "hydra.run.dir=reference")
    interrupt_cli(command, 0.2)
    run_cli(*command, "hydra.run.dir=out")
    assert_same_results("out", "reference")
    result = neuroevo.load("out")
    assert result.environments["loss_high"].max() < result.environments["random_loss"].max()
    assert "game.vulnerability=high was the worst environment" in repr(result)
    assert len(read_scalars("out")["environments/game.vulnerability=low/performance"]) == 3
    report_calibration(Path("out"), result)
    assert "Loss in each environment" in Path("out/report.html").read_text()
    assert "loss in performance" in [axes.get_xlabel() for axes in result.plot().axes]
