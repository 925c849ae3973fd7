"""The default recombination weights and learning rates of CMA-ES, under the symbols of Hansen's tutorial."""

import functools
import math
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor


class CMAConstants(NamedTuple):
    """The constants for one dimension and population size."""

    rank_weights: tuple[float, ...]
    """The weight of each offspring by rank. The parents' sum to 1, and the others' are negative."""
    mu_eff: float
    """The effective number of parents."""
    c_sigma: float
    """The learning rate of the step size's path."""
    d_sigma: float
    """The damping of the step size."""
    c_c: float
    """The learning rate of the covariance's path."""
    c_1: float
    """The learning rate of the rank-one update."""
    c_mu: float
    """The learning rate of the rank-mu update."""
    expected_norm: float
    """The mean length of a standard normal vector."""


@functools.lru_cache(maxsize=256)
def compute_constants(dimension: int, parents: int, offspring: int, is_diagonal: bool) -> CMAConstants:
    """Return the constants for `parents` of `offspring` vectors of `dimension` weights, and a covariance's form."""
    raw_weights = [math.log((parents + 0.5) / rank) for rank in range(1, offspring + 1)]
    positive, negative = raw_weights[:parents], raw_weights[parents:]
    mu_eff, negative_mu_eff = (sum(part) ** 2 / sum(weight**2 for weight in part) for part in (positive, negative))
    speedup = max(1, (dimension + 2) / 3) if is_diagonal else 1  # fewer entries need fewer samples
    c_1 = speedup * 2 / ((dimension + 1.3) ** 2 + mu_eff)
    c_mu = min(0.99 - c_1, speedup * 2 * (mu_eff + 1 / mu_eff - 1.75) / ((dimension + 2) ** 2 + mu_eff))
    # The last bound keeps the covariance positive definite.
    negative_sum = min(1 + c_1 / c_mu, 1 + 2 * negative_mu_eff / (mu_eff + 2), (1 - c_1 - c_mu) / (dimension * c_mu))
    positive_scale, negative_scale = 1 / sum(positive), -negative_sum / sum(negative)
    c_sigma = (mu_eff + 2) / (dimension + mu_eff + 5)
    return CMAConstants(
        rank_weights=tuple(weight * (positive_scale if weight > 0 else negative_scale) for weight in raw_weights),
        mu_eff=mu_eff,
        c_sigma=c_sigma,
        d_sigma=1 + 2 * max(0, math.sqrt((mu_eff - 1) / (dimension + 1)) - 1) + c_sigma,
        c_c=(4 + mu_eff / dimension) / (dimension + 4 + 2 * mu_eff / dimension),
        c_1=c_1,
        c_mu=c_mu,
        expected_norm=math.sqrt(2) * math.exp(math.lgamma((dimension + 1) / 2) - math.lgamma(dimension / 2)),
    )


@functools.lru_cache(maxsize=256)
def build_rank_weights(
    constants: CMAConstants, dtype: torch.dtype, device: torch.device
) -> Float[Tensor, " offspring"]:
    """Return the read-only rank weights of `constants` with `dtype` on `device`."""
    return torch.tensor(constants.rank_weights, dtype=dtype, device=device)
