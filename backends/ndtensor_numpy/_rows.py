"""Gathering and adding whole rows, as an embedding does. ``np.add.at`` would take one element at a time."""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Array, Key
from ndtensor_numpy import _buffers, _pool, _tiles

_NARROWEST, _FEWEST_ELEMENTS = 16, 1 << 14
_ROUNDS = 16
"""An index with more repeats than this has its rows summed in one call."""


def take(array: Array, indices: Array) -> Array:
    """``array[indices]`` for an array that is contiguous and not empty."""
    width = array.size // len(array)
    if indices.size * width < _tiles.LARGE or not -len(array) <= indices.min() <= indices.max() < len(array):
        return array.take(indices, 0)
    out, flat = _buffers.empty((indices.size, *array.shape[1:]), array.dtype), indices.ravel()
    _pool.run(lambda key: array.take(flat[key], 0, out[key], "wrap"), _tiles.tiles(flat.shape, width))  # unbuffered
    return out.reshape(indices.shape + array.shape[1:])


def are_rows(array: Array, key: Key, value: Array) -> bool:
    """Whether ``key`` is one integer array for the first axis, in range, and ``add_rows`` would pay."""
    if len(key) != 1 or value.size < _FEWEST_ELEMENTS or value.shape != key[0].shape + array.shape[1:]:
        return False
    return bool(value.size >= _NARROWEST * key[0].size and key[0].min() >= 0 and key[0].max() < len(array))


def add_rows(array: Array, indices: Array, value: Array) -> None:
    """Round ``k`` adds the ``k``-th row of each index, so that no index repeats within a round."""
    rows, indices = value.reshape(indices.size, *array.shape[1:]), indices.ravel()
    if np.may_share_memory(rows, array):
        rows = rows.copy()
    order = np.argsort(indices.astype(np.uint16) if len(array) <= 1 << 16 else indices, kind="stable")  # a radix sort
    ordered = indices[order]
    edges = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1], [True]]))

    def add(key: Key) -> None:
        starts = edges[:-1][key]
        counts, targets = edges[1:][key] - starts, ordered[starts]
        totals, common = rows.take(order[starts], 0), counts > _ROUNDS
        for at in np.flatnonzero(common):
            totals[at] = rows.take(order[starts[at] : starts[at] + counts[at]], 0).sum(axis=0, dtype=array.dtype)
        waiting, k = np.flatnonzero(~common), 1
        while (waiting := waiting[counts[waiting] > k]).size:
            totals[waiting] += rows.take(order[starts[waiting] + k], 0)
            k += 1
        totals += array.take(targets, 0) if array.flags.c_contiguous else array[targets]
        array[targets] = totals

    _pool.run(add, _tiles.tiles((len(edges) - 1,), rows[0].size))
