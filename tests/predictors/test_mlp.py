"""The batched MLP against torch.nn."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from neuroevo import MLP, ElFarol
from support.helpers import build_torch_network, create_step
from support.predictor_outputs import iter_member_outputs

ACTIVATIONS = st.sampled_from(["sigmoid", "tanh", "relu", "linear"])


@given(st.lists(st.integers(1, 20), max_size=3), ACTIVATIONS, ACTIVATIONS, st.integers(1, 5), st.booleans())
def test_mlp_matches_torch_nn(hidden, activation, output, memory, is_shared):
    for weights, inputs, outputs in iter_member_outputs(
        MLP(hidden=hidden, activation=activation, output=output), memory, is_shared
    ):
        network = build_torch_network(weights, [memory, *hidden, 1], activation, output)
        torch.testing.assert_close(outputs, network(inputs)[:, 0])


@given(st.lists(st.integers(1, 20), max_size=2), st.integers(1, 18), st.booleans())
def test_vector_outputs_match_torch_nn(hidden, count, is_shared):
    for weights, inputs, outputs in iter_member_outputs(MLP(hidden=hidden).with_outputs(count), 3, is_shared, 2):
        torch.testing.assert_close(outputs, build_torch_network(weights, [3, *hidden, count])(inputs))


def test_default_population_is_one_tensor():
    [shard] = ElFarol().society(create_step(3, 100))._shards
    assert shard.population.ask().shape == (3, 100, 20, 701)
