"""Importance weights, which turn an average over evaluated settings into one over the whole space."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis
from neuroevo.calibration.relevance.sobol import draw_sobol_points
from neuroevo.calibration.trace import Iteration

_MAX_COMPONENTS = 96
_MAX_REFERENCE_ROWS = 1000
_NEIGHBOR_COUNT = 25


def compute_search_weights(trace: Sequence[Iteration]) -> Float[Tensor, " rows"]:
    """Return 1 over the density of the mixture from which `trace` was drawn, for its rows by search and iteration.

    The marginals are averaged in a few bins. Their exact density has a spike at each selected setting, which would
    make the weight of a row depend on its own noise.
    """
    units = torch.cat([iteration.units for iteration in trace], 2)
    uniform_share = trace[0].units.shape[2] / units.shape[2]
    sources = trace[:-1][:: 1 + len(trace) // _MAX_COMPONENTS]
    density = torch.full_like(units[:, 0], uniform_share)
    bin_count = min(16, max(4, 60 // units.shape[1]))
    edges = torch.linspace(0, 1, bin_count + 1, dtype=torch.float64).expand(units.shape[1], -1)
    indices = (units * bin_count).long().clamp(max=bin_count - 1)
    for iteration in sources:
        heights = bin_count * iteration.marginals.compute_cdf(edges).diff().clamp(min=1e-200)
        log_density = heights.log().gather(2, indices).sum(1).clamp(max=20)
        density += (1 - uniform_share) / len(sources) * log_density.exp()
    return 1 / density.flatten()


def estimate_weights(bases: Sequence[Basis], units: Float[Tensor, "rows parameters"]) -> Float[Tensor, " rows"]:
    """Return for each row of `units` the ratio of uniform points to rows in the ball that holds its nearest rows."""
    if len(units) < 2 * _NEIGHBOR_COUNT:
        return units.new_ones(len(units))

    def encode_units(points: Tensor) -> Tensor:
        columns = [
            basis.round_units(column)[:, None] if basis.ordered else basis(column) / (12 * basis.size) ** 0.5
            for basis, column in zip(bases, points.T, strict=True)
        ]
        return torch.cat(columns, 1)

    rows, uniform = encode_units(units), encode_units(draw_sobol_points(2048, len(bases)))
    reference = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:_MAX_REFERENCE_ROWS]]
    ratios = []
    for chunk in rows.split(1024):
        distances = torch.cdist(chunk, reference)
        radii = distances.kthvalue(_NEIGHBOR_COUNT, 1, keepdim=True).values + 1e-6
        ratios.append(((torch.cdist(chunk, uniform) <= radii).sum(1).double() + 0.5) / (distances <= radii).sum(1))
    return torch.cat(ratios)
