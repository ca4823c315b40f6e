"""LU factorization, and solving with its factors."""

from __future__ import annotations

import math

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.composite import Composite, OptionalKernel, is_offered
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.dtypes import int32, int64
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.creation import arange, eye
from ndtensor._ops.linalg.matrices import matrices, square_matrices, whole_matrices
from ndtensor._ops.linalg.triangular import SMALLEST_FOR_A_KERNEL, solve_triangular


def _swap_rows(rows: Tensor, at: int, pivot_rows: Tensor) -> None:
    """In each matrix of a batch, swap row ``at`` with that matrix's row in ``pivot_rows``."""
    batch_index = arange(len(rows), device=rows.device)
    chosen = rows[batch_index, pivot_rows]
    rows[batch_index, pivot_rows] = rows[:, at].clone()
    rows[:, at] = chosen


def _eliminated(x: Tensor, pivot: bool = True, name: str = "lu_factor") -> tuple[Tensor, Tensor]:
    """Gaussian elimination, composed of a few ops for each column."""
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
    return work.view(x.shape), pivots.view(*batch, min(m, n))


def _swapped(pivots: Tensor, rows: int) -> Tensor:
    *batch, count = pivots.shape
    order = arange(rows, device=pivots.device).repeat(math.prod(batch), 1)
    for at, pivot_rows in enumerate(pivots.reshape(len(order), count).unbind(1)):
        _swap_rows(order, at, pivot_rows)
    return order.view(*batch, rows)


def _factors_vjp(g: Tensor, y: Tensor) -> Tensor:
    lower, upper = triangles(y)
    inner = (lower.mT @ g.tril(-1)).tril(-1) + (g.triu() @ upper.mT).triu()
    half = solve_triangular(y.mT, inner, upper=True, unitriangular=True)
    return solve_triangular(y.mT, half, upper=False, left=False)


_FACTOR, _ROW_ORDER = OptionalKernel("lu_factor", _eliminated), OptionalKernel("row_order", _swapped)
_WITH_FACTORS = Composite(
    "lu_factor", lambda x, packed: packed.clone(), Rule(_factors_vjp, reach=whole_matrices), None, holomorphic=True
)


def _rows_at(x: Tensor, order: Tensor) -> Tensor:
    if order.ndim == 1:
        return x[..., order, :]
    batch = checks.broadcast("lu_solve", x.shape[:-2], order.shape[:-1])
    return x.expand(*batch, *x.shape[-2:]).take_along_dim(order.expand(*batch, -1)[..., None], -2)


def lu_factor(name: str, x: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    """``L`` and ``U`` packed into one matrix, and the pivots, which are 1-based as in LAPACK."""
    x = matrices(name, x)
    (m, n), packed = x.shape[-2:], None
    if pivot and min(m, n) >= SMALLEST_FOR_A_KERNEL and is_offered("lu_factor", x) and (m == n or not is_recorded(x)):
        packed, pivots = _FACTOR(x.detach())
        if is_recorded(x):  # the rule divides by the diagonal
            is_regular = not anywhere(packed.diagonal(0, -2, -1) == 0)
            packed = _WITH_FACTORS(_rows_at(x, _ROW_ORDER(pivots, rows=m)), packed) if is_regular else None
    if packed is None:
        packed, pivots = _eliminated(x, pivot, name)
    return packed, (pivots + 1).to(int32)


def triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    """Unpack the unit lower triangular ``L`` and the upper triangular ``U``."""
    m, k = packed.shape[-2], min(packed.shape[-2:])
    return packed[..., :k].tril(-1) + eye(m, k, dtype=packed.dtype, device=packed.device), packed[..., :k, :].triu()


def _row_order(name: str, packed: Tensor, pivots: Tensor) -> Tensor:
    batch, m, k = packed.shape[:-2], packed.shape[-2], min(packed.shape[-2:])
    if pivots.shape != (*batch, k) or anywhere((pivots < 1) | (pivots > m)):
        raise ValueError(f"{name}: the pivots must have shape {(*batch, k)} and be from 1 to {m}, as lu_factor's are")
    order: Tensor = _ROW_ORDER(pivots.to(packed.device, int64) - 1, rows=m)
    return order


def permutation(name: str, packed: Tensor, pivots: Tensor) -> Tensor:
    """The matrix ``P`` of ``x = P @ L @ U``."""
    rows = arange(packed.shape[-2], device=packed.device)
    return (_row_order(name, packed, pivots)[..., None, :] == rows[:, None]).to(packed.dtype)


@rounded_once
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, given ``lu_factor(A)``. With ``adjoint``, for the adjoint of ``A``."""
    LU, B = square_matrices("lu_solve", LU), matrices("lu_solve", B)
    if LU.shape[-1] != B.shape[-2 if left else -1]:
        raise ValueError(f"lu_solve: the shapes {LU.shape} and {B.shape} do not line up, with left={left}")
    order, b, factors = _row_order("lu_solve", LU, pivots), B if left else B.mT, LU.conj() if adjoint else LU
    if bool(left) != bool(adjoint):
        half = solve_triangular(factors, _rows_at(b, order), upper=False, unitriangular=True)
        out = solve_triangular(factors, half, upper=True)
    else:
        half = solve_triangular(factors.mT, b, upper=False)
        out = _rows_at(solve_triangular(factors.mT, half, upper=True, unitriangular=True), order.argsort(-1))
    return out if left else out.mT
