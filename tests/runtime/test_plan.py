"""The execution plan: chunk sizes and the memory check."""

import numpy as np
import pandas as pd
import pytest

from neuroevo import Economy, ElFarol, NeuroevoError, simulate
from neuroevo.core import batching


def test_batch_size_does_not_change_results(monkeypatch):
    game = ElFarol(agents=20, capacity=list(np.linspace(0.3, 0.9, 20)), evolution={"sigma": {"first": 0.1, "last": 1}})
    expected = simulate(game, steps=15, replicates=3).steps
    monkeypatch.setattr(batching, "CPU_BATCH_ELEMENTS", 80_000)
    pd.testing.assert_frame_equal(simulate(game, steps=15, replicates=3).steps, expected)


@pytest.mark.parametrize(
    ("game", "options"),
    [(ElFarol(agents=10**8), {}), (ElFarol(), {"replicates": 10**9}), (Economy(), {"steps": 10**9})],
)
def test_oversized_job_is_refused_with_memory_estimate(game, options):
    with pytest.raises(NeuroevoError, match=r"needs about [\d,.]+ GB"):
        simulate(game, **options)
