"""Reproducible calls of users' code that draws from the global random generators."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

_LOCK = threading.RLock()


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global CPU generators of Python, NumPy and torch with `seed` (below 2**32), and restore them on exit.

    The generators are process-wide, so only one thread at a time is inside the context.
    """
    with _LOCK:
        python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
        try:
            random.seed(seed)
            np.random.seed(seed)
            torch.default_generator.manual_seed(seed)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
            torch.set_rng_state(torch_state)
