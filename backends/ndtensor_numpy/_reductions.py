"""Reductions in fixed blocks: accurate along any axis, threaded, and the same bits for any thread count."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy import asarray, ndarray

from ndtensor.backend import Array, Kernel, Key, one_blas_thread
from ndtensor_numpy import _buffers, _prod, _threads
from ndtensor_numpy._tiles import LARGE, SHARED_BYTES, cut, memory_order, tiles

UFUNCS = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}

_RUN = 128
"""NumPy adds pairwise only along the fastest axis. Along another, at most this many terms go in a row."""

_LANE = 512
_BLOCK = 1 << 16
"""A long fastest axis is cut into blocks of this length, so that there is something to share out."""


_SHORT_ROW, _MANY_ROWS = 24, 128
"""NumPy starts its loop anew for each row, which for rows this short costs more than to transpose them."""


def _add_rows(x: Array, out: Array) -> None:
    """``einsum`` and BLAS add with vector instructions, which the pairwise sum lacks. It alone reports overflow."""
    whole = x.shape[-1] // _LANE * _LANE
    np.einsum("...i->...", x[..., whole:], out=out)
    if whole:
        lanes = x.reshape(-1, _LANE) if whole == x.shape[-1] else x[..., :whole].reshape(*out.shape, -1, _LANE)
        with np.errstate(all="ignore"):
            out += np.add.reduce((lanes @ np.ones(_LANE, x.dtype)).reshape(*out.shape, -1), -1)
    if not np.isfinite(out).all():
        np.add.reduce(x, -1, None, out)


def _short_rows(ufunc: np.ufunc, x: Array) -> Array:
    rows = x.reshape(-1, x.shape[-1])
    out = _buffers.empty((len(rows),), x.dtype)
    _threads.run(lambda key: ufunc.reduce(rows[key].T.copy(), 0, None, out[key]), cut(out.shape, x.shape[-1], _BLOCK))
    return out


def _is_quick(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """Whether a reduction runs at the speed of memory."""
    return dtype.kind == "f" and ufunc in (np.add, np.maximum, np.minimum)


def _along(ufunc: np.ufunc, x: Array, axis: int, dtype: np.dtype[Any]) -> Array:
    """NumPy's own reduction of one axis, shared out over the other axes."""
    kept = x.shape[:axis] + x.shape[axis + 1 :]
    if x.size < 2 * LARGE or not kept:
        return asarray(ufunc.reduce(x, axis, dtype))
    out = _buffers.empty(kept, dtype)
    keys = tiles(kept, x.shape[axis]) if x.nbytes >= SHARED_BYTES or not _is_quick(ufunc, x.dtype) else [(...,)]
    if ufunc is np.add and dtype.char in "fd" and _are_rows(x, (axis,)):
        one_blas_thread.run(_threads.run, lambda key: _add_rows(x[key], out[key]), keys)
    else:
        first = x.transpose(axis, *range(axis), *range(axis + 1, x.ndim))
        _threads.run(lambda key: ufunc.reduce(first[:, *key], 0, dtype, out[key]), keys)
    return out


def _fold(ufunc: np.ufunc, x: Array, axis: int, dtype: np.dtype[Any]) -> Array:
    """Reduce one axis of an array in memory order, a bounded number of terms at a time."""
    fastest = axis == x.ndim - 1 and 0 not in x.strides  # NumPy may put a broadcast axis anywhere in its loops
    width = _BLOCK if fastest else _RUN
    lead = (slice(None),) * axis
    while (length := x.shape[axis]) > width:
        groups = length // width if fastest else -(-length // width)
        terms = width if fastest else length // groups
        split = (groups, terms) if fastest else (terms, groups)  # keeps NumPy's inner loop long
        head = x[*lead, : groups * terms].reshape(x.shape[:axis] + split + x.shape[axis + 1 :])
        tail = x[*lead, groups * terms :]
        x = _along(ufunc, head, axis + fastest, dtype)
        if tail.size:
            rest = ufunc.reduce(tail, axis, dtype, keepdims=True) if fastest else tail
            start = x[*lead, : rest.shape[axis]]
            ufunc(start, rest, out=start, dtype=dtype)
    return _along(ufunc, x, axis, dtype)


