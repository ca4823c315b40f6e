"""The product of a tensor and a SciPy sparse matrix, which gets no gradient."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import from_host
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.memory.regions import read, write
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.views import reshape

_TERMS_PER_BATCH = 1 << 21
"""``_coo_matmul`` forms about this many products at once, or as many as its input or result has elements."""


def is_sparse_matrix(x: object) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return hasattr(sparse, "issparse") and bool(sparse.issparse(x))  # type: ignore[union-attr]


def _scipy_matmul(x: Tensor, matrix: Any) -> Tensor:
    return from_host(np.ascontiguousarray(to_host(x) @ matrix), x._kind.place)


_TIMES_SPARSE: Composite = Composite(
    "matmul",
    _scipy_matmul,
    Rule(lambda g, matrix: _TIMES_SPARSE(g, matrix=matrix.T), reach=lambda mask: mask.any(axis=-1, keepdims=True)),
    holomorphic=True,
)


def _coo_matmul(x: Tensor, coo: Any) -> Tensor:
    """Gather, multiply and scatter-add: one term for each row of ``x`` and each stored entry, in batches of entries."""
    place, out = x._kind.place, x.new_zeros((len(x), coo.shape[1]))
    batch_size = max(*coo.shape, _TERMS_PER_BATCH // max(len(x), 1), 1)
    for start in range(0, coo.nnz or 1, batch_size):
        part = slice(start, start + batch_size)
        rows, columns = (from_host(index[part].astype(np.int64), place) for index in coo.coords)
        terms = read(x, (slice(None), rows), True) * from_host(coo.data[part].copy(), place)
        write(out, (slice(None), columns), True, terms, "matmul", accumulate=True)
    return out


def _times_sparse(x: Tensor, matrix: Any) -> Tensor:
    dtype = dtypes.promote(x.dtype, dtypes.as_dtype(matrix.dtype, "matmul"), "matmul")
    working_dtype = dtypes.float32 if dtypes.is_half(dtype) else dtype
    shape = (*x.shape[:-1], *matrix.shape[1:])
    rows = cast(reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), working_dtype)
    matrix = matrix if matrix.ndim == 2 else matrix.reshape((matrix.shape[0], 1))
    matrix = matrix.asformat("csc" if matrix.format == "csc" else "csr").astype(working_dtype, copy=is_recorded(x))
    # In SciPy's product, an inf or NaN entry would turn the zero cotangent of an unused result into NaN.
    if x._kind.place.is_cpu and (not is_recorded(x) or np.isfinite(matrix.data).all()):
        return cast(reshape(_TIMES_SPARSE(rows, matrix=matrix), shape), dtype)
    return cast(reshape(_coo_matmul(rows, matrix.tocoo()), shape), dtype)


def sparse_matmul(x1: Any, x2: Any) -> Tensor:
    """``matmul`` of a tensor and a sparse matrix or vector, in either order."""
    left, right = x1.shape, x2.shape
    if not (left and right) or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"matmul: the shapes {left} and {right} do not line up as (..., n, k) and (..., k, m)")
    x, matrix = (x1, x2) if isinstance(x1, Tensor) else (x2, x1)
    if matrix.ndim > 2:
        raise ValueError(f"matmul: a sparse operand must have one or two axes, got shape {matrix.shape}")
    if x is x1:
        return _times_sparse(x, matrix)
    out = _times_sparse(x.mT if x.ndim > 1 else x, matrix.T)
    return out.mT if min(x.ndim, matrix.ndim) > 1 else out
