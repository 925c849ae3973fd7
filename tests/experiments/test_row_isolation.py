"""A study refuses code in which one setting would affect the other settings of its batch."""

import pytest
import torch

import neuroevo
from neuroevo import ContractError


class ScaledNoise(neuroevo.Evolution):
    scale: neuroevo.Positive = 0.5
    added_axes: neuroevo.Whole = 2

    def vary_offspring(self, parents, step):
        scale, weights = step.read(self.scale)[(..., *[None] * self.added_axes)], parents["weights"]
        return {"weights": weights + scale * step.normal("noise", *weights.shape[1:])}

    def select_survivors(self, loss, step):
        return loss.argsort(dim=2, stable=True)[..., : self.parents]


class Level(neuroevo.Game):
    """Its metric is `level`. With `is_mixed` it is the mean over the rows, which equal values cannot reveal."""

    level: neuroevo.Share = 0.5
    is_mixed: bool = False
    global_noise: float = 0

    def start(self, step):
        return {}

    def play(self, state, step):
        level = step.read(self.level)[:, 0] + self.global_noise * torch.rand(step.rows)
        return {"value": step.zeros() + (level.mean() if self.is_mixed else level)}


def calibrate(game, key, metric, **options):
    options |= {"iterations": 1, "repeats": 1, "check_runs": 0, "steps": 8, "workers": 1, "direction": "minimize"}
    return neuroevo.calibrate_game(game, {key: (0.1, 1)}, metric=metric, method={"pool": 10, "selected": 5}, **options)


@pytest.mark.parametrize("added_axes", [0, 1])
@pytest.mark.parametrize("size", [2, 3, 10])
def test_missing_axes_are_rejected_whichever_axis_has_the_length_of_the_batch(added_axes, size):
    evolution = ScaledNoise(parents=size, added_axes=added_axes)
    game = neuroevo.ElFarol(agents=size, transient=0, predictor={"hidden": 2}, evolution=evolution)
    with pytest.raises(ContractError, match=r"scale has a value for each row.*\[\.\.\., None\]"):
        neuroevo.check_evolution(evolution)
    with pytest.raises(ContractError, match=r"evolution\.scale has a value for each row"):
        calibrate(game, "evolution.scale", "final_error")


def test_correct_axes_are_accepted():
    game = neuroevo.ElFarol(agents=3, transient=0, predictor={"hidden": 2}, evolution=ScaledNoise(parents=3))
    neuroevo.check_game(game)
    assert not calibrate(game, "evolution.scale", "final_error").evaluations["failed"].any()


def test_game_with_a_graph_generator_is_checked_without_deadlock():
    network = neuroevo.Graph(source="gnp_random_graph", arguments={"p": 0.9})
    game = neuroevo.ElFarol(agents=5, transient=0, network=network, predictor={"hidden": 2}, evolution=ScaledNoise())
    assert not calibrate(game, "evolution.scale", "final_error").evaluations["failed"].any()


def test_mean_over_the_rows_is_rejected():
    message = r"'value' of one row depends on the other rows when game\.level"
    with pytest.raises(ContractError, match=message):
        calibrate(Level(is_mixed=True), "game.level", "value_mean")
    with pytest.raises(ContractError, match=message):
        neuroevo.estimate_sensitivity(Level(is_mixed=True), space={"game.level": (0, 1)}, steps=8)


@pytest.mark.parametrize("global_noise", [0, 0.01])
def test_isolated_rows_get_their_own_value_even_with_a_global_generator(global_noise):
    evaluations = calibrate(Level(global_noise=global_noise), "game.level", "value_mean").evaluations
    expected = pytest.approx(evaluations["game.level"].tolist(), abs=global_noise + 1e-6)
    assert evaluations["performance"].tolist() == expected
