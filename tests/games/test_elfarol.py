"""El Farol against reference figures, NumPy implementations and a per-agent loop."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from neuroevo import MLP, ElFarol, Linear, PlusSelection, RulePool, Schedule, Spread, Static, simulate
from support import numpy_models
from support.helpers import assert_same_mean, build_torch_network, create_step

SMALL_GAME = {"agents": 12, "predictor": MLP(hidden=3)}


@pytest.fixture(scope="module")
def default_results():
    return simulate(ElFarol(), replicates=24).results.mean()


@pytest.mark.slow
def test_default_attendance_and_error(default_results):
    static = simulate(ElFarol(evolution=Static()), replicates=24).results.mean()
    assert [static["attendance_mean"], static["attendance_std"]] == pytest.approx([58.3, 4.3], abs=0.35)
    assert [default_results["attendance_mean"], default_results["attendance_std"]] == pytest.approx(
        [58.95, 4.8], abs=0.35
    )
    assert default_results["final_error"] == pytest.approx(0.17, abs=0.03)
    assert default_results["final_error"] < static["final_error"] / 2


@pytest.mark.slow
def test_baselines_match_numpy_and_vary_more_than_networks(default_results):
    arthur = ElFarol(predictor=RulePool(), evolution=Static(parents=12), sampling="latest")
    evolution = PlusSelection(sigma=0.1, generations=10)
    fogel = ElFarol(predictor=Linear(), evolution=evolution, sampling="latest", memory=10, windows=12)
    for game, model, weeks in ((arthur, numpy_models.simulate_arthur, 500), (fogel, numpy_models.simulate_fogel, 120)):
        actual = simulate(game, steps=weeks, replicates=12).results
        reference = np.array([model(seed, weeks=weeks)[50:] for seed in range(12)])
        assert_same_mean(actual["attendance_mean"], reference.mean(1))
        assert_same_mean(actual["attendance_std"], reference.std(1))
        assert actual["attendance_std"].mean() > 3 * default_results["attendance_std"]
        assert game is fogel or abs(actual["attendance_mean"].mean() - 60) < 2


@pytest.mark.parametrize(
    ("sampling", "inputs", "generations"), [("whole", "counts", 1), ("recent", "shares", 2), ("latest", "shares", 1)]
)
def test_batch_matches_per_agent_torch_nn_loop(sampling, inputs, generations):
    agents, parents, memory, windows, widths, size, weeks = 7, 3, 4, 5, [4, 6, 1], 37, 8
    evolution = PlusSelection(parents=parents, sigma=0.7, generations=generations, noise="fresh")
    fields = {"agents": agents, "memory": memory, "windows": windows, "capacity": 0.5}
    fields |= {"horizon": 6} if sampling == "recent" else {}
    game = ElFarol(**fields, sampling=sampling, inputs=inputs, predictor=MLP(hidden=6), evolution=evolution)
    actual = simulate(game, steps=weeks, replicates=2).steps
    for row in range(2):
        step = create_step(2, agents)
        group_step = step.select_agents(range(agents), "")
        history = step.integers("first history", agents + 1, memory + windows)[row].tolist()
        populations = [list(draws - 0.5) for draws in group_step.uniform("first weights", agents, parents, size)[row]]
        for week in range(weeks):
            step.rng.set_step(week)
            present = len(history) - memory
            candidate_count = min(present, 6) if sampling == "recent" else present
            drawn = (
                step.integers("windows", candidate_count, agents, windows)[row] + present - candidate_count
            ).tolist()
            uniforms = [group_step.uniform("mutation", agents, parents, size)[row] for _ in range(generations)]
            noise = torch.tensor(stats.truncnorm.ppf(torch.stack(uniforms), -1 / 0.7, 1 / 0.7, scale=0.7)).float()
            attendance_count, errors, baselines = 0, [], []
            for agent in range(agents):
                starts = list(range(present - windows, present)) if sampling == "latest" else drawn[agent]
                case_inputs = torch.tensor([history[start : start + memory] for start in [*starts, present]]).float()
                case_inputs /= agents if inputs == "shares" else 1
                outcomes = torch.tensor([history[start + memory] / agents for start in starts])

                def compute_error(weights, case_inputs=case_inputs, outcomes=outcomes):
                    return float(
                        (build_torch_network(weights, widths)(case_inputs[:-1])[:, 0] - outcomes).square().sum()
                    )

                for mutations in noise[:, agent]:
                    offspring = [parent + change for parent, change in zip(populations[agent], mutations, strict=True)]
                    populations[agent] = sorted(populations[agent] + offspring, key=compute_error)[:parents]
                attendance_count += int(build_torch_network(populations[agent][0], widths)(case_inputs[-1]) <= 0.5)
                errors += map(compute_error, populations[agent])
                baselines.append(float((outcomes - np.mean(history) / agents).square().sum()))
            history.append(attendance_count)
            recorded = actual.loc[row * weeks + week, ["attendance", "fitness", "baseline_error"]]
            np.testing.assert_allclose(recorded, [attendance_count, np.mean(errors), np.mean(baselines)], rtol=1e-4)


@pytest.mark.slow
def test_table_noise_matches_fresh_noise():
    games = (ElFarol(agents=30, predictor={"hidden": 8}, evolution={"noise": noise}) for noise in ("table", "fresh"))
    table, fresh = (simulate(game, steps=200, replicates=40).results for game in games)
    for name in ("attendance_mean", "attendance_std", "final_error"):
        assert_same_mean(table[name], fresh[name])


def test_results_match_step_table():
    result = simulate(ElFarol(**SMALL_GAME, capacity=0.5, transient=10), steps=30, replicates=1, panel=True)
    attendance = result.steps["attendance"].to_numpy(float)[10:]
    expected = {
        "attendance_mean": attendance.mean(),
        "attendance_std": attendance.std(),
        "coin_toss_std": stats.binom(12, 0.5).std(),
        "capacity_gap": attendance.mean() - 6,
        "capacity_distance": ((attendance - 6) ** 2).mean(),
        "crowded_share": (attendance > 6).mean(),
        "attendance_drift": attendance[10:].mean() - attendance[:10].mean(),
    }
    assert result.results.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    visits = result.panel["visits"].to_numpy().reshape(30, 12)[10:]
    assert visits.sum(1).tolist() == attendance.tolist()
    np.testing.assert_allclose(result.agents["visits"], visits.mean(0), rtol=1e-6)
    np.testing.assert_allclose(result.agents["payoff"], np.where(attendance > 6, -1, 1) @ visits / 20, atol=1e-6)


def test_attendance_equal_to_capacity_is_not_crowded():
    class Exact(ElFarol):
        def decide(self, forecast, step):
            return (torch.arange(100) < step.index).expand_as(forecast)

    capacity = Schedule(steps=range(101), values=[seats / 100 for seats in range(101)])
    assert (
        simulate(Exact(capacity=capacity, predictor={"hidden": 1}), steps=101, replicates=1).steps["crowded"].max() == 0
    )


@pytest.mark.parametrize(("key", "before", "after"), [("capacity", 0.6, 0.3), ("evolution.sigma", 1.0, 0.05)])
def test_treatment_matches_control_before_shock(key, before, after):
    control = ElFarol(**SMALL_GAME)
    treated = control.changed({key: Schedule(steps=[0, 30], values=[before, after])})
    control_steps, treated_steps = (simulate(game, steps=60, replicates=2).steps for game in (control, treated))
    pd.testing.assert_frame_equal(
        control_steps[control_steps["step"] < 30], treated_steps[treated_steps["step"] < 30], check_exact=True
    )
    assert not control_steps[control_steps["step"] == 30].equals(treated_steps[treated_steps["step"] == 30])


def test_agents_with_higher_thresholds_go_more_often():
    agents = simulate(ElFarol(**SMALL_GAME, capacity=Spread(first=0, last=1)), steps=150, replicates=4).agents
    visits = agents.groupby("agent")["visits"].mean()
    assert visits[0] == 0
    assert visits[11] == 1
    assert stats.spearmanr(visits.index, visits).statistic > 0.9


def test_groups_have_separate_predictors_and_payoffs():
    groups = {
        "short": {"agents": 3, "memory": 2},
        "big": {"predictor": {"hidden": 9}},
        "plain": {"predictor": Linear()},
    }
    result = simulate(ElFarol(**SMALL_GAME, groups=groups), steps=70, replicates=2, save_predictors=True)
    assert [tuple(group["weights"].shape) for group in result.predictors] == [
        (2, 3, 10, 13),
        (2, 4, 10, 127),
        (2, 5, 10, 14),
    ]
    for name, payoff in result.agents.groupby("group")["payoff"].mean().items():
        assert result.results[f"payoff_{name}_mean"].mean() == pytest.approx(payoff, abs=1e-6)
        assert f"payoff_{name}_mean" in result.headline


@pytest.mark.parametrize("evolution", [PlusSelection(), Static()])
def test_saved_predictors_reproduce_last_decisions(evolution):
    result = simulate(
        ElFarol(**SMALL_GAME, evolution=evolution), steps=40, replicates=2, panel=True, save_predictors=True
    )
    case_inputs = result.steps["attendance"].to_numpy()[-13:-1]
    assert [float(result.predictor(1, agent)(case_inputs) <= 0.6) for agent in range(12)] == result.panel["visits"][
        -12:
    ].tolist()


def test_subclass_field_shadows_extension_key():
    class Crowding(ElFarol):
        bars: int = 3
        network: str = "ring"
        neighbors: int = 2

        def decide(self, forecast, step):
            return super().decide(forecast, step)

    actual, expected = (
        simulate(game, steps=5, replicates=1).steps
        for game in (Crowding(**SMALL_GAME, neighbors=4), ElFarol(**SMALL_GAME))
    )
    assert actual.equals(expected)
