"""Counter-based random numbers: the hash, and the independence of draws."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neuroevo.core.rng import apply_splitmix64_
from support.helpers import create_step


@given(st.integers(0, 2**64 - 1))
def test_hash_equals_splitmix64(word):
    expected = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    expected = (expected ^ expected >> 27) * 0x94D049BB133111EB % 2**64
    signed = torch.from_numpy(np.array([word], np.uint64).view(np.int64))
    assert int(apply_splitmix64_(signed)) % 2**64 == expected ^ expected >> 31


def test_seeds_rows_steps_purposes_and_repeated_calls_are_uncorrelated():
    steps = [create_step(seed=seed, index=index) for seed in (0, 1) for index in (None, 0, 1)]
    draws = torch.cat([step.uniform(purpose, 10_000) for step in steps for purpose in "aab"])
    assert (torch.corrcoef(draws) - torch.eye(len(draws))).abs().max() < 4.5 / 100


@given(st.integers(0, 200), st.integers(1, 9), st.integers(0, 6))
def test_draws_are_independent_of_batch_and_earlier_draws(index, width, first_agent):
    sequential_step = create_step(rows=5, agents=8)
    for earlier_index in range(index + 1):
        sequential_step.rng.set_step(earlier_index)
        all_draws = sequential_step.select_agents(range(8), "").uniform("x", 8, width)
    subset_draws = (
        create_step(rows=2, agents=8, index=index)
        .select_agents(range(first_agent, 8), "")
        .uniform("x", 8 - first_agent, width)
    )
    assert torch.equal(subset_draws, all_draws[:2, first_agent:])


@pytest.mark.parametrize(("rows", "count"), [(3, 400_001), (40, 30_001)])
def test_draws_in_blocks_match_unsplit_draws(rows, count, monkeypatch):
    in_blocks = create_step(rows, index=2).uniform("large", count)
    monkeypatch.setattr("neuroevo.core.rng._MAX_UNSPLIT_ELEMENTS", 2**30)
    assert torch.equal(in_blocks, create_step(rows, index=2).uniform("large", count))
