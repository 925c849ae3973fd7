"""The CRE search (Nannen and Eiben, section 4), in the unit cube, for a batch of independent searches."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.marginals import Marginals
from neuroevo.calibration.options import Method
from neuroevo.calibration.space import Dimension
from neuroevo.core.rng import CounterRNG, as_uniform

Units = Float[Tensor, "searches parameters settings"]


class Search:
    """One search over `dimensions` for each of the random `keys`, with the constants in `method`.

    Iteration 0 draws the whole pool uniformly. Each later one replaces its oldest settings.
    """

    def __init__(self, dimensions: Sequence[Dimension], method: Method, keys: list[int]) -> None:
        self.dimensions, self.method = dimensions, method
        self.iteration = 0
        self._bin_edges = [dimension.get_bin_edges() for dimension in dimensions]
        self._rng = CounterRNG(keys, torch.device("cpu"))
        self._pool: Units = torch.empty(len(keys), len(dimensions), 0, dtype=torch.float64)
        self._performance = self._tie_breakers = self._pool[:, 0]
        self.selected: Units = self._pool
        endpoints = torch.tensor([0, 1], dtype=torch.float64).repeat(len(keys), len(dimensions), 1)
        self.marginals = Marginals(endpoints, endpoints)

    def ask(self) -> Units:
        """Return the units of this iteration's settings, with each parameter drawn independently."""
        count = self.method.replaced if self.iteration else self.method.pool
        return self.marginals.compute_quantiles(self.draw_uniform("settings", len(self.dimensions), count))

    def tell(self, settings: Units, performance: Float[Tensor, "searches settings"]) -> None:
        """Add `settings` to the pool and refit the marginals. Higher `performance` is better; non-finite ranks last."""
        size, performance = self.method.pool, performance.nan_to_num(-math.inf, -math.inf, -math.inf)
        self._pool = torch.cat([self._pool, settings], 2)[..., -size:]
        self._performance = torch.cat([self._performance, performance], 1)[:, -size:]
        # A setting keeps its tie breaker, so that a constant objective is equivalent to white noise.
        self._tie_breakers = torch.cat([self._tie_breakers, self.draw_uniform("ties", settings.shape[2])], 1)[:, -size:]
        shuffled = self._tie_breakers.argsort(dim=1, stable=True)
        ranked = shuffled.gather(1, self._performance.gather(1, shuffled).argsort(dim=1, descending=True, stable=True))
        best = ranked[:, None, : self.method.selected].expand(-1, len(self.dimensions), -1)
        self.selected = self._pool.gather(2, best).sort(2).values
        self.marginals = Marginals.from_selected(self.selected, self.dimensions, self.method.sparsity)
        self.iteration += 1

    def compute_entropy(self) -> Float[Tensor, "searches parameters"]:
        """Return the entropy of each current marginal in bits."""
        return self.marginals.compute_entropy(self._bin_edges)

    def draw_uniform(self, purpose: str, *shape: int) -> Float[Tensor, "searches ..."]:
        """Return uniform draws of `shape` for each search, keyed by the iteration and `purpose`."""
        self._rng.set_step(self.iteration)
        return self._rng.draw_values(purpose, shape, as_uniform).double()
