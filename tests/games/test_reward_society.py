"""Turns, credit, selection and hidden states under realised reward."""

import importlib
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import ConfigError, ContractError, Dilemma, Oligopoly, PlusSelection, Recurrent, SocialEvolution, Static
from neuroevo.games import reward_society
from support.helpers import create_step

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


class Target(neuroevo.RewardGame):
    """Pays each agent the negative distance of its output from 2."""

    agents: neuroevo.Count = 3

    def start(self, step):
        return {"society": self.society(step)}

    def play(self, state, step):
        output = state["society"].act()
        state["society"].reward(-(output - 2).abs())
        return {"output": output}


class ForgetfulSelection(PlusSelection):
    @property
    def elite_count(self):
        return 0


def play_steps(game, steps):
    """Return the final state and the (rows, agents, steps) outputs."""
    step = create_step(agents=game.agents, total=steps)
    state, outputs = game.start(step), []
    for index in range(steps):
        step.rng.set_step(index)
        outputs.append(game.play(state, step)["output"])
    return state, torch.stack(outputs, 2)


@settings(max_examples=12)
@given(parents=st.integers(1, 3), extra=st.integers(0, 2), trial=st.integers(1, 3), has_elites=st.booleans())
def test_each_member_has_one_trial_and_the_best_survive(parents, extra, trial, has_elites):
    evolution = (PlusSelection if has_elites else ForgetfulSelection)(parents=parents, offspring=parents + extra)
    members = evolution.member_count
    state, outputs = play_steps(Target(evolution=evolution, trial=trial), 2 * members * trial)
    trials = outputs.unflatten(2, (2, members, trial))
    assert torch.equal(trials, trials[..., :1].expand_as(trials))
    generations = trials[..., 0]
    assert (generations.sort(3).values.diff(dim=3) != 0).all()
    best = generations.gather(3, (generations - 2).abs().argsort(3)[..., :parents])
    [(_, survivors)] = state["society"].iter_survivors()
    assert torch.equal(survivors.squeeze(3), best[:, :, 1])
    assert (best[:, :, 0, :, None] == generations[:, :, 1, None]).any(3).all() == has_elites


@pytest.mark.parametrize(
    "changes",
    [
        {"evolution": PlusSelection(parents=2), "retention": 0.5},
        {"evolution": ForgetfulSelection(parents=1, offspring=2), "predictor": Recurrent(hidden=2)},
        {"evolution": SocialEvolution(), "retention": 0.5},
    ],
)
def test_masked_generations_of_recorded_step_match_skipped_ones(changes, monkeypatch):
    game = Target(trial=2, **changes)
    _, expected = play_steps(game, 20)
    monkeypatch.setattr(reward_society, "is_tracing", lambda: True)
    assert torch.equal(play_steps(game, 20)[1], expected)


def test_late_reward_is_credited_to_member_that_acted():
    class Delayed(Target):
        def start(self, step):
            return super().start(step) | {"first": step.zeros(self.agents)}

        def play(self, state, step):
            output = state["society"].act()
            state["first"] = torch.where(step.clock % 3 == 0, output, state["first"])
            state["society"].reward(-(state["first"] - 2).abs() * (step.clock % 3 == 2))
            return {"output": output}

    fields = {"trial": 3, "evolution": PlusSelection(parents=2, sigma=0.5)}
    assert torch.equal(play_steps(Delayed(**fields), 60)[1], play_steps(Target(**fields), 60)[1])


def test_hidden_state_lasts_for_one_trial():
    predictor = Recurrent(hidden=3, width=2)
    state, outputs = play_steps(Target(predictor=predictor, trial=4, evolution={"parents": 1, "sigma": 0}), 12)
    [(_, weights)] = state["society"].iter_survivors()
    expected = predictor.compute_outputs(weights, torch.zeros(2, 1, 4, 1), 1.0).squeeze(2)
    assert not torch.allclose(expected[..., 0], expected[..., 1])
    assert torch.allclose(outputs, expected.repeat(1, 1, 3), atol=1e-6)


def test_record_holds_discounted_reward_of_lineage():
    class Reversal(Target):
        def play(self, state, step):
            output = state["society"].act()
            state["society"].reward(output * torch.where(step.clock < 2, 100, 0))
            return {"output": output}

    evolution = PlusSelection(parents=1, sigma=1e-3)
    state, _ = play_steps(Reversal(evolution=evolution, retention=0.5), 4)
    _, outputs = play_steps(Reversal(evolution=evolution), 2)
    record = state["society"].state_dict()["groups"][0]["members"]["record"]
    assert torch.allclose(record[0], -100 * outputs.amax(2) * 0.25)


