"""Distinct slices along an axis, and runs of equal ones."""

from __future__ import annotations

from typing import Any

from ndtensor._core import dtypes
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing import searching
from ndtensor._ops.indexing.gather import take
from ndtensor._ops.reductions.scans import cumulative_sum, diff
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.sorting import sort as sort_ops


def _slices_as_rows(x: Tensor, axis: int) -> Tensor:
    return x.detach().movedim(axis, 0)[..., None].flatten(1)


def unique_consecutive(
    x: Tensor, axis: int | None, return_inverse: bool, return_counts: bool
) -> tuple[Tensor, Any, Any]:
    """The first of each run of equal slices or elements; if asked, each one's run and the lengths of the runs."""
    items, along = (x.flatten(), 0) if axis is None else (x, axis)
    rows = _slices_as_rows(items, along)
    starts = concat([rows.new_ones(min(len(rows), 1), dtype=dtypes.bool_), (rows[1:] != rows[:-1]).any(1)])
    (firsts,) = searching.nonzero(starts)
    inverse = (cumulative_sum(starts) - 1).view(x.shape if axis is None else len(rows)) if return_inverse else None
    return (take(items, firsts, axis=along), inverse, diff(firsts, append=len(rows)) if return_counts else None)


def unique_slices(x: Tensor, axis: int) -> tuple[Tensor, Tensor, Tensor]:
    """The distinct slices in lexicographic order, each slice's index among them, and their counts."""
    rows = _slices_as_rows(x, axis)
    order = arange(len(rows), device=x.device)
    for column in reversed(rows.unbind(1)):
        order = order[sort_ops.argsort(column[order])]
    values, runs, counts = unique_consecutive(take(x, order, axis=axis), axis, True, True)
    return values, runs[sort_ops.argsort(order)], counts
