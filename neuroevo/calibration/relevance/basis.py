"""Functions of one parameter that are orthonormal over its range, so that squared coefficients are variances."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.space import Dimension

MAX_ORDER = 10
_CONTINUOUS_BIN_COUNT = 512


class Basis:
    """The orthonormal functions of `dimension`, or contrasts between its options if they are not ordered.

    They are a line and cosines of increasing frequency, or with `polynomial` the Legendre polynomials.
    """

    def __init__(self, dimension: Dimension, *, polynomial: bool = False) -> None:
        self.dimension, self._evaluate = dimension, _evaluate_polynomials if polynomial else _evaluate_cosines
        edges = dimension.get_bin_edges()
        self._edges = torch.linspace(0, 1, _CONTINUOUS_BIN_COUNT + 1, dtype=torch.float64) if edges is None else edges
        self._is_continuous = edges is None
        self.ordered = dimension.ordered
        centers, weights = (self._edges[:-1] + self._edges[1:]) / 2, self._edges.diff().sqrt()[:, None]
        count = len(centers)
        functions = (
            self._evaluate(centers, MAX_ORDER)[:, :count] if self.ordered else centers.new_ones(count, count).tril()
        )
        self._orthonormalizer = torch.linalg.inv(torch.linalg.qr(functions * weights).R)[:, 1:]
        self._levels = functions @ self._orthonormalizer
        self.size = self._levels.shape[1]

    def __call__(self, units: Float[Tensor, " n"], orders: int = MAX_ORDER) -> Float[Tensor, "n size"]:
        """Return the functions at `units`: the first `orders` of them, or all contrasts."""
        if self._is_continuous:
            values: Tensor = self._evaluate(units, orders) @ self._orthonormalizer[: orders + 1, :orders]
            return values
        levels: Tensor = self._levels[:, :orders] if self.ordered else self._levels
        return levels.index_select(0, torch.bucketize(units.contiguous(), self._edges[1:-1], right=True))

    def round_units(self, units: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
        """Return `units` with each value of a discrete parameter moved to the center of its level."""
        if self._is_continuous:
            return units
        return self.get_grid()[torch.bucketize(units.contiguous(), self._edges[1:-1], right=True)]

    def encode_units(self, units: Float[Tensor, " n"], origin: float = 0.0) -> Float[Tensor, "n columns"]:
        """Return coordinates for distances: `units` - `origin`, or if not ordered a one-hot encoding times 1/2."""
        return units[:, None] - origin if self.ordered else (units[:, None] == self.get_grid()).double() / 2

    def get_grid(self) -> Float[Tensor, " points"]:
        """Return the centers of the levels, or 41 equidistant points of a continuous range."""
        if self._is_continuous:
            return torch.linspace(0, 1, 41, dtype=torch.float64)
        return (self._edges[:-1] + self._edges[1:]) / 2

    def get_grid_weights(self) -> Float[Tensor, " points"]:
        """Return the quadrature weights of `get_grid` under the uniform measure."""
        if self._is_continuous:
            return torch.tensor([0.5, *[1] * 39, 0.5], dtype=torch.float64) / 40
        return self._edges.diff()

    def count_leading_functions(self, count: int) -> int:
        """Return the number of functions in the first `count` orders. All contrasts of a choice have order 1."""
        return min(self.size, count if self.ordered else 8)


def _evaluate_polynomials(units: Float[Tensor, " n"], orders: int) -> Float[Tensor, "n orders+1"]:
    return torch.cos(torch.arange(orders + 1) * (2 * units[:, None] - 1).clamp(-1, 1).acos())  # Chebyshev


def _evaluate_cosines(units: Float[Tensor, " n"], orders: int) -> Float[Tensor, "n orders+1"]:
    # The first cosine is nearly the line, so it comes last: a truncated basis then keeps the curved functions.
    frequencies = torch.tensor([0, 0, *range(2, MAX_ORDER), 1], dtype=torch.float64)[: orders + 1]
    waves = torch.cos(math.pi * units[:, None] * frequencies)
    waves[:, 1] = units
    return waves
