"""The determinant, with derivatives of every order at every rank.

The usual formulas need the inverse. So the first and second derivatives are ops of their own, computed from the SVD,
and the third is a formula that autograd can differentiate further.
"""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Op, Rule
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.creation import arange
from ndtensor._ops.data_types import finfo
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.matrices import adjoint, as_diagonal, on_diagonal, per_matrix, square_matrices, whole_matrices
from ndtensor._ops.linalg.solvers import solve_or_nan
from ndtensor._ops.reductions.axes import namespace
from ndtensor._ops.reductions.prod_vjps import prod_rule
from ndtensor._ops.shape.views import diagonal, reshape
from ndtensor.backend import _scaled

_SVD = Op("det", kernel="linalg.svd")


def _svd(x: Tensor) -> tuple[Tensor, ...]:
    """Unrecorded, and with zeros for the elements that would make it fail."""
    return _SVD.several(where(x.isfinite(), x.detach(), 0.0), full_matrices=False)


def _without_one(s: Tensor) -> Tensor:
    """A matrix whose row ``i`` is ``s`` with 1 in place of ``s[i]``."""
    return where(on_diagonal(s), 1.0, s[..., None, :])


def _from_singular_bases(x: Tensor, u: Tensor, inner: Tensor, vh: Tensor) -> Tensor:
    """A derivative at ``x = u @ diag(s) @ vh``, from the same derivative at ``diag(s)``."""
    out = per_matrix(det(u) * det(vh)) * (u.conj() @ inner @ vh.conj())
    return where(whole_matrices(~x.isfinite()), math.nan, out)


def _cofactors(x: Tensor) -> Tensor:
    """``det * inverse`` is more accurate for badly scaled rows, so it serves wherever it is in range."""
    with np.errstate(all="ignore"):
        dets = per_matrix(det(x))
        usual = dets * solve_or_nan(x, on_diagonal(x)).mT
    u, s, vh = _svd(x)
    general = _from_singular_bases(x, u, as_diagonal(_without_one(s).prod(axis=-1)), vh)
    return where(whole_matrices(~usual.isfinite()) | (dets.abs() < finfo(x).smallest_normal), general, usual)


def _hessian_product(x: Tensor, v: Tensor) -> Tensor:
    """The derivative of the cofactors along ``v``. At ``diag(s)`` it has the products of all but two of ``s``."""
    u, s, vh = _svd(x)
    rows, w = _without_one(s), adjoint(u) @ v @ adjoint(vh)
    pairs = prod_rule(s.new_ones(()), rows, rows.prod(axis=-1, keepdims=True), (rows.ndim - 1,), True)
    pairs = where(on_diagonal(s), 0.0, pairs)
    inner = as_diagonal((pairs * diagonal(w)[..., None, :]).sum(axis=-1)) - pairs * w.mT
    return _from_singular_bases(x, u, inner, vh)


def _trace(x: Tensor) -> Tensor:
    return per_matrix(diagonal(x).sum(axis=-1))


def _regular_third_derivative(x: Tensor, v: Tensor, w: Tensor) -> Tensor:
    inverse = solve_or_nan(x, on_diagonal(x))
    a, b = inverse @ v, inverse @ w
    trace_a, trace_b, ab = _trace(a), _trace(b), a @ b
    terms = (trace_a * trace_b - _trace(ab)) * inverse + (ab + b @ a - trace_b * a - trace_a * b) @ inverse
    return per_matrix(det(x)) * terms.mT


def _third_derivative(x: Tensor, v: Tensor, w: Tensor) -> Tensor:
    """The derivative of ``_hessian_product(x, v)`` along ``w``.

    Let E span the null directions of x, which has n rows. At x + t E this is a polynomial in t of degree n - 3 at most.
    So its value at 0 is its mean over n - 2 points on a circle, and at those points the matrix is regular.
    """
    (u, s, vh), xp, degree = _svd(x), namespace(x), x.shape[-1] - 3
    null = s <= s[..., :1] * math.sqrt(finfo(s).eps)
    smallest = where(null, math.inf, s).min(axis=-1, keepdims=True)
    radius = 2 * where(smallest.isinf(), 1.0, smallest)
    shift, count = (u * where(null, radius, 0.0)[..., None, :]) @ vh, max(degree + 1, 1)
    angles = arange(count, dtype=dtypes.float64, device=x.device) * (2 * math.pi / count)
    circle = cast((angles * 1j).exp(), dtypes.complex128 if s.dtype is dtypes.float64 else dtypes.complex64)
    points = x + reshape(circle, (count, *[1] * x.ndim)) * shift
    # Scaled by a power of two, the determinant is in range.
    exponent = per_matrix(_scaled.logarithms(xp, where(null, radius, s)).mean(axis=-1).trunc())
    found = _regular_third_derivative(_scaled.times_power_of_two(xp, points, -exponent), v, w).sum(axis=0) / count
    out: Tensor = _scaled.times_power_of_two(xp, found if x._kind.is_complex else found.real, exponent * degree)
    return out


# Higher derivatives are symmetric in their directions, so a cotangent is just one more direction.
_HESSIAN_PRODUCT: Composite = Composite(
    "det",
    _hessian_product,
    Rule(lambda g, x1, x2: _third_derivative(x1, x2, g), reach=whole_matrices),
    Rule(lambda g, x1: _HESSIAN_PRODUCT(x1, g), reach=whole_matrices),
    holomorphic=True,
)
_COFACTORS = Composite(
    "cofactors",
    _cofactors,
    Rule(lambda g, x: _HESSIAN_PRODUCT(x, g), reach=whole_matrices),
    holomorphic=True,
    replaceable=True,
)
_DET = Op(
    "det",
    Rule(lambda g, x: per_matrix(g) * (_COFACTORS(widened(x)) if x.size else x), reach=per_matrix),
    kernel="linalg.det",
    holomorphic=True,
)


def det(x: Tensor, /) -> Tensor:
    """The determinant."""
    return _DET(square_matrices("det", x))
