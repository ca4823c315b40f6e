"""The product of a sparse matrix and a dense tensor."""

from __future__ import annotations

import functools
import importlib.util
import math
from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import from_host
from ndtensor._core.dispatch.composite import Composite, is_offered
from ndtensor._core.dispatch.host import known_everywhere
from ndtensor._core.dispatch.op import Op, Rule
from ndtensor._core.operands import cast, unify
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.shape.views import moveaxis, reshape
from ndtensor._ops.sparse.pattern import Pattern, is_scipy_sparse, of_scipy, picked, summed

_TERMS_PER_BATCH = 1 << 22
"""The formulas form about this many products at once, or one for each stored value."""

_KERNEL = Op("sparse_matmul")


def is_sparse(x: object) -> bool:
    """Whether ``x`` is a sparse tensor, or SciPy's sparse array or matrix."""
    return hasattr(type(x), "_entries") or is_scipy_sparse(x)


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


def _batches(count: int, columns: int) -> list[slice]:
    step = max(_TERMS_PER_BATCH // max(count, 1), 1)
    return [slice(start, start + step) for start in range(0, columns or 1, step)]


def _by_scatter(values: Tensor, x: Tensor, pattern: Pattern, reached: Tensor | None = None) -> Tensor:
    """Gather, multiply and add up. An element of ``x`` that is not ``reached`` cancels a value that is not finite."""
    (rows, columns), out = pattern.coords, x.new_empty((pattern.shape[0], x.shape[1]))
    for part in _batches(len(values), x.shape[1]):
        factors = values[:, None] if reached is None else values[:, None].where(picked(reached[:, part], columns), 0.0)
        out[:, part] = summed(picked(x[:, part], columns) * factors, rows, len(out))
    return out


def _product(values: Tensor, x: Tensor, pattern: Pattern) -> Tensor:
    place = x._kind.place
    if not (x._kind.floating and x.size and values.size and is_offered(_KERNEL.kernel, x)):
        return _by_scatter(values, x, pattern)
    if not place.is_cpu:
        values, pattern = pattern.coalesced(values)
    elif not _has_scipy():
        return _by_scatter(values, x, pattern)
    _, _, by_columns, order = pattern.compressed
    operands = picked(values, order), *pattern.compressed_on(place), x
    out: Tensor = _KERNEL.compute(operands, {"rows": pattern.shape[0], "by_columns": by_columns})
    return out


def sampled_product(left: Tensor, right: Tensor, pattern: Pattern) -> Tensor:
    """The elements of ``left @ right.T`` where the pattern has its values."""
    rows, columns = pattern.coords
    if left.shape[1] == 1:
        return picked(left[:, 0], rows) * picked(right[:, 0], columns)
    parts = _batches(len(rows), left.shape[1])
    terms = ((picked(left[:, part], rows) * picked(right[:, part], columns)).sum(axis=1) for part in parts)
    return functools.reduce(Tensor.add, terms)


def _dense_vjp(g: Tensor, x1: Tensor, pattern: Pattern, reached: Tensor | None) -> Tensor:
    if reached is None or known_everywhere(lambda values: abs(values) < math.inf, x1):
        return PRODUCT(x1, g, pattern=pattern.T)
    return _by_scatter(x1, g, pattern.T, reached)


PRODUCT: Composite = Composite(
    "matmul",
    _product,
    Rule(
        lambda g, x2, pattern: sampled_product(g, x2, pattern),
        reach=lambda mask, pattern: picked(mask.any(axis=1), pattern.coords[0]),
    ),
    Rule(_dense_vjp, reach=lambda mask: mask.any(axis=0, keepdims=True), cancels=True),
    holomorphic=True,
    is_linear=True,
)


def _times_dense(values: Tensor, pattern: Pattern, x: Tensor) -> Tensor:
    """The product along the first axis of ``x``."""
    values, x = unify("matmul", (values, x))
    columns = reshape(x, (len(x), math.prod(x.shape[1:])))
    out = PRODUCT(widened(values), widened(columns), pattern=pattern)
    return reshape(cast(out, x.dtype), (pattern.shape[0], *x.shape[1:]))


def sparse_matmul(x1: Any, x2: Any) -> Tensor:
    """``matmul`` of a tensor and a sparse matrix or vector, in either order."""
    left, right, is_first = x1.shape, x2.shape, not isinstance(x1, Tensor)
    if not (left and right) or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"matmul: the shapes {left} and {right} do not line up as (..., n, k) and (..., k, m)")
    matrix, x = (x1, x2) if is_first else (x2, x1)
    if matrix.ndim > 2:
        raise ValueError(f"matmul: a sparse operand must have one or two axes, got shape {matrix.shape}")
    is_vector, axis = matrix.ndim == 1, -2 if is_first and x.ndim > 1 else -1
    if is_scipy_sparse(matrix):
        whole = matrix.reshape((1, -1) if is_first else (-1, 1)) if is_vector else matrix
        data, pattern = of_scipy(whole, copy=is_recorded(x) or not x._kind.place.is_cpu)
        values = from_host(data.astype(dtypes.as_dtype(data.dtype, "matmul"), copy=False), x._kind.place)
    else:
        values, pattern = matrix._entries()
    out = _times_dense(values, pattern if is_first else pattern.T, moveaxis(x, axis, 0))
    return out[0] if is_vector else moveaxis(out, 0, axis).contiguous()
