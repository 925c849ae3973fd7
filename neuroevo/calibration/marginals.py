"""The search distribution: for each search and parameter, a piecewise constant density on the unit interval."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.space import Choice, Dimension


class Marginals(NamedTuple):
    """Piecewise constant densities, stored as their cumulative distribution at the `edges` of the pieces."""

    edges: Float[Tensor, "searches parameters edges"]
    cumulative: Float[Tensor, "searches parameters edges"]
    """The probability below each edge."""

    @classmethod
    def from_selected(
        cls, selected: Float[Tensor, "searches parameters selected"], dimensions: Sequence[Dimension], sparsity: float
    ) -> "Marginals":
        """Return the mixture of one uniform between the two neighbors of each of the ascending units `selected`.

        A component's weight is its width to the power `sparsity`. A Choice in `dimensions` gets smoothed counts.
        """
        edges = torch.constant_pad_nd(torch.constant_pad_nd(selected, (1, 0), 0.0), (0, 1), 1.0)
        gaps = (edges[..., 2:] - edges[..., :-2]).clamp(min=1e-200)
        densities = torch.constant_pad_nd(gaps.log().mul_(sparsity - 1).exp_(), (1, 1))
        masses = (densities[..., :-1] + densities[..., 1:]) * edges.diff()
        for column, dimension in enumerate(dimensions):
            if isinstance(dimension, Choice):
                # Choices have no neighbors. Sparsity flattens the counts, and a pseudocount keeps each option possible.
                bins = dimension.get_bin_edges()
                counts = torch.searchsorted(selected[:, column].contiguous(), bins.repeat(len(edges), 1)).diff()
                edges[:, column], masses[:, column] = 1, 0
                edges[:, column, : len(bins)] = bins
                masses[:, column, : len(bins) - 1] = (counts.double() + 0.5) ** (1 - sparsity)
        cumulative = torch.constant_pad_nd(masses.cumsum(2), (1, 0))
        return cls(edges, cumulative / cumulative[..., -1:])

    def compute_quantiles(
        self, probabilities: Float[Tensor, "searches parameters n"]
    ) -> Float[Tensor, "searches parameters n"]:
        """Return the unit coordinates at the cumulative `probabilities`."""
        return _interpolate_points(probabilities, self.cumulative, self.edges)

    def compute_cdf(self, points: Float[Tensor, "parameters n"]) -> Float[Tensor, "searches parameters n"]:
        """Return the probability below each of `points`."""
        return _interpolate_points(points.expand(len(self.edges), -1, -1), self.edges, self.cumulative)

    def compute_probabilities(self, column: int, bins: Float[Tensor, " edges"]) -> Float[Tensor, "searches bins"]:
        """Return the probability of parameter `column` between consecutive edges in `bins`."""
        edges, cumulative = self.edges[:, column].contiguous(), self.cumulative[:, column]
        return _interpolate_points(bins.repeat(len(edges), 1), edges, cumulative).diff().clamp(min=0)

    def compute_entropy(self, bins: Sequence[Float[Tensor, " edges"] | None]) -> Float[Tensor, "searches parameters"]:
        """Return the differential entropy in bits, or the discrete one for a parameter with edges in `bins`."""
        masses = self.cumulative.diff()
        entropy = -(masses * (masses.clamp(min=1e-200) / self.edges.diff().clamp(min=1e-200)).log2()).sum(2)
        for column, levels in enumerate(bins):
            if levels is not None:
                probabilities = self.compute_probabilities(column, levels)
                entropy[:, column] = -(probabilities * probabilities.clamp(min=1e-200).log2()).sum(1)
        return entropy


def _interpolate_points(
    points: Float[Tensor, "*batch n"], xs: Float[Tensor, "*batch knots"], ys: Float[Tensor, "*batch knots"]
) -> Float[Tensor, "*batch n"]:
    right = torch.searchsorted(xs, points.contiguous()).clamp(1, xs.shape[-1] - 1)
    start, end = xs.gather(-1, right - 1), xs.gather(-1, right)
    return ys.gather(-1, right - 1).lerp(ys.gather(-1, right), (points - start) / (end - start).clamp(min=1e-300))
