"""Matrix products, shared out over our own pool where their shape allows it.

BLAS's threads spin for a long while after each call, and would take the cores from the ops that follow.
"""

from __future__ import annotations

import math
import operator
from functools import partial

import numpy as np

from ndtensor.backend import Array, get_num_threads, one_blas_thread
from ndtensor_numpy import _buffers, _threads

_WAKES_BLAS = 400_000
"""Below this many multiplications, BLAS stays on one thread anyway."""

_SHARED_WORK = 1 << 23
_HEAD_START = 3 << 19
_NARROWEST = 48
"""Each block packs the other operand again, which fewer rows or columns do not repay."""


def matmul(x1: Array, x2: Array, out: Array = None) -> Array:
    columns = x2.shape[-1] if x2.ndim > 1 else 1
    work = max(x1.size * columns, x2.size * (x1.shape[-2] if x1.ndim > 1 else 1))
    if work < _WAKES_BLAS or x1.dtype.kind not in "fc":
        return np.asarray(x1 @ x2) if out is None else np.matmul(x1, x2, out)
    if work < _SHARED_WORK and x1.size + x2.size < _SHARED_WORK // 8:
        return np.asarray(one_blas_thread.run(np.matmul, x1, x2, out))
    if min(x1.ndim, x2.ndim) < 2 or (x1.ndim == x2.ndim == 2 and np.may_share_memory(x1, x2)):
        return np.asarray(np.matmul(x1, x2, out))  # NumPy halves the work of x.T @ x
    batch = np.broadcast_shapes(x1.shape[:-2], x2.shape[:-2]) if x1.ndim + x2.ndim > 4 else ()
    out = _buffers.empty((*batch, x1.shape[-2], columns), x1.dtype) if out is None else out
    threads = get_num_threads()
    is_stack = math.prod(batch) > 1
    axis = batch.index(max(batch)) - out.ndim if is_stack else -1 if columns > x1.shape[-2] else -2
    length = out.shape[axis]
    if threads == 1 or length < threads * (1 if is_stack else _NARROWEST):
        return np.matmul(x1, x2, out=out)
    if is_stack:
        x1, x2 = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (x1, x2))

    rest, calls = [slice(None)] * (-axis - 1), []
    for part in _threads.shares(length, threads, length * _HEAD_START // work, 1 if is_stack else 4):
        key = ..., part, *rest
        calls.append(partial(np.matmul, x1 if axis == -1 else x1[key], x2 if axis == -2 else x2[key], out[key]))
    one_blas_thread.run(_threads.run, operator.call, calls)
    return out
