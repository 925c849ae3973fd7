"""Members of `Populations` run as networks."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neuroevo import CMAES, MLP, BoundPredictor, Linear, NeuroevoError, Recurrent
from support.helpers import build_torch_network, create_step


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(1, 3), st.booleans()), max_size=3), st.sampled_from([None, 2]))
def test_any_batch_matches_torch_nn(axes, outputs):
    network, step = BoundPredictor(MLP(hidden=3), 4, outputs), create_step(1)
    batch = [size for size, _ in axes]
    weights = step.normal("weights", *batch, network.weight_count)[0]
    inputs = step.normal("inputs", *(1 if is_shared else size for size, is_shared in axes), 5, 4)[0]
    actual = network(weights, inputs)
    for index in np.ndindex(*batch):
        expected = build_torch_network(weights[index], [4, 3, outputs or 1])(inputs.expand(*batch, 5, 4)[index])
        torch.testing.assert_close(actual[index], expected if outputs else expected[:, 0])


def test_stepwise_state_equals_sequence():
    network = BoundPredictor(Recurrent(hidden=3), 2)
    members, sequence = network.create_populations(2).ask(), create_step(1).normal("inputs", 4, 2)[0]
    state, outputs = None, []
    for inputs in sequence.split(1):
        output, state = network.advance_state(members, inputs, state)
        outputs.append(output)
    torch.testing.assert_close(torch.cat(outputs, 2), network(members, sequence))


def test_populations_keep_integer_weights_and_fit_a_line():
    network, inputs = BoundPredictor(Linear(absolute=False), 2), create_step(1).normal("inputs", 8, 2)[0]
    populations, targets = network.create_populations(3, CMAES(offspring=16)), 0.5 - inputs[:, 1]
    for _ in range(60):
        populations.tell((network(populations.ask(), inputs) - targets).square().sum(2))
    assert set(populations.ask()[..., -1].flatten().tolist()) == {1, 2}
    torch.testing.assert_close(network(populations.best, inputs), targets.expand(3, -1), rtol=0, atol=0.01)


@pytest.mark.parametrize(
    ("weights", "inputs", "message"),
    [((2, 3), (5, 4), r"weights must have shape \(..., 5\)"), ((2, 2, 5), (2, 1, 4), "2 or 1, 2 or 1, cases, 4")],
)
def test_ambiguous_shapes_are_rejected(weights, inputs, message):
    with pytest.raises(NeuroevoError, match=message):
        BoundPredictor(MLP(depth=0), 4)(torch.zeros(weights), torch.zeros(inputs))
