"""The Minority Game against known volatilities and a per-agent loop."""

import pandas as pd
import pytest

import neuroevo
from support.helpers import assert_within_sampling_error, create_step

# An independent simulation's mean and standard error, for 101 agents.
VOLATILITY = {2: (5.7, 0.25), 3: (3.2, 0.11), 4: (1.70, 0.06), 5: (0.37, 0.03)}
VOLATILITY |= {6: (0.249, 0.005), 7: (0.419, 0.007), 8: (0.609, 0.011), 9: (0.737, 0.008)}


@pytest.mark.slow
def test_memory_sweep_matches_known_volatility_curve(run_cli):
    run_cli("-m", "experiment=minority", "game.memory=range(2,10)", "replicates=32", "hydra.sweep.dir=out")
    assert pd.read_csv("out/sweep.csv")["game.memory"].tolist() == list(VOLATILITY)
    for memory, runs in neuroevo.load("out").results.groupby("game.memory"):
        assert_within_sampling_error(runs["volatility"], *VOLATILITY[memory])


def test_batch_matches_per_agent_loop():
    agents, memory = 9, 3
    step = create_step(1, agents)
    group_step = step.select_agents(range(agents), "")
    outcomes = step.integers("first history", 2, memory + 1)[0].tolist()
    tables = (group_step.uniform("first weights", agents, 2, 2**memory)[0] > 0.5).int().tolist()
    scores, expected = [[0, 0] for _ in range(agents)], []
    for index in range(60):
        step.rng.set_step(index)
        previous_history, current_history = (
            sum(bit << position for position, bit in enumerate(bits)) for bits in (outcomes[-4:-1], outcomes[-3:])
        )
        total = 0
        for pair, score, tie_breaker in zip(tables, scores, group_step.uniform("ties", agents)[0], strict=True):
            score[:] = [
                points + (1 if table[previous_history] == outcomes[-1] else -1)
                for points, table in zip(score, pair, strict=True)
            ]
            total += (
                2 * pair[int(tie_breaker > 0.5) if score[0] == score[1] else score.index(max(score))][current_history]
                - 1
            )
        outcomes.append(int(total < 0))
        expected.append(total)
    game = neuroevo.Minority(agents=agents, memory=memory)
    assert neuroevo.simulate(game, steps=60, replicates=1).steps["excess"].tolist() == expected


def test_mlp_predictor_runs_from_command_line(run_cli):
    run_cli(
        "experiment=minority", "predictor=mlp", "evolution=plus", "predictor.hidden=4", "steps=40", "hydra.run.dir=out"
    )
    result = neuroevo.load("out")
    assert (result.steps["excess"] % 2 == 1).all()
    assert result.steps["excess"].nunique() > 5


@pytest.mark.parametrize("offset", [2**22, 2**24, -(2**26)])
def test_large_common_score_changes_no_choice(offset):
    class LongRunning(neuroevo.Minority):
        def start(self, step):
            state = super().start(step)
            saved = state["society"].state_dict()
            state["society"].load_state_dict({"0": saved["0"] | {"record": saved["0"]["record"] + offset}})
            return state

    expected, actual = (
        neuroevo.simulate(cls(), steps=150, replicates=1).steps for cls in (neuroevo.Minority, LongRunning)
    )
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
