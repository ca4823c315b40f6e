"""Matrix products, linear algebra on stacks of matrices, and Fourier transforms, and calls of SciPy's routines."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ndtensor.backend._kernels.rules import (
    Each,
    accumulated,
    broadcast_shapes,
    complex_,
    int64,
    real,
    same_dtype,
    same_shape,
    with_lengths,
)
from ndtensor.backend._kernels.spec import Fallback, KernelClass, KernelSpec

if TYPE_CHECKING:
    from ndtensor.backend._contract import Backend, Kernel
    from ndtensor.backend._host_call import HostCall
    from ndtensor.backend._kernels.spec import DType, Shape

_CONTRACTION, _LINALG, _FFT = KernelClass.CONTRACTION, KernelClass.LINALG, KernelClass.FFT
_TRANSFORM = "x, *, s, axes, norm"
_LOWER = "Reads only the lower triangle."


def _batch(x: Any, **options: Any) -> Shape:
    return tuple(x.shape[:-2])


def _product(x1: Any, x2: Any, *mask: Any) -> Shape:
    rows, columns = x1.shape[-2:-1], x2.shape[-1:] if len(x2.shape) > 1 else ()
    return (*broadcast_shapes(_batch(x1), _batch(x2)), *rows, *columns)


def _dots(x1: Any, x2: Any) -> Shape:
    return broadcast_shapes(x1.shape[:-1], x2.shape[:-1])


def _values(x: Any) -> Shape:
    return (*_batch(x), min(x.shape[-2:]))


def _eigenpairs(x: Any) -> list[Shape]:
    return [_values(x), tuple(x.shape)]


def _qr(x: Any, mode: str) -> list[Shape]:
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else min(rows, columns)
    return [(*batch, rows, inner), (*batch, inner, columns)]


def _svd(x: Any, full_matrices: bool) -> list[Shape]:
    *batch, rows, columns = x.shape
    left, right = (rows, columns) if full_matrices else (min(rows, columns),) * 2
    return [(*batch, rows, left), _values(x), (*batch, right, columns)]


def _pinv(x: Any, rtol: Any) -> Shape:
    return (*broadcast_shapes(_batch(x), rtol.shape), x.shape[-1], x.shape[-2])


def _transformed(x: Any, s: tuple[int, ...], axes: tuple[int, ...], norm: str) -> Shape:
    return with_lengths(x.shape, dict(zip(axes, s)))


def _half_spectrum(x: Any, s: tuple[int, ...], axes: tuple[int, ...], norm: str) -> Shape:
    return _transformed(x, (*s[:-1], s[-1] // 2 + 1), axes, norm)


def _called_shapes(*operands: Any, call: HostCall) -> Shape | list[Shape]:
    shapes: list[Shape] = [call.batch_shape(*operands) + core for core, _ in call.results]
    return shapes if len(shapes) > 1 else shapes[0]


def _called_dtypes(dtype: DType, *operands: Any, call: HostCall) -> DType | list[DType]:
    return [each for _, each in call.results] if len(call.results) > 1 else call.results[0][1]


def _bind_host_call(backend: Backend, name: str, dtype: DType, index: int | None) -> Kernel:
    return functools.partial(backend.host_call, index)


ROWS = [
    KernelSpec("matmul", "x1, x2", _CONTRACTION, _product, same_dtype),
    KernelSpec("vecdot", "x1, x2", _CONTRACTION, _dots, same_dtype, description="Along the last axis."),
    KernelSpec(
        "matmul_reached", "gradient, other, reached", _CONTRACTION, _product, same_dtype, Fallback.DEFAULT,
        "`gradient @ other`, in which an element that is not `reached` cancels even a factor that is not finite.",
    ),
    KernelSpec("linalg.cholesky", "x", _LINALG, same_shape, same_dtype, description=_LOWER),
    KernelSpec("linalg.det", "x", _LINALG, _batch, same_dtype),
    KernelSpec("linalg.eig", "x", _LINALG, _eigenpairs, complex_),
    KernelSpec("linalg.eigh", "x", _LINALG, _eigenpairs, Each(real, same_dtype), description=_LOWER),
    KernelSpec("linalg.eigvals", "x", _LINALG, _values, complex_),
    KernelSpec("linalg.eigvalsh", "x", _LINALG, _values, real, description=_LOWER),
    KernelSpec("linalg.inv", "x", _LINALG, same_shape, same_dtype),
    KernelSpec("linalg.pinv", "x, *, rtol", _LINALG, _pinv, same_dtype, description="`rtol` is an array."),
    KernelSpec("linalg.qr", "x, *, mode", _LINALG, _qr, same_dtype),
    KernelSpec("linalg.slogdet", "x", _LINALG, lambda x: [_batch(x)] * 2, Each(same_dtype, real)),
    KernelSpec("linalg.solve", "x1, x2", _LINALG, _product, same_dtype, description="`x2` has at least two axes."),
    KernelSpec("linalg.svd", "x, *, full_matrices", _LINALG, _svd, Each(same_dtype, real, same_dtype)),
    KernelSpec("linalg.svdvals", "x", _LINALG, _values, real),
    KernelSpec(
        "linalg_trace", "x, *, offset", _LINALG, _batch, accumulated, Fallback.COMPOSED,
        "The standard's `linalg.trace`, for a tensor whose gradient is not being recorded.",
    ),
    KernelSpec(
        "cofactors", "x", _LINALG, same_shape, same_dtype, Fallback.COMPOSED,
        "The gradient of `linalg.det`, at any rank. `x` has 32 bits or more and is not empty. "
        "A matrix with an element that is not finite gives NaN.",
    ),
    KernelSpec(
        "solve_triangular", "x1, x2, *, upper, unit", _LINALG, lambda x1, x2, **_: _product(x1, x2), same_dtype,
        Fallback.COMPOSED, "`linalg.solve` that reads one triangle of `x1`. With `unit` its diagonal counts as ones.",
    ),
    KernelSpec(
        "lu_factor", "x", _LINALG, lambda x: [tuple(x.shape), _values(x)], Each(same_dtype, int64), Fallback.COMPOSED,
        "Both factors in one matrix, and the row that each row was swapped with, counted from 0. `x` may be singular.",
    ),
    KernelSpec(
        "row_order", "pivots, *, rows", _LINALG, lambda pivots, rows: (*pivots.shape[:-1], rows), int64,
        Fallback.COMPOSED, "The order of so many rows after the swaps of `lu_factor`.",
    ),
    KernelSpec("fft.fftn", _TRANSFORM, _FFT, _transformed, complex_),
    KernelSpec("fft.ifftn", _TRANSFORM, _FFT, _transformed, complex_),
    KernelSpec("fft.rfftn", _TRANSFORM, _FFT, _half_spectrum, complex_),
    KernelSpec("fft.irfftn", _TRANSFORM, _FFT, _transformed, real),
    KernelSpec(
        "sparse_matmul", "values, indices, starts, x, *, rows, by_columns", KernelClass.SPARSE,
        lambda values, indices, starts, x, rows, by_columns: (rows, x.shape[1]), same_dtype, Fallback.COMPOSED,
        "A CSR matrix, or with `by_columns` a CSC one, times the matrix `x`. The dtype is floating-point, of 32 bits "
        "or more. Except on the CPU, the entries are sorted and distinct.",
    ),
    KernelSpec(
        "host_call", "*operands, call", KernelClass.HOST, _called_shapes, _called_dtypes, Fallback.DEFAULT,
        "The results of a `HostCall`. The backend gets `host_call(index, ...)`.", _bind_host_call,
    ),
]  # fmt: skip
