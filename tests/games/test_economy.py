"""The economy against a NumPy implementation and the premises of its paper."""

import itertools

import numpy as np
import pytest

import neuroevo
from neuroevo import Economy, Graph, Imitation, ImitationByRank
from neuroevo.config.parameters import PerRow
from neuroevo.evolution.imitation import Habits
from support import numpy_models
from support.helpers import assert_same_mean, create_step


def simulate_performance(game, replicates=40, steps=200):
    return neuroevo.simulate(game, steps=steps, replicates=replicates).results["performance"]


def test_isolated_agents_never_imitate():
    isolated = Economy(agents=20, evolution=Imitation(network=Graph(source="empty_graph"), imitation_rate=1))
    non_imitating = Economy(agents=20, evolution=Imitation(imitation_rate=0))
    assert simulate_performance(isolated, 3, 30).equals(simulate_performance(non_imitating, 3, 30))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("nonviable", "vulnerability", "habits"),
    [
        (2, 1.0, (12, 0.04, 0.045, 0.7, 0.65, 0.8)),
        (20, 10.0, (3.5, 0.3, 0.02, 0.4, 0.9, 0.2)),
        (0, 0.1, (28, 0.8, 0.6, 0.95, 0.3, 1.0)),
    ],
)
def test_performance_agrees_with_numpy(nonviable, vulnerability, habits):
    evolution = Imitation(**dict(zip(["connectivity", *Habits.search], habits, strict=True)))
    actual = simulate_performance(Economy(nonviable=nonviable, vulnerability=vulnerability, evolution=evolution), 100)
    assert_same_mean(
        actual, [numpy_models.simulate_economy(seed, 200, nonviable, vulnerability, habits, 200) for seed in range(60)]
    )


@pytest.mark.slow
def test_table_noise_matches_fresh_noise():
    assert_same_mean(
        *(simulate_performance(Economy(evolution={"noise": noise}), 200, 120) for noise in ("table", "fresh"))
    )


@pytest.mark.slow
@pytest.mark.parametrize("nonviable", [2, 20, 200])
def test_model_satisfies_published_premises(nonviable):
    runs = {
        level: neuroevo.simulate(Economy(nonviable=nonviable, vulnerability=level), replicates=6)
        for level in ("low", "moderate", "high")
    }
    means = [run.results["performance"].mean() for run in runs.values()]
    assert means == sorted(means, reverse=True)
    for level, run in runs.items():
        first, last = (run.steps.groupby("step").mean().iloc[index] for index in (0, -1))
        assert first["viable_productivity"] < first["fossil_productivity"]
        overtakes = last["viable_productivity"] > last["fossil_productivity"]
        assert overtakes == ((nonviable, level) != (200, "high"))
        assert (last["viable_share"] > last["fossil_share"]) == (nonviable == 2)


def test_viable_investment_outperforms_fossil_investment():
    class SwappedSectors(Economy):
        def start(self, step):
            state = super().start(step)
            state["strategy"][..., [1, 2]] = state["strategy"][..., [2, 1]]
            return state

    assert simulate_performance(SwappedSectors(), 8).mean() > simulate_performance(Economy(), 8).mean() + 5


def test_strategies_stay_on_simplex_at_parameter_limits():
    corners = list(itertools.product((2, 30), *[(0, 1)] * 5))
    columns = dict(zip(["connectivity", *Habits.search], map(PerRow, zip(*corners, strict=True)), strict=True))
    game, step = Economy(agents=40, evolution=columns), create_step(len(corners), 40)
    state = game.start(step)
    for index in range(300):
        step.rng.set_step(index)
        assert all(value.isfinite().all() for value in game.play(state, step).values())
        assert state["strategy"].min() >= 0
        assert (state["strategy"].sum(2) - 1).abs().max() < 1e-5


def test_imitation_by_rank_with_equal_habits_matches_imitation():
    assert simulate_performance(Economy(evolution=ImitationByRank()), 3, 50).equals(
        simulate_performance(Economy(), 3, 50)
    )


def test_metrics_match_panel():
    result = neuroevo.simulate(Economy(agents=25), steps=20, replicates=1, panel=True)
    welfare = result.panel["welfare"].to_numpy(float).reshape(20, 25)
    gini = np.abs(welfare[:, :, None] - welfare[:, None]).mean((1, 2)) / (2 * welfare.mean(1))
    np.testing.assert_allclose(result.steps["gini"], gini, rtol=1e-4)
    measures = np.log(welfare).mean(1), welfare.mean(1), np.sort(welfare)[:, :3].mean(1)
    np.testing.assert_allclose(result.results.iloc[0, :3], np.array(measures) @ 0.97 ** np.arange(20), rtol=1e-5)
