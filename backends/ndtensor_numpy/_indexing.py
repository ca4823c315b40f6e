"""Reads and writes by key, and updates in place."""

from __future__ import annotations

import warnings

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Kernel, Key
from ndtensor_numpy import _rows, _shortcuts, _threads, _tiles
from ndtensor_numpy._half import is_half, widen

_WHOLE = slice(None)
_FEWEST_FLATTENED = 1 << 9

DIRECT = 4 * _shortcuts.WORTHWHILE
"""Below this many elements, a temporary costs less than finding out whether it is needed."""


def _apart(x: Array, target: Array) -> Array:
    return x.copy() if type(x) is ndarray and np.may_share_memory(x, target) else x


def assign(target: Array, value: Array) -> None:
    """``target[...] = value`` for arrays that share no memory. Tiles that were left out are made up for in one call."""
    try:
        _tiles.copy_into(target, value)
    except BaseException as error:
        target[...] = value
        if not isinstance(error, MemoryError):  # a signal's handler may raise anything
            raise


def _is_whole_mask(array: Array, key: Key) -> bool:
    return len(key) == 1 and key[0].dtype.kind == "b" and key[0].shape == array.shape and array.flags.c_contiguous


def write(array: Array, key: Key, value: Array) -> None:
    value = _apart(value, array) if type(value) is ndarray else np.asarray(value, array.dtype)
    if ndarray in map(type, key):
        if array.size >= DIRECT and not value.ndim and _is_whole_mask(array, key):
            array, key = array.reshape(-1), (np.flatnonzero(key[0]),)  # NumPy's masked store branches on each element
        # NumPy visits repeated indices in memory order, so only in C order is the last value the one kept.
        key = tuple(np.asarray(_apart(k, array), order="C") if type(k) is ndarray else k for k in key)
        array[key] = np.asarray(value, order="C")
    elif array.size < _tiles.LARGE:
        array[key] = value
    else:
        assign(array[key], value)


def scatter_add(array: Array, key: Key, value: Array) -> None:
    """A ufunc reports a floating-point event only after it has written, so where that may raise it writes to a copy."""
    if type(value) is ndarray and value.ndim == 0 and array.ndim == 1 and type(at := key[0]) is int:
        if value.dtype is array.dtype and array.dtype.char in "fd":  # scalars add in a fraction of a ufunc's time
            array[at] += value[()]
            return
    value = np.asarray(value, np.float32 if is_half(array.dtype) else array.dtype)
    if ndarray not in map(type, key):
        part = array[key]
        if part.size < DIRECT:
            part[...] = np.asarray(part + value, part.dtype)
        elif value.dtype != part.dtype or not update_directly(np.add, part, (value,)):
            assign(part, np.asarray(part + value, part.dtype))
    elif not any(type(part) is ndarray and part.dtype.kind != "b" for part in key):
        write(array, key, np.asarray(array[key] + value, array.dtype))
    elif is_half(array.dtype):
        total = widen(array)
        np.add.at(total, key, value)
        array[key] = total[key].astype(array.dtype)
    elif _rows.are_rows(array.shape, key, value):
        targets, rows = _rows.added_rows(array, key[0], value)
        array[targets] = rows
    elif not _may_raise():
        np.add.at(array, key, value)
    else:
        key = tuple([_apart(part, array) for part in key])
        old = array[key]
        try:
            np.add.at(array, key, value)
        except BaseException:
            array[key] = old
            raise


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
    is_bound = function in _shortcuts.IN_PLACE
    if not is_bound and (not isinstance(function, np.ufunc) or function is np.power or _may_raise()):
        return False
    operands = tuple([np.asarray(x if x is array else _apart(x, array), array.dtype) for x in operands])
    if array.size < 2 * _tiles.LARGE:
        function(array, *operands, out=array)
        return True
    if not array.flags.c_contiguous:
        order = _tiles.memory_order(array)
        operands = tuple([np.broadcast_to(x, array.shape).transpose(order) if x.ndim else x for x in operands])
        array = array.transpose(order)
    try:
        _tiles.fill(function, array, (array, *operands), runner=_threads.run if is_bound else _threads.run_to_end)
    except BaseException as error:
        if is_bound:  # it is Python code, but twice is the same as once
            function(array, *operands, out=array)
        if not (is_bound and isinstance(error, MemoryError)):
            raise
    return True


def _is_along_rows(array: Array, key: Key) -> bool:
    """Whether the key takes elements of each row of a matrix from that row, all in range."""
    if array.ndim != 2 or len(key) != 2 or np.shape(key[0]) != (len(array), 1) or key[1].shape[:-1] != (len(array),):
        return False
    is_each_row = key[0].dtype.kind == "i" and np.array_equal(key[0][:, 0], np.arange(len(array)))
    return bool(is_each_row and key[1].min() >= 0 and key[1].max() < array.shape[1])


def gather(array: Array, key: Key) -> Array:
    last, axis = key[-1], len(key) - 1
    if (
        type(last) is ndarray
        and last.dtype.kind == "i"
        and last.ndim
        and axis < array.ndim
        and array.flags.c_contiguous
        and array.size
    ):
        if not axis:
            return _rows.take(array, last)
        if all(type(part) is slice and part == _WHOLE for part in key[:-1]):
            return array.take(last, axis)
        if last.size >= _tiles.LARGE and _is_along_rows(array, key):
            return _rows.take_along(array, last)
    out = np.asarray(array[key])  # NumPy lays the indexed axes out first
    return out if out.flags.c_contiguous else _tiles.copy(out, out.dtype)


def nonzero(array: Array) -> tuple[Array, ...]:
    """NumPy is many times faster along one axis than over several."""
    if array.ndim == 1 or array.size < _FEWEST_FLATTENED:
        return tuple(map(np.ascontiguousarray, array.nonzero()))
    (rest,), found = array.astype(bool, copy=False).ravel().nonzero(), []
    for length in array.shape[:0:-1]:
        earlier = rest // length
        rest -= earlier * length
        found.append(rest)
        rest = earlier
    return (rest, *reversed(found))
