"""The baseline of the bits: the entropy of searches on white noise, simulated for each type of dimension."""

import functools
import threading

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.options import Method
from neuroevo.calibration.search import Search
from neuroevo.calibration.space import Choice, Dimension, Range
from neuroevo.core.rng import derive_key

_SEARCH_COUNT, _COPY_COUNT = 32, 6  # 192 samples put the standard error near 0.017 bit
_CACHE_LOCK = threading.Lock()


def measure_white_noise(dimension: Dimension, method: Method, iteration: int) -> Float[Tensor, " samples"]:
    """Return the entropies of `dimension` after `iteration`, in searches with `method` on a constant objective."""
    if isinstance(dimension, Choice):
        dimension = Choice(*range(len(dimension.options)))
    elif not dimension.discrete:
        dimension = Range(0, 1)
    with _CACHE_LOCK:
        search, entropies = _get_cached_search(dimension, method)
        while len(entropies) <= iteration:
            settings = search.ask()
            search.tell(settings, torch.zeros_like(settings[:, 0]))  # ranked by the random tie breakers
            entropies.append(search.compute_entropy().flatten())
    return entropies[iteration]


@functools.lru_cache(maxsize=256)
def _get_cached_search(dimension: Dimension, method: Method) -> tuple[Search, list[Tensor]]:
    keys = [derive_key("white noise", index) for index in range(_SEARCH_COUNT)]
    return Search([dimension] * _COPY_COUNT, method, keys), []
