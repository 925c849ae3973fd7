"""A linear combination of parameters along which the target steps or saturates, such as an oblique threshold."""

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.training_data import TrainingData

_MAX_COLUMNS = 4
_ITERATION_COUNT = 30


def find_ridge_direction(data: TrainingData) -> Float[Tensor, " parameters"] | None:
    """Return w of the fit a + b x + h tanh(w x + c) to `data`, scaled to an absolute sum of 1.

    The weights of `data` are the precisions of the rows. Only the ordered parameters with the steepest trends take
    part. The result is None if there are too few rows, or if w is nearly parallel to an axis.
    """
    bases, units, target, weights = data
    columns = torch.tensor([index for index, basis in enumerate(bases) if basis.ordered], dtype=torch.int64)
    if len(columns) < 2 or len(units) < 40 + 2 * len(columns):
        return None
    root_weights = (weights / weights.sum()).sqrt()
    design = torch.constant_pad_nd(units[:, columns] - 0.5, (0, 1), 1.0)
    slopes = _solve_least_squares(design * root_weights[:, None], target * root_weights, 1e-6)
    selected = slopes[:-1].abs().argsort(descending=True, stable=True)[:_MAX_COLUMNS]
    inputs = design[:, [*selected.tolist(), -1]]

    def fit_outer(inner: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        features = torch.cat([(inputs @ inner).tanh()[:, None], design], 1) * root_weights[:, None]
        outer = _solve_least_squares(features, target * root_weights, 1e-6)
        return features, outer, target * root_weights - features @ outer

    direction = 8 * slopes[selected] / slopes[selected].norm().clamp(min=1e-12)
    starts = [torch.constant_pad_nd(direction, (0, 1), offset) for offset in (-4.0, -2.0, 0.0, 2.0, 4.0)]
    inner = min(starts, key=lambda start: float(fit_outer(start)[2].norm()))
    (features, outer, residuals), damping = fit_outer(inner), 1e-4
    for _ in range(_ITERATION_COUNT):  # Levenberg-Marquardt
        slope = outer[0] * root_weights * (1 - (inputs @ inner).tanh().square())
        jacobian = torch.cat([inputs * slope[:, None], features], 1)
        step = _solve_least_squares(jacobian, residuals, damping)
        proposal = inner + step[: len(inner)]
        candidate = fit_outer(proposal)
        gain = 1 - float(candidate[2].norm() / residuals.norm().clamp(min=1e-12))
        if gain > 0:
            inner, (features, outer, residuals) = proposal, candidate
        if 0 <= gain < 1e-4:
            break
        damping = max(damping * (0.2 if gain > 0 else 6), 1e-10)
    shares = inner[:-1] / inner[:-1].abs().sum()
    return units.new_zeros(len(bases)).index_copy(0, columns[selected], shares) if shares.abs().max() < 0.9 else None


def _solve_least_squares(design: Float[Tensor, "n m"], target: Float[Tensor, " n"], damping: float) -> Tensor:
    solution: Tensor = torch.linalg.solve(design.T @ design + damping * torch.eye(design.shape[1]), design.T @ target)
    return solution
