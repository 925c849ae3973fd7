"""Gaussian noise in bulk, as slices of one shuffled table of quantiles at random offsets.

Hashing every number would cost more than the rest of a step. docs/performance.md compares the two.
"""

import functools
from typing import Annotated, Literal

import torch
from jaxtyping import Float, Int
from pydantic import Field
from torch import Tensor

from neuroevo.config.fields import Count
from neuroevo.core.rng import apply_splitmix64_

NoiseSource = Literal["table", "fresh"]
TableBits = Annotated[Count, Field(ge=18, le=26)] | None
FloatTensor = Float[Tensor, "..."]

MIN_TABLE_BITS = 18
MAX_TABLE_WIDTH = 4096
"""Wider slices would need a table above 2^22 entries, so their numbers are drawn individually."""
_MAX_SMALL_TABLE_WIDTH = 701  # its slices have a variance of 0.88 to 1.14 by direction
_LOG2_ENTRIES_PER_COLUMN = 10  # keeps wider slices within that range


def transform_to_gaussian_(uniform: FloatTensor, sigma: FloatTensor, bound: FloatTensor | None) -> FloatTensor:
    """Transform `uniform` draws in (0, 1) in place to Gaussian noise, and return them.

    `sigma` is the standard deviation before truncation to -bound..bound. Both broadcast to `uniform`. With `bound=None`
    the noise is not truncated.
    """
    scale = sigma * 2**0.5
    centered = uniform.mul_(2).sub_(1)
    if bound is not None:
        centered.mul_(torch.erf(bound / scale))
    return centered.erfinv_().mul_(scale)


def get_table_bits(width: int, table_bits: int | None = None) -> int:
    """Return the base-2 logarithm of the table size for slices of `width` entries, or 0 if they are drawn afresh.

    `table_bits` replaces the automatic size, but the table is always more than twice as long as a slice.
    """
    if table_bits is not None:
        return max(table_bits, width.bit_length() + 1)
    if width <= _MAX_SMALL_TABLE_WIDTH:
        return MIN_TABLE_BITS
    return (width - 1).bit_length() + _LOG2_ENTRIES_PER_COLUMN if width <= MAX_TABLE_WIDTH else 0


@functools.lru_cache(maxsize=4)
def _build_shuffled_quantiles(size: int) -> Float[Tensor, " size"]:
    order = apply_splitmix64_(torch.arange(1, size + 1)).argsort()
    return ((order.double() + 0.5) / size).float().clamp_(max=1 - 2**-24)


@functools.lru_cache(maxsize=16)
def build_noise_table(
    width: int, bits: int, device: torch.device, sigma: float | None = None, bound: float | None = None
) -> Float[Tensor, " entries"]:
    """Return the read-only table on `device` whose 2^`bits` slices of `width` entries are the noise vectors.

    They are Gaussian with standard deviation `sigma`, truncated at `bound`. With `sigma=None` they are uniform, as
    `transform_to_gaussian_` expects.
    """
    quantiles = _build_shuffled_quantiles(2**bits)
    # Wrapping around puts every entry in every column once, so each weight's noise has mean zero.
    table = torch.cat([quantiles, quantiles[: width - 1]]).to(device)
    if sigma is not None:
        transform_to_gaussian_(table, table.new_full((), sigma), None if bound is None else table.new_full((), bound))
    return table


def gather_slices(
    table: Float[Tensor, " entries"], offsets: Int[Tensor, "*shape"], width: int
) -> Float[Tensor, "*shape width"]:
    """Return the slices of `width` entries of `table` that start at `offsets`."""
    return torch.embedding(table.unfold(0, width, 1), offsets)
