"""Vector and matrix norms."""

from __future__ import annotations

import math
from typing import Literal

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_tensor
from ndtensor._core.operands import FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops import statistical
from ndtensor._ops.arithmetic import root, sign
from ndtensor._ops.decompositions import svdvals
from ndtensor._ops.matrices import matrices, per_matrix
from ndtensor._ops.searching import where
from ndtensor._ops.statistical import reduced_axes, squared_modulus, summed, widened

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _power(sizes: Tensor, exponent: float) -> Tensor:
    """A power whose slope at zero is zero."""
    zero = sizes == 0
    return where(zero, 0.0 if exponent > 0 else math.inf, where(zero, 1.0, sizes) ** exponent)


def _norm(x: Tensor, axes: tuple[int, ...], keepdims: bool, ord: float) -> Tensor:
    if ord == 2:
        return root(summed(squared_modulus(x), axes, keepdims))
    sizes = x.abs()
    if ord == math.inf:
        return statistical.largest(sizes, axes, keepdims)
    if ord == -math.inf:
        return statistical.min(sizes, axis=axes, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else sign(where(sizes.isnan(), 1.0, sizes))).sum(axis=axes, keepdims=keepdims)
    return _power(_power(sizes, ord).sum(axis=axes, keepdims=keepdims), 1 / ord)


def vector_norm(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The ``ord``-norm over axes, or over all. ``ord=0`` counts the elements that are not zero.

    ``ord=inf`` gives the largest absolute value, and ``-inf`` the smallest.
    """
    x = as_tensor(x, "vector_norm", FLOATING)
    if ord is None or isinstance(ord, str) or math.isnan(ord):
        raise ValueError(f"vector_norm: ord must be a number, got {ord!r}")
    out = _norm(widened(x), reduced_axes("vector_norm", x, axis), bool(keepdims), float(ord))
    return cast(out, dtypes.real_of(x._kind.dtype))


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Tensor:
    """A norm of the last two axes: ``"fro"``, ``"nuc"``, or one that a number names.

    ``"fro"`` is the root of the sum of squares, and ``"nuc"`` the sum of the singular values. 1 is the largest sum of
    absolute values in a column, inf that in a row, and 2 the largest singular value. Their negatives give the smallest.
    """
    x = matrices("matrix_norm", x)
    checks.choice("matrix_norm", "ord", ord, _MATRIX_ORDERS)
    if ord == "fro":
        last = x.ndim - 1
        out = cast(_norm(widened(x), (last - 1, last), False, 2), dtypes.real_of(x._kind.dtype))
    elif ord == "nuc":
        out = svdvals(x).sum(axis=-1)
    else:
        sizes = svdvals(x) if abs(ord) == 2 else x.abs().sum(axis=-2 if abs(ord) == 1 else -1)
        out = statistical.largest(sizes, -1) if ord > 0 else sizes.min(axis=-1)
    return per_matrix(out) if keepdims else out
