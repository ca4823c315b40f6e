"""Addresses and strided views of NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array


def address(array: Array) -> int:
    pointer: int = array.ctypes.data
    return pointer


def below(array: Array) -> int:
    """How many bytes of the array lie below its element at index 0."""
    if array.flags.forc:
        return 0
    steps = zip(array.shape, array.strides)
    return sum((1 - length) * step for length, step in steps if step < 0) if array.size else 0


def extent(anchor: Array) -> int:
    if anchor.flags.forc:
        return int(anchor.nbytes)
    return int(anchor.itemsize + sum((length - 1) * abs(step) for length, step in zip(anchor.shape, anchor.strides)))


class _Bytes:
    """Offers the memory that an array spans to NumPy as plain bytes, and keeps the array alive."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (extent(array),),
            "data": (address(array) - below(array), not array.flags.writeable),
        }


def strided(
    anchor: Array, dtype: np.dtype[Any], shape: tuple[int, ...], strides: tuple[int, ...], offset: int
) -> Array:
    if anchor.flags.c_contiguous and anchor.dtype.kind != "V":
        return ndarray(shape, dtype, anchor, offset and min(offset, anchor.nbytes), strides)
    memory = np.asarray(_Bytes(anchor))
    return ndarray(shape, dtype, memory, min(offset, memory.size), strides)


def offset(array: Array, anchor: Array) -> int:
    return below(anchor) if array is anchor else address(array) - address(anchor) + below(anchor)


def read_only(array: Array) -> Array:
    view = array.view()
    view.setflags(write=False)
    return view


def view(array: Array, shape: tuple[int, ...]) -> Array | None:
    if array.flags.c_contiguous:
        return array.reshape(shape)
    try:
        return array.reshape(shape, copy=False)
    except ValueError:
        return None


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    if not (array.flags.c_contiguous and array.size) or array.dtype.kind == "V":
        return np.broadcast_to(array, shape)
    steps = [0] * len(shape)
    if array.size > 1:
        steps[-array.ndim :] = [step * (length > 1) for step, length in zip(array.strides, array.shape)]
    view = ndarray(shape, array.dtype, array, 0, steps)
    view.setflags(write=False)
    return view
