"""A cross-validated stack of five regression models.

In the order of the axis `models`: cosine series, product model, adaptive splines, Gaussian process and polynomials.
"""

import functools
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis
from neuroevo.calibration.relevance.gaussian_process import GaussianProcess
from neuroevo.calibration.relevance.product_model import ProductModel
from neuroevo.calibration.relevance.splines import SplineModel
from neuroevo.calibration.relevance.surrogate import BasisModel
from neuroevo.calibration.relevance.training_data import TrainingData

MODEL_COUNT = 5
_MAX_FOLD_ROWS = 1600
_MAX_SPLINE_ROWS = 2000
_MAX_CELLS = 150_000  # rows times parameters
_MIN_SHARE = 0.06
_MODEL_VARIANCE = 0.01
_CHUNK_ROWS = 8192


class Ensemble:
    """Fit and cross-validate the models on `data`, whose target has a variance of about 1.

    Its weights are importance weights towards the uniform measure. The rows are in order of priority, because
    the costly models use only the first ones. Each fold selects its own terms and hyperparameters. `noise` is a
    rough standard deviation of the noise.
    """

    def __init__(self, data: TrainingData, noise: float) -> None:
        bases, units, target, weights = data
        self.bases, self.units, self.target, self.weights = bases, units, target, weights / weights.sum()
        self._polynomials = [Basis(basis.dimension, polynomial=True) for basis in bases]
        # The product model extrapolates a multiplicative tail correctly, so its bounds are wider.
        margins = (target.max() - target.min()) * target.new_tensor([0.5, 3, 0.5, 1, 0.5])
        self._low, self._high = target.min() - margins, target.max() + margins
        # Rows that lie close together share the model's error, so they count less unless the noise dominates it.
        variances = noise**2 + _MODEL_VARIANCE * (weights.max() / weights).sqrt().clamp(max=20)
        self._precisions = variances.min() / variances
        self.out_of_fold = target.new_zeros(len(target), MODEL_COUNT)
        """The out-of-fold prediction of each model."""
        self._splines: list[SplineModel] = []
        fold_count = min(len(target), 3 if len(bases) > 20 or len(target) > 2400 else 5)
        for fold in range(fold_count):
            held_out = torch.arange(len(target)) % fold_count == fold
            self._fit_models((~held_out).nonzero()[:_MAX_FOLD_ROWS, 0], (fold + 0.5) / fold_count)
            self._splines.append(self._spline)
            self.out_of_fold[held_out] = self._predict_chunk(units[held_out], [self._spline], [True] * MODEL_COUNT)
        # Tempered weights give the comparison of the models more effective rows where the noise is large.
        self.shares = self.compute_shares(self.weights ** max(1 - noise**2, 0.3))
        """The weight of each model in the stack."""
        rows = torch.arange(min(len(target), max(_MAX_SPLINE_ROWS, _MAX_CELLS // len(bases))))
        self._fit_models(rows, 0.4, refine=bool(self.shares[3] > 0.2))
        self._splines.append(self._spline)

    def compute_shares(self, weights: Float[Tensor, " rows"]) -> Float[Tensor, " models"]:
        """Return convex model weights, averaged over a grid by their out-of-fold likelihood under row `weights`."""
        weights, grid = weights / weights.sum(), _build_simplex_grid()
        errors = self.out_of_fold - self.target[:, None]
        losses = ((grid @ (errors.T * weights) @ errors) * grid).sum(1).clamp(min=1e-12)
        shares = torch.softmax(-losses.log() / (2 * weights.square().sum()), 0) @ grid
        shares = shares.masked_fill(shares < _MIN_SHARE, 0)
        return shares / shares.sum()

    def predict_models(self, units: Float[Tensor, "n parameters"], shares: Tensor) -> Float[Tensor, "n models"]:
        """Return the prediction of each model at `units`, or 0 for a model whose entry in `shares` is 0."""
        units = torch.stack([basis.round_units(column) for basis, column in zip(self.bases, units.T, strict=True)], 1)
        active = (shares > 0).tolist()
        return torch.cat([self._predict_chunk(chunk, self._splines, active) for chunk in units.split(_CHUNK_ROWS)])

    def _fit_models(self, rows: Tensor, shift: float, *, refine: bool = False) -> None:
        data = TrainingData(self.bases, self.units, self.target, self._precisions).select_rows(rows)
        self.basis_model, self._polynomial = BasisModel(data), BasisModel(data._replace(bases=self._polynomials))
        self._product = ProductModel(self.basis_model, data.target, data.weights)
        self._spline = SplineModel(data.select_rows(slice(_MAX_SPLINE_ROWS)), shift)
        self._process = GaussianProcess(data, self._spline, refine=refine)

    def _predict_chunk(self, units: Tensor, splines: Sequence[SplineModel], active: Sequence[bool]) -> Tensor:
        predictions = units.new_zeros(len(units), MODEL_COUNT)
        if active[0] or active[1]:
            features = self.basis_model.compute_features(units)
            if active[0]:
                predictions[:, 0] = self.basis_model.predict_features(features)
            if active[1]:
                predictions[:, 1] = self._product.predict_features(features)
        if active[2]:
            members = torch.stack([spline.predict_units(units) for spline in splines])
            predictions[:, 2] = members.clamp(self._low[2], self._high[2]).mean(0)
        if active[3]:
            predictions[:, 3] = self._process.predict_units(units)
        if active[4]:
            predictions[:, 4] = self._polynomial.predict_features(self._polynomial.compute_features(units))
        return predictions.clamp(self._low, self._high)


@functools.cache
def _build_simplex_grid() -> Float[Tensor, "points models"]:
    counts = torch.cartesian_prod(*[torch.arange(9)] * MODEL_COUNT)
    return counts[counts.sum(1) == 8].double() / 8
