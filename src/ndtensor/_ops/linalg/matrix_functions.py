"""Functions of square matrices."""

from __future__ import annotations

from ndtensor._core import dtypes
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.tensor import Tensor
from ndtensor._ops import creation
from ndtensor._ops.linalg import norms
from ndtensor._ops.linalg.matrices import square_matrices

_TAYLOR_TERMS = 18  # 1 / 19! is below the precision of float64


def matrix_exp(x: Tensor, /) -> Tensor:
    """The matrix exponential: a Taylor series of the matrix scaled to a norm below 1, squared back."""
    x = square_matrices("matrix_exp", x)
    wide = x.to(dtypes.promote(x.dtype, dtypes.float64, "matrix_exp"))
    norm = norms.matrix_norm(wide.detach(), ord=1, keepdims=True)
    halvings = norm.where(norm.isfinite(), 1.0).clip(1).log2().ceil()
    small = wide / 2**halvings
    out = identity = creation.eye(x.shape[-1], dtype=wide.dtype, device=x.device)
    for term in range(_TAYLOR_TERMS, 0, -1):
        out = identity + small @ out / term
    for done in range(int(pooled(halvings.max(), "max")) if halvings.numel() else 0):
        more = halvings > done
        out = (out @ out.where(more, 0.0)).where(more, out)
    return out.to(x.dtype)
