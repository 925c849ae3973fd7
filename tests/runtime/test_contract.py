"""`check_game` accepts valid games and names the rule that an invalid one breaks."""

import re
import runpy
from pathlib import Path

import pytest
import torch

import neuroevo
from neuroevo import ContractError, check_game
from support.games import GAMES

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/examples/cournot.py"
Cournot = runpy.run_path(str(TUTORIAL))["Cournot"]


@pytest.mark.parametrize(("firms", "cost"), [(4, 0.1), (2, 0.4), (8, 0.0)])
def test_tutorial_converges_to_nash_quantity(firms, cost):
    quantity = neuroevo.simulate(Cournot(agents=firms, cost=cost)).results["quantity_mean"].mean()
    assert quantity == pytest.approx((1 - cost) / (firms + 1), rel=0.05)


def test_tutorial_uses_public_api_and_passes_check_game():
    text = TUTORIAL.read_text()
    assert len(text.splitlines()) <= 40
    assert set(re.findall(r"neuroevo\.(\w+)", text)) <= set(neuroevo.__all__)
    assert text in (ROOT / "docs/your-own-game.md").read_text()
    check_game(Cournot)


class RandomWalk(neuroevo.Game):
    step_size: neuroevo.Positive = 1.0

    def start(self, step):
        return {"position": step.zeros(self.agents)}

    def play(self, state, step):
        state["position"] += step.read(self.step_size) * step.normal("move", self.agents)
        return {"position": state["position"]}


COUNTERS = {}


def play_with_global_counter(self, state, step):
    COUNTERS[id(step)] = COUNTERS[id(step)] + 1 if step.index and id(step) in COUNTERS else 0
    COUNTERS[step] = None  # keeps the id from being reused
    return {"count": step.zeros() + COUNTERS[id(step)]}


@pytest.mark.parametrize(
    ("method", "body", "message"),
    [
        (
            "play",
            lambda self, state, step: {"x": state["position"].T},
            r"'x' must have shape \(rows=3,\) or .* not \(100, 3\)",
        ),
        ("play", lambda self, state, step: {"x": 1.0}, "not a float"),
        ("play", lambda self, state, step: None, "play must return a dict"),
        ("play", lambda self, state, step: {"step": step.zeros()}, "'step' is reserved"),
        ("play", lambda self, state, step: {"x": torch.rand(step.rows)}, "draw random numbers from `step`"),
        ("play", lambda self, state, step: {"x": step.zeros() + step.uniform("x").mean()}, "rows must not mix"),
        ("play", lambda self, state, step: {"x": step.zeros() + self.step_size}, "step_size has a value for each row"),
        ("play", lambda self, state, step: {"x": step.zeros() + state["position"].max().item()}, "cannot run on a GPU"),
        ("play", lambda self, state, step: {"x": step.zeros().log()}, "'x' is not finite"),
        ("play", play_with_global_counter, "keep all that changes in `state`"),
        ("start", lambda self, step: {"position": [1]}, r"state\['position'\] is a list"),
        ("results", lambda self, series: {"x": series["position"]}, r"result 'x' must have shape \(rows=3,\)"),
    ],
)
def test_check_game_names_violation(method, body, message):
    with pytest.raises(ContractError, match=message):
        check_game(type("Faulty", (RandomWalk,), {method: body, "__module__": __name__}))


def test_check_game_names_missing_methods():
    class Empty(neuroevo.Game): ...

    with pytest.raises(ContractError, match="must define play and start"):
        check_game(Empty)


def test_recorded_metric_ignores_later_in_place_update():
    panel = neuroevo.simulate(RandomWalk(agents=2000), steps=9, replicates=1, panel=True).panel
    assert panel.groupby("step")["position"].var().tolist() == pytest.approx(range(1, 10), rel=0.15)


@pytest.mark.parametrize("game", GAMES)
def test_built_in_games_pass_check_game(game):
    """This includes steps on the meta device, which fail on any read by the host."""
    assert neuroevo.check_game(game) is None