def _in_blocks(ufunc: np.ufunc, x: Array, axes: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if x.flags.c_contiguous and axes == tuple(range(len(axes))):  # the usual cases need no sorting out
        return _fold(ufunc, x.reshape(-1, math.prod(x.shape[len(axes) :])).squeeze(), 0, dtype)
    order = [axis for axis in memory_order(x) if x.shape[axis] > 1]
    x = x.squeeze().transpose([sorted(order).index(axis) for axis in order])
    for at in reversed(range(len(order))):
        if order[at] not in axes:
            continue
        if at and order[at - 1] in axes and x.strides[at - 1] == x.strides[at] * x.shape[at]:
            x = x.reshape((*x.shape[: at - 1], -1, *x.shape[at + 1 :]))
        else:
            x = _fold(ufunc, x, at, dtype)
    kept = [axis for axis in order if axis not in axes]
    return x.transpose([kept.index(axis) for axis in sorted(kept)])


def _are_rows(x: Array, axes: tuple[int, ...]) -> bool:
    return axes == (x.ndim - 1,) and x.flags.c_contiguous


def reduced_shape(shape: tuple[int, ...], axes: tuple[int, ...], keepdims: bool) -> list[int]:
    return [1 if at in axes else length for at, length in enumerate(shape) if keepdims or at not in axes]


def _for_short_vectors(name: str, operand: np.dtype[Any]) -> Kernel | None:
    """A way to the result of a vector that is not empty, in half the time that a reduction needs to start."""
    if name == "sum" and operand == np.float32:
        ones = [np.ones((1, size), operand) for size in range(_RUN + 1)]
        return lambda x: ones[x.size].dot(x)[0, ...]
    if operand.kind == "c":
        return None
    ways: dict[str, Kernel] = {
        "all": lambda x: asarray(len(x.nonzero()[0]) == x.size),
        "any": lambda x: asarray(len(x.nonzero()[0]) > 0),
        "max": lambda x: asarray(x[x.argmax()]),
        "min": lambda x: asarray(x[x.argmin()]),
    }
    return ways.get(name)


@functools.cache
def kernel(name: str, operand: np.dtype[Any]) -> Kernel:
    ufunc = UFUNCS[name]
    reduce: Kernel = ufunc.reduce
    natural = asarray(reduce(np.ones(1, operand))).dtype
    drifts = name == "sum" and operand.kind in "fc"
    shared = math.inf if operand.kind == "b" and name != "sum" else 2 * LARGE  # NumPy stops at the deciding boolean
    shortcut, is_quick = _for_short_vectors(name, operand), _is_quick(ufunc, operand)
    if name != "sum" and is_quick:
        shared = SHARED_BYTES // operand.itemsize

    def reduction(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        size = x.size
        if size <= _RUN:
            if shortcut is not None and size and x.ndim == 1 and axis and not keepdims:
                return shortcut(x)
        elif is_quick and 1 < x.shape[-1] <= min(_SHORT_ROW, size // _MANY_ROWS) and _are_rows(x, axis):
            return _short_rows(ufunc, x).reshape(reduced_shape(x.shape, axis, keepdims))
        elif drifts or size >= shared:
            pairwise = x.ndim == 1 or (x.flags.c_contiguous and axis[:1] == (x.ndim - len(axis),))
            if size >= shared or not pairwise:
                terms = math.prod(map(x.shape.__getitem__, axis))
                if terms > (1 if size >= shared else _RUN):
                    return _in_blocks(ufunc, x, axis, natural).reshape(reduced_shape(x.shape, axis, keepdims))
        result = reduce(x, axis, None, None, keepdims)
        return result if type(result) is ndarray else asarray(result)

    return _with_split(_prod.in_range(reduction)) if name == "prod" and operand.kind in "fc" else reduction


def _with_split(plain: Kernel) -> Kernel:
    def prod(x: Array, axis: tuple[int, ...], keepdims: bool) -> Array:
        try:
            return plain(x, axis, keepdims)
        except FloatingPointError:
            pass
        return _prod.rescaled_prod(x, axis).reshape(reduced_shape(x.shape, axis, keepdims))

    return prod


def cumulative_sum(array: Array, axis: int) -> Array:
    """A single-precision running total drifts, so it is kept in double precision, for a few lanes at a time."""
    if array.dtype.char not in "fF":
        return array.cumsum(axis)
    wide, others = np.promote_types(array.dtype, np.float64), array.shape[:axis]
    if array.size < LARGE or not others:
        return np.add.accumulate(array, axis, wide).astype(array.dtype, order="C")
    out = _buffers.empty(array.shape, array.dtype)

    def scan(key: Key) -> None:
        out[key] = np.add.accumulate(array[key], axis, wide)

    _threads.run(scan, tiles(others, math.prod(array.shape[axis:])))
    return out


def running_extreme(extreme: np.ufunc, x: Array, axis: int) -> Array:
    return extreme.accumulate(x, axis, out=_buffers.empty(x.shape, x.dtype))
