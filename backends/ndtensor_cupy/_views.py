"""Windows on GPU memory, and CuPy's arrays for them.

CuPy has strided views but no read-only ones, so a tensor holds a window, which keeps CuPy's view once that is made.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ndtensor.backend import Buffer, Window
from ndtensor_cupy._devices import current
from ndtensor_cupy._library import cupy

Native: TypeAlias = Any
"""A ``cupy.ndarray``."""

SINGLE = np.dtype(np.float32)
_new = object.__new__


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


class Allocation(Buffer):
    """The memory that one CuPy array spans. ``below`` bytes of it lie below the element at index 0."""

    __slots__ = ("below", "facts", "index")

    below: int
    facts: dict[Any, Any] | None  # see `_facts`
    index: int

    def nbytes(self) -> int:
        if 0 in self.shape:
            return 0
        return int(self.dtype.itemsize + sum((n - 1) * abs(step) for n, step in zip(self.shape, self.value.strides)))

    def address(self) -> int:
        return int(self.value.data.ptr - self.below)


def adopt(value: Native, index: int) -> Window:
    """The window on a new array, whose strides are not negative. Every op calls it, so it calls no ``__init__``."""
    buffer, window = _new(Allocation), _new(Window)
    buffer.value = window._own = value
    buffer.shape = window.shape = value.shape
    buffer.dtype = window.dtype = value.dtype
    buffer.index, buffer.below, buffer.facts = index, 0, {}
    window.buffer, window.strides, window.offset, window.writable = buffer, value.strides, 0, True
    window.ndim, window.size = value.ndim, value.size
    return window


def share(value: Native) -> Window:
    """The window on another library's array."""
    window = adopt(value, value.device.id)
    below = sum((1 - n) * step for n, step in zip(value.shape, value.strides) if step < 0) if value.size else 0
    window.offset = window.buffer.below = below
    window.buffer.facts = None
    return window


def native(array: Window) -> Native:
    if array._own is None:
        buffer = array.buffer
        moved = array.offset - buffer.below if array.size else 0
        array._own = cupy.ndarray(array.shape, array.dtype, buffer.value.data + moved, array.strides)
    return array._own


def address(array: Window) -> int:
    found: int = array.buffer.address() + array.offset
    return found


def exported(array: Window) -> Native:
    """``native`` for code that may write to it."""
    array.buffer.facts = None
    return native(array)


def device_of(array: Window) -> Any:
    return current(array.buffer.index)


def may_overlap(one: Window, other: Window) -> bool:
    start, other_start = one.buffer.address(), other.buffer.address()
    return bool(start < other_start + other.buffer.nbytes() and other_start < start + one.buffer.nbytes())


def filled(shape: tuple[int, ...], value: Any) -> Native:
    """``full`` for a NumPy scalar. CuPy's ``fill``, and so its ``asarray`` of a scalar, loses the sign of a zero."""
    out = cupy.empty(shape, value.dtype)
    cupy.copyto(out, value)
    return out


def dense(value: Native) -> Native:
    """``value`` in C order. ``ascontiguousarray`` would give a 0-d array an axis."""
    return value.astype(value.dtype, order="C", copy=False)
