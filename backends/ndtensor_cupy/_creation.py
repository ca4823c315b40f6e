"""New arrays on the current GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend import Kernel
from ndtensor.backend._kernels import KERNELS
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native, filled


def _full(shape: tuple[int, ...], value: complex, dtype: np.dtype[Any]) -> Native:
    return filled(shape, np.asarray(value, dtype)[()])


def wrapped(value: int) -> np.uint64:
    """An integer modulo 2**64. Sums of these cast back to any integer type that holds the true sum."""
    return np.uint64(value % (1 << 64))


def _arange(start: Any, stop: Any = None, step: Any = 1, *, dtype: np.dtype[Any]) -> Native:
    """CuPy counts the elements in floating point, and casts the step to ``dtype``, where it may not fit."""
    if stop is None:
        return cupy.arange(start, dtype=dtype)
    if dtype.kind == "f":
        steps = cupy.arange(*KERNELS["arange"].shape(start, stop, step, dtype=dtype), dtype=dtype)
        return steps * float((start + step) - start) + float(start)
    whole = range(start, stop, step)
    if dtype.kind == "b" and len(whole) > 2:
        raise TypeError("arange() is only supported for booleans when the result has at most length 2.")
    np.asarray(whole[:1], dtype)  # raises if the start does not fit
    return (cupy.arange(len(whole), dtype=np.uint64) * wrapped(step) + wrapped(start)).astype(dtype)


def _linspace(start: complex, stop: complex, num: int, *, endpoint: bool, dtype: np.dtype[Any]) -> Native:
    """CuPy's takes no complex bounds."""
    start, stop, gaps = start * 1.0, stop * 1.0, max(num - endpoint, 1)
    steps, step = cupy.arange(num, dtype=np.float64), (stop - start) / gaps
    out = (steps * step if step else steps / gaps * (stop - start)) + start
    if endpoint and num > 1:
        cupy.copyto(out[-1:], out.dtype.type(stop))
    return (cupy.floor(out) if dtype.kind in "iu" else out).astype(dtype, copy=False)


def bounds(name: str, *args: Any) -> tuple[int, int] | None:
    """Of a new array of integers that is not empty."""
    if name == "arange" and all(type(x) is int for x in args):
        ends = (whole := range(*args))[0], whole[-1]
        return min(ends), max(ends)
    return (int(args[1]),) * 2 if name == "full" else {"zeros": (0, 0), "ones": (1, 1), "eye": (0, 1)}.get(name)


BY_NAME: dict[str, Kernel] = {
    "empty": lambda shape, dtype: cupy.empty(shape, dtype),
    "zeros": lambda shape, dtype: cupy.zeros(shape, dtype),
    "ones": lambda shape, dtype: _full(shape, 1, dtype),
    "full": _full,
    "eye": lambda rows, columns, k, dtype: cupy.eye(rows, columns, k=k, dtype=dtype),
    "arange": _arange,
    "linspace": _linspace,
}
