"""Recycled memory for large results, because page faults on fresh memory cost more than most kernels."""

from __future__ import annotations

import contextlib
import math
import weakref
from typing import Any

import numpy as np

from ndtensor.backend import Array

SMALLEST = 1 << 20
CAPACITY = 1 << 29
_GRAIN = 1 << 16
_ALIGNMENT = 64

# A buffer comes back in a weakref callback, which can run on any thread between any two bytecodes.
# So there is no lock, and every change is one dict operation. The oldest idle buffer comes first.
_idle: dict[int, memoryview] = {}
_lent: dict[int, tuple[weakref.ref[Any], memoryview]] = {}


# glibc hands freed memory back to the system unless it has seen a larger block freed, and ours never are.
# Without this one, which is never touched, every result of a few hundred KiB would fault its pages in again.
np.empty(16 << 20, np.uint8)


def _take_back(owner: weakref.ref[Any]) -> None:
    buffer = _lent.pop(id(owner))[1]
    _idle[id(buffer)] = buffer
    held = _idle.copy()
    excess = sum(map(len, held.values())) - CAPACITY
    for key, oldest in held.items():
        if excess <= 0:
            break
        excess -= len(oldest)
        _idle.pop(key, None)


def _find(size: int) -> memoryview:
    for key, buffer in reversed(_idle.copy().items()):
        if len(buffer) == size and _idle.pop(key, None) is not None:
            return buffer
    with contextlib.suppress(MemoryError):
        return _allocate(size)
    clear()
    return _allocate(size)


def _allocate(size: int) -> memoryview:
    raw = np.empty(size + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size].data


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialised C-contiguous array."""
    count = math.prod(shape)
    size = count * dtype.itemsize
    if not SMALLEST <= size <= CAPACITY:
        return np.empty(shape, dtype)
    buffer = _find(-(-size // _GRAIN) * _GRAIN)
    # NumPy makes `owner` the base of every view derived from it, so it dies only with the last of them.
    owner = np.frombuffer(buffer, dtype, count)
    watcher = weakref.ref(owner, _take_back)
    _lent[id(watcher)] = watcher, buffer
    return owner.reshape(shape)


def clear() -> None:
    _idle.clear()
