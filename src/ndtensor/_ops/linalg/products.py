"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Op, Rule
from ndtensor._core.dtypes import DTypeLike, as_dtype
from ndtensor._core.operands import ANY, NUMERIC, Domain, unify
from ndtensor._core.tensor import Tensor
from ndtensor._ops.reductions import standard
from ndtensor._ops.shape.manipulation import stack
from ndtensor._ops.shape.views import diagonal, moveaxis, permute, reshape, reshaped, squeeze, unstack
from ndtensor._ops.sparse.products import is_sparse, sparse_matmul


def _pair(name: str, x1: Any, x2: Any, domain: Domain = ANY) -> Sequence[Tensor]:
    if not (isinstance(x1, Tensor) and isinstance(x2, Tensor)):
        x1, x2 = as_tensor(x1, name), as_tensor(x2, name)
    return (x1, x2) if x1._kind is x2._kind and domain is ANY else unify(name, (x1, x2), domain)


def times_transpose(g: Tensor, other: Tensor, reached: Tensor | None) -> Tensor:
    """``g @ other.mT``, where an element of ``g`` outside the mask contributes 0 even if its factor is not finite."""
    return g @ other.mT if reached is None else _MATMUL_REACHED(g, other.mT, reached)


def _matmul_left_vjp(g: Tensor, x2: Tensor, reached: Tensor | None) -> Tensor:
    return times_transpose(g, x2, reached)


def _matmul_right_vjp(g: Tensor, x1: Tensor, reached: Tensor | None) -> Tensor:
    if reached is None:
        return x1.mT @ g
    return times_transpose(g.mT, x1.mT, reached.mT).mT


def _rows(mask: Tensor) -> Tensor:
    return mask.any(axis=-1, keepdims=True)


def columns(mask: Tensor) -> Tensor:
    return mask.any(axis=-2, keepdims=True)


_MATMUL = Op(
    "matmul",
    Rule(_matmul_left_vjp, reach=_rows, cancels=True),
    Rule(_matmul_right_vjp, reach=columns, cancels=True),
    holomorphic=True,
    is_linear=True,
)
_MATMUL_REACHED = Op(
    "matmul",
    Rule(_matmul_left_vjp, reach=_rows, picks=lambda x3: x3),
    Rule(_matmul_right_vjp, reach=columns, cancels=True),
    None,
    kernel="matmul_reached",
    holomorphic=True,
)
_VECDOT = Op(
    "vecdot",
    Rule(lambda g, x2: g.conj()[..., None] * x2, reach=lambda mask: mask[..., None]),
    Rule(lambda g, x1: g[..., None] * x1, reach=lambda mask: mask[..., None]),
)


