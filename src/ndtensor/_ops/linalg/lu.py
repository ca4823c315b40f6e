"""LU factorization by Gaussian elimination, composed of a few ops for each column."""

from __future__ import annotations

import math

from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dtypes import int32
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange, eye
from ndtensor._ops.linalg.matrices import matrices


def _swap_rows(rows: Tensor, at: int, pivot_rows: Tensor) -> None:
    """In each matrix of a batch, swap row ``at`` with that matrix's row in ``pivot_rows``."""
    batch_index = arange(len(rows), device=rows.device)
    chosen = rows[batch_index, pivot_rows]
    rows[batch_index, pivot_rows] = rows[:, at].clone()
    rows[:, at] = chosen


def lu_factor(name: str, x: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    """``L`` and ``U`` packed into one matrix, and the pivots, which are 1-based as in LAPACK."""
    x = matrices(name, x)
    batch, (m, n) = x.shape[:-2], x.shape[-2:]
    work = x.clone().view(math.prod(batch), m, n)
    pivots = arange(min(m, n), device=x.device).repeat(len(work), 1)
    for at in range(min(m, n)):
        if pivot:
            column = work.detach()[:, at:, at]
            pivots[:, at] = at + (column.real.abs() + column.imag.abs()).argmax(1)
            _swap_rows(work, at, pivots[:, at])
        diagonal, below = work[:, at, at, None], work[:, at + 1 :, at]
        if not pivot and anywhere((diagonal == 0) & (below != 0)):
            raise ValueError(f"{name}: column {at} has a zero on the diagonal, so it needs pivot=True")
        below /= diagonal.where(diagonal != 0, 1.0)
        work[:, at + 1 :, at + 1 :] -= below[:, :, None] * work[:, None, at, at + 1 :]
    return work.view(x.shape), (pivots + 1).to(int32).view(*batch, min(m, n))


def triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    """Unpack the unit lower triangular ``L`` and the upper triangular ``U``."""
    m, k = packed.shape[-2], min(packed.shape[-2:])
    return packed[..., :k].tril(-1) + eye(m, k, dtype=packed.dtype, device=packed.device), packed[..., :k, :].triu()


def permutation(name: str, packed: Tensor, pivots: Tensor) -> Tensor:
    """The matrix ``P`` of ``x = P @ L @ U``."""
    batch, m, k = packed.shape[:-2], packed.shape[-2], min(packed.shape[-2:])
    if pivots.shape != (*batch, k) or anywhere((pivots < 1) | (pivots > m)):
        raise ValueError(f"{name}: the pivots must have shape {(*batch, k)} and be from 1 to {m}, as lu_factor's are")
    rows = eye(m, dtype=packed.dtype, device=packed.device).repeat(math.prod(batch), 1, 1)
    for at, pivot_rows in enumerate(pivots.reshape(len(rows), k).unbind(1)):
        _swap_rows(rows, at, pivot_rows - 1)
    return rows.mT.reshape(*batch, m, m)
