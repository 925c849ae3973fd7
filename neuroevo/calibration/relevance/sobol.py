"""Total effects, main effects and pair interactions of a function on the unit cube, by quasi-Monte Carlo."""

import itertools
from collections.abc import Callable, Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis

Function = Callable[[Float[Tensor, "n parameters"]], Float[Tensor, "n *outputs"]]
_ROUNDING_VARIANCE = 1e-20  # of a standardized target
_MAX_PAIRED_PARAMETERS = 13
_REFINED_PAIR_COUNT = 6


def draw_sobol_points(count: int, dimension: int) -> Float[Tensor, "count dimension"]:
    """Return the first `count` points of one fixed scrambled Sobol sequence in `dimension` dimensions."""
    return torch.quasirandom.SobolEngine(dimension, scramble=True, seed=0).draw(count, dtype=torch.float64)


def compute_differences(
    function: Function, dimension: int, count: int, columns: Sequence[int] | None = None
) -> Float[Tensor, "columns count *outputs"]:
    """Return the change in `function` at `count` points when each of `columns` (by default all) is resampled.

    Half its mean square is that parameter's total variance (Jansen's estimator).
    """
    first, second = _draw_design(count, dimension)
    subsets = [(), *((column,) for column in (range(dimension) if columns is None else columns))]
    values = function(torch.cat([_swap_columns(first, second, subset) for subset in subsets]))
    values = values.view(len(subsets), count, *values.shape[1:])
    return values[1:] - values[0]


def compute_main_effect(
    function: Function, bases: Sequence[Basis], column: int
) -> Float[Tensor, "points background *outputs"]:
    """Return `function` along the grid of parameter `column`, centered, at each of several values of the others."""
    grid = bases[column].get_grid()
    count = 1 if len(bases) == 1 else 64 if len(bases) <= 10 else 32 if len(bases) <= 20 else 8
    units = draw_sobol_points(count, len(bases)).repeat(len(grid), 1, 1)
    units[:, :, column] = grid[:, None]
    values = function(units.flatten(0, 1)).unflatten(0, units.shape[:2])
    centered: Tensor = values - torch.tensordot(bases[column].get_grid_weights(), values, 1)
    return centered


def compute_interactions(function: Function, totals: Float[Tensor, " parameters"]) -> dict[tuple[int, int], float]:
    """Return the standard deviation of the pure interaction of pairs of the parameters with the largest `totals`.

    The mixed differences of a pair at two independent values of the other parameters have 4 times its variance as
    their covariance. A covariance within its Monte Carlo error of 0 is reported as 0.
    """
    columns = sorted(totals.argsort(descending=True, stable=True)[:_MAX_PAIRED_PARAMETERS].tolist())
    pairs = list(itertools.combinations(columns, 2))
    if not pairs:
        return {}
    coarse = _compute_mixed_differences(function, len(totals), pairs, 64)
    refined = sorted(pairs, key=lambda pair: -float(coarse[pair].square().mean()))[:_REFINED_PAIR_COUNT]
    fine = _compute_mixed_differences(function, len(totals), refined, 2048 if len(totals) <= 20 else 512)
    strengths = {}
    for pair, differences in (coarse | fine).items():
        products = differences.prod(0) / 4
        is_resolved = (
            products.mean() > (1 if pair in fine else 2) * products.std() / len(products) ** 0.5 + _ROUNDING_VARIANCE
        )
        strengths[pair] = min(float(products.mean().sqrt()), float(totals[list(pair)].min())) if is_resolved else 0.0
    return strengths


def _compute_mixed_differences(
    function: Function, dimension: int, pairs: Sequence[tuple[int, int]], count: int
) -> dict[tuple[int, int], Float[Tensor, "2 count"]]:
    first, second = _draw_design(count, dimension)
    base, other = torch.cat([first, second]), torch.cat([second, first])
    subsets = [(), *sorted({(column,) for pair in pairs for column in pair}), *pairs]
    results = function(torch.cat([_swap_columns(base, other, subset) for subset in subsets]))
    values = dict(zip(subsets, results.view(len(subsets), 2, count), strict=True))
    return {pair: values[()] - values[pair[:1]] - values[pair[1:]] + values[pair] for pair in pairs}


def _draw_design(count: int, dimension: int) -> tuple[Float[Tensor, "count dimension"], Tensor]:
    points = draw_sobol_points(count, 2 * dimension)
    return points[:, 0::2], points[:, 1::2]


def _swap_columns(base: Tensor, other: Tensor, columns: Sequence[int]) -> Float[Tensor, "n parameters"]:
    units = base.clone()
    units[:, list(columns)] = other[:, list(columns)]
    return units