def matmul(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The matrix product. Leading axes broadcast, and a 1-D operand is a vector. One may be a sparse matrix."""
    if type(x1) is not type(x2):
        if is_sparse(x2):
            return sparse_matmul(as_tensor(x1, "matmul"), x2)
        if is_sparse(x1):
            return sparse_matmul(x1, as_tensor(x2, "matmul"))
    a, b = _pair("matmul", x1, x2)
    left, right = a.shape, b.shape
    if not (left and right) or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"matmul: the shapes {left} and {right} do not line up as (..., n, k) and (..., k, m)")
    if len(left) == len(right) == 2:
        return _MATMUL.run((a, b), {})
    if len(left) > 2 and len(right) > 2:
        checks.broadcast("matmul", left[:-2], right[:-2])
    if len(left) > 2 and len(right) == 2:  # one large product is faster than a stack of small ones
        return reshape(_MATMUL(reshape(a, (math.prod(left[:-1]), left[-1])), b), (*left[:-1], right[-1]))
    if not (is_recorded(a) or is_recorded(b)):
        return _MATMUL.run((a, b), {})
    added = [axis for axis, shape in ((-2, left), (-1, right)) if len(shape) == 1]
    out = _MATMUL(reshape(a, (1, *left)) if -2 in added else a, reshape(b, (*right, 1)) if -1 in added else b)
    return squeeze(out, added) if added else out


def _vectors_last(name: str, x1: Tensor, x2: Tensor, axis: int, domain: Domain) -> tuple[Tensor, Tensor, int]:
    a, b = _pair(name, x1, x2, domain)
    axis = checks.integer(name, "the axis", axis)
    if axis == -1 and a.shape == b.shape != ():
        return a, b, axis
    if axis >= 0:
        axis = checks.axis_of(name, axis, max(a.ndim, b.ndim)) - max(a.ndim, b.ndim)
    checks.axis_of(name, axis, min(a.ndim, b.ndim))
    if a.shape[axis] != b.shape[axis]:
        raise ValueError(f"{name}: the shapes {a.shape} and {b.shape} differ along axis {axis}")
    checks.broadcast(name, a.shape, b.shape)
    return (a, b, axis) if axis == -1 else (moveaxis(a, axis, -1), moveaxis(b, axis, -1), axis)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The dot product along an axis, with ``x1`` conjugated."""
    a, b, _ = _vectors_last("vecdot", x1, x2, axis, ANY)
    return _VECDOT.run((a, b), {})


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product of 3-vectors along an axis."""
    left, right, axis = _vectors_last("cross", x1, x2, axis, NUMERIC)
    if left.shape[-1] != 3:
        raise ValueError(f"cross: needs vectors of length 3 along axis {axis}, got {left.shape[-1]}")
    a, b = unstack(left, axis=-1), unstack(right, axis=-1)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axis)


def _contract(a: Tensor, b: Tensor, count: int) -> Tensor:
    """Sum products over the last ``count`` axes of ``a`` and the first of ``b``, which match."""
    first, second = a.shape, b.shape
    rows, length, others = first[: len(first) - count], math.prod(second[:count]), second[count:]
    matrices = reshaped(a, (math.prod(rows), length)), reshaped(b, (length, math.prod(others)))
    return reshaped(_MATMUL.run(matrices, {}), rows + others)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2) -> Tensor:
    """Sum products over the last ``axes`` axes of ``x1`` and the first of ``x2``, or over two lists of axes."""
    a, b = _pair("tensordot", x1, x2)
    first, second = a.shape, b.shape
    if type(axes) is int or not isinstance(axes, Sequence):
        count = checks.count("tensordot", "axes", axes)
        if count <= len(first) and count <= len(second) and first[len(first) - count :] == second[:count]:
            return _contract(a, b, count)
        axes = tuple(range(-count, 0)), tuple(range(count))
    if len(axes) != 2:
        raise ValueError(f"tensordot: axes must be a count or a pair of sequences, got {axes}")
    summed = checks.axes_of("tensordot", axes[0], len(first)), checks.axes_of("tensordot", axes[1], len(second))
    if [first[axis] for axis in summed[0]] != [second[axis] for axis in summed[1]]:
        raise ValueError(f"tensordot: axes {summed[0]} of {a.shape} do not match axes {summed[1]} of {b.shape}")
    rows = tuple([axis for axis in range(len(first)) if axis not in summed[0]])
    others = tuple([axis for axis in range(len(second)) if axis not in summed[1]])
    return _contract(_in_order(a, rows + summed[0]), _in_order(b, summed[1] + others), len(summed[0]))


def _in_order(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    return x if list(axes) == sorted(axes) else permute(x, axes)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The outer product of two vectors."""
    a, b = _pair("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: needs two 1-D tensors, got shapes {a.shape} and {b.shape}")
    return reshaped(a, (*a.shape, 1)) * b


def _trace(x: Tensor, offset: int, dtype: DTypeLike | None = None) -> Tensor:
    return standard.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


_TRACE = Composite("linalg_trace", _trace, replaceable=True)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal of the last two axes. ``offset`` is as in ``diagonal``, and ``dtype`` as in ``sum``."""
    x, offset = as_tensor(x, "trace"), checks.integer("trace", "the offset", offset)
    checks.at_least_dims("trace", x.shape, 2)
    if dtype is not None:
        return _trace(x, offset, as_dtype(dtype, "trace"))
    return _trace(x, offset) if is_recorded(x) else _TRACE(x, offset=offset)
