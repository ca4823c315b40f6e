"""Inverses, linear systems and ``slogdet``."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.dispatch.op import Op, Rule
from ndtensor._core.operands import COPY, FLOATING, unify
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.data_types import finfo
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.matrices import adjoint, on_diagonal, per_matrix, square_matrices, whole_matrices
from ndtensor._ops.linalg.products import columns, matmul, times_transpose
from ndtensor._ops.linalg.results import SlogdetResult
from ndtensor._ops.reductions.axes import binade, unit_of
from ndtensor._ops.shape.views import reshape, squeeze


def solve_or_nan(a: Tensor, b: Tensor) -> Tensor:
    """``solve`` for rules: a singular matrix gives NaN, and does not affect the other matrices of the stack."""
    singular = per_matrix(_SLOGDET.several(a.detach())[0] == 0)
    return where(singular, math.nan, solve(where(singular, on_diagonal(a), a), b))


def _slogdet_rule(g: Sequence[Tensor], x: Tensor, y: Sequence[Tensor]) -> Tensor:
    scale = g[1] + (y[0].conj() * g[0]).imag * 1j if x._kind.is_complex else g[1]
    return per_matrix(scale) * solve_or_nan(adjoint(x), on_diagonal(x))


def _solve_matrix_vjp(g: Tensor, x1: Tensor, y: Tensor, reached: Tensor | None) -> Tensor:
    return -times_transpose(_SOLVE(x1.mT, g), y, None if reached is None else columns(reached).expand(y.shape))


_GROWTH = 16
"""The bits of headroom for element growth during elimination."""

_INV = Op("inv", Rule(lambda g, y: -(y.mT @ g @ y.mT), reach=whole_matrices), kernel="linalg.inv", holomorphic=True)
_SOLVE: Op = Op(
    "solve",
    Rule(_solve_matrix_vjp, reach=whole_matrices),
    Rule(lambda g, x1: _SOLVE(x1.mT, g), reach=columns),
    kernel="linalg.solve",
    holomorphic=True,
)
_SLOGDET = Op(
    "slogdet",
    Rule(_slogdet_rule, reach=lambda masks, x: per_matrix(masks[1] | (masks[0] & x._kind.is_complex))),
    kernel="linalg.slogdet",
)


def inv(x: Tensor, /) -> Tensor:
    """The inverse. A singular matrix raises ``LinAlgError``."""
    return _INV(square_matrices("inv", x))


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The solution ``y`` of ``x1 @ y = x2``. ``x2`` is a vector only if it is 1-D."""
    a, b = unify("solve", (square_matrices("solve", x1), as_tensor(x2, "solve")), FLOATING)
    if b.shape[-2 if b.ndim > 1 else 0 :][:1] != a.shape[-1:]:
        raise ValueError(
            f"solve: the shapes {a.shape} and {b.shape} do not line up as (..., n, n) and (n,) or (..., n, k)"
        )
    checks.broadcast("solve", a.shape[:-2], b.shape[:-2])
    return squeeze(_SOLVE(a, reshape(b, (len(b), 1))), -1) if b.ndim == 1 else _SOLVE(a, b)


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude."""
    x = square_matrices("slogdet", x)
    most = 2.0**-_GROWTH * finfo(x).max
    if dtypes.is_half(x.dtype) or known_within(x.detach().abs() if x._kind.is_complex else x, -most, most):
        return SlogdetResult(*_SLOGDET.several(x))
    unit = (unit_of(x, (-2, -1)) / binade(x.real.new_full((), most))).clip(min=1)
    sign, size = _SLOGDET.several(x / unit)
    return SlogdetResult(sign, size + unit[..., 0, 0].log() * x.shape[-1])


@rounded_once
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """``x`` multiplied by itself ``n`` times, or its inverse if ``n`` is negative."""
    given, n = as_tensor(x, "matrix_power"), checks.integer("matrix_power", "n", n)
    floating = square_matrices("matrix_power", given)
    if n == 0:
        return where(given.new_ones((), dtype=bool), on_diagonal(given), given)
    base, out = inv(floating) if n < 0 else given, None
    for bit in bin(abs(n))[2:]:
        out = base if out is None else matmul(matmul(out, out), base) if bit == "1" else matmul(out, out)
    assert out is not None
    return COPY(out) if out is given else out
