"""Creation functions. NumPy writes several of its own in Python, and they are slow to start."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend import Array, Kernel
from ndtensor_numpy import _buffers, _tiles
from ndtensor_numpy._tiles import SHARED_BYTES


def _full(shape: tuple[int, ...], value: Any = 1, *, dtype: np.dtype[Any]) -> Array:
    out = _buffers.empty(shape, dtype)
    if out.nbytes < SHARED_BYTES:
        out.fill(value)
    else:
        _tiles.copy_into(out, np.asarray(value, dtype))
    return out


def _eye(rows: int, columns: int, *, k: int, dtype: np.dtype[Any]) -> Array:
    out = np.zeros((rows, columns), dtype)
    start, count = (k, min(rows, columns - k)) if k >= 0 else (-k * columns, min(rows + k, columns))
    if count > 0:
        out.ravel()[start : start + count * (columns + 1) : columns + 1] = 1
    return out


def _linspace(start: Any, stop: Any, num: int, *, endpoint: bool, dtype: np.dtype[Any]) -> Array:
    is_plain = num > 1 and dtype.kind == "f" and max(abs(start), abs(stop)) < 2**53
    step = (float(stop) - float(start)) / (num - bool(endpoint)) if is_plain else 0.0
    if not abs(step) > 0:
        return np.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)
    out = np.arange(num, dtype=np.float64)
    out *= step
    out += float(start)
    if endpoint:
        out[-1] = stop
    return out.astype(dtype, copy=False)


_KERNELS: dict[str, Kernel] = {
    "arange": np.arange,
    "empty": _buffers.empty,
    "eye": _eye,
    "full": _full,
    "linspace": _linspace,
    "ones": _full,
    "zeros": np.zeros,
}


def create(name: str, index: int | None, /, *args: Any, **options: Any) -> Array:
    return (_KERNELS.get(name) or getattr(np, name))(*args, **options)
