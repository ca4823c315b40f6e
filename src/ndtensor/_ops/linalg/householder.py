"""Products of Householder reflections."""

from __future__ import annotations

from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops import creation
from ndtensor._ops.linalg import lu as lu_ops
from ndtensor._ops.linalg.matrices import matrices
from ndtensor._ops.linalg.products import matmul


@rounded_once
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose vectors lie below the diagonal of ``A``."""
    m, n = matrices("householder_product", A).shape[-2:]
    if tau.shape[:-1] != A.shape[:-2] or not tau.ndim or not m >= n >= tau.shape[-1]:
        raise ValueError(
            f"householder_product: needs tall matrices and a tau per column, got {A.shape} and {tau.shape}"
        )
    vectors, out = (
        lu_ops.triangles(A)[0],
        creation.eye(m, n, dtype=A.dtype, device=A.device).expand(A.shape).clone(),
    )
    for at in reversed(range(tau.shape[-1])):
        v = vectors[..., at, None]
        out = out - tau[..., at, None, None] * v * matmul(v.mH, out)
    return out
