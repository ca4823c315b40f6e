"""LU factors by Gaussian elimination. It is composed of other ops, a few for each column."""

from __future__ import annotations

import math

from ndtensor._core.dtypes import int32
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange, eye
from ndtensor._ops.linalg.matrices import matrices


def _swap(rows: Tensor, at: int, others: Tensor) -> None:
    """Exchange row ``at`` of each item of a stack with that item's row in ``others``."""
    items = arange(len(rows), device=rows.device)
    chosen = rows[items, others]
    rows[items, others] = rows[:, at].clone()
    rows[:, at] = chosen


def lu_factor(name: str, x: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    """Both triangular factors in one matrix, and as in LAPACK the row, from 1, that each step swapped in."""
    x = matrices(name, x)
    batch, (m, n) = x.shape[:-2], x.shape[-2:]
    work = x.clone().view(math.prod(batch), m, n)
    swaps = arange(min(m, n), device=x.device).repeat(len(work), 1)
    for at in range(min(m, n)):
        if pivot:
            column = work.detach()[:, at:, at]
            swaps[:, at] = at + (column.real.abs() + column.imag.abs()).argmax(1)
            _swap(work, at, swaps[:, at])
        corner, below = work[:, at, at, None], work[:, at + 1 :, at]
        if not pivot and ((corner == 0) & (below != 0)).any():
            raise ValueError(f"{name}: column {at} has a zero on the diagonal, so it needs pivot=True")
        below /= corner.where(corner != 0, 1.0)
        work[:, at + 1 :, at + 1 :] -= below[:, :, None] * work[:, None, at, at + 1 :]
    return work.view(x.shape), (swaps + 1).to(int32).view(*batch, min(m, n))


def triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    """The lower factor, with ones on its diagonal, and the upper one."""
    m, side = packed.shape[-2], min(packed.shape[-2:])
    return packed[..., :side].tril(-1) + eye(m, side, dtype=packed.dtype, device=packed.device), packed[
        ..., :side, :
    ].triu()


def permutation(name: str, packed: Tensor, swaps: Tensor) -> Tensor:
    """The matrix ``P`` of ``x = P @ L @ U``."""
    batch, m, side = packed.shape[:-2], packed.shape[-2], min(packed.shape[-2:])
    if swaps.shape != (*batch, side) or ((swaps < 1) | (swaps > m)).any():
        raise ValueError(
            f"{name}: the pivots must have shape {(*batch, side)} and be from 1 to {m}, as lu_factor's are"
        )
    rows = eye(m, dtype=packed.dtype, device=packed.device).repeat(math.prod(batch), 1, 1)
    for at, others in enumerate(swaps.reshape(len(rows), side).unbind(1)):
        _swap(rows, at, others - 1)
    return rows.mT.reshape(*batch, m, m)
