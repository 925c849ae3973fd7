"""Recorded steps, replayed by the interpreter, against eager steps."""

import itertools
import random

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import neuroevo
from neuroevo import Economy, ElFarol, Schedule, simulate
from neuroevo.runtime import step_executors
from support.games import GAMES
from support.replays import Counting, Swapping, replace_compiler


def simulate_both(game, steps=20, **options):
    """Return the replayed result, after comparing it with the eager one."""
    replayed, eager = (simulate(game, steps=steps, replicates=2, compile=flag, **options) for flag in (True, False))
    pd.testing.assert_frame_equal(replayed.steps, eager.steps, rtol=1e-3, atol=1e-5)
    return replayed


@pytest.mark.parametrize("game", [*GAMES[1:], Swapping()])
def test_replay_matches_eager_steps(game, monkeypatch):
    graphs = replace_compiler(monkeypatch)
    assert simulate_both(game, 12).manifest["executor"] == "compiled"
    assert len(graphs) == 1


def test_shards_share_their_graph(monkeypatch):
    graphs = replace_compiler(monkeypatch)
    game = ElFarol(agents=22, predictor={"hidden": 2}, evolution={"sigma": {"first": 0.1, "last": 1}})
    monkeypatch.setattr(step_executors, "CPU_BATCH_ELEMENTS", 1)
    monkeypatch.setattr("neuroevo.core.batching.CPU_BATCH_ELEMENTS", 5 * game.work() // 22)
    assert simulate_both(game, save_predictors=True).manifest["executor"] == "compiled"
    assert [graph.outputs[-1].shape[1] for graph in graphs] == [4, 2]  # five shards of 4 agents, and one of 2


SHOCK = Schedule(steps=[0, 5], values=[0.6, 0.3])


@pytest.mark.parametrize(
    ("game", "changes"),
    [
        (
            ElFarol(agents=5, predictor={"hidden": 2}),
            [{"capacity": 1.0}, {"capacity": SHOCK, "evolution.sigma": SHOCK}],
        ),
        (Economy(agents=20, warmup=1), [{"evolution.connectivity": 3}, {"vulnerability": SHOCK, "learning": 0.7}]),
    ],
)
def test_seeds_steps_and_numeric_parameters_share_one_graph(game, changes, monkeypatch):
    graphs = replace_compiler(monkeypatch)
    for seed, change in enumerate([{}, *changes]):
        assert simulate_both(game.changed(change), 12 + seed, seed=seed).manifest["executor"] == "compiled"
    assert len(graphs) == 1


def test_calibration_batches_share_one_graph(monkeypatch):
    graphs = replace_compiler(monkeypatch)
    options = {"metric": "now_mean", "iterations": 2, "repeats": 1, "check_runs": 7, "steps": 10, "workers": 1}
    replayed, eager = (
        neuroevo.calibrate_game(Swapping(), {"game.rate": (0, 1)}, compile=c, **options) for c in (True, False)
    )
    pd.testing.assert_frame_equal(replayed.evaluations, eager.evaluations)
    assert replayed.findings["check"] == eager.findings["check"]
    assert len(graphs) == 1


class Holder:
    def __init__(self, **values):
        vars(self).update(values)

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


def create_game(play, start=lambda step: {}):
    class Custom(neuroevo.Game):
        def start(self, step):
            return {"x": step.uniform("x", 4), **start(step)}

        def play(self, state, step):
            state["x"] = state["x"] + play(state, step)
            return {"x": state["x"].sum(1)}

    return Custom(agents=4)


LOG, BUFFER, COUNTER = [], torch.zeros(()), itertools.count()


def count_in_array(state, step):
    state["holder"].counts[0] += 1
    return float(state["holder"].counts[0] > 9)


def update_array(state, step):
    return torch.from_numpy(state["holder"].counts).add_(1)


def update_shared_memory(state, step):
    return state["holder"].base.add_(1) + state["holder"].view


def start_shared_memory(step):
    base = step.zeros(4)
    return {"holder": Holder(base=base, view=base[:, :1])}


def grow_tensor(state, step):
    state["log"] = torch.cat([state["log"], state["x"]], 1)
    return state["log"].mean(1, keepdim=True)


@pytest.mark.parametrize(
    ("game", "reason"),
    [
        (Counting(), r"state['count']"),
        (create_game(lambda state, step: float(step.index > 9)), "step.index"),
        (create_game(lambda state, step: float(step.clock.item() > 9)), "on the host"),
        (create_game(lambda state, step: float(step.clock.tolist() > 9)), "on the host"),
        (create_game(lambda state, step: float(np.asarray(step.clock) > 9)), "on the host"),
        (create_game(lambda state, step: 1.0 if step.clock > 9 else 0.0), "on the host"),
        (create_game(lambda state, step: float(len(state["x"][state["x"] > 9]) > 99)), "shape depends on values"),
        (create_game(count_in_array, lambda step: {"holder": Holder(counts=np.zeros(1))}), "state['holder'].counts"),
        (
            create_game(lambda s, _: s["holder"].rng.random(), lambda step: {"holder": Holder(rng=random.Random(0))}),
            "state['holder'].rng",
        ),
        (create_game(update_shared_memory, start_shared_memory), "shares its memory"),
        (create_game(grow_tensor, lambda step: {"log": step.zeros(0)}), "shape or dtype of state['log']"),
        (create_game(lambda s, _: s["offset"], lambda step: {"offset": step.rng.keys[0] % 999 / 9}), "the seed"),
        (create_game(lambda state, step: LOG.append(state["x"] + 1) or 0), "stores a tensor outside"),
        (create_game(lambda state, step: 0 * BUFFER.add_(1)), "modifies a tensor that is not in"),
        (create_game(lambda state, step: 0 * torch.tensor(next(COUNTER))), "changes outside `state`"),
        (create_game(lambda state, step: 0 * torch.rand(())), "global generator"),
        (create_game(lambda state, step: float(random.random() > 2)), "global generator"),
        (create_game(lambda state, step: float(np.random.random() > 2)), "global generator"),
        (create_game(lambda state, step: torch.tensor([step.clock >= 15, 0.0])[0]), "on the host"),
        (create_game(lambda state, step: state["x"][:, [step.clock // 15]].sin()), "on the host"),
        (create_game(update_array, lambda step: {"holder": Holder(counts=np.zeros(1, np.float32))}), "NumPy array"),
    ],
)
def test_ineligible_step_runs_eagerly_with_reason(game, reason, monkeypatch):
    graphs = replace_compiler(monkeypatch)
    result = simulate_both(game)
    assert (result.manifest["executor"], graphs) == ("eager", [])
    assert reason in result.layout["notes"][-1]


@pytest.mark.parametrize(
    "play",
    [
        lambda state, step: torch.nn.functional.instance_norm(state["x"][:, None])[:, 0] / 9,
        lambda state, step: -state["x"] / 2 if step.is_period_end(5) else 1.0,
    ],
)
def test_normalization_and_periodic_steps_are_replayed(play, monkeypatch):
    replace_compiler(monkeypatch)
    assert simulate_both(create_game(play)).manifest["executor"] == "compiled"


NAMES = st.sampled_from("abc")


@given(st.lists(st.tuples(st.sampled_from(["alias", "new", "in place", "view", "swap"]), NAMES, NAMES), max_size=5))
def test_any_assignments_give_eager_values(program):
    class Program(neuroevo.Game):
        def start(self, step):
            shared = step.uniform("shared", 2, 2)
            return {"a": shared, "b": shared, "c": step.uniform("c", 2, 2)}

        def play(self, state, step):
            for kind, target, source in program:
                if kind == "in place":
                    state[target].mul_(0.5).add_(state[source].sum(1, keepdim=True).sin())
                elif kind == "swap":
                    state[target], state[source] = state[source], state[target]
                else:
                    tensor = state[source]
                    state[target] = {"alias": tensor, "new": tensor.cos() + step.clock, "view": tensor.mT}[kind]
            return {name: state[name][:, 0] for name in "abc"}

    with pytest.MonkeyPatch.context() as monkeypatch:
        replace_compiler(monkeypatch)
        simulate_both(Program(agents=2), 12)


def test_check_game_prints_why_step_is_not_compiled(capsys):
    neuroevo.check_game(Swapping)
    assert not capsys.readouterr().out
    neuroevo.check_game(Counting)
    assert "state['count']" in capsys.readouterr().out
