"""Adaptive regression splines: forward selection and pruning of products of steps, hinges and level indicators.

This follows the idea of Friedman's MARS. The step factors, the parents and the penalty are not in MARS.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis
from neuroevo.calibration.relevance.ridge import find_ridge_direction
from neuroevo.calibration.relevance.training_data import TrainingData

_MAX_TERMS = 40
_MAX_PARENTS = 64
_MAX_DEGREE = 5
_MIN_VARIANCE = 2e-5  # of the residuals, for a target of variance 1


class Factor(NamedTuple):
    """A function of parameter `column`. A step or a hinge is 0 where `side` * (unit - `knot`) is negative."""

    column: int
    kind: Literal["linear", "level", "step", "hinge"]
    knot: float = 0.5
    side: int = 1

    def evaluate_units(self, units: Float[Tensor, "n parameters"]) -> Float[Tensor, " n"]:
        """Return the factor's value in each row of `units`."""
        offsets = units[:, self.column] - self.knot if self.side > 0 else self.knot - units[:, self.column]
        if self.kind in ("linear", "hinge"):
            return offsets.clamp_(min=0) if self.kind == "hinge" else offsets
        return (offsets > 0 if self.kind == "step" else offsets == 0).to(units.dtype)


Term = tuple[Factor, ...]


