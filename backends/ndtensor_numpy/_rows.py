"""``scatter_add`` of whole rows, which is an embedding's gradient. ``np.add.at`` takes one element at a time."""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Array, Key

_NARROWEST, _FEWEST_ELEMENTS = 16, 1 << 14
_ROUNDS = 16
"""An index with more repeats than this has its rows summed in one call."""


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
    order = np.argsort(indices, kind="stable")
    targets, starts, counts = np.unique(indices[order], return_index=True, return_counts=True)
    totals, common = rows[order[starts]], counts > _ROUNDS
    for at in np.flatnonzero(common):
        totals[at] = rows[order[starts[at] : starts[at] + counts[at]]].sum(axis=0, dtype=array.dtype)
    waiting = np.flatnonzero(~common)
    for k in range(1, _ROUNDS):
        waiting = waiting[counts[waiting] > k]
        if not waiting.size:
            break
        totals[waiting] += rows[order[starts[waiting] + k]]
    totals += array[targets]
    array[targets] = totals
