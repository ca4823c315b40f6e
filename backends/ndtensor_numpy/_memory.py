"""Addresses, strided views and writes for NumPy arrays."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Kernel, Key
from ndtensor_numpy import _rows, _shortcuts, _tiles
from ndtensor_numpy._half import is_half, widen

SHARED_BYTES = 1 << 23
"""Work that runs at the speed of memory, such as a fill or a maximum, repays waking a thread only from this size."""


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


def _apart(x: Array, target: Array) -> Array:
    return x.copy() if type(x) is ndarray and np.may_share_memory(x, target) else x


def write(array: Array, key: Key, value: Array) -> None:
    value = _apart(value, array) if type(value) is ndarray else np.asarray(value, array.dtype)
    if ndarray in map(type, key):
        # NumPy visits repeated indices in memory order, so only in C order is the last value the one kept.
        key = tuple(np.asarray(_apart(k, array), order="C") if type(k) is ndarray else k for k in key)
        array[key] = np.asarray(value, order="C")
    elif array.size < _tiles.LARGE:
        array[key] = value
    else:
        _tiles.copy_into(array[key], value)


def scatter_add(array: Array, key: Key, value: Array) -> None:
    if ndarray not in map(type, key):
        part = array[key]
        if part.size < _tiles.LARGE or not update_directly(np.add, part, (value,)):
            np.add(part, np.asarray(value, part.dtype), out=part)
    elif not any(type(part) is ndarray and part.dtype.kind != "b" for part in key):
        array[key] += np.asarray(value, array.dtype)
    elif is_half(array.dtype):
        total = widen(array)
        np.add.at(total, key, widen(value))
        array[...] = total
    elif _rows.are_rows(array.shape, key, value := np.asarray(value, array.dtype)):
        _rows.add_rows(array, key[0], value)
    else:
        np.add.at(array, key, value)


def _may_raise() -> bool:
    """Whether a floating-point event would be an exception, and so leave an update half done."""
    reactions = {*np.geterr().values()}
    if not reactions <= {"ignore", "warn"}:
        return True
    return "warn" in reactions and any(
        action == "error" and issubclass(RuntimeWarning, kind) for action, _, kind, *_ in warnings.filters
    )


def update_directly(function: Kernel, array: Array, operands: tuple[Array, ...]) -> bool:
    """Run a ufunc with ``array`` as its first operand and its output, if that cannot fail midway."""
    is_plain = isinstance(function, np.ufunc) and function is not np.power
    if function not in _shortcuts.IN_PLACE and (not is_plain or _may_raise()):
        return False
    operands = tuple([np.asarray(x if x is array else _apart(x, array), array.dtype) for x in operands])
    if array.size < 2 * _tiles.LARGE:
        function(array, *operands, out=array)
        return True
    if array.flags.c_contiguous:
        _tiles.fill(function, array, (array, *operands))
        return True
    order = _tiles.memory_order(array)
    spread = [np.broadcast_to(x, array.shape).transpose(order) if x.ndim else x for x in operands]
    _tiles.fill(function, array.transpose(order), [array.transpose(order), *spread])
    return True
