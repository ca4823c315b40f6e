"""``cupy.cuda.cublas``. The real one cannot be imported without CUDA's libraries, so only a GPU checks these names."""

import ctypes

import numpy as np
from ml_dtypes import bfloat16

from tests.cupy_stand_in.machine import machine

_TYPES = {2: np.dtype(np.float16), 14: np.dtype(bfloat16)}
_SPLIT = 1024


def getMathMode(handle):
    return machine.math_mode


def setMathMode(handle, mode):
    machine.math_mode = mode


def _matrices(pointer, code, leading, step, count, rows, columns, transposed=False):
    """They are stored by columns."""
    if transposed:
        return _matrices(pointer, code, leading, step, count, columns, rows).mT
    assert leading >= rows > 0 and columns > 0
    memory = (ctypes.c_uint16 * ((count - 1) * step + (columns - 1) * leading + rows)).from_address(pointer)
    return np.ndarray((count, rows, columns), _TYPES[code], memory, 0, (2 * step, 2, 2 * leading))


def gemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, *rest):
    """Unless the math mode forbids it, a long sum is split, and its parts are rounded to the result's type."""
    a, b, (beta, *c, count, compute_type, _) = rest[:4], rest[4:8], rest[8:]
    assert handle == machine.thread.current, "a handle belongs to one device"
    assert [ctypes.c_float.from_address(x).value for x in (alpha, beta)] == [1, 0] and compute_type == 68
    machine.catch_up()
    machine.half_products += 1
    machine.launches.append(gemmStridedBatchedEx)
    a, b = (x.astype(np.float32) for x in (_matrices(*a, count, m, k, transa), _matrices(*b, count, k, n, transb)))
    out = _matrices(*c, count, m, n)
    with np.errstate(all="ignore"):
        parts = [a[..., at : at + _SPLIT] @ b[:, at : at + _SPLIT] for at in range(0, k, _SPLIT)]
        out[...] = np.sum(parts if machine.math_mode & 16 else np.array(parts, out.dtype), axis=0, dtype=np.float32)
