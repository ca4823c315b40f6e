"""Vector and matrix norms."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.composite import Composite, OptionalKernel
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.operands import FLOATING, cast
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.elementwise.arithmetic import safe_divide, sign
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.linalg.decompositions import svdvals
from ndtensor._ops.linalg.matrices import matrices, per_matrix
from ndtensor._ops.reductions import standard
from ndtensor._ops.reductions.axes import inverse_root, namespace, summed, with_keepdims
from ndtensor._ops.reductions.standard import reduced_axes, squared_modulus, widened
from ndtensor._ops.shape.views import expand_dims, moveaxis, squeeze
from ndtensor.backend import _scaled

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


_WITHOUT_POWERS = (0, 1, math.inf, -math.inf)


def _scaled_norm(x: Tensor, axis: tuple[int, ...], keepdims: bool, ord: float) -> tuple[Tensor, Tensor, Tensor]:
    scale, total = _scaled.power_sum(namespace(x), x, axis, ord)
    out = _scaled.norm_from(namespace(x), scale, total, ord)
    return out if keepdims else squeeze(out, axis), scale, total


_SCALED_NORM = OptionalKernel("scaled_norm", _scaled_norm)


def _power(sizes: Tensor, exponent: float) -> Tensor:
    """A power that is zero at zero, with all its derivatives."""
    zero = sizes == 0
    return where(zero, 0.0, where(zero, 1.0, sizes) ** exponent)


def _norm_vjp(
    g: Tensor, x: Tensor, axis: tuple[int, ...], keepdims: bool, ord: float, scale: Tensor, total: Tensor
) -> Tensor:
    """The gradient comes from the scaled sum, since a high power would magnify the rounding of the norm itself."""
    g = with_keepdims(g, axis, keepdims)
    if ord == 2:
        scaled = x / scale
        return scaled * (g * inverse_root(summed(squared_modulus(scaled), axis, True) if enabled.get() else total))
    sizes = x.abs() / scale
    if enabled.get():
        total = where(total.isinf(), total, summed(_power(sizes, ord), axis, True))
    if ord < 0 and not _scaled.is_scaled(ord):  # the two powers below might leave the range, in opposite ways
        return sign(x) * _power(safe_divide(_power(total, 1 / ord), sizes), 1 - ord) * g
    gradient = _power(sizes, ord - 1) * (g * _power(total, 1 / ord - 1))
    if ord <= 0:  # a zero among the elements makes the norm 0
        gradient = where(total.isinf(), 0.0, gradient)
    return sign(x) * gradient


_NORM = Composite("vector_norm", _SCALED_NORM, Rule(_norm_vjp, reach=with_keepdims), residuals=("scale", "total"))


def _norm(x: Tensor, axes: tuple[int, ...], keepdims: bool, ord: float) -> Tensor:
    if ord not in _WITHOUT_POWERS and element_count(x):
        out: Tensor
        if is_recorded(x):
            out = _NORM(x, axis=axes, keepdims=keepdims, ord=ord)
        else:
            out, _, _ = _SCALED_NORM(x, axis=axes, keepdims=keepdims, ord=ord)
        return out
    sizes = x.abs()
    if ord == math.inf:
        return standard.largest(sizes, axes, keepdims)
    if ord == -math.inf:
        return standard.min(sizes, axis=axes, keepdims=keepdims)
    total = (sizes if ord else sign(where(sizes.isnan(), 1.0, sizes))).sum(axis=axes, keepdims=keepdims)
    return total if ord >= 0 else total + math.inf  # there are no terms


def shrunk_norm(x: Tensor, ord: float, shrink: float) -> Tensor:
    """``shrink`` times the norm of all of ``x``, which itself may overflow. It is not recorded."""
    x, axes = widened(x.detach()), tuple(range(x.ndim))
    if not (x.size and 0 < ord < math.inf):
        return cast(_norm(x, axes, False, ord), dtypes.float64) * shrink
    with np.errstate(over="ignore"):
        _, *residuals = _SCALED_NORM(x, axis=axes, keepdims=True, ord=ord)
    scale, total = (cast(each, dtypes.float64) for each in residuals)
    return squeeze(_scaled.norm_from(namespace(x), scale * shrink, total, ord))


def vector_norm(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The ``ord``-norm over axes, or over all. ``ord=0`` counts the elements that are not zero.

    ``ord=inf`` gives the largest absolute value, and ``-inf`` the smallest.
    """
    x = as_tensor(x, "vector_norm", FLOATING)
    if ord is None or isinstance(ord, str) or math.isnan(ord):
        raise ValueError(f"vector_norm: ord must be a number, got {ord!r}")
    out = _norm(widened(x), reduced_axes("vector_norm", x, axis), bool(keepdims), float(ord))
    return cast(out, dtypes.real_of(x._kind.dtype))


def _line_sums(x: Tensor, ord: float) -> Tensor:
    """The sums of the absolute values in each column or row. One that overflows need not be the smallest."""
    with np.errstate(over=None if ord > 0 else "ignore"):
        return x.abs().sum(axis=-2 if abs(ord) == 1 else -1)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Tensor:
    """A norm of the last two axes: ``"fro"``, ``"nuc"``, or one that a number names.

    ``"fro"`` is the root of the sum of squares, and ``"nuc"`` the sum of the singular values. 1 is the largest sum of
    absolute values in a column, inf that in a row, and 2 the largest singular value. Their negatives give the smallest.
    """
    x = matrices("matrix_norm", x)
    checks.choice("matrix_norm", "ord", ord, _MATRIX_ORDERS)
    wide = widened(x)
    if ord == "fro":
        last = x.ndim - 1
        out = _norm(wide, (last - 1, last), False, 2)
    elif ord == "nuc":
        out = svdvals(wide).sum(axis=-1)
    else:
        sizes = svdvals(wide) if abs(ord) == 2 else _line_sums(wide, ord)
        out = standard.largest(sizes, -1) if ord > 0 else sizes.min(axis=-1)
    out = cast(out, dtypes.real_of(x._kind.dtype))
    return per_matrix(out) if keepdims else out


def norm(x: Tensor, /, ord: Any = None, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """``vector_norm`` over one axis, or ``matrix_norm`` over two. By default, the 2-norm of all the elements."""
    x = as_tensor(x, "norm", FLOATING)
    axes = checks.axes_of("norm", axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: ord={ord!r} needs one axis or two, got axes {axes} of shape {x.shape}")
    out = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(out, axes) if keepdims else out