def build_factors(bases: Sequence[Basis], units: Float[Tensor, "rows parameters"], shift: float) -> list[Factor]:
    """Return the candidate factors for `units`. `shift`, from 0 to 1, offsets the grid of knots.

    Columns beyond those that `bases` describe are continuous.
    """
    count = min(14, max(3, 160 // len(bases)))
    grid = (torch.arange(count, dtype=torch.float64) + shift) / count
    factors = []
    for column in range(units.shape[1]):
        values = units[:, column].unique()
        if column < len(bases) and not bases[column].ordered:
            factors += [Factor(column, "level", level) for level in values.tolist()]
            continue
        midpoints = (values[:-1] + values[1:]) / 2
        if len(midpoints) > count + 4:
            # Knots at quantiles resolve the region on which a search has concentrated.
            quantiles = ((torch.arange(3) + shift) / 3 * (len(midpoints) - 1)).long()
            indices = torch.cat([torch.searchsorted(midpoints, grid), quantiles, torch.tensor([3, len(midpoints) - 4])])
            midpoints = midpoints[indices.clamp(max=len(midpoints) - 1).unique()]
        factors.append(Factor(column, "linear"))
        for knot in midpoints.tolist():
            factors += [Factor(column, "step", knot, 1 if knot > 0.5 else -1)]
            factors += [Factor(column, "hinge", knot, side) for side in (1, -1)]
    return factors


def evaluate_terms(terms: Sequence[Term], units: Float[Tensor, "n parameters"]) -> Float[Tensor, "terms n"]:
    """Return the value of each of `terms` in each row of `units`."""
    units = units.T.contiguous().T  # column-major, so that each factor reads adjacent memory
    values = {factor: factor.evaluate_units(units) for factor in {factor for term in terms for factor in term}}
    design = units.new_ones(len(terms), len(units))
    for row, term in zip(design, terms, strict=True):
        for factor in term:
            row.mul_(values[factor])
    return design


class SplineModel:
    """Fit `data`, whose target has a variance of about 1 and whose weights are precisions.

    `shift` is passed to `build_factors`. A term is nonzero in at least `min_support` rows.
    """

    def __init__(self, data: TrainingData, shift: float = 0.5, min_support: int = 3) -> None:
        bases, units, target, weights = data
        self._direction = find_ridge_direction(data)
        units = self.extend_units(units)
        factors, roots = build_factors(bases, units, shift), (weights / weights.mean()).sqrt()
        penalty = 2 + 2 * math.log(len(factors))
        self.terms = _ForwardSelection(factors, units, target, roots, min_support).select_terms(penalty)
        design, response = evaluate_terms(self.terms, units) * roots, target * roots
        norms = design.norm(dim=1)
        design /= norms[:, None]
        gram, moments = design @ design.T + 1e-9 * torch.eye(len(design)), design @ response
        active = list(range(len(design)))
        while True:
            inverse = torch.linalg.inv(gram[active][:, active])
            coefficients = inverse @ moments[active]
            variance = float(response @ response - coefficients @ moments[active]) / max(len(target) - len(active), 1)
            importance = coefficients.square() / inverse.diagonal()
            if len(active) == 1 or importance[1:].min() > 0.8 * penalty * max(variance, _MIN_VARIANCE):
                break
            del active[1 + int(importance[1:].argmin())]
        self.terms, self._coefficients = [self.terms[index] for index in active], coefficients / norms[active]
        self._importance: list[float] = importance.tolist()

    def predict_units(self, units: Float[Tensor, "n parameters"]) -> Float[Tensor, " n"]:
        """Return the prediction in each row of `units`."""
        return torch.mv(evaluate_terms(self.terms, self.extend_units(units)).T, self._coefficients)

    def extend_units(self, units: Float[Tensor, "n parameters"]) -> Float[Tensor, "n columns"]:
        """Return the columns to which `terms` refer: `units`, then their ridge coordinate if there is one."""
        if self._direction is None:
            return units
        return torch.cat([units, ((units - 0.5) @ self._direction + 0.5)[:, None]], 1)

    def get_nonlinear_factors(self, count: int) -> list[Factor]:
        """Return the `count` steps and hinges whose terms explain most."""
        totals: dict[Factor, float] = {}
        for term, importance in zip(self.terms, self._importance, strict=True):
            for factor in term:
                if factor.kind in ("step", "hinge"):
                    totals[factor] = totals.get(factor, 0) + importance
        return sorted(totals, key=lambda factor: -totals[factor])[:count]


class _ForwardSelection:
    """Orthogonal least squares over all products of a parent term and a factor, with incrementally updated scores.

    `roots` are the square roots of the row weights.
    """

    def __init__(self, factors: list[Factor], units: Tensor, target: Tensor, roots: Tensor, min_support: int) -> None:
        self._min_support = min_support
        self._factors, self._units, self._roots = factors, units.T.contiguous().T, roots
        self._residuals = target * roots
        self._values = evaluate_terms([(factor,) for factor in factors], units).T.float().contiguous()
        self._squares, self._support = self._values.square(), (self._values != 0).float()
        self._terms: list[Term] = []
        self._parents: list[Term] = []
        self._orthonormal = units.new_zeros(_MAX_TERMS + 1, len(units))
        self._parent_values = self._values.new_zeros(_MAX_PARENTS, len(units))
        # For each candidate: its product with the residuals, its squared norm outside the model, and the least such
        # norm that float32 resolves (infinite for a candidate that is excluded).
        self._products, self._norms, self._min_norms = self._values.new_zeros(3, _MAX_PARENTS, len(factors))

    def select_terms(self, penalty: float) -> list[Term]:
        """Add terms until several in a row reduce the squared error by less than `penalty` residual variances."""
        self._add_term(())
        self._add_parents([(), *[(factor,) for factor in self._factors if factor.kind == "linear"][:16]])
        row_count, miss_count = len(self._units), 0
        for _ in range(min(_MAX_TERMS, max(2, row_count // 3))):
            count = len(self._parents)
            gains = self._products[:count].square() / self._norms[:count]
            gains = torch.where(self._norms[:count] > self._min_norms[:count], gains, 0)
            gains[1:] *= 0.85  # a main effect is preferred to an interaction of similar gain
            parent, index = divmod(int(gains.argmax()), len(self._factors))
            variance = float(self._residuals.square().sum()) / max(row_count - len(self._terms), 1)
            miss_count = miss_count + 1 if gains[parent, index] < penalty * max(variance, _MIN_VARIANCE) else 0
            if miss_count > 2 or variance < _MIN_VARIANCE or gains[parent, index] <= 0:
                break
            self._min_norms[parent, index] = math.inf
            term = self._refine_term((self._factors[index], *self._parents[parent]), float(gains[parent, index]))
            factor, *others = term
            if self._add_term(tuple(sorted(term))):
                parents = [tuple(sorted(term)), (factor,)]
                if factor.kind == "step":
                    parents.append(tuple(sorted((*others, factor._replace(side=-factor.side)))))
                self._add_parents(parents)
        return self._terms

    def _refine_term(self, term: Term, gain: float) -> Term:
        """Replace each factor of `term` by the best step on its column, where that exceeds the term's `gain`."""
        for index in [*range(len(term)), *([0] if len(term) > 1 and term[0].kind == "step" else [])]:
            if term[index].kind == "step" or (term[index].kind == "hinge" and len(term) > 1):
                step, step_gain = self._find_step(term[:index] + term[index + 1 :], term[index])
                if step_gain > 0.999 * gain:
                    term, gain = (*term[:index], step, *term[index + 1 :]), step_gain
        return term

    def _find_step(self, parent: Term, factor: Factor) -> tuple[Factor, float]:
        """Return the step in the direction of `factor` that gains most in a product with `parent`, and its gain."""
        parent_values = evaluate_terms([parent], self._units)[0] * self._roots
        rows = parent_values.nonzero()[:, 0]
        positions, order = (factor.side * self._units[rows, factor.column]).sort(descending=True, stable=True)
        rows = rows[order]
        values = parent_values[rows]
        totals = values.square().cumsum(0)
        norms = totals - (self._orthonormal[: len(self._terms), rows] * values).cumsum(1).square().sum(0)
        gains = ((self._residuals[rows] * values).cumsum(0).square() / norms)[:-1]
        valid = (positions.diff() < 0) & (norms > 1e-6 * totals)[:-1]
        valid[: self._min_support - 1] = False
        valid[max(len(valid) - self._min_support + 1, 0) :] = False
        if not valid.any():
            return factor, 0.0
        best = int(torch.where(valid, gains, -1).argmax())
        knot = factor.side * float(positions[best : best + 2].mean())
        return factor._replace(kind="step", knot=knot), float(gains[best])

    def _add_term(self, term: Term) -> bool:
        values = evaluate_terms([term], self._units)[0] * self._roots
        previous = self._orthonormal[: len(self._terms)]
        direction = values - (previous @ values) @ previous
        norm = direction.norm()
        if norm <= 1e-4 * values.norm():
            return False
        direction /= norm
        coefficient, count = float(direction @ self._residuals), len(self._parents)
        self._orthonormal[len(self._terms)] = direction
        self._residuals = self._residuals - coefficient * direction
        projections = (self._parent_values[:count] * direction.float()) @ self._values
        self._products[:count] -= coefficient * projections
        self._norms[:count] -= projections.square()
        self._terms.append(term)
        return True

    def _add_parents(self, terms: Sequence[Term]) -> None:
        for term in terms:
            index = len(self._parents)
            if index == _MAX_PARENTS or len(term) == _MAX_DEGREE or term in self._parents:
                continue
            values = (evaluate_terms([term], self._units)[0] * self._roots).float()
            directions = torch.cat([self._residuals[None], self._orthonormal[: len(self._terms)]]).float()
            projections = (directions * values) @ self._values
            norms = values.square() @ self._squares
            is_supported = (values != 0).float() @ self._support >= self._min_support + 2 * len(term)
            self._parent_values[index], self._products[index] = values, projections[0]
            self._norms[index] = norms - projections[1:].square().sum(0)
            self._min_norms[index] = torch.where(is_supported, 2e-4 * norms, math.inf)
            self._parents.append(term)
