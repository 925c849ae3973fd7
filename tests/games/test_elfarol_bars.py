"""El Farol with several bars and with neighbours' actions as inputs, against a plain loop and its symmetries."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import MLP, ConfigError, ElFarol, Lattice, Static, simulate
from neuroevo.games.vector_history import VectorHistory
from support.helpers import assert_same_mean, build_torch_network, create_step

LATTICE = Lattice(neighborhood="von_neumann")


@pytest.mark.parametrize(
    ("capacities", "observation"),
    [
        ([0.5, 0.45, 0.55], {}),
        ([0.5], {"network": LATTICE}),
        ([0.5, 0.45], {"network": LATTICE, "neighbors": 3, "public_history": False}),
    ],
)
def test_batch_matches_per_agent_loop(capacities, observation):
    agents, bars, memory, windows, weeks = 9, len(capacities), 2, 3, 7
    fields = {"bars": capacities} if bars > 1 else {"capacity": capacities[0]}
    fields |= {"agents": agents, "memory": memory, "windows": windows, "sampling": "latest", "inputs": "shares"}
    game = ElFarol(**fields, **observation, predictor=MLP(depth=0, width=2), evolution=Static(parents=3))
    panel = simulate(game, steps=weeks, replicates=1, workers=1, panel=True)
    step, peers = create_step(1, agents), LATTICE.build_peers(agents, 0)
    state = game.start(step)
    [(_, weights)] = state["society"].iter_survivors()
    history = list(state["history"].values[0, : memory + windows].expand(-1, agents, -1) / agents)
    for week, actual in panel.steps.iterrows():
        visits, recent = torch.zeros(agents, bars), torch.stack(history[-memory - windows :])
        for agent in range(agents):
            observed = recent[:, agent, 0 if game.public_history else bars :]
            cases = torch.stack([observed[start : start + memory].flatten() for start in range(windows + 1)])
            outputs = [build_torch_network(member, [cases.shape[1], bars])(cases) for member in weights[0, agent]]
            best = min(outputs, key=lambda output: (output[:-1] - recent[memory:, agent, :bars]).square().sum())
            free_seats = torch.tensor(capacities) - best[-1]
            visits[agent, free_seats.argmax()] = float(free_seats.max() >= 0)
        shares = visits.mean(0)
        names = [f"attendance_{bar}" for bar in range(bars)] if bars > 1 else ["attendance"]
        assert actual[names].tolist() == visits.sum(0).tolist()
        payoffs = visits @ torch.where(shares > torch.tensor(capacities), -1.0, 1.0)
        assert panel.panel.query(f"step == {week}")["payoff"].tolist() == payoffs.tolist()
        seen = [visits[own[:3]].flatten() if game.neighbors else visits[own].mean(0) for own in peers]
        history.append(torch.stack([torch.cat([shares, own] if game.network else [shares]) for own in seen]))
    assert panel.steps["attendance"].nunique() > 1


@settings(max_examples=20)
@given(st.integers(1, 3), st.sampled_from([None, 1, 4]), st.integers(0, 12), st.sampled_from([1, 2]))
def test_windows_are_consecutive_steps_within_horizon(memory, horizon, steps, agents):
    step = create_step(2, 2, total=steps)
    series = torch.arange(5.0 + steps)[:, None] + 100 * torch.arange(2 * agents * 2).view(2, agents, 1, 2)
    history = VectorHistory(series[:, :, :5], memory, horizon, step)
    for index in range(steps):
        step.rng.set_step(index)
        history.append(series[:, :, 5 + index], step)
    step.rng.set_step(steps)
    offsets = history.draw_windows(6, horizon, step).view(2, 2, 7, memory + 1, 2) - series[:, :, :1, None]
    starts, present = offsets[..., :1, :1], 5 + steps - memory
    expected = (starts + torch.arange(memory + 1)[:, None]).expand_as(offsets)
    assert torch.equal(offsets[:, :, :-1], expected[:, :, :-1])
    assert torch.equal(offsets[:, :, -1, :-1], expected[:, :, -1, :-1])
    assert (starts[:, :, -1] == present).all()
    assert ((starts[:, :, :-1] < present) & (starts[:, :, :-1] >= present - (horizon or present))).all()


def test_equal_bars_are_equally_full_despite_tied_forecasts():
    game = ElFarol(agents=30, bars=2, memory=1, transient=0, predictor=neuroevo.Table(), evolution=Static(parents=2))
    results = simulate(game, steps=5, replicates=200, workers=1).results
    assert_same_mean(results["attendance_0_mean"], results["attendance_1_mean"])


@pytest.mark.slow
def test_each_bar_fills_to_its_own_capacity():
    game = ElFarol(bars=[0.1, 0.2, 0.3], memory=4, transient=150, predictor=MLP(hidden=8))
    results = simulate(game, steps=250, replicates=2, workers=1).results.mean()
    np.testing.assert_allclose([results[f"attendance_{bar}_mean"] for bar in range(3)], [10, 20, 30], atol=5)


def test_extensions_pass_check_game():
    shock, groups = {"steps": [0, 2], "values": [0.6, 0.2]}, {"a": {"memory": 1}, "b": {"predictor": neuroevo.Linear()}}
    fields = {"agents": 6, "memory": 2, "predictor": MLP(hidden=2), "groups": groups, "network": neuroevo.Grown()}
    assert neuroevo.check_game(ElFarol(**fields, bars=[shock, 0.5])) is None


def test_grown_directory_equals_one_run_and_restores_vector_predictors(tmp_path, no_reports):
    fields = {"agents": 9, "memory": 2, "bars": 2, "network": LATTICE, "transient": 0, "inputs": "shares"}
    game = ElFarol(**fields, predictor=MLP(depth=0), evolution=neuroevo.CMAES())
    options = {"replicates": 1, "workers": 1, "save_predictors": True}
    for steps in (3, 9):
        simulate(game, steps=steps, directory=tmp_path / "run", **options)
    loaded, inputs = neuroevo.load(tmp_path / "run"), torch.linspace(0, 1, 8)
    expected = simulate(game, steps=9, **options)
    np.testing.assert_allclose(loaded.steps, expected.steps, rtol=1e-6)
    network = build_torch_network(expected.predictors[0]["weights"][0, 4, 0], [8, 2])
    torch.testing.assert_close(loaded.predictor(0, 4)(inputs.tolist()), network(inputs))


def test_one_capacity_can_be_changed_by_index():
    assert ElFarol(bars=[0.1, 0.2]).changed({"game.bars.1": 0.4}).bars == (0.1, 0.4)
    with pytest.raises(ConfigError, match=r"bars\.2: the bars are numbered from 0 to 1"):
        ElFarol(bars=[0.1, 0.2]).changed({"bars.2": 0.4})


class Cautious(ElFarol):
    def decide(self, forecast, step):
        return forecast < 0.1


@pytest.mark.parametrize(
    ("game_class", "fields", "message"),
    [
        (ElFarol, {"public_history": False}, "no inputs without game.network"),
        (ElFarol, {"bars": 2, "predictor": neuroevo.RulePool(), "evolution": Static()}, "rules forecast one series"),
        (ElFarol, {"bars": [0.2, 1.5]}, "bars=1.5: must be a number from 0 to 1"),
        (ElFarol, {"bars": [0.2]}, "For one bar set game.capacity"),
        (ElFarol, {"bars": 2, "memory": 14, "predictor": neuroevo.Table()}, "memory=14 gives 28 inputs"),
        (Cautious, {"bars": 2}, "override choose_bars"),
    ],
)
def test_meaningless_combination_is_rejected(game_class, fields, message):
    with pytest.raises(ConfigError, match=message):
        game_class(**fields)
