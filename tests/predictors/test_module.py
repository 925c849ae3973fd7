"""Torch modules as predictors: outputs, validation and isolation from the user's objects."""

import pickle

import pytest
import torch

import neuroevo
from neuroevo import ConfigError, ElFarol, Module
from support.predictor_outputs import iter_member_outputs


def build_small_network(memory):
    return torch.nn.Sequential(torch.nn.Linear(memory, 3), torch.nn.GELU(), torch.nn.Dropout(), torch.nn.Linear(3, 1))


@pytest.mark.parametrize("network", [build_small_network, build_small_network(5), f"{__name__}.build_small_network"])
def test_module_matches_direct_call_with_same_weights(network):
    reference = build_small_network(5).eval()
    for weights, inputs, outputs in iter_member_outputs(Module(network=network), 5, is_shared=False):
        torch.nn.utils.vector_to_parameters(weights, reference.parameters())
        torch.testing.assert_close(outputs, reference(inputs)[:, 0])


def test_module_instance_is_callable_from_result():
    game = ElFarol(agents=3, predictor=Module(network=torch.nn.Linear(12, 1)))
    result = neuroevo.simulate(game, steps=2, replicates=1, save_predictors=True)
    torch.testing.assert_close(result.predictor(0, 2)([1] * 12), result.predictors[0]["weights"][0, 2, 0].sum())


def test_module_with_wrong_output_shape_is_rejected():
    with pytest.raises(ConfigError, match=r"predictor.network must map \(cases, 12\)"):
        ElFarol(predictor=Module(network=torch.nn.Linear(12, 2)))


def simulate_with_predictors(game):
    return neuroevo.simulate(game, steps=2, replicates=1, save_predictors=True)


def test_module_factory_is_called_again_for_each_run():
    def build_network(memory):
        return torch.nn.Sequential(torch.nn.Linear(memory, width, bias=False), torch.nn.Linear(width, 1, bias=False))

    width, results = 1, {}
    game = ElFarol(agents=2, memory=3, predictor=Module(network=build_network))
    for width in (2, 8, 32):
        results[width] = simulate_with_predictors(game)
    for size, result in results.items():
        first, second = result.predictors[0]["weights"][0, 1, 0].split([3 * size, size])
        torch.testing.assert_close(result.predictor(0, 1)([1, 1, 1]), second @ first.view(size, 3).sum(1))


@pytest.mark.parametrize("use_factory", [False, True])
def test_module_edited_in_place_affects_only_later_runs(use_factory):
    network = torch.nn.Sequential(torch.nn.Linear(3, 1))
    game = ElFarol(agents=2, memory=3, predictor=Module(network=(lambda memory: network) if use_factory else network))
    before = simulate_with_predictors(game)
    network.append(torch.nn.Sigmoid())
    after = simulate_with_predictors(game)
    for result, activation in ((before, torch.clone), (after, torch.sigmoid)):
        expected = activation(result.predictors[0]["weights"][0, 1, 0].sum())
        torch.testing.assert_close(result.predictor(0, 1)([1, 1, 1]), expected)
    assert not before.steps.equals(after.steps)
    assert network.training


def test_module_result_is_picklable():
    result = simulate_with_predictors(ElFarol(agents=2, memory=3, predictor=Module(network=build_small_network)))
    assert pickle.loads(pickle.dumps(result)).predictor(0, 0)([1, 2, 3]) == result.predictor(0, 0)([1, 2, 3])
