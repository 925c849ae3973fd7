"""A product of one function of each parameter, which has interactions of every order at the cost of an additive model.

The model is c + (prod_j (1 + k g_j(x_j)) - 1) / k. It is additive at k = 0.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.surrogate import BasisModel

_MAX_ITERATIONS = 12


class ProductModel:
    """Fit `target` (rows,) with precision `weights` (rows,) by Gauss-Newton steps.

    `initial` is fitted to the same rows. It supplies the features, the starting point and the prior.
    """

    def __init__(self, initial: BasisModel, target: Float[Tensor, " rows"], weights: Float[Tensor, " rows"]) -> None:
        coefficients, prior = initial.get_main_terms()
        self._sizes = [len(values) for values in coefficients]
        features, design = initial.features, torch.cat(initial.features, 1)
        parameter_indices = torch.repeat_interleave(torch.tensor(self._sizes))
        precision = 1 / torch.cat([prior.new_tensor([100, 1]), prior])
        self._parameters = torch.cat([prior.new_zeros(2), *coefficients])
        self._parameters[0] = (target - self.predict_features(features)) @ weights / weights.sum()
        residuals = target - self.predict_features(features)
        for _ in range(_MAX_ITERATIONS):
            noise = max(float(weights @ residuals.square()) / max(len(target) - len(features), 1), 1e-5)
            start, effects = self._parameters, self._compute_effects(features)
            factors = torch.constant_pad_nd(1 + start[1] * effects, (1, 1), 1.0)
            before, after = factors.cumprod(1)[:, :-2], factors.flip(1).cumprod(1).flip(1)[:, 2:]
            partial_sums = (effects * before).cumsum(1) - effects * before
            coupling_slope = (partial_sums * effects * after).sum(1, keepdim=True)
            jacobian = torch.cat([factors[:, :1], coupling_slope, design * (before * after)[:, parameter_indices]], 1)
            weighted = jacobian.T * (weights / noise)
            hessian, gradient = weighted @ jacobian + precision.diag(), weighted @ residuals - precision * start
            step = torch.linalg.solve_ex(hessian, gradient).result
            loss = weights @ residuals.square() / noise + precision @ start.square()
            for length in (1, 0.4, 0.1):
                self._parameters = start + length * step
                residuals = target - self.predict_features(features)
                gain = loss - weights @ residuals.square() / noise - precision @ self._parameters.square()
                if gain > 0:
                    break
            else:
                self._parameters = start
            if not gain > 0.5:
                break

    def predict_features(self, features: Sequence[Float[Tensor, "n size"]]) -> Float[Tensor, " n"]:
        """Return the prediction at the output of `BasisModel.compute_features`."""
        effects = self._compute_effects(features)
        before = torch.constant_pad_nd(1 + self._parameters[1] * effects[:, :-1], (1, 0), 1.0).cumprod(1)
        return self._parameters[0] + (effects * before).sum(1)

    def _compute_effects(self, features: Sequence[Float[Tensor, "n size"]]) -> Float[Tensor, "n parameters"]:
        coefficients = self._parameters[2:].split(self._sizes)
        return torch.stack([values @ vector for values, vector in zip(features, coefficients, strict=True)], 1)
