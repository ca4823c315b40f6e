"""The condition number, and the tolerance that decides numerical rank."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once, widened
from ndtensor._ops import creation
from ndtensor._ops.data_types import finfo
from ndtensor._ops.linalg import decompositions, norms, solvers
from ndtensor._ops.linalg.matrices import matrices
from ndtensor._ops.reductions.axes import unit_of


@rounded_once
def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number in a matrix norm, by default the 2-norm."""
    A = matrices("cond", A) / unit_of(A, (-2, -1))  # the inverse of a tiny matrix would overflow
    if p is None or p in (2, -2):
        values = decompositions.svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    identity = creation.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    singular = solvers.slogdet(A.detach()).sign == 0
    inverse = solvers.inv(identity.where(singular[..., None, None], A))
    return (norms.matrix_norm(A, ord=p) * norms.matrix_norm(inverse, ord=p)).where(~singular, math.inf)


def rank_tolerance(name: str, A: Tensor, atol: Any, rtol: Any, hermitian: bool) -> tuple[Tensor, Any]:
    """The matrices, mirrored if ``hermitian``, and one relative tolerance that combines ``atol`` and ``rtol``."""
    A = matrices(name, A)
    if hermitian:
        mirrored = A.detach().tril(-1) + A.detach().tril(-1).mH + A.detach().real.diagonal(0, -2, -1).diag_embed()
        A = mirrored + (A - A.detach()) if A.requires_grad else mirrored
    if atol is None or not A.numel():
        return A, rtol
    largest = decompositions.svdvals(widened(A.detach()))[..., 0]
    limit = atol + largest * 0
    default = (largest * 0 + max(A.shape[-2:]) * finfo(A).eps).where(limit <= 0, 0.0)
    return A, (limit / largest.where(largest > 0, 1.0)).maximum(default if rtol is None else rtol)
