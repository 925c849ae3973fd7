"""Checks of a table's design: dependence between parameters, coverage of the ranges, and complete grids."""

import math
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float64
from scipy.special import fdtrc

from neuroevo.calibration.space import Choice, Range, Space
from neuroevo.calibration.tables.layout import format_names

Units = Float64[np.ndarray, "rows parameters"]

_DEPENDENCE_LEVEL = 0.001
_MAX_INDICATORS = 8
_MAX_GAP = 1 / 3


class Dependence(NamedTuple):
    """The other parameters, most of all `partner`, explain the `share` of the variance of `parameter`."""

    parameter: str
    partner: str
    share: float


def find_dependences(space: Space, units: Units) -> list[Dependence]:
    """Return the parameters that a regression on the others predicts significantly (F test), strongest first.

    Repeated settings count once, because they are no further evidence about the design.
    """
    units = units if is_full_grid(units) else np.unique(units, axis=0)
    row_count, names = len(units), list(space)
    degree = 3 if row_count >= 12 * len(names) else 1
    blocks = [_compute_features(dimension, units[:, index], degree) for index, dimension in enumerate(space.values())]
    parameter_indices = np.repeat(np.arange(len(names)), [block.shape[1] for block in blocks])
    features = np.hstack(blocks)
    correlation = features.T @ features
    dependences = []
    for index, (name, dimension) in enumerate(space.items()):
        tested, others = np.flatnonzero(parameter_indices == index), np.flatnonzero(parameter_indices != index)
        tested = tested[:1] if dimension.ordered else tested
        residual_dof = row_count - len(others) - 1
        if not len(tested) or not len(others) or residual_dof < 2:
            continue
        cross = correlation[np.ix_(others, tested)]
        weights = np.linalg.solve(correlation[np.ix_(others, others)] + 1e-9 * np.eye(len(others)), cross)
        explained = min(float((weights * cross).sum(0).max()), 1 - 1e-12)
        statistic = explained / len(others) / ((1 - explained) / residual_dof)
        p_value = fdtrc(len(others), residual_dof, max(statistic, 0))  # the F test; scipy.stats is slow to import
        if p_value < _DEPENDENCE_LEVEL / (len(names) * len(tested)):
            partner = names[parameter_indices[others[np.abs(cross).max(1).argmax()]]]
            dependences.append(Dependence(name, partner, 1 - (1 - explained) * (row_count - 1) / residual_dof))
    return sorted(dependences, key=lambda dependence: -dependence.share)


def is_full_grid(units: Units) -> bool:
    """Return whether two or more parameters occur in every combination of their values, equally often."""
    counts = np.unique(units, axis=0, return_counts=True)[1]
    combination_count = math.prod(len(np.unique(column)) for column in units.T)
    is_design = units.shape[1] > 1 or counts[0] > 1
    return bool(is_design and len(counts) == combination_count and (counts == counts[0]).all())


def describe_gaps(space: Space, units: Units) -> list[str]:
    """Return a note for each parameter with a choice in under two rows, or a third of its range in none."""
    notes = []
    for column, (name, dimension) in zip(units.T, space.items(), strict=True):
        if isinstance(dimension, Choice):
            counts = dimension.compute_indices(torch.tensor(column)).bincount(minlength=len(dimension.options))
            if rare := [repr(option) for option, count in zip(dimension.options, counts, strict=True) if count < 2]:
                notes.append(
                    f"At most one row has {name} = {format_names(rare)}, yet every choice has the same weight in the "
                    "estimates. To exclude a choice, state the others in space."
                )
            continue
        points = np.concatenate([[0], np.sort(column), [1]])
        start = int(np.diff(points).argmax())
        low, high = dimension.values(torch.tensor(points[start : start + 2])).tolist()
        if points[start + 1] - points[start] > _MAX_GAP and high - low > _get_spacing(dimension):
            notes.append(
                f"No row has {name} between {low:.4g} and {high:.4g}, so its effect there is extrapolated. "
                "Narrow its range with space."
            )
    return notes


def _get_spacing(dimension: Range) -> float:
    return 1.5 * (dimension.step or 1) if dimension.discrete else 0


def _compute_features(
    dimension: Range | Choice, units: Float64[np.ndarray, " rows"], degree: int
) -> Float64[np.ndarray, "rows features"]:
    """Return centered features of unit norm: powers of an ordered parameter, or indicators of the commonest levels."""
    levels, counts = np.unique(units, return_counts=True)
    if dimension.ordered:
        positions = dimension.sort_units(torch.tensor(units)).numpy() if isinstance(dimension, Choice) else units
        features = (positions - positions.mean())[:, None] ** np.arange(1, min(degree, len(levels) - 1) + 1)
    else:
        commonest = levels[np.argsort(-counts, stable=True)[: min(len(levels) - 1, _MAX_INDICATORS)]]
        features = (units[:, None] == commonest).astype(float)
    features = features - features.mean(0)
    normalized: np.ndarray = features / np.linalg.norm(features, axis=0).clip(1e-300)
    return normalized
