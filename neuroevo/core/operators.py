"""Custom torch operators. A trace records each as one operation, which the compiler may replace by a faster form."""

import torch
from jaxtyping import Float, Shaped
from torch import Tensor

from neuroevo.core.tracing import is_tracing

SIMD_LANES = 8  # float32 elements in an AVX2 vector
_SIMD_BLOCK = 64  # float32 elements in one iteration of the CPU's unrolled SIMD loop

LIBRARY = torch.library.Library("neuroevo", "FRAGMENT")
LIBRARY.define("sigmoid(Tensor units) -> Tensor")
LIBRARY.define("materialize(Tensor values) -> Tensor")


def apply_sigmoid_(units: Float[Tensor, "*shape"], *, is_exact: bool = False) -> Float[Tensor, "*shape"]:
    """Return the sigmoid of `units`, which may be overwritten.

    Compiled, it has an absolute error of up to 3e-7 unless `is_exact`. That suits hidden units, but no logarithm.
    """
    if is_tracing():
        result: Tensor = units.sigmoid() if is_exact else torch.ops.neuroevo.sigmoid.default(units)
        return result
    if not units.is_cpu:
        return units.sigmoid_()
    # The CPU rounds the remainder of its SIMD loop differently, which would make a row depend on the rows after it.
    is_dense = units.is_contiguous() or torch.ops.aten.is_non_overlapping_and_dense.default(units)
    units = units if is_dense else units.contiguous()
    flat = units.as_strided((units.numel(),), (1,))
    if remainder := units.numel() % _SIMD_BLOCK:
        flat, tail = flat.split_with_sizes([units.numel() - remainder, remainder])
        tail.copy_(torch.constant_pad_nd(tail, (0, _SIMD_BLOCK - remainder)).sigmoid_()[:remainder])
    flat.sigmoid_()
    return units


def materialize_tensor(values: Shaped[Tensor, "*shape"]) -> Shaped[Tensor, "*shape"]:
    """Return `values` as a contiguous tensor, which the compiler computes once instead of fusing it into each use."""
    result: Tensor = torch.ops.neuroevo.materialize.default(values) if is_tracing() else values.contiguous()
    return result


def _copy_tensor(values: Tensor) -> Tensor:
    return values.clone(memory_format=torch.contiguous_format)


LIBRARY.impl("sigmoid", lambda units: _copy_tensor(units).sigmoid_(), "CompositeExplicitAutograd")
LIBRARY.impl("materialize", _copy_tensor, "CompositeExplicitAutograd")
