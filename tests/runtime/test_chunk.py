"""A chunk resumes exactly from any step."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo.runtime import chunk
from neuroevo.runtime.options import RunOptions


@settings(max_examples=10)
@given(st.integers(1, 29))
def test_checkpoint_inside_block_resumes_bit_for_bit(stop):
    def create_chunk():
        game = neuroevo.Economy(agents=5, warmup=1)
        return chunk.Chunk(game, [1, 2], 30, torch.device("cpu"), RunOptions(panel=True), max_block_steps=8)

    uninterrupted, first, second = create_chunk(), create_chunk(), create_chunk()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunk, "_SLICE_SECONDS", -1)
        for _ in range(stop):
            first.run_slice()
    assert first.metrics.completed_steps == stop
    second.load_state_dict(first.state_dict())
    for current_chunk in (uninterrupted, second):
        while not current_chunk.is_finished:
            current_chunk.run_slice()
    for table in ("series", "agent_sums", "panel", "results"):
        torch.testing.assert_close(second.metrics.data[table], uninterrupted.metrics.data[table], rtol=0, atol=0)
