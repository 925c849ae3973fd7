"""Separation of the failed runs and outliers that the parameters predict from those that occur at random."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis
from neuroevo.calibration.relevance.sobol import compute_differences
from neuroevo.calibration.relevance.splines import SplineModel, evaluate_terms
from neuroevo.calibration.relevance.training_data import TrainingData

_MAX_DEPTH = 5
_NEIGHBOR_COUNT = 8
_MAX_PILOT_ROWS = 2000


class ClippedTarget(NamedTuple):
    """The result of `clip_outliers`."""

    target: Float[Tensor, " rows"]
    outlier_count: int
    is_noise: bool
    """Whether the outliers are frequent enough to show that they do not depend on the parameters."""
    noise: float
    """A robust standard deviation of the residuals, or 0 if there are too few rows."""


def compute_quantile(values: Float[Tensor, " rows"], weights: Float[Tensor, " rows"], probability: float) -> float:
    """Return the quantile at `probability` of `values` with the given `weights`."""
    ordered, order = values.sort(stable=True)
    cumulative = weights[order].cumsum(0)
    return float(ordered[torch.searchsorted(cumulative, probability * cumulative[-1]).clamp(max=len(values) - 1)])


def impute_failures(
    bases: Sequence[Basis],
    units: Float[Tensor, "rows parameters"],
    runs: Float[Tensor, "rows repeats"],
    weights: Float[Tensor, " rows"],
) -> tuple[Float[Tensor, " rows"], Bool[Tensor, " rows"]]:
    """Return the mean of each row of `runs` (higher is better, NaN is a failure), and which rows were penalized.

    A failed run counts as a poor result where `units` predict failure, and is omitted elsewhere. The mean is NaN if
    no run remains. `weights` are the importance weights of the rows.
    """
    failed, means = runs.isnan(), runs.nanmean(1)
    if not failed.any():
        return means, failed.any(1)
    # The repeats of one setting may fail together, so the test counts each setting once.
    shares = failed.double().mean(1)
    penalized = _find_elevated_rows(_encode_levels(bases, units), shares, 1.5) & failed.any(1)
    valid = means.isfinite()
    low, high = (compute_quantile(means[valid], weights[valid], probability) for probability in (0.02, 0.75))
    penalty = low - ((high - low) / 2 or abs(low) or 1)
    return torch.where(penalized, runs.nan_to_num(penalty).mean(1), means), penalized


def clip_outliers(data: TrainingData) -> ClippedTarget:
    """Return the target of `data` with large residuals from a robust fit winsorized, unless its units predict them.

    The weights of `data` are importance weights, and its rows are in order of priority.
    """
    bases, units, target, weights = data
    center = compute_quantile(target, weights, 0.5)
    deviations = (target - center).abs()
    scale = compute_quantile(deviations, weights, 0.75) or float(deviations.max())
    if len(target) < 30 or not scale:
        return ClippedTarget(target, 0, False, 0.0)
    standardized = (target - center) / scale
    prediction, totals = _fit_pilot(bases, units, standardized, weights**0.25)
    residuals = standardized - prediction
    noise = 1.48 * compute_quantile(residuals.abs(), weights, 0.5)
    spread = 1.48 * scale * float(residuals.abs().median())
    signal = math.sqrt(weights @ prediction.square() / weights.sum())
    outliers = residuals.abs() > max(4.5 * noise, 0.75 * signal, 1e-6)
    if not outliers.any():
        return ClippedTarget(target, 0, False, spread)
    predictors = torch.cat([_encode_levels(bases, units), weights[:, None]], 1)
    is_signal = _find_elevated_rows(predictors, outliers.double(), 4)
    outliers &= ~is_signal & (residuals.abs() > prediction.abs())
    # A residual that is no larger than the differences among the nearest rows may be an error of the pilot model.
    scaled = _encode_levels(bases, units, (totals / totals.max().clamp(min=1e-12)).sqrt() + 0.05)
    candidates = outliers.nonzero()[:, 0]
    distances = torch.cdist(scaled[candidates], scaled)
    distances[torch.arange(len(candidates)), candidates] = math.inf
    neighbors = standardized[distances.topk(_NEIGHBOR_COUNT, largest=False).indices]
    differences = (standardized[candidates, None] - neighbors) * residuals[candidates, None].sign()
    similar_counts = (differences < 0.6 * residuals[candidates, None].abs()).sum(1)
    # Noise is as frequent where the rows are dense as where they are sparse.
    isolated = candidates[similar_counts < 2]
    dense_count = int((weights[isolated] <= weights.median()).sum())
    is_noise = dense_count >= max(3, 0.003 * len(target), 0.2 * len(isolated))
    is_signal[candidates] = similar_counts >= (5 if is_noise else 2)
    outliers &= ~is_signal
    bounds = (0.5 if is_noise else 3) * prediction.abs().clamp(min=signal)
    bounds = bounds.clamp(min=(1.75 if is_noise else 6) * noise + 1e-6)
    clipped = ~is_signal & (residuals.abs() > bounds)
    replacement = center + scale * (prediction + residuals.clamp(-bounds, bounds))
    return ClippedTarget(torch.where(clipped, replacement, target), int((clipped & outliers).sum()), is_noise, spread)


def _fit_pilot(bases: Sequence[Basis], units: Tensor, target: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Select spline terms on a compressed target, then fit them to the target itself under Huber's convex loss.

    Return the leave-one-out prediction in each row, and a rough total effect of each parameter.
    """
    low, high = (compute_quantile(target, weights, probability) for probability in (0.015, 0.985))
    compressed, rows = 2 * (target.clamp(low, high) / 2).asinh().clamp(-1.5, 1.5), slice(_MAX_PILOT_ROWS)
    data = TrainingData(bases, units, compressed, weights).select_rows(rows)
    model = SplineModel(data, min_support=min(10, len(target) // 10))
    design, prediction = evaluate_terms(model.terms, model.extend_units(units)), model.predict_units(units)
    for _ in range(20):
        errors = (target - prediction).abs()
        threshold = max(compute_quantile(errors, weights, 0.7), 1e-3)
        weighted = design * (weights * (threshold / errors).clamp(max=1))
        gram = weighted @ design.T
        gram.diagonal().mul_(1 + 1e-9).add_(1e-300)
        solution = torch.linalg.solve(gram, weighted)
        prediction = solution @ target @ design
    # Leave each row out, so that a term with a small support cannot explain one outlier.
    leverage = (solution * design).sum(0).clamp(0, 0.999)
    prediction = target - (target - prediction) / (1 - leverage)
    return prediction, compute_differences(model.predict_units, len(bases), 128).square().mean(1).sqrt()


def _encode_levels(bases: Sequence[Basis], units: Tensor, scales: Tensor | None = None) -> Float[Tensor, "n columns"]:
    scales = torch.ones(len(bases)) if scales is None else scales
    columns = [scale * basis.encode_units(column) for basis, column, scale in zip(bases, units.T, scales, strict=True)]
    return torch.cat(columns, 1)


def _find_elevated_rows(
    predictors: Float[Tensor, "rows columns"], events: Float[Tensor, " rows"], ratio: float
) -> Bool[Tensor, " rows"]:
    """Return the rows in the leaves of a classification tree whose rate of `events` is `ratio` times the lowest."""
    leaves = _split_rows(predictors, events, torch.arange(len(events)), _MAX_DEPTH)
    elevated = torch.zeros_like(events, dtype=torch.bool)
    if len(leaves) > 1:
        base = min(leaves, key=lambda rows: float(events[rows].sum() + 1) / len(rows))
        for rows in leaves:
            elevated[rows] = rows is not base and bool(events[rows].mean() > ratio * events[base].mean())
    return elevated


def _split_rows(predictors: Tensor, events: Tensor, rows: Tensor, depth: int) -> list[Tensor]:
    """Split recursively while the likelihood ratio test rejects one rate, at about 1% over all thresholds."""
    total, count = events[rows].sum(), len(rows)
    if not depth or count < 4 or not 0 < total < count:
        return [rows]

    def compute_log_likelihood(successes: Tensor, trials: Tensor | int) -> Tensor:
        rates = (successes / trials).clamp(0, 1)
        return trials * (torch.xlogy(rates, rates) + torch.xlogy(1 - rates, 1 - rates))

    values, order = predictors[rows].sort(dim=0, stable=True)
    left, sizes = events[rows][order].cumsum(0)[:-1], torch.arange(1, count)[:, None]
    gains = compute_log_likelihood(left, sizes) + compute_log_likelihood(total - left, count - sizes)
    gains = (gains - compute_log_likelihood(total, count)).masked_fill(values.diff(dim=0) == 0, 0)
    # The variance of a share of several runs is below that of one Bernoulli trial.
    rate = total / count
    dispersion = (events[rows].var(correction=0) / (rate * (1 - rate))).clamp(min=0.05)
    index, column = divmod(int(gains.argmax()), predictors.shape[1])
    if gains[index, column] <= dispersion * math.log(100 * predictors.shape[1] * math.log(count)):
        return [rows]
    parts = rows[order[: index + 1, column]], rows[order[index + 1 :, column]]
    return [leaf for part in parts for leaf in _split_rows(predictors, events, part, depth - 1)]
