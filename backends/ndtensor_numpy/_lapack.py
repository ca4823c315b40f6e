"""Triangular factors and solves. Of these NumPy has only Cholesky's, so the others are SciPy's."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor.backend import Array, one_blas_thread
from ndtensor_numpy import _buffers, _linalg, _tiles

_LARGEST_BLOCK, _FEWEST_COLUMNS = 96, 64
_WORTH_THREADS = 1 << 30
"""In multiplications. BLAS's threads spin after a call, which costs later ops more than a small call gains."""


def if_installed(kernel: Callable[..., Any]) -> Any:
    """A backend's attribute that exists only if SciPy does."""

    def get(_: object) -> Callable[..., Any]:
        if not _has_scipy():
            raise AttributeError(f"{kernel.__name__} needs SciPy")
        return kernel

    return property(get)


@functools.cache
def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


@functools.cache
def _routine(name: str, dtype: np.dtype[Any]) -> Callable[..., Any]:
    from scipy.linalg import get_blas_funcs, get_lapack_funcs

    one_blas_thread._find_libraries_again()  # SciPy brings its own
    routine: Callable[..., Any] = (get_blas_funcs if name == "trsm" else get_lapack_funcs)(name, dtype=dtype)
    return routine


def _call(work: int, routine: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return routine(*args, **options) if work >= _WORTH_THREADS else one_blas_thread.run(routine, *args, **options)


def cholesky(x: Array) -> Array:
    order = x.shape[-1]
    return _call(order**3 // 3, np.linalg.cholesky, x) if order > _LARGEST_BLOCK else np.linalg.cholesky(x)


def _substitute(a: Array, b: Array, upper: bool, unit: bool) -> None:
    """Solve in place. Halving the system leaves most of the work to products, which are quicker and use the pool."""
    if len(a) > _LARGEST_BLOCK and b.shape[1] >= _FEWEST_COLUMNS:
        first, second = [slice(len(a) // 2), slice(len(a) // 2, None)][:: -1 if upper else 1]
        _substitute(a[first, first], b[first], upper, unit)
        b[second] -= _linalg.matmul(a[second, first], b[first])
        _substitute(a[second, second], b[second], upper, unit)
        return
    is_fortran = a.strides[0] < a.strides[1]  # to Fortran a C-ordered matrix is its transpose: y.T @ a.T = b.T
    options = {"lower": upper != is_fortran, "trans_a": is_fortran, "diag": unit, "overwrite_b": True}
    _call(b.size * len(a), _routine("trsm", a.dtype), 1, a if is_fortran else a.T, b.T, side=1, **options)


def _substitute_by_rows(a: Array, b: Array, out: Array, upper: bool, unit: bool) -> None:
    """BLAS multiplies by the reciprocals of the diagonal, which may overflow, and it reports no event."""
    for row in range(len(a))[:: -1 if upper else 1]:
        known = slice(row + 1, None) if upper else slice(row)
        out[row] = (b[row] - a[row, known] @ out[known]) / (1 if unit else a[row, row])


def solve_triangular(a: Array, b: Array, upper: bool, unit: bool) -> Array:
    if not unit and not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("Singular matrix")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, out = np.broadcast_to(a, batch + a.shape[-2:]), _buffers.empty(batch + b.shape[-2:], b.dtype)
    _tiles.copy_into(out, b := np.broadcast_to(b, out.shape))
    for at in np.ndindex(batch) if out.size else ():
        with np.errstate(all="ignore"):
            _substitute(a[at], out[at], upper, unit)
        if not np.isfinite(out[at]).all():
            _substitute_by_rows(a[at], b[at], out[at], upper, unit)
    return out


def _eliminate(x: Array, pivots: Array) -> None:
    """In place. OpenBLAS does not divide by a subnormal pivot."""
    for at in range(len(pivots)):
        pivots[at] = best = at + np.abs(x[at:, at]).argmax()
        x[[at, best]] = x[[best, at]]
        x[at + 1 :, at] /= x[at, at] or 1
        x[at + 1 :, at + 1 :] -= x[at + 1 :, at, None] * x[at, at + 1 :]


def lu_factor(x: Array) -> tuple[Array, Array]:
    packed, pivots = _buffers.empty(x.shape, x.dtype), np.empty((*x.shape[:-2], min(x.shape[-2:])), np.int64)
    for at in np.ndindex(x.shape[:-2]) if x.size else ():
        factors, pivots[at], _ = _call(x[at].size * pivots.shape[-1], _routine("getrf", x.dtype), x[at])
        _tiles.copy_into(packed[at], factors)
        if ((sizes := np.abs(factors.diagonal())) < np.finfo(x.dtype).tiny).any(where=sizes > 0):
            packed[at] = x[at]
            _eliminate(packed[at], pivots[at])
    return packed, pivots


def row_order(pivots: Array, rows: int) -> Array:
    out = np.empty((*pivots.shape[:-1], rows), np.int64)
    for at in np.ndindex(pivots.shape[:-1]):
        order = list(range(rows))
        for row, other in enumerate(pivots[at].tolist()):
            order[row], order[other] = order[other], order[row]
        out[at] = order
    return out
