"""The distributions and bounds of a Step's random draws."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from neuroevo import ContractError
from neuroevo.core.rng import as_integer
from support.helpers import create_step


def test_draw_distributions():
    step = create_step(rows=4, index=3)
    assert stats.kstest(step.uniform("a", 20_000).flatten(), "uniform").pvalue > 0.001
    assert stats.kstest(step.normal("b", 20_000).flatten(), "norm").pvalue > 0.001
    assert stats.chisquare(step.integers("c", 7, 20_000).flatten().bincount()).pvalue > 0.001
    assert stats.chisquare(step.draw_bits("d", 3, 20_000).flatten().bincount()).pvalue > 0.001


@pytest.mark.parametrize("below", [2**24 + 1, 3 * 2**29, 2**31, 2**32, 10**10, 3 * 2**61, 2**63])
def test_large_bounds_are_uniform_in_high_and_low_digits(below):
    draws = create_step(rows=1).integers("x", below, 20_000)[0].tolist()
    assert min(draws) >= 0 and max(draws) < below
    assert stats.chisquare(np.bincount([draw * 8 // below for draw in draws], minlength=8)).pvalue > 0.001
    assert stats.chisquare(np.bincount([draw % 12 for draw in draws], minlength=12)).pvalue > 0.001


@given(st.integers(2**31 + 1, 2**63))
def test_wide_draws_equal_exact_integer_arithmetic(below):
    digits = create_step(rows=1).draw_values("x/wide", (4, 3), as_integer)[0].tolist()
    fractions = [sum(digit % 2**30 << 30 * index for index, digit in enumerate(row)) for row in digits]
    assert create_step(rows=1).integers("x", below, 4)[0].tolist() == [value * below >> 90 for value in fractions]


def test_tensor_bounds_and_bits_agree_with_integer_bounds():
    bounds = [7, 10**10]
    draws = create_step().integers("x", torch.tensor(bounds)[:, None], 5)
    assert all(torch.equal(draws[row], create_step().integers("x", bounds[row], 5)[row]) for row in range(2))
    assert torch.equal(create_step().draw_bits("x", 63, 5), create_step().integers("x", 2**63, 5))


@pytest.mark.parametrize(
    ("method", "bound"), [("integers", 0), ("integers", 2**63 + 1), ("integers", 2.5), ("draw_bits", 64)]
)
def test_invalid_bounds_raise_contract_error(method, bound):
    with pytest.raises(ContractError, match="must be an integer from"):
        getattr(create_step(), method)("x", bound, 3)
