"""Bayesian linear regression on orthonormal functions of one, two or three parameters.

The prior variance of each term and the decay over orders that the terms share are fitted by MacKay's evidence updates.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import MAX_ORDER
from neuroevo.calibration.relevance.training_data import TrainingData

Term = tuple[int, ...]
"""The indices of the parameters in a term."""
_ORDERS_BY_DEGREE = {2: 3, 3: 2}
_MAX_MAIN_COLUMNS = 250
_MAX_TERM_COLUMNS = 64
_NEW_TERM_COUNTS = (12, 12)
_UPDATE_COUNT = 5
_DEGREES_OF_FREEDOM = (1.5, 2.5, 4, 8, 20, 100)


class BasisModel:
    """Fit `data`, whose weights, from 0 to 1, multiply the precision of each row.

    The noise is Student's t if `robust`, which discounts any large residual, and Gaussian otherwise.
    """

    def __init__(self, data: TrainingData, *, robust: bool = False) -> None:
        bases, units, target, weights = data
        self._bases, self._weights, self._robust = bases, weights, robust
        self._main_orders = min(MAX_ORDER, max(3, _MAX_MAIN_COLUMNS // len(bases)))
        self.features = self.compute_features(units)
        self._offset = float(target.median())
        centered = target - self._offset
        self._scale = float(centered.abs().quantile(0.9) or centered.abs().max()) if robust else 1.0
        self._target = (centered / (self._scale or 1)).clamp(-1e6, 1e6)
        self._terms: list[Term] = []
        self._design = torch.ones_like(self._target)[:, None]
        self._term_indices = torch.tensor([-1])
        self._orders = torch.zeros(1, MAX_ORDER + 1, dtype=torch.float64)
        self._log_scales = self._target.new_zeros(0)
        decay = -2 * torch.arange(1, MAX_ORDER + 1, dtype=torch.float64).log()
        self._log_decay = self._initial_log_decay = torch.constant_pad_nd(decay, (0, 1))
        self._precisions = weights / self._target.square().clamp(min=1) if robust else weights
        self._noise = 0.25

        self._add_terms([(column,) for column in range(len(bases))], 0.1)
        self._fit_hyperparameters()
        for count in _NEW_TERM_COUNTS:
            if not (terms := self._select_interactions(count)):
                break
            self._add_terms(terms, 0.02 * self._noise)
            self._fit_hyperparameters()

    def compute_features(self, units: Float[Tensor, "n parameters"]) -> list[Float[Tensor, "n size"]]:
        """Return the main-effect functions of each parameter at `units`."""
        return [basis(column, self._main_orders) for basis, column in zip(self._bases, units.T, strict=True)]

    def predict_features(self, features: Sequence[Float[Tensor, "n size"]]) -> Float[Tensor, " n"]:
        """Return the posterior mean at the output of `compute_features`."""
        prediction = self._mean[0].repeat(len(features[0]))
        coefficients = self._mean[1:].split(self._term_indices[1:].bincount().tolist())
        for term, values in zip(self._terms, coefficients, strict=True):
            first, *others = self._get_factors(term, features)
            partial = first @ values.view(first.shape[1], -1)
            prediction += (partial * _multiply_factors(others)).sum(1) if others else partial[:, 0]
        return self._offset + self._scale * prediction

    def get_main_terms(self) -> tuple[list[Float[Tensor, " size"]], Float[Tensor, " columns"]]:
        """Return the coefficients of each main effect, and the prior variances of all of them."""
        sizes = [values.shape[1] for values in self.features]
        main = slice(1, 1 + sum(sizes))
        return list(self._mean[main].split(sizes)), self._prior[main]

    def compute_uncertainty(self) -> tuple[Float[Tensor, " parameters"], Float[Tensor, " parameters"]]:
        """Return the posterior variance summed over each parameter's terms, and the error of its total effect."""
        masks = torch.stack([self._get_mask(column) for column in range(len(self._bases))], 1).double()
        slopes = self._mean[:, None] * masks
        # The variance of a sum of squares of Gaussians, then the delta method for its root.
        variance = 4 * (slopes * (self._covariance @ slopes)).sum(0)
        variance += 2 * (masks * (self._covariance.square() @ masks)).sum(0)
        return self._variance @ masks, (variance / (4 * (self._mean.square() + self._variance) @ masks)).sqrt()

    def compute_curve_error(self, column: int, grid: Float[Tensor, " n"]) -> Float[Tensor, " n"]:
        """Return the posterior standard deviation of the main effect of parameter `column` at the units `grid`."""
        mask = self._term_indices == column
        features = self._bases[column](grid)[:, : int(mask.sum())]
        return (features @ self._covariance[mask][:, mask] * features).sum(1).clamp(min=0).sqrt()

    def compute_residuals_without(self, column: int) -> Float[Tensor, " rows"]:
        """Return the scaled residuals of the model refitted without parameter `column`."""
        mask = self._get_mask(column)
        shift = torch.linalg.solve(self._covariance[mask][:, mask], self._mean[mask])
        mean = (self._mean - self._covariance[:, mask] @ shift).masked_fill(mask, 0)
        residuals: Tensor = self._target - self._design @ mean
        return residuals

    def _get_mask(self, column: int) -> Bool[Tensor, " columns"]:
        return torch.tensor([*(column in term for term in self._terms), False])[self._term_indices]

    def _get_factors(self, term: Term, features: Sequence[Tensor], orders: int = 0) -> list[Float[Tensor, "n size"]]:
        if len(term) == 1:
            return [features[term[0]]]
        orders = orders or _ORDERS_BY_DEGREE[len(term)]
        return [features[column][:, : self._bases[column].count_leading_functions(orders)] for column in term]

    def _add_terms(self, terms: Sequence[Term], variance: float) -> None:
        columns, orders, identity = [], [], torch.eye(MAX_ORDER + 1, dtype=torch.float64)
        for term in terms:
            # For each column, the number of its factors of each order. The last entry counts unordered factors.
            factors, counts = self._get_factors(term, self.features), self._orders[:1]
            for column, factor in zip(term, factors, strict=True):
                size = factor.shape[1]
                increments = identity[:size] if self._bases[column].ordered else identity[-1:].expand(size, -1)
                counts = (counts[:, None] + increments).flatten(0, 1)
            columns.append(_multiply_factors(factors))
            orders.append(counts)
        indices = torch.repeat_interleave(torch.tensor([len(counts) for counts in orders])) + len(self._terms)
        self._design, self._orders = torch.cat([self._design, *columns], 1), torch.cat([self._orders, *orders])
        self._term_indices = torch.cat([self._term_indices, indices])
        self._log_scales = torch.constant_pad_nd(self._log_scales, (0, len(terms)), math.log(variance))
        self._terms += terms

    def _select_interactions(self, count: int) -> list[Term]:
        """Return the terms most correlated with the residuals: any pair, and triples that extend a pair."""
        gradient = (self._precisions * (self._target - self._design @ self._mean)).float()
        leading = [factor.float() for factor in self._get_factors(tuple(range(len(self._bases))), self.features, 2)]
        sizes = torch.tensor([factor.shape[1] for factor in leading])
        columns = torch.cat(leading, 1)
        membership = torch.eye(len(sizes)).repeat_interleave(sizes, 0)
        squares, scores = columns.square(), {}
        pairs = [term for term in self._terms if len(term) == 2][:6]
        for parent in [*((column,) for column in range(len(sizes))), *pairs]:
            weighted = _multiply_factors([leading[column] for column in parent]) * gradient[:, None]
            statistics = (weighted.T @ columns).square() / (weighted.square().T @ squares).clamp(min=1e-30)
            dof = sizes * weighted.shape[1]
            z_scores = (statistics.sum(0) @ membership - dof) / (2 * dof).sqrt()
            for column in ((z_scores > 2 * len(parent)) & (dof <= _MAX_TERM_COLUMNS)).nonzero()[:, 0].tolist():
                if column not in parent:
                    scores[tuple(sorted((*parent, column)))] = float(z_scores[column])
        candidates = (term for term in sorted(scores, key=lambda term: -scores[term]) if term not in self._terms)
        return list(itertools.islice(candidates, count))

    def _fit_hyperparameters(self) -> None:
        self._update_normal_equations()
        for _ in range(_UPDATE_COUNT):
            self._update_posterior()
            effective_dof = (1 - self._variance / self._prior).clamp(min=0)
            self._update_prior(self._mean.square() / self._prior, effective_dof)
            self._update_noise(float(effective_dof.sum()))
        self._update_posterior()

    def _update_normal_equations(self) -> None:
        weighted = self._design.T * self._precisions
        self._gram, self._moments = weighted @ self._design, weighted @ self._target
        self._total_squares = self._precisions @ self._target.square()

    def _update_posterior(self) -> None:
        self._prior = (self._log_scales[self._term_indices] + self._orders @ self._log_decay).exp().clamp(max=1e3)
        self._prior[0] = 100
        factor = torch.linalg.cholesky(self._gram / self._noise + torch.diag(1 / self._prior))
        self._covariance = torch.cholesky_inverse(factor)
        self._mean, self._variance = self._covariance @ self._moments / self._noise, self._covariance.diagonal()

    def _update_prior(self, squares: Float[Tensor, " columns"], effective_dof: Float[Tensor, " columns"]) -> None:
        """Scale each variance by its standardized squared coefficients over their effective number."""
        membership = torch.nn.functional.one_hot(self._term_indices[1:]).double()
        squares, effective_dof, orders = squares[1:], effective_dof[1:], self._orders[1:]
        # A weak hyperprior keeps small main effects distinct, where plain evidence updates would set them all to 0.
        strength = torch.tensor([0.5 if len(term) == 1 else 0.01 for term in self._terms], dtype=torch.float64)
        floor = self._noise / len(self._target)
        numerator = squares @ membership + strength * floor / self._log_scales.exp()
        change = numerator / (effective_dof @ membership + strength)
        self._log_scales = (self._log_scales + change.log()).clamp(-30, 10)
        squares = squares / (membership @ change)
        decay = (squares @ orders + 2 * (self._initial_log_decay - self._log_decay).exp()) / (
            effective_dof @ orders + 2
        )
        self._log_decay = self._log_decay + decay.log()

    def _update_noise(self, model_dof: float) -> None:
        count = len(self._target)
        residual_dof = max(count - model_dof, 1)
        if not self._robust:
            error = self._total_squares + self._mean @ (self._gram @ self._mean - 2 * self._moments)
            self._noise = max(float(error) / residual_dof, 1e-4)
            return
        squares = (self._target - self._design @ self._mean).square() * count / residual_dof
        dof = self._target.new_tensor(_DEGREES_OF_FREEDOM)[:, None]
        noise = squares.median().clamp(min=0.01).expand_as(dof)
        for _ in range(8):
            noise = (squares * (dof + 1) / (dof + squares / noise)).mean(1, keepdim=True).clamp(min=0.01)
        constant = torch.lgamma((dof + 1) / 2) - torch.lgamma(dof / 2) - (dof * noise).log() / 2
        best = (constant - (dof + 1) / 2 * torch.log1p(squares / (dof * noise))).sum(1).argmax()
        self._noise = float(noise[best])
        self._precisions = self._weights * (dof[best] + 1) / (dof[best] + squares / self._noise)
        self._update_normal_equations()


def _multiply_factors(factors: Sequence[Float[Tensor, "n _size"]]) -> Float[Tensor, "n columns"]:
    product = factors[0]
    for factor in factors[1:]:
        product = (product[:, :, None] * factor[:, None]).flatten(1)
    return product
