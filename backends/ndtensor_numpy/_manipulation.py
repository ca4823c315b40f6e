"""Kernels that copy elements to new positions. Each result is in C order, so that views agree at every size."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence

import numpy as np
from numpy import asarray

from ndtensor.backend import Array
from ndtensor_numpy import _buffers, _tiles
from ndtensor_numpy._tiles import LARGE, SHARED_BYTES

_WHOLE = slice(None)
_SHORTEST_RUN = 64
"""``repeat`` is faster than a broadcast that copies fewer elements than this at a time."""


def _copy_into(out: Array, source: Array) -> None:
    """Plain copies are too quick to share out until they are very large. Transposing ones are not."""
    if out.nbytes < SHARED_BYTES and (out.size < LARGE or source.strides[-1] in (0, source.itemsize)):
        out[...] = source
    else:
        _tiles.copy_into(out, source)


def copy(array: Array) -> Array:
    if array.size < LARGE:
        return array.copy()
    out = _buffers.empty(array.shape, array.dtype)
    (_tiles.copy_into if array.flags.c_contiguous else _copy_into)(out, array)
    return out


def concat(arrays: Sequence[Array], axis: int) -> Array:
    size = 0
    for x in arrays:
        size += x.size
    if size < LARGE:
        return asarray(np.concatenate(arrays, axis), order="C")
    shape = list(arrays[0].shape)
    shape[axis] = sum([x.shape[axis] for x in arrays])
    out, lead, end = _buffers.empty(tuple(shape), arrays[0].dtype), (_WHOLE,) * axis, 0
    for x in arrays:
        _copy_into(out[*lead, end : (end := end + x.shape[axis])], x)
    return out


def stack(arrays: Sequence[Array], axis: int) -> Array:
    key = (_WHOLE,) * axis + (None,)
    return concat([x[key] for x in arrays], axis)


def roll(array: Array, shift: tuple[int, ...], axis: tuple[int, ...]) -> Array:
    totals = [0] * array.ndim
    for by, at in zip(shift, axis):
        totals[at] += by
    moves = []  # for each axis, where each of its pieces goes and comes from
    for by, length in zip(totals, array.shape):
        by %= length or 1
        moves.append([(slice(by), slice(-by, None)), (slice(by, None), slice(-by))] if by else [(_WHOLE, _WHOLE)])
    out = _buffers.empty(array.shape, array.dtype)
    for piece in itertools.product(*moves):
        target, source = zip(*piece)
        _copy_into(out[target], array[source])
    return out


def repeat(array: Array, repeats: int | Array, axis: int = 0) -> Array:
    if type(repeats) is not int or array.nbytes * repeats < SHARED_BYTES:
        return array.repeat(repeats, axis)
    before, length, after = array.shape[:axis], array.shape[axis], array.shape[axis + 1 :]
    if array[(0,) * (axis + 1)].size * repeats < _SHORTEST_RUN:
        return array.repeat(repeats, axis)
    out = _buffers.empty((*before, length, repeats, *after), array.dtype)
    _tiles.copy_into(out, np.expand_dims(array, axis + 1))
    return out.reshape(*before, length * repeats, *after)


def tile(array: Array, repetitions: tuple[int, ...]) -> Array:
    wide: tuple[int, ...] = ()
    for pair in zip(repetitions, array.shape):
        wide += pair
    if not wide:
        return array.copy()
    out = _buffers.empty(wide, array.dtype)
    _copy_into(out, array[(None, _WHOLE) * array.ndim])
    return out.reshape(*map(operator.mul, repetitions, array.shape))
