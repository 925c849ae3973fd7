"""Score tests of the hypothesis that a parameter has no effect.

Within one iteration a parameter is drawn independently of all the others. Under the null hypothesis its values are
exchangeable within that iteration, however the search has adapted. So the within-iteration covariance of its basis
functions with the performance has mean zero and a known variance, which gives a chi-square statistic.
"""

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.calibration.relevance.basis import MAX_ORDER
from neuroevo.calibration.relevance.surrogate import BasisModel
from neuroevo.calibration.relevance.training_data import TrainingData

SIGNIFICANCE_LEVEL = 0.05
# The fractions of the significance level that a parameter's four kinds of test receive (weighted Bonferroni).
_LOW_ORDER_WEIGHT, _HIGH_ORDER_WEIGHT, _PAIR_WEIGHT, _END_WEIGHT = 0.4, 0.2, 0.28, 0.12
_END_WIDTHS = (0.015, 0.03, 0.06)


def run_score_tests(data: TrainingData, blocks: Int[Tensor, " settings"]) -> Float[Tensor, " parameters"]:
    """Return the p-value of each parameter of `data`, corrected for the number of parameters and pairs (Holm).

    The weights of `data` are precisions. `blocks` labels the exchangeable rows, from 0 without gaps.
    """
    bases, units, model = data.bases, data.units, BasisModel(data, robust=True)
    low_order = [part[:, : basis.count_leading_functions(2)] for part, basis in zip(model.features, bases, strict=True)]
    width = max(part.shape[1] for part in low_order)
    padded = torch.stack([torch.constant_pad_nd(part, (0, width - part.shape[1])) for part in low_order], 1)
    p_values = []
    for column, (basis, features) in enumerate(zip(bases, model.features, strict=True)):
        residuals = model.compute_residuals_without(column)
        # Ranks in (0, 1) are bounded, so an outlier can cause neither a false positive nor a false negative.
        ranks = torch.from_numpy(pd.Series(residuals.numpy()).rank().to_numpy() - 0.5) / len(residuals)
        centered = _center_blocks(ranks, blocks)[:, None, None]
        high_order = features[:, : MAX_ORDER - 2] if basis.ordered else features
        tests = [
            _run_score_test(low_order[column], centered, blocks) / _LOW_ORDER_WEIGHT,
            _run_score_test(high_order, centered, blocks) / _HIGH_ORDER_WEIGHT,
        ]
        # Smooth functions miss a step at the end of a range. With many tied ranks this test's chi-square is invalid.
        if basis.ordered and 2 * len(residuals.unique()) > len(residuals):
            widths = units.new_tensor(_END_WIDTHS)
            ends = torch.cat([units[:, column, None] < widths, units[:, column, None] > 1 - widths], 1).double()
            scores = torch.special.ndtri(ranks)[:, None]
            tests.append(_run_score_test(scores, ends[:, :, None], blocks) * ends.shape[1] / _END_WEIGHT)
        if others := [other for other in range(len(bases)) if other != column]:
            products = centered * padded[:, others]
            tests.append(_run_score_test(low_order[column], products, blocks) * len(others) / _PAIR_WEIGHT)
        p_values.append(torch.cat(tests).min())
    ascending, order = torch.stack(p_values).sort()
    corrected = (ascending * torch.arange(len(bases), 0, -1)).cummax(0).values.clamp(max=1)
    return corrected[order.argsort()]


def _run_score_test(
    features: Float[Tensor, "settings a"], weights: Float[Tensor, "settings tests b"], blocks: Int[Tensor, " settings"]
) -> Float[Tensor, " tests"]:
    features, weights = _center_blocks(features, blocks), _center_blocks(weights, blocks)
    score = torch.einsum("na,ntb->tab", features, weights).flatten(1)
    block_dof = (blocks.bincount()[:, None, None] - 1).clamp(min=1)
    covariance = _sum_blocks(features[:, :, None] * features[:, None], blocks) / block_dof
    weight_products = _sum_blocks(weights[..., None] * weights[:, :, None], blocks)
    variance = torch.einsum("kac,ktbd->tabcd", covariance, weight_products).reshape(*score.shape, -1)
    values, vectors = torch.linalg.eigh(variance)
    is_nonzero = values > 1e-9 * values[:, -1:] + 1e-12
    statistic = torch.where(is_nonzero, torch.einsum("ta,tab->tb", score, vectors).square() / values, 0).sum(1)
    dof = is_nonzero.sum(1).double()
    return torch.where(dof > 0, torch.special.gammaincc(dof / 2, statistic / 2), 1.0)


def _sum_blocks(values: Float[Tensor, "settings ..."], blocks: Int[Tensor, " settings"]) -> Float[Tensor, "blocks ..."]:
    return values.new_zeros(int(blocks.max()) + 1, *values.shape[1:]).index_add_(0, blocks, values)


def _center_blocks(values: Float[Tensor, "n *shape"], blocks: Int[Tensor, " n"]) -> Float[Tensor, "n *shape"]:
    sizes = blocks.bincount().view(-1, *[1] * (values.ndim - 1))
    return values - (_sum_blocks(values, blocks) / sizes)[blocks]
