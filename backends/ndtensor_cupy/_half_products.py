"""Matrix products of float16 and bfloat16, straight through cuBLAS, with every sum in float32.

CuPy's ``matmul`` widens a stack of float16 matrices, has no cuBLAS route for a stack of bfloat16, and rounds each term
of an inner product. It also lets cuBLAS round the partial sums of a long product.
"""

from __future__ import annotations

import math

import numpy as np

from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import SINGLE, Native, dense

_TYPES = {"f": 2, "V": 14}  # CUDA_R_16F and CUDA_R_16BF
_COMPUTE_32F, _DEFAULT_ALGORITHM, _DISALLOW_REDUCED_PRECISION_REDUCTION = 68, -1, 16
_INT_MAX = (1 << 31) - 1
_ONE, _ZERO = np.ones(1, SINGLE), np.zeros(1, SINGLE)


def _laid_out(x: Native, stack: tuple[int, ...]) -> tuple[Native, bool, int]:
    """Dense matrices, whether each is stored transposed, and the elements from one to the next."""
    is_shared = math.prod(x.shape[:-2]) == 1
    if not is_shared:
        x = cupy.broadcast_to(x, stack + x.shape[-2:])
    flipped = x.swapaxes(-1, -2)
    is_flipped = flipped.flags.c_contiguous and not x.flags.c_contiguous
    return flipped if is_flipped else dense(x), is_flipped, 0 if is_shared else x.shape[-2] * x.shape[-1]


def matmul(x1: Native, x2: Native) -> Native:
    a, b = x1[None] if x1.ndim == 1 else x1, x2[:, None] if x2.ndim == 1 else x2
    stack, (rows, terms), columns = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2:], b.shape[-1]
    count = math.prod(stack)
    if not all(0 < length <= _INT_MAX for length in (count, rows, terms, columns)):
        return cupy.matmul(x1.astype(SINGLE), x2.astype(SINGLE)).astype(x1.dtype)
    out = cupy.empty(stack + (rows,) * (x1.ndim > 1) + (columns,) * (x2.ndim > 1), x1.dtype)
    (a, a_flipped, a_step), (b, b_flipped, b_step) = _laid_out(a, stack), _laid_out(b, stack)
    cublas, handle, code = cupy.cuda.cublas, cupy.cuda.get_cublas_handle(), _TYPES[x1.dtype.kind]
    mode = cublas.getMathMode(handle)
    try:
        cublas.setMathMode(handle, mode | _DISALLOW_REDUCED_PRECISION_REDUCTION)
        # cuBLAS reads matrices by columns, so it is asked for the transpose of the product.
        cublas.gemmStridedBatchedEx(
            handle, b_flipped, a_flipped, columns, rows, terms, _ONE.ctypes.data,
            b.data.ptr, code, b.shape[-1], b_step,
            a.data.ptr, code, a.shape[-1], a_step, _ZERO.ctypes.data,
            out.data.ptr, code, columns, rows * columns,
            count, _COMPUTE_32F, _DEFAULT_ALGORITHM,
        )  # fmt: skip
    finally:
        cublas.setMathMode(handle, mode)
    return out
