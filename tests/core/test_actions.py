"""Discrete actions against the softmax and the argmax."""

import math

import pytest
import torch

import neuroevo
from support.helpers import assert_within_sampling_error, create_step


@pytest.mark.parametrize(
    ("scores", "temperature", "expected"),
    [
        ([0.0, 1.0, -1.0], 0.7, (torch.tensor([0.0, 1.0, -1.0]) / 0.7).softmax(0).tolist()),
        ([2.0, 1.0, 2.0], 0, [0.5, 0, 0.5]),
        ([math.nan, -3.0, -4.0], 0, [0, 1, 0]),
        ([0.0, 1.0, -math.inf], [0, 1e6] * 50, [0.25, 0.75, 0]),
    ],
)
def test_action_frequencies_match_probabilities(scores, temperature, expected):
    step = create_step(rows=50, agents=100, index=0)
    actions = neuroevo.choose_actions(torch.tensor(scores).expand(50, 100, 2, 3), step, temperature)
    for action, probability in enumerate(expected):
        assert_within_sampling_error((actions == action).float().mean((1, 2)).numpy(), probability)


def test_scalar_outputs_are_rejected():
    with pytest.raises(neuroevo.ContractError, match="Define count_outputs"):
        neuroevo.choose_actions(torch.zeros(2, 5), create_step())
