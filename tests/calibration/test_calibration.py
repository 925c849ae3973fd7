"""The CRE search, its white-noise baseline, failure handling, resuming, and games as objectives."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import neuroevo
from neuroevo import Calibration, Choice, ConfigError, NeuroevoError, Range, calibrate
from neuroevo.calibration.marginals import Marginals
from neuroevo.calibration.options import Method
from neuroevo.calibration.white_noise import measure_white_noise
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.experiments.objective import GameObjective
from neuroevo.runtime.executor_choice import ExecutorChoice
from neuroevo.runtime.options import RunOptions
from support.helpers import assert_within_sampling_error

SPACE = {
    "linear": (0, 1),
    "log": Range(1e-3, 1, log=True),
    "few": Range(1, 4, integer=True),
    "many": Range(1, 10**6, log=True, integer=True),
    "choice": Choice("a", "b", "c"),
}


def draw_noise(settings, seeds):
    return np.random.default_rng(seeds.tolist()).standard_normal(len(seeds))


def evaluate_tent(settings, seeds):
    return -(settings["x"] - 0.3).abs()


def test_white_noise_entropy_loss_matches_reference():
    assert -measure_white_noise(Range(0, 1), Method(), 80).mean() == pytest.approx(0.95, abs=0.1)
    assert -measure_white_noise(Range(0, 1), Method(), 0).mean() == pytest.approx(0.24, abs=0.03)


@pytest.mark.slow
def test_bits_average_zero_under_noise_for_all_dimension_types():
    calibration = Calibration(SPACE, seed=11, repeats=1, searches=100)
    while not calibration.finished:
        calibration.tell(draw_noise(*calibration.ask()))
    for iteration in (calibration.trace[index] for index in (0, 15, 85)):
        for bits, baseline in zip(iteration.bits.T, iteration.noise_bits, strict=True):
            assert_within_sampling_error(bits.numpy(), 0, float(baseline.std()) / len(baseline) ** 0.5)


def test_sampler_and_entropy_match_two_step_draw():
    rng = np.random.default_rng(0)
    selected = np.sort(rng.beta(2, 6, 20))
    lower, upper = np.r_[0, selected[:-1]], np.r_[selected[1:], 1]
    indices = rng.choice(20, 400_000, p=(upper - lower) ** 0.1 / ((upper - lower) ** 0.1).sum())
    marginals = Marginals.from_selected(torch.tensor(selected).view(1, 1, -1), [Range(0, 1)], 0.1)
    samples = marginals.compute_quantiles(torch.tensor(rng.random((1, 1, 400_000)))).flatten()
    assert stats.ks_2samp(samples, rng.uniform(lower[indices], upper[indices])).pvalue > 0.001
    integrated = stats.entropy(np.histogram(samples, 2048, (0, 1))[0], base=2) - 11
    assert float(marginals.compute_entropy([None])) == pytest.approx(integrated, abs=0.015)
    levels = Range(1, 9, log=True, integer=True)
    assert float(marginals.compute_entropy([levels.get_bin_edges()])) == pytest.approx(
        stats.entropy(levels.values(samples).bincount(), base=2), abs=0.01
    )


@given(st.integers(1, 50), st.integers(1, 10**7), st.booleans(), st.booleans())
def test_range_mapping_is_monotone_and_reaches_bounds(low, width, log, integer):
    values = Range(low, low + width, log, integer).values(torch.linspace(0, 1, 50, dtype=torch.float64))
    assert [values[0], values[-1]] == pytest.approx([low, low + width])
    assert (values.diff() >= 0).all()
    assert low <= values.min() <= values.max() <= low + width


@pytest.mark.slow
def test_quartiles_bracket_optima_and_dummy_bits_stay_low():
    def evaluate_settings(settings, seeds):
        logs = (settings["log"].log10() + 2).abs() / 3
        return (
            -(settings["linear"] - 0.3).abs()
            - logs
            - 0.2 * (settings["few"] != 3)
            - 0.2 * torch.tensor(settings["choice"] != "b")
        )

    result = calibrate(evaluate_settings, SPACE | {"dummy": (0, 1)}, repeats=1, searches=5)
    table = result.table
    assert 0.2 < table.at["linear", "q25"] < 0.3 < table.at["linear", "q75"] < 0.4
    assert 0.005 < table.at["log", "q25"] < 0.01 < table.at["log", "q75"] < 0.02
    assert table.at["choice", "probabilities"]["b"] > 0.9
    assert (result.findings["recommended"]["few"], result.findings["recommended"]["choice"]) == (3, "b")
    assert (table.loc[["many", "dummy"], "bits"] < 0.4).all()
    assert table.index[table["relevant"]].tolist() == ["linear", "log", "few", "choice"]


def test_result_is_invariant_to_choice_order():
    def compute_table(*options):
        return calibrate(
            lambda s, seeds: (s["c"] == "x") + draw_noise(s, seeds), {"c": Choice(*options)}, iterations=5
        ).table

    pd.testing.assert_frame_equal(compute_table("x", "y", "z"), compute_table("z", "x", "y"))


def test_minimization_matches_maximization_of_negative():
    minimized = calibrate(
        lambda *arguments: -evaluate_tent(*arguments), {"x": (0, 1)}, iterations=20, direction="minimize"
    )
    pd.testing.assert_frame_equal(minimized.table, calibrate(evaluate_tent, {"x": (0, 1)}, iterations=20).table)


@pytest.mark.parametrize("failure", [math.nan, math.inf, -math.inf, ValueError("too high")])
def test_failed_settings_rank_last_and_are_counted(failure):
    def evaluate_settings(settings, seeds):
        if isinstance(failure, Exception) and (settings["x"] > 0.6).any():
            raise failure
        return torch.where(settings["x"] > 0.6, 0 if isinstance(failure, Exception) else failure, settings["x"])

    result = calibrate(evaluate_settings, {"x": (0, 1)}, iterations=40, repeats=2)
    assert result.findings["failed_settings"] == (result.evaluations["x"] > 0.6).sum() > 0
    assert 0.4 < result.table.at["x", "q25"] < result.table.at["x", "q75"] < 0.61
    assert "failed" in repr(result)


def test_invalid_first_pool_raises():
    with pytest.raises(NeuroevoError, match="All 150 settings"):
        calibrate(lambda settings, seeds: seeds * math.nan, {"x": (0, 1)})
    with pytest.raises(KeyError, match="typo"):
        calibrate(lambda settings, seeds: settings["typo"], {"x": (0, 1)})
    with pytest.raises(NeuroevoError, match=r"shape \(750,\), not \(\)"):
        calibrate(lambda settings, seeds: settings["x"].mean(), {"x": (0, 1)})


@pytest.mark.slow
def test_constant_objective_has_zero_relevance():
    table = calibrate(lambda settings, seeds: torch.ones(len(seeds)), SPACE, searches=8, repeats=1).table
    assert (table["bits"].abs() < 0.3).all()
    assert (table["relevance"] == 0).all()
    assert not table["relevant"].any()


def test_run_seeds_are_unique_and_match_budget():
    run_seeds = []
    calibrate(
        lambda settings, seeds: run_seeds.extend(seeds.tolist()) or evaluate_tent(settings, seeds),
        {"x": (0, 1)},
        searches=2,
    )
    assert len(run_seeds) == len(set(run_seeds)) == 1000 * 5 * 2


@given(st.integers(1, 260), st.integers(1, 40))
def test_resume_with_any_batch_size_matches_uninterrupted_run(stop, batch_size):
    reference, first, second = (
        Calibration({"x": (0, 1), "y": (0, 1)}, iterations=12, repeats=2, searches=2) for _ in range(3)
    )
    while not reference.finished:
        reference.tell(evaluate_tent(*reference.ask()))
    while first.evaluated_count < stop:
        first.tell(evaluate_tent(*first.ask(batch_size)))
    second.load_state_dict(first.state_dict())
    while not second.finished:
        second.tell(evaluate_tent(*second.ask(batch_size)))
    assert torch.equal(second.state_dict()["units"], reference.state_dict()["units"])


@pytest.mark.slow
def test_early_stopping_retains_most_gain():
    def evaluate_settings(settings, seeds):
        return evaluate_tent(settings, seeds) + 0.05 * torch.tensor(draw_noise(settings, seeds))

    result = calibrate(evaluate_settings, {"x": (0, 1)}, iterations=500, patience=15)
    performance, findings = result.iterations["performance"], result.findings
    assert 30 <= findings["last_iteration"] < 150
    attainable = calibrate(evaluate_settings, {"x": (0, 1)}, iterations=200).iterations["performance"][-30:].mean()
    assert performance[-10:].mean() - performance[0] > 0.85 * (attainable - performance[0])
    assert performance[findings["best_tradeoff"] :][:10].mean() > performance[0] / 2


@pytest.mark.parametrize(
    "spec", [(1, 0), (0, math.inf), (0, 1, 2), "x", {"low": 0, "high": 1, "log": True}, ["a", "a"]]
)
def test_invalid_range_error_names_parameter(spec):
    with pytest.raises(ConfigError, match=r"space\.x="):
        calibrate(evaluate_tent, {"x": spec})


def test_batched_settings_match_separate_simulations():
    game = neuroevo.Economy(agents=30)
    settings = {
        "evolution.connectivity": torch.tensor([2.5, 9, 20, 4]).double(),
        "evolution.innovation_rate": torch.tensor([0.125, 0.5, 0, 1]).double(),
        "game.vulnerability": np.array(["low", "high", "low", "moderate"], object),
        "game.nonviable": torch.tensor([1, 3, 1, 3]),
    }
    options = RunOptions(steps=20)
    batch = GameObjective(game, "performance", options, 1, ExecutorChoice(game, options, 1, 1), pytest.fail)(
        settings, torch.tensor([5, 6, 7, 8])
    )
    for row in range(4):
        single_game = game.changed(
            {key.removeprefix("game."): values.tolist()[row] for key, values in settings.items()}
        )
        assert (
            batch[row]
            == neuroevo.simulate(single_game, steps=20, replicates=1, seed=5 + row).results.at[0, "performance"]
        )


def test_changed_applies_recommended_setting():
    game = neuroevo.ElFarol(agents=4)
    space = {"game.memory": (2, 5), "predictor.hidden": (2, 4), "evolution.sigma": (0.1, 0.5)}
    method = {"pool": 12, "selected": 6, "replaced": 3}
    result = neuroevo.calibrate_game(
        game, space, steps=6, iterations=1, repeats=1, method=method, check_runs=0, workers=1
    )
    memory, hidden, sigma = (result.recommended[key] for key in space)
    expected = neuroevo.ElFarol(agents=4, memory=memory, predictor={"hidden": hidden}, evolution={"sigma": sigma})
    assert game.changed(result.recommended).to_dict() == expected.to_dict() != game.to_dict()


def test_raising_setting_is_isolated_within_chunk():
    class RaisingGame(neuroevo.Game):
        level: neuroevo.Share = 0.5

        def start(self, step):
            if (step.read(self.level) > 0.9).any():
                raise ValueError("too high")
            return {}

        def play(self, state, step):
            return {"level": step.zeros() + step.read(self.level)[:, 0]}

    result = neuroevo.calibrate_game(
        RaisingGame(), {"game.level": (0, 1)}, metric="level_mean", steps=1, iterations=1, workers=1
    )
    assert result.evaluations["failed"].equals(result.evaluations["game.level"] > 0.9)
    assert "too high" in repr(result)


def test_search_seed_depends_on_environment_but_not_explicit_defaults():
    def draw_first_pool(**fields):
        job = GameCalibration(neuroevo.Economy(**fields), RunOptions(), {"repeats": 1})
        return job.calibration.ask()[0]["evolution.innovation_rate"]

    assert torch.equal(draw_first_pool(), draw_first_pool(vulnerability="moderate", nonviable=2))
    assert abs(np.corrcoef(draw_first_pool(), draw_first_pool(vulnerability="low"))[0, 1]) < 3.5 / 150**0.5


@pytest.mark.slow
def test_economy_calibration_matches_published_pattern():
    result = neuroevo.calibrate_game("economy", steps=120, repeats=1, searches=3, workers=1)
    bits, check = result.table["bits"], result.findings["check"]
    assert min(bits["evolution.innovation_rate"], bits["evolution.innovation_size"]) > 1.2
    assert bits["evolution.connectivity"] < 0.4
    assert check["calibrated"]["ci95"][0] > check["random"]["ci95"][1]


@pytest.mark.slow
@settings(max_examples=40)
@given(
    st.sampled_from(
        [(0, 1), (-1e300, 1e300), (1, 1 + 1e-15), (1, 0), ["a", "b"], {"low": 0, "high": 1, "integer": True}]
    ),
    st.sampled_from(
        [lambda x: x, lambda x: 0 * x, lambda x: 1e300 * x, lambda x: 1e-300 * x, lambda x: x.sub(0.5).log()]
    ),
    st.fixed_dictionaries({"pool": st.integers(4, 12), "selected": st.integers(2, 4), "replaced": st.integers(2, 5)}),
    st.fixed_dictionaries(dict.fromkeys(["iterations", "repeats", "searches", "patience"], st.integers(1, 3))),
)
def test_calibration_returns_finite_table_or_one_line_error(dimension, transform, method, options):
    batches = []

    def evaluate_settings(values, seeds):
        batches.append(transform(values["x"]))
        return batches[-1]

    has_invalid_method = method["selected"] >= method["pool"] or method["replaced"] > method["pool"]
    try:
        result = calibrate(evaluate_settings, {"x": (0, 1), "y": dimension}, method=method, **options)
    except NeuroevoError as error:
        assert dimension == (1, 0) or has_invalid_method or (batches and batches[0].isnan().all())
        assert "\n" not in str(error)
    else:
        assert dimension != (1, 0) and not has_invalid_method
        assert np.isfinite(result.table["bits"]).all()
        is_finite = np.isfinite(result.table[["relevance", "relevance_low", "relevance_high"]].to_numpy()).all()
        assert is_finite or ((~result.evaluations["failed"]).sum() < 3 and "at least 3 settings" in repr(result))
        assert result.table["p_value"].between(0, 1).all()
        assert 0 <= result.recommended["x"] <= 1
