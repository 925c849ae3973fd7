"""The mixture of the calibrations of several searches and iterations: its quartiles and its modes."""

import math
from collections.abc import Sequence

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.marginals import Marginals
from neuroevo.calibration.relevance.ensemble import Ensemble
from neuroevo.calibration.space import Choice, Space
from neuroevo.calibration.trace import Iteration

_BIN_COUNT = 40
_MIN_MODE_PROBABILITY = 0.1


def concatenate_marginals(iterations: Sequence[Iteration]) -> Marginals:
    """Return the marginals of all searches and `iterations`, concatenated along the axis of searches."""
    return Marginals(*map(torch.cat, zip(*(iteration.marginals for iteration in iterations), strict=True)))


def compute_pooled_quartiles(space: Space, marginals: Marginals) -> Float[Tensor, "parameters 3"]:
    """Return the quartiles and median of the mixture of `marginals` in the values of `space`, NaN for a choice."""
    probabilities = marginals.edges.new_tensor([0.25, 0.5, 0.75])
    units = marginals.edges.new_full((len(space), 3), 0.5)
    for exponent in range(2, 50):  # bisection
        units += torch.where(marginals.compute_cdf(units).mean(0) < probabilities, 1, -1) * 0.5**exponent
    for row, dimension in zip(units, space.values(), strict=True):
        row[:] = math.nan if isinstance(dimension, Choice) else dimension.values(row)
    return units


def describe_modes(space: Space, marginals: Marginals, model: Ensemble, relevance: pd.DataFrame) -> list[str]:
    """Return a note for each parameter of `space` whose mixture of `marginals` has separate modes.

    Drift also splits a calibration. So the parameter must be `relevant` in the table `relevance`, and `model` must
    predict a loss when the best settings of either mode are moved to the gap between them.
    """
    edges = torch.linspace(0, 1, _BIN_COUNT + 1, dtype=torch.float64)
    cumulative, centers = marginals.compute_cdf(edges.expand(len(space), -1)).mean(0), (edges[:-1] + edges[1:]) / 2
    predicted, notes = model.out_of_fold @ model.shares, []
    tolerance = 0.15 * float((model.weights @ (predicted - model.weights @ predicted).square()).sqrt())
    for column, (name, dimension) in enumerate(space.items()):
        if isinstance(dimension, Choice) or not relevance.at[name, "relevant"]:
            continue
        density = torch.constant_pad_nd(cumulative[column].diff(), (1, 1), math.nan).unfold(0, 3, 1).nanmean(1)
        peaks = torch.minimum(density.cummax(0).values, density.flip(0).cummax(0).values.flip(0))
        below = cumulative[column, 1:]
        is_gap = (density < 0.3 * peaks) & (torch.minimum(below, 1 - below) > _MIN_MODE_PROBABILITY)
        if not is_gap.any():
            continue
        gap = int(torch.where(is_gap, density / peaks, 1).argmin())
        losses = []
        for side in (model.units[:, column] < centers[gap], model.units[:, column] > centers[gap]):
            units = model.units[side][predicted[side].argsort(descending=True, stable=True)[:20]]
            moved = units.index_fill(1, torch.tensor([column]), float(centers[gap]))
            if len(units):
                change = model.predict_models(units, model.shares) - model.predict_models(moved, model.shares)
                losses.append(float((change @ model.shares).median()))
        if len(losses) == 2 and min(losses) > tolerance:
            first, second = dimension.values(centers[[int(density[:gap].argmax()), gap + int(density[gap:].argmax())]])
            notes.append(
                f"{name} has at least two modes, near {first:.3g} and {second:.3g}. Its quartiles and median may lie "
                "between them; the recommended setting is on one of them."
            )
    return notes
