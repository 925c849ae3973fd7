"""Gaussian process regression with a Matérn 5/2 kernel and one length scale for each input."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.splines import SplineModel
from neuroevo.calibration.relevance.training_data import TrainingData

_MAX_ROWS = 1000
_TUNING_ROWS = 200
_REFINING_ROWS = 750
_FACTOR_COUNT = 6
_MIN_NUGGET = 1e-6  # noise variance over signal variance
_CHUNK_ROWS = 256


class GaussianProcess:
    """Fit `data`, whose rows are in order of priority. Its weights are not used.

    The inputs are the parameters and the main factors of `spline`, with which the kernel can
    represent a discontinuity. The hyperparameters maximize the likelihood of the first 200 rows, and then,
    if `refine`, of the first 750.
    """

    def __init__(self, data: TrainingData, spline: SplineModel, *, refine: bool) -> None:
        bases, units, target, _ = data
        self._bases, self._spline, self._factors = bases, spline, spline.get_nonlinear_factors(_FACTOR_COUNT)
        sizes = [1 if basis.ordered else basis.size + 1 for basis in bases] + [1] * len(self._factors)
        self._groups = torch.repeat_interleave(torch.tensor(sizes))
        inputs, target = self._encode_units(units[:_MAX_ROWS]), target[:_MAX_ROWS]
        self._offset = float(target[:_TUNING_ROWS].mean())
        target = target - self._offset
        initial = [math.log(3 / math.sqrt(len(bases)))] * len(bases) + [-1.5] * len(self._factors) + [-3]
        rows = slice(_TUNING_ROWS)
        hyperparameters = self._fit_hyperparameters(inputs[rows], target[rows], inputs.new_tensor(initial), 20)
        if refine and len(target) > _TUNING_ROWS:
            # A weak input that the first rows switched off has no gradient left, so it starts from a small scale.
            hyperparameters[: len(bases)].clamp_(min=-2)
            rows = slice(_REFINING_ROWS)
            hyperparameters = self._fit_hyperparameters(inputs[rows], target[rows], hyperparameters, 12)
        self._scales = hyperparameters[self._groups].exp()
        self._inputs = inputs * self._scales
        kernel = compute_kernel(self._inputs, self._inputs)
        kernel.diagonal().add_(hyperparameters[-1].exp())
        self._coefficients = torch.cholesky_solve(target[:, None], torch.linalg.cholesky(kernel))[:, 0]

    def predict_units(self, units: Float[Tensor, "n parameters"]) -> Float[Tensor, " n"]:
        """Return the posterior mean in each row of `units`."""
        # float32 is twice as fast, but its rounding error grows with the coefficients.
        dtype = torch.float32 if self._coefficients.norm() < 3000 else torch.float64
        inputs, coefficients = self._inputs.to(dtype), self._coefficients.to(dtype)
        chunks = (self._encode_units(units) * self._scales).to(dtype).split(_CHUNK_ROWS)
        return self._offset + torch.cat([compute_kernel(chunk, inputs) @ coefficients for chunk in chunks]).double()

    def _encode_units(self, units: Float[Tensor, "n parameters"]) -> Float[Tensor, "n inputs"]:
        columns = [basis.encode_units(column, 0.5) for basis, column in zip(self._bases, units.T, strict=True)]
        units = self._spline.extend_units(units)
        for factor in self._factors:
            extent = max(1 - factor.knot if factor.side > 0 else factor.knot, 0.05) if factor.kind == "hinge" else 1
            columns.append(factor.evaluate_units(units)[:, None] / extent)
        return torch.cat(columns, 1)

    def _fit_hyperparameters(
        self, inputs: Float[Tensor, "n inputs"], target: Float[Tensor, " n"], values: Tensor, step_count: int
    ) -> Tensor:
        """Improve the log inverse length scales and log nugget `values` by Rprop on the profile likelihood."""
        steps, previous = torch.full_like(values, 0.3), torch.zeros_like(values)
        steps[-1] = 0.6
        for _ in range(step_count):
            scaled, nugget = inputs * values[self._groups].exp(), values[-1].exp()
            distances = compute_distances(scaled, scaled)
            decay = (-distances).exp_()
            slope = (distances + 1).mul_(decay)
            kernel = torch.addcmul(slope, distances.square_(), decay, value=1 / 3)
            kernel.diagonal().add_(nugget)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
            coefficients = inverse @ target
            variance = max(float(coefficients @ target) / len(target), 1e-12)
            sensitivity = inverse.addr_(coefficients, coefficients, beta=-1, alpha=1 / variance)
            gradient = torch.zeros_like(values)
            gradient[-1] = nugget * sensitivity.trace() / 2
            slope *= sensitivity
            gradient.index_add_(
                0, self._groups, ((slope @ scaled) * scaled).sum(0) - slope.sum(1) @ scaled.square(), alpha=1 / 3
            )
            # An exponential prior on each inverse length scale switches off inputs without evidence.
            gradient[:-1] -= 0.5 * values[:-1].exp()
            agreement = gradient * previous
            steps = (steps * torch.where(agreement > 0, 1.3, torch.where(agreement < 0, 0.5, 1))).clamp(max=1)
            previous = gradient.masked_fill(agreement < 0, 0)
            values = values + steps * gradient.sign()
            values[:-1].clamp_(-8, 4)
            values[-1].clamp_(math.log(_MIN_NUGGET), 5)
        return values


def compute_distances(first: Float[Tensor, "n inputs"], second: Float[Tensor, "m inputs"]) -> Float[Tensor, "n m"]:
    """Return the Euclidean distance of each row of `first` from each row of `second`."""
    squares = torch.addmm(second.square().sum(1), first, second.T, alpha=-2).add_(first.square().sum(1, keepdim=True))
    return squares.clamp_(min=1e-30).sqrt_()


def compute_kernel(first: Float[Tensor, "n inputs"], second: Float[Tensor, "m inputs"]) -> Float[Tensor, "n m"]:
    """Return the Matérn 5/2 kernel of each row of `first` with each row of `second`."""
    distances = compute_distances(first, second).clamp_(max=60)
    return torch.addcmul(distances, distances, distances, value=1 / 3).add_(1).mul_(distances.neg_().exp_())
