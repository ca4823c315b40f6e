"""Gathering and adding whole rows, as an embedding does. ``np.add.at`` would take one element at a time."""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Array, Key
from ndtensor_numpy import _buffers, _threads, _tiles

_NARROWEST, _FEWEST_ELEMENTS = 16, 1 << 14
_ROUNDS = 16
"""An index with more repeats than this has its rows summed in one call."""


def take(array: Array, indices: Array) -> Array:
    """``array[indices]`` for an array that is contiguous and not empty."""
    is_large = indices.size * (array.size // len(array)) >= _tiles.LARGE
    if is_large and -len(array) <= indices.min() <= indices.max() < len(array):
        return _take(array, indices)
    return array.take(indices, 0)


def _take(array: Array, indices: Array) -> Array:
    """The same, for indices in range. NumPy writes straight into ``out`` only in a mode that cannot fail."""
    out, flat = _buffers.empty((indices.size, *array.shape[1:]), array.dtype), indices.ravel()
    parts = _tiles.shared(flat.size, array.size // len(array), 1)
    _threads.run(lambda part: array.take(flat[part], 0, out[part], "wrap"), parts)
    return out.reshape(indices.shape + array.shape[1:])


def take_along(matrix: Array, indices: Array) -> Array:
    """For each row of a contiguous matrix, its elements at that row of ``indices``, which are in range."""
    out, starts = _buffers.empty(indices.shape, matrix.dtype), np.arange(0, matrix.size, matrix.shape[1])[:, None]
    parts = _tiles.cut(indices.shape[:1], indices.shape[1], _FEWEST_ELEMENTS * 4)
    _threads.run(lambda part: matrix.take(indices[part] + starts[part], None, out[part], "wrap"), parts)
    return out


def are_rows(shape: tuple[int, ...], key: Key, value: Array) -> bool:
    """Whether ``key`` is one integer array for the first axis of this shape, in range, and whole rows would pay."""
    if len(key) != 1 or value.size < _FEWEST_ELEMENTS or value.shape != key[0].shape + shape[1:]:
        return False
    return bool(value.size >= _NARROWEST * key[0].size and key[0].min() >= 0 and key[0].max() < shape[0])


def _totals(indices: Array, value: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The distinct indices, and the sum of the rows that have each, followed by a row of zeros.

    Round ``k`` adds the ``k``-th row of each index. The commonest indices come first, so a round covers one slice.
    """
    rows, indices = np.ascontiguousarray(value).reshape(indices.size, *shape[1:]), indices.ravel()
    order = (indices.astype(np.uint16) if shape[0] <= 1 << 16 else indices).argsort(kind="stable")  # a radix sort
    ordered = indices[order]
    edges = np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]).nonzero()[0]
    counts = edges[1:] - edges[:-1]
    spare = (_ROUNDS + 1 - counts).clip(0).astype(np.uint8)
    ranks = spare.argsort(kind="stable")
    starts, ends = edges[ranks], np.bincount(spare, minlength=_ROUNDS + 1).cumsum().tolist()
    totals, common = _take(rows, order[np.append(starts, 0)]), ends[0]
    totals[-1] = 0
    for at, (start, count) in enumerate(zip(starts[:common].tolist(), counts[ranks[:common]].tolist())):
        rows.take(order[start : start + count], 0).sum(axis=0, dtype=rows.dtype, out=totals[at])
    for k in range(1, _ROUNDS):
        if (end := ends[_ROUNDS - k]) > common:
            totals[common:end] += _take(rows, order[starts[common:end] + k])
    return ordered[starts], totals


def added_rows(array: Array, indices: Array, value: Array) -> tuple[Array, Array]:
    """The distinct indices, and what their rows of ``array`` become when ``value`` is added."""
    targets, totals = _totals(indices, value, array.shape)

    def add(key: Key) -> None:
        totals[key] += array.take(targets[key], 0) if array.flags.c_contiguous else array[targets[key]]

    _threads.run(add, _tiles.tiles(targets.shape, totals[0].size))
    return targets, totals[:-1]


def row_sums(value: Array, indices: Array, count: int) -> Array:
    """A table of ``count`` rows, each the sum of the rows of ``value`` that have its index. It is written once."""
    shape = (count, *value.shape[indices.ndim :])
    if not are_rows(shape, (indices,), value):
        out = np.zeros(shape, value.dtype)
        np.add.at(out, indices, value)
        return out
    targets, totals = _totals(indices, value, shape)
    sources = np.full(count, len(targets))
    sources[targets] = np.arange(len(targets))
    return _take(totals, sources)
