"""Joining, rolling, repeating and selecting."""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Kernel
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native, dense


def _repeat(x: Native, counts: Native) -> Native:
    if counts.min() < 0:
        raise ValueError("repeats may not contain negative values.")
    ends = cupy.cumsum(counts)
    return cupy.take(x, cupy.searchsorted(ends, cupy.arange(ends[-1].item(), dtype=np.int64), side="right"))


def _where(condition: Native, x1: Native, x2: Native) -> Native:
    """CuPy has no loop for bfloat16, and gives float32."""
    return cupy.where(condition, x1, x2).astype(x1.dtype, copy=False)


EXACT: dict[str, Kernel] = {
    "concat": lambda arrays, axis: cupy.concatenate(arrays, axis=axis),
    "stack": lambda arrays, axis: cupy.stack(arrays, axis=axis),
    "roll": lambda x, shift, axis: cupy.roll(dense(x), shift, axis=axis),
    "where": _where,
}
"""These never round, so half types need no detour through float32."""


BY_NAME: dict[str, Kernel] = {"repeat": _repeat}