@pytest.mark.parametrize(
    "game",
    [
        Oligopoly(evolution={"parents": 1}, retention=0.5),
        Oligopoly(
            predictor=Recurrent(hidden=2),
            trial=2,
            groups={"a": {"evolution": SocialEvolution(crossover="blend")}, "b": {}},
        ),
        Dilemma(
            agents=8,
            rounds=2,
            noise=0.2,
            self_play=True,
            matching="neighbors",
            network=neuroevo.Grown(),
            evolution=SocialEvolution(rule="best"),
        ),
    ],
)
def test_reward_game_passes_contract_and_rows_are_independent(game, capsys):
    neuroevo.check_game(game)
    assert not capsys.readouterr().out  # it would say why the step cannot be compiled
    few, many = (neuroevo.simulate(game, steps=8, replicates=count).steps for count in (2, 7))
    assert few.equals(many[:16])


@pytest.mark.parametrize("count", [0, 2])
def test_missing_or_repeated_reward_is_rejected(count):
    class Careless(Target):
        def play(self, state, step):
            output = state["society"].act()
            for _ in range(count):
                state["society"].reward(output)
            return {"output": output}

    with pytest.raises(ContractError, match="once in every step"):
        play_steps(Careless(), 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"evolution": Static()}, "evolution.parents=10: without offspring"),
        ({"evolution": {"generations": 2}}, "evolution.generations: must be 1"),
        ({"predictor": Recurrent()}, "a hidden state has no effect"),
        ({"memory": 3}, "predictor=constant has no inputs"),
    ],
)
def test_invalid_combination_is_rejected(fields, message):
    with pytest.raises(ConfigError, match=message):
        neuroevo.simulate(Oligopoly(**fields), steps=2)


@pytest.fixture
def import_example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setattr("sys.dont_write_bytecode", True)

    def import_game(module, name):
        assert len((EXAMPLES / f"{module}.py").read_text().splitlines()) <= 30
        game_class = getattr(importlib.import_module(module), name)
        neuroevo.check_game(game_class)
        return game_class

    return import_game


@pytest.mark.slow
def test_kolkata_example_beats_random_choice(import_example):
    kolkata, random_utilization = import_example("kolkata", "Kolkata"), 1 - (1 - 1 / 20) ** 20
    learned, random = (
        neuroevo.simulate(kolkata(temperature=temperature), steps=steps, replicates=4).results["utilization_mean"]
        for temperature, steps in ((0, 2000), (1000, 400))
    )
    assert learned.min() > random_utilization + 0.1
    assert random.mean() == pytest.approx(random_utilization, abs=0.01)


@pytest.mark.slow
def test_public_goods_example_needs_network_for_cooperation(import_example):
    public_goods = import_example("public_goods", "PublicGoods")
    games = (public_goods(factor=2.5), public_goods(), public_goods(network=neuroevo.Complete()))
    low, middle, mixed = (
        neuroevo.simulate(game, steps=400, replicates=2).results["contribution_mean"] for game in games
    )
    # A contributor gets back factor / 5 of what it pays, so below 5 only clusters on the lattice can survive.
    assert low.max() == mixed.max() == 0
    assert middle.min() > 0.3


@pytest.mark.slow
def test_beauty_contest_example_approaches_zero(import_example):
    steps = neuroevo.simulate(import_example("beauty_contest", "BeautyContest")(), steps=1000, replicates=2).steps
    guesses = steps.groupby("step")["guess"].mean()
    assert guesses.iloc[0] > 40
    assert guesses.iloc[-1] < 1


def test_run_continues_exactly_from_within_a_generation(no_reports):
    groups = {"private": {"evolution": neuroevo.CMAES(sigma=0.1)}, "social": {"evolution": SocialEvolution()}}
    game = Oligopoly(predictor=Recurrent(hidden=1), trial=2, transient=0, groups=groups)
    options = {"replicates": 2, "save_predictors": True, "progress": False}
    neuroevo.simulate(game, steps=27, directory="out", **options)
    continued, fresh = (neuroevo.simulate(game, steps=60, **options, **extra) for extra in ({"directory": "out"}, {}))
    assert continued.steps.equals(fresh.steps)
    for first, second in zip(continued.predictors, fresh.predictors, strict=True):
        assert torch.equal(first["weights"], second["weights"])
