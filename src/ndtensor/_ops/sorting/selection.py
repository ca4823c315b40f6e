"""Selection by rank. Axes are checked and non-negative, and stay in the results."""

from __future__ import annotations

import math
from typing import Literal

from ndtensor._core import dtypes
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing import searching
from ndtensor._ops.indexing.along_axis import part, positions
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.reductions.associative_scan import scanned
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._ops.sorting import sort as sort_ops

_LEAST_RATIO, _LEAST_TO_PRUNE = 32, 8192  # below these, topk sorts whole lanes


def _contenders(rows: Tensor, count: int, largest: bool) -> Tensor | None:
    """Ascending positions on the last axis among which are the first ``count`` of a stable sort, if few will do.

    Cut each row into runs. An element outside the ``count`` runs with the best extremes is beaten by all of those.
    """
    length = rows.shape[-1]
    if not count or length < _LEAST_RATIO * count or rows.numel() < _LEAST_TO_PRUNE or rows._kind.backend.lazy:
        return None
    width = math.isqrt(length // count)
    whole = length - length % width
    runs = rows[..., :whole].unflatten(-1, (-1, width))
    extremes = runs.amax(-1) if largest else runs.amin(-1)
    if not largest and extremes.isnan().any():  # NaN sorts last, but hides the least of its run
        return None
    best = sort_ops.sort(sort_ops.argsort(extremes, descending=largest)[..., :count])
    inside = (best[..., None] * width + arange(width, device=rows.device)).flatten(-2)
    return concat([inside, arange(whole, length, device=rows.device).expand(*rows.shape[:-1], -1)], axis=-1)


def argtopk(x: Tensor, count: int, axis: int, largest: bool) -> Tensor:
    """The indices of the ``count`` largest or smallest elements, in order."""
    if count == 1 and largest:
        return searching.argmax(x, axis=axis, keepdims=True)
    rows = x.swapaxes(axis, -1)
    spots = _contenders(rows, count, largest)
    order = sort_ops.argsort(rows if spots is None else take_along_axis(rows, spots), descending=largest)
    return (order[..., :count] if spots is None else take_along_axis(spots, order[..., :count])).swapaxes(axis, -1)


def argkth(x: Tensor, k: int, axis: int) -> Tensor:
    """The index of the ``k``-th smallest element, counted from 1."""
    return part(sort_ops.argsort(x, axis=axis), axis, slice(k - 1, k))


def argmedian(name: str, x: Tensor, axis: int, omit_nan: bool) -> Tensor:
    """The index of the middle element, or of the lower of two."""
    if not x.shape[axis]:
        raise ValueError(f"{name}: axis {axis} of shape {x.shape} is empty")
    known = (~x.isnan()).sum(axis, True)
    rank = ((known - 1) // 2).clip(0)
    if not omit_nan:  # NaNs sort last, so this is the first of them
        rank = rank.where(known == x.shape[axis], known)
    return take_along_axis(sort_ops.argsort(x, axis=axis), rank, axis=axis)


def lower_median(name: str, x: Tensor, omit_nan: bool) -> Tensor:
    """The middle of all elements, or the lower of two."""
    if not x.numel() and x._kind.floating:
        return x.sum() + float("nan")
    flat = x.flatten()
    value = take_along_axis(flat, argmedian(name, flat.detach(), 0, omit_nan), axis=0).squeeze(0)
    if not value.requires_grad or value.isinf():
        return value
    ties = x[x.isnan() if value.isnan() else x == value]  # they share the gradient
    return value.detach() + (ties - ties.detach()).mean()


def argmode(x: Tensor, axis: int) -> Tensor:
    """The last index of the smallest of the most frequent values."""
    order = sort_ops.argsort(x, axis=axis)
    values = take_along_axis(x, order, axis=axis)
    steps, starts = positions(x, axis), values != values.roll(1, axis)
    run = steps - scanned(Tensor.maximum, steps.where(starts, 0), axis)
    return take_along_axis(order, searching.argmax(run, axis=axis, keepdims=True), axis=axis)


def batched_searchsorted(known: Tensor, values: Operand, side: Literal["left", "right"]) -> Tensor:
    """``searchsorted`` along the last axis. Any leading axes must match."""
    if known.ndim < 2:
        return searching.searchsorted(known, values, side=side)
    wanted = as_tensor(values, "searchsorted")
    if wanted.shape[:-1] != known.shape[:-1]:
        raise ValueError(f"searchsorted: shapes {known.shape} and {wanted.shape} may differ only on the last axis")
    rows = [searching.searchsorted(*pair, side=side) for pair in zip(known.flatten(0, -2), wanted.flatten(0, -2))]
    return stack(rows).view(wanted.shape) if rows else wanted.new_empty(wanted.shape, dtype=dtypes.int64)
