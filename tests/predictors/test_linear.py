"""The linear predictor's outputs and lag mutation."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from neuroevo import Linear
from support.helpers import create_step
from support.predictor_outputs import iter_member_outputs


@given(st.integers(1, 6), st.booleans())
def test_linear_uses_only_latest_lags(memory, is_shared):
    for weights, inputs, outputs in iter_member_outputs(Linear(), memory, is_shared, scale=100):
        lags = int(weights[-1])
        assert 1 <= lags <= memory
        torch.testing.assert_close(
            outputs, (weights[-2] + inputs[:, -lags:] @ weights[memory - lags : memory]).abs() / 100
        )


def test_lags_move_by_at_most_one_and_stay_in_range():
    parents = torch.tensor([1.0, 3, 5])[:, None].expand(2, 200, 3, 7)
    offspring = torch.zeros_like(parents)
    Linear().repair_offspring(parents, offspring, 5, create_step(2, 200))
    assert [member[..., -1].unique().tolist() for member in offspring.unbind(2)] == [[1, 2], [2, 3, 4], [4, 5]]
