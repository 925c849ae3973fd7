"""The record of one iteration of a calibration, and the stopping and tradeoff rules on a list of records."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.marginals import Marginals
from neuroevo.calibration.options import CalibrationOptions
from neuroevo.calibration.search import Search, Units
from neuroevo.calibration.white_noise import measure_white_noise

PERCENTILES = ("p10", "q25", "median", "q75", "p90")
_MIN_GAIN_SHARE = 0.95
_NEGLIGIBLE_GAIN = 0.01  # as a fraction of the total gain


@dataclass(frozen=True)
class Iteration:
    """The settings and results of one iteration, and statistics of the search distribution after it."""

    units: Units
    runs: Float[Tensor, "searches settings repeats"]
    performance: Float[Tensor, "searches settings"]
    """NaN where a run failed."""
    bits: Float[Tensor, "searches parameters"]
    noise_bits: Float[Tensor, "parameters samples"]
    """The bits of reference searches on white noise."""
    percentiles: Float[Tensor, "searches parameters 5"]
    """The calibration's quartiles and median, between the deciles of the selected settings as the paper draws them."""
    marginals: Marginals
    """The distribution from which the next iteration is drawn."""

    @classmethod
    def from_search(cls, search: Search, units: Units, runs: Tensor, performance: Tensor) -> "Iteration":
        """Return the record of `search` after its `tell`. The other arguments are the fields of the same name."""
        index = search.iteration - 1
        noise = torch.stack([measure_white_noise(dimension, search.method, index) for dimension in search.dimensions])
        baseline = noise.mean(1)
        probabilities = units.new_tensor([0.25, 0.5, 0.75]).expand(*units.shape[:2], -1)
        decile_index = search.selected.shape[2] // 10
        low, high = search.selected[..., decile_index, None], search.selected[..., -1 - decile_index, None]
        percentiles = torch.cat([low, search.marginals.compute_quantiles(probabilities), high], 2)
        bits = baseline - search.compute_entropy()
        return cls(units, runs, performance, bits, baseline[:, None] - noise, percentiles, search.marginals)


def has_converged(trace: Sequence[Iteration], options: CalibrationOptions) -> bool:
    """Return whether the last `options.patience` iterations of `trace` gained negligibly on as many before them."""
    window = options.patience
    if window is None or len(trace) <= 2 * window:
        return False
    sign = 1 if options.direction == "maximize" else -1
    first, before, latest = (
        _collect_successes(part) * sign for part in (trace[:1], trace[-2 * window : -window], trace[-window:])
    )
    return bool(latest.mean() - before.mean() <= _NEGLIGIBLE_GAIN * (latest.mean() - first.mean()).abs())


def find_best_tradeoff(performance: Float[Tensor, " iterations"], complexity: Float[Tensor, " iterations"]) -> int:
    """Return the iteration of least smoothed `complexity` among those with 95% of the gain in `performance`."""

    def normalize_curve(curve: Tensor) -> Tensor:
        smooth = torch.constant_pad_nd(curve, (5, 5), torch.nan).unfold(0, 11, 1).nanmean(1)
        smooth = smooth - smooth.nan_to_num(torch.inf).min()
        return (smooth / smooth.nan_to_num(0).max()).nan_to_num(0)

    return int(normalize_curve(complexity).masked_fill(normalize_curve(performance) < _MIN_GAIN_SHARE, 2).argmin())


def _collect_successes(iterations: Sequence[Iteration]) -> Float[Tensor, " settings"]:
    performance = torch.cat([entry.performance.flatten() for entry in iterations])
    return performance[performance.isfinite()]
