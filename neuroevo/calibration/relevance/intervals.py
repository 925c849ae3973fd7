"""The total effects of a fitted ensemble, with intervals that include the error of the model.

A total effect is the norm of a projection of the function. So the part of the model's error that is parallel to a
parameter's fitted effect shifts the estimate, and the orthogonal part can only add to it, in quadrature. The
construction and its multipliers are heuristic, set on the tuning functions of the benchmark.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.ensemble import Ensemble
from neuroevo.calibration.relevance.sobol import compute_differences
from neuroevo.calibration.relevance.training_data import TrainingData

_MIN_DEGREES_OF_FREEDOM = 10
_MIN_Z_SCORE = 4
_REFINED_COUNT = 13


def estimate_total_effects(
    model: Ensemble, noise_variance: float, excess_variance: float
) -> tuple[Float[Tensor, "parameters 3"], float]:
    """Return the total effect of each parameter of `model` with its 95% bounds, and the cross-validated R^2.

    In the units of the model's target, `noise_variance` is the part of its variance that repeated runs show to be
    noise, and `excess_variance` is variance that was winsorized but may be signal.
    """
    weights, shares = model.weights, model.shares
    stacked, members, stacked_error = _compute_total_variances(model)
    posterior_variance, posterior_error = model.basis_model.compute_uncertainty()
    residuals = model.target - model.out_of_fold @ shares
    missed = _estimate_missed_variances(model, residuals)
    # Averaging cancels the parts on which the models disagree, and the priors shrink small effects by about their
    # posterior variance. Half of each is restored.
    fitted = ((stacked + members @ shares + posterior_variance) / 2).sqrt()
    totals = (fitted.square() + missed).sqrt()

    squares = residuals.square()
    error, row_count = float(weights @ squares), float(1 / weights.square().sum())
    variance = weights.square() @ squares + (members.sqrt() - fitted[:, None]).square() @ shares
    variance += posterior_error.square() + (0.015 * totals).square() + 0.1 * missed
    integration_error = stacked_error / (2 * fitted.clamp(min=1e-12))
    parallel = ((2 + 8 / row_count) ** 2 * variance + integration_error.square()).sqrt()

    # The error where the rows are densest bounds the noise. But a model that explains little may have missed an
    # interaction everywhere, so the larger the error that repeats do not account for, the more of it counts.
    dense_error = float(squares[weights <= weights.median()].mean())
    unexplained = max(error - noise_variance, 0)
    orthogonal = 0.5 * max(error - max(dense_error, noise_variance), 0) + excess_variance
    orthogonal += unexplained * min(unexplained / 0.8, 1) ** 2
    high = ((totals + parallel).square() + orthogonal).sqrt()
    return torch.stack([totals, (totals - parallel).clamp(min=0), high], 1), 1 - error


def estimate_noise_variance(data: TrainingData, runs: Float[Tensor, "rows repeats"]) -> float:
    """Return the noise variance of the target of `data`, from repeats in `runs` or from equal settings, or else 0.

    The target is the mean of `runs`, in which NaN is a failure. The weights are importance weights.
    """
    _, units, means, weights = data
    counts = runs.isfinite().sum(1)
    if (counts - 1).clamp(min=0).sum() >= _MIN_DEGREES_OF_FREEDOM:
        squares = (runs - runs.nanmean(1, keepdim=True)).square().nansum(1)
    else:
        _, groups, sizes = units.unique(dim=0, return_inverse=True, return_counts=True)
        if len(units) - len(sizes) < _MIN_DEGREES_OF_FREEDOM:
            return 0.0
        counts = sizes[groups]
        squares = (means - (groups.bincount(means) / sizes)[groups]).square() * counts.square()
    repeated = counts > 1
    return float(weights[repeated] @ (squares / (counts * (counts - 1)))[repeated] / weights[repeated].sum())


def _compute_total_variances(model: Ensemble) -> tuple[Tensor, Float[Tensor, "parameters models"], Tensor]:
    """Return each parameter's total variance in the stack and in each model, and the former's Monte Carlo error."""

    def estimate_variances(count: int, columns: list[int] | None) -> Tensor:
        differences = compute_differences(
            lambda units: model.predict_models(units, model.shares), len(model.bases), count, columns
        )
        stacked = (differences @ model.shares).square()
        errors = stacked.std(1) / math.sqrt(count)
        return torch.column_stack([stacked.mean(1), differences.square().mean(1), errors]) / 2

    if len(model.bases) <= _REFINED_COUNT:
        results = estimate_variances(4096 if len(model.bases) <= 6 else 2048, None)
    else:
        results = estimate_variances(256 if len(model.bases) <= 64 else 64, None)
        columns = results[:, 0].topk(_REFINED_COUNT).indices.tolist()
        results[columns] = estimate_variances(2048 if len(model.bases) <= 24 else 1024, columns)
    return results[:, 0], results[:, 1:-1], results[:, -1]


def _estimate_missed_variances(model: Ensemble, residuals: Float[Tensor, " rows"]) -> Float[Tensor, " parameters"]:
    """Return the covariance of `residuals` that are adjacent along each parameter, where it is significant.

    It is the variance of a main effect that oscillates too fast for the models.
    """
    order = model.units.argsort(dim=0, stable=True)
    scaled, roots = (residuals * model.weights.sqrt())[order], model.weights.sqrt()[order]
    products = scaled[1:] * scaled[:-1]
    is_significant = products.sum(0) > _MIN_Z_SCORE * products.norm(dim=0)
    return torch.where(is_significant, products.sum(0) / (roots[1:] * roots[:-1]).sum(0), 0)
