"""The dilemma against matches played one move at a time, NumPy versions and published figures."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import MLP, Complete, ConfigError, Dilemma, Graph, Group, Lattice, Recurrent, Static, Strategy, Table
from support.games import create_spatial_dilemma
from support.helpers import assert_same_mean, assert_within_sampling_error, create_step
from support.numpy_games import advance_lattice, run_dilemma, run_nowak_may

FIXED = Static(parents=1)
RULES = {
    "always_cooperate": lambda own, partner: 1,
    "always_defect": lambda own, partner: 0,
    "tit_for_tat": lambda own, partner: partner,
    "grim": lambda own, partner: own and partner,
    "win_stay_lose_shift": lambda own, partner: int(own == partner),
}


def create_opponents(rule, agents=1):
    return Group(agents=agents, predictor=Strategy(rule=rule), evolution=FIXED)


@pytest.mark.parametrize("rule", RULES)
def test_strategy_follows_its_definition(rule):
    strategy, moves = Strategy(rule=rule), [[0, 0], [0, 1], [1, 0], [1, 1]]
    weights = strategy.initialize_weights(1, 2, create_step(rows=1, agents=1))
    outputs = strategy.compute_outputs(weights, torch.tensor([[moves]]).float(), 1.0)
    assert outputs.flatten().tolist() == [RULES[rule](*last_moves) for last_moves in moves]


@settings(max_examples=25)
@given(
    predictor=st.sampled_from([Table(), MLP(hidden=2, width=4), Recurrent(hidden=2, width=2)]),
    memory=st.sampled_from([1, 2, 5]),
    rounds=st.sampled_from([1, 3]),
    network=st.sampled_from([Complete(), Lattice(), Graph(source="gnp_random_graph", arguments={"p": 0.2})]),
    self_play=st.booleans(),
    payoffs=st.lists(st.integers(-5, 5), min_size=4, max_size=4),
)
def test_payoffs_match_move_by_move_loop(predictor, memory, rounds, network, self_play, payoffs):
    fields = dict(zip(("punishment", "temptation", "sucker", "reward"), payoffs, strict=True))
    fields |= {"predictor": predictor, "memory": memory, "rounds": rounds, "network": network, "self_play": self_play}
    game, step = Dilemma(agents=9, matching="neighbors", evolution=FIXED, **fields), create_step(agents=9)
    state = game.start(step)
    [(_, weights)] = state["society"].iter_survivors()
    for index in range(2):  # the second step shows that a match starts with a new hidden state
        step.rng.set_step(index)
        metrics = game.play(state, step)

    def play_match(players):
        histories, states = [[1] * memory] * 2, [torch.zeros(1, 1, 1, 1, predictor.state_size)] * 2
        for _ in range(rounds):
            moves = []
            for side, player in enumerate(players):
                inputs = torch.tensor(histories[side][-memory:]).float().view(1, 1, 1, -1)
                output, states[side] = predictor.advance_state(weights[1:, player, None], inputs, states[side], 1.0)
                moves.append(int(output > 0.5))
            histories = [histories[0] + moves, histories[1] + moves[::-1]]
            yield moves[0], payoffs[2 * moves[0] + moves[1]]

    for agent, peers in enumerate(list(network.iter_peers(step))[1]):
        outcomes = [outcome for peer in peers + [agent] * self_play for outcome in play_match([agent, peer])]
        expected = np.mean(outcomes, 0) if outcomes else (next(play_match([agent, agent]))[0], 0)
        assert [metrics[name][1, agent].item() for name in ("cooperation", "payoff")] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("matching", "expected"), [("pairs", 9 / 7), ("groups", 9 / 7), ("round_robin", 9 / 7), ("between_groups", 0)]
)
def test_cooperators_meet_each_other_at_the_expected_rate(matching, expected):
    groups = {"kind": create_opponents("always_cooperate", 4), "harsh": create_opponents("always_defect", 4)}
    results = neuroevo.simulate(Dilemma(agents=8, rounds=2, matching=matching, groups=groups), steps=8, replicates=64)
    assert_within_sampling_error(results.results["payoff_kind_mean"], expected, error=1e-7)


@pytest.mark.parametrize("self_play", [False, True])
def test_noise_decays_cooperation_of_tit_for_tat(self_play):
    game = Dilemma(agents=10, rounds=5, noise=0.1, self_play=self_play, predictor=Strategy(), evolution=FIXED)
    expected = np.mean([(1 + 0.8**moves) / 2 for moves in range(1, 6)])  # the chance of an even number of flips
    assert_within_sampling_error(neuroevo.simulate(game, steps=8, replicates=64).results["cooperation_mean"], expected)


@pytest.mark.parametrize("temptation", [1.35, 1.85])
def test_lattice_matches_numpy_site_by_site(temptation):
    game = create_spatial_dilemma(agents=120, temptation=temptation, **{"network.width": 12})
    panel = neuroevo.simulate(game, steps=15, replicates=2, panel=True).panel
    lattices = panel["cooperation"].to_numpy().reshape(2, 15, 10, 12) > 0
    assert 0 < lattices[:, 2].mean() < 1
    for index in range(14):
        assert np.array_equal(lattices[:, index + 1], advance_lattice(lattices[:, index], temptation))


@pytest.mark.slow
@pytest.mark.parametrize(("temptation", "expected"), [(1.35, 0.858), (1.85, 0.316)])
def test_lattice_cooperation_matches_published_figures(temptation, expected):
    values = neuroevo.simulate(create_spatial_dilemma(temptation=temptation), steps=300).results["cooperation_mean"]
    assert values.mean() == pytest.approx(expected, rel=0.03)
    assert_same_mean(values, run_nowak_may(0, 8, temptation=temptation))


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{}, {"predictor": MLP(hidden=4)}], ids=["table", "mlp"])
@pytest.mark.parametrize(("rule", "best_reply"), [("tit_for_tat", 1), ("always_cooperate", 0)])
def test_learners_find_best_reply(changes, rule, best_reply):
    groups = {"learners": {}, "opponents": create_opponents(rule)}
    game = Dilemma(agents=11, matching="between_groups", groups=groups, **changes)
    cooperation = neuroevo.simulate(game, steps=1000, replicates=4).results["cooperation_learners_mean"]
    assert cooperation.mean() == pytest.approx(best_reply, abs=0.03)


@pytest.mark.slow
def test_evolution_in_pairs_matches_numpy():
    values = neuroevo.simulate(Dilemma(agents=50), steps=400, replicates=32).results["cooperation_mean"]
    assert_same_mean(values, run_dilemma(0, 32, agents=50, steps=400))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"agents": 7}, "agents=7: must be a multiple of 2"),
        ({"matching": "groups", "group_size": 3}, "agents=100: must be a multiple of 3"),
        ({"matching": "neighbors"}, "needs a network"),
        ({"matching": "between_groups"}, "at least two named groups"),
        ({"predictor": Strategy()}, "a fixed strategy cannot mutate"),
        ({"predictor": Strategy(rule="grim"), "evolution": FIXED, "memory": 1}, "grim reads its own last move"),
        ({"predictor": {"_target_": "neuroevo.Strategy", "rule": {"grim": 0.5}}}, "must total 1, not 0.5"),
        ({"predictor": {"_target_": "neuroevo.Strategy", "rule": "tft"}}, "must be one of always_cooperate"),
        ({"network": Lattice()}, "game.network=Lattice has no effect"),
        ({"group_size": 5}, "it needs game.matching=groups"),
    ],
)
def test_invalid_combination_is_rejected(fields, message):
    with pytest.raises(ConfigError, match=message):
        neuroevo.simulate(Dilemma(**fields), steps=1)
