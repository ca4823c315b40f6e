"""Windows on GPU memory, and CuPy's arrays for them.

CuPy has strided views but no read-only ones, so a tensor holds a window, and CuPy's view is made for each kernel.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ndtensor.backend import Buffer, Window
from ndtensor_cupy._library import cupy

Native: TypeAlias = Any
"""A ``cupy.ndarray``."""

SINGLE = np.dtype(np.float32)


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


class Allocation(Buffer):
    """The memory that one CuPy array spans. ``below`` bytes of it lie below the element at index 0."""

    __slots__ = ("below", "index", "strides")

    def __init__(self, value: Native, index: int, below: int) -> None:
        self.value, self.shape, self.dtype, self.strides = value, value.shape, value.dtype, value.strides
        self.index, self.below = index, below

    def nbytes(self) -> int:
        if 0 in self.shape:
            return 0
        return int(self.dtype.itemsize + sum((n - 1) * abs(step) for n, step in zip(self.shape, self.strides)))

    def address(self) -> int:
        return int(self.value.data.ptr - self.below)

    def window(self) -> Window:
        return Window(self, self.dtype, self.shape, self.strides, self.below, True)


def adopt(value: Native, index: int) -> Window:
    """The window on a new array, whose strides are not negative."""
    return Allocation(value, index, 0).window()


def share(value: Native) -> Window:
    """The window on any array."""
    below = sum((1 - n) * step for n, step in zip(value.shape, value.strides) if step < 0) if value.size else 0
    return Allocation(value, value.device.id, below).window()


def native(array: Window) -> Native:
    buffer = array.buffer
    moved = array.offset - buffer.below if array.size else 0
    if not moved and array.shape == buffer.shape and array.strides == buffer.strides and array.dtype == buffer.dtype:
        return buffer.value
    return cupy.ndarray(array.shape, array.dtype, buffer.value.data + moved, array.strides)


def device_of(array: Window) -> Any:
    """A context in which the GPU of ``array`` is current. CuPy runs kernels there, wherever their data is."""
    return cupy.cuda.Device(array.buffer.index)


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
