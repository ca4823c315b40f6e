"""Recycled memory for large results, because page faults on fresh memory cost more than most kernels."""

from __future__ import annotations

import contextlib
import math
import operator
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ndtensor.backend import Array

SMALLEST = 1 << 20
CAPACITY = 1 << 29
_GRAIN = 1 << 16
_ALIGNMENT = 64


class _Buffer:
    __slots__ = ("memory", "watcher")

    watcher: weakref.ref[Any]  # on the array that has borrowed it

    def __init__(self, size: int) -> None:
        raw = np.empty(size + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        self.memory = raw[start : start + size].data


# A buffer comes back in a weakref callback, which can run on any thread at any time, so there is no lock.
_lent: set[_Buffer] = set()
_idle: deque[_Buffer | None] = deque(maxlen=CAPACITY // SMALLEST)
"""Each buffer is followed by padding, to take one place for each MiB. So the oldest fall out when the cache is full."""

# glibc hands freed memory back to the system unless it has seen a larger block freed, and ours never are.
# Without this one, which is never touched, every result of a few hundred KiB would fault its pages in again.
np.empty(16 << 20, np.uint8)


def _padding(size: int) -> list[None]:
    return [None] * ((size - 1) // SMALLEST)


def _returning(buffer: _Buffer) -> Callable[[object], object]:
    """The callback, made of built-in functions alone. In Python code there, Ctrl-C would be printed and dropped."""
    steps = partial(_lent.discard, buffer), partial(_idle.extend, [buffer, *_padding(len(buffer.memory))])
    return partial(next, filter(None, map(operator.call, steps)))


def _find(size: int, is_brief: bool) -> _Buffer:
    for buffer in filter(None, reversed(list(_idle))):
        if (length := len(buffer.memory)) == size or (is_brief and length > size):
            try:
                for place in (buffer, *_padding(length)):
                    _idle.remove(place)
            except ValueError:  # another thread has come first
                continue
            return buffer
    with contextlib.suppress(MemoryError):
        return _Buffer(size)
    clear()
    return _Buffer(size)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any], is_brief: bool = False) -> Array:
    """An uninitialised C-contiguous array. One that will soon be dropped may take a larger buffer."""
    count = math.prod(shape)
    size = count * dtype.itemsize
    if not SMALLEST <= size <= CAPACITY:
        return np.empty(shape, dtype)
    buffer = _find(-(-size // _GRAIN) * _GRAIN, is_brief)
    # NumPy makes `owner` the base of every view derived from it, so it dies only with the last of them.
    owner = np.frombuffer(buffer.memory, dtype, count)
    # CPython only lends the reference to its callback, which may drop the buffer. So the callback holds it too.
    callback = _returning(buffer)
    buffer.watcher = vars(callback)["reference"] = weakref.ref(owner, callback)
    _lent.add(buffer)
    return owner.reshape(shape)


def clear() -> None:
    _idle.clear()
