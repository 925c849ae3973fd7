"""The contract that all predictors share."""

import pytest
import torch

import neuroevo
from neuroevo import MLP, ConfigError, ElFarol, Linear, Minority, Module, RulePool, Static, Table
from support.predictor_outputs import iter_member_outputs


def build_small_network(memory):
    return torch.nn.Sequential(torch.nn.Linear(memory, 3), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.Linear(3, 1))


@pytest.mark.parametrize("game", [ElFarol, Minority])
@pytest.mark.parametrize(
    "predictor", [MLP(hidden=3), Linear(), RulePool(), Table(), Module(network=build_small_network)]
)
def test_every_predictor_passes_check_game(game, predictor):
    evolution = (
        Static(parents=3) if isinstance(predictor, RulePool) else neuroevo.SelfAdaptive(parents=3, generations=2)
    )
    assert neuroevo.check_game(game(agents=7, memory=3, predictor=predictor, evolution=evolution)) is None


@pytest.mark.parametrize("predictor", [Linear(), RulePool(), Table()])
def test_scalar_predictor_gets_weights_for_each_output(predictor):
    for weights, inputs, outputs in iter_member_outputs(predictor.with_outputs(2), 3, is_shared=False):
        expected = predictor.compute_outputs(weights.reshape(1, 1, 2, -1), inputs[None, None], 1.0)
        torch.testing.assert_close(outputs, expected[0, 0].T)


@pytest.mark.parametrize(("predictor", "limit"), [(Linear(), 10_000), (RulePool(), 2000), (Table(), 24)])
def test_memory_above_limit_is_rejected(predictor, limit):
    predictor.check_compatibility(Static(), limit)
    with pytest.raises(ConfigError, match=f"memory={limit + 1}: must be at most {limit}"):
        predictor.check_compatibility(Static(), limit + 1)
