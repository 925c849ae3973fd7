"""Crossover operators. Each returns the share by which a weight moves towards the other parent's."""

from jaxtyping import Float
from torch import Tensor

Draws = Float[Tensor, "rows agents pairs weights"]


def compute_uniform_shares_(draws: Draws) -> Draws:
    """Convert the uniform `draws` in place to the shares of uniform crossover: 0 or 1, each with probability 1/2."""
    return draws.round_()


def compute_blend_shares_(draws: Draws, alpha: Float[Tensor, "#rows #agents"]) -> Draws:
    """Convert the uniform `draws` in place to the shares of blend crossover (BLX): from -`alpha` to 1 + `alpha`."""
    alpha = alpha[..., None, None]
    return draws.mul_(1 + 2 * alpha).sub_(alpha)
