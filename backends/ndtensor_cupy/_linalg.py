"""Products and factorizations, which fail where the CPU's do."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend import Kernel
from ndtensor_cupy import _half_products
from ndtensor_cupy._library import cupy, cupyx
from ndtensor_cupy._views import SINGLE, Native, is_half

_SINGULAR, _NO_EIGENVALUES, _NO_SVD = "Singular matrix", "Eigenvalues did not converge", "SVD did not converge"


def _raising(problem: str | None, function: Kernel) -> Kernel:
    """CuPy ignores the status of cuSOLVER unless it is told not to. With no ``problem``, no status is a failure."""

    def kernel(*operands: Native, **options: Any) -> Any:
        try:
            with cupyx.errstate(linalg="raise" if problem else "ignore"):
                return function(*operands, **options)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(problem) from None

    return kernel


def _finite(x: Native) -> Native:
    if not cupy.isfinite(x).all():
        raise np.linalg.LinAlgError
    return x


def _no_nan(x: Native) -> Native:
    if cupy.isnan(x).any():
        raise np.linalg.LinAlgError
    return x


def _solve(a: Native, b: Native) -> Native:
    """CuPy does not broadcast the stacks."""
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (cupy.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    return cupy.linalg.solve(a, b) if b.size else cupy.empty(b.shape, b.dtype)


def _matmul(x1: Native, x2: Native) -> Native:
    if x1.dtype.kind == "b":
        return cupy.matmul(x1.astype(SINGLE), x2.astype(SINGLE)) > 0
    return _half_products.matmul(x1, x2) if is_half(x1.dtype) else cupy.matmul(x1, x2)


def _vecdot(x1: Native, x2: Native) -> Native:
    terms = (cupy.conj(x1) if x1.dtype.kind == "c" else x1) * x2
    return cupy.sum(terms, axis=-1).astype(terms.dtype, copy=False)


_NOT_FINITE = f"{_NO_EIGENVALUES}, or the matrix holds an infinity or NaN"

BY_NAME: dict[str, Kernel] = {
    "matmul": _matmul,
    "vecdot": _vecdot,
    "linalg.cholesky": _raising("Matrix is not positive definite", lambda x: cupy.linalg.cholesky(x)),
    "linalg.det": _raising(None, lambda x: cupy.linalg.det(x)),
    "linalg.eig": _raising(_NOT_FINITE, lambda x: cupy.linalg.eig(_finite(x))),
    "linalg.eigh": _raising(_NO_EIGENVALUES, lambda x: cupy.linalg.eigh(x)),
    "linalg.eigvals": _raising(_NOT_FINITE, lambda x: cupy.linalg.eigvals(_finite(x))),
    "linalg.eigvalsh": _raising(_NO_EIGENVALUES, lambda x: cupy.linalg.eigvalsh(x)),
    "linalg.inv": _raising(_SINGULAR, lambda x: cupy.linalg.inv(x)),
    "linalg.pinv": _raising(_NO_SVD, lambda x, rtol: cupy.linalg.pinv(_no_nan(x), rcond=rtol)),
    "linalg.qr": _raising("QR factorization failed", lambda x, mode: cupy.linalg.qr(x, mode=mode)),
    "linalg.slogdet": _raising(None, lambda x: cupy.linalg.slogdet(x)),
    "linalg.solve": _raising(_SINGULAR, _solve),
    "linalg.svd": _raising(_NO_SVD, lambda x, full_matrices: cupy.linalg.svd(_no_nan(x), full_matrices=full_matrices)),
    "linalg.svdvals": _raising(_NO_SVD, lambda x: cupy.linalg.svd(_no_nan(x), compute_uv=False)),
}
