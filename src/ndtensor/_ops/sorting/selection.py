"""Selection by rank. Axes are checked and non-negative, and stay in the results."""

from __future__ import annotations

import math
from typing import Literal

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.dispatch.composite import OptionalKernel, is_offered
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.memory.layout import chunks_of
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing import searching
from ndtensor._ops.indexing.along_axis import positions_along, slice_axis
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.reductions.associative_scan import CUMULATIVE_MAX
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._ops.sorting import sort as sort_ops

_MIN_LENGTH_RATIO, _MIN_SIZE = 32, 8192  # below these, topk sorts the whole axis
_MOST_COUNTED = 32


def _topk_candidates(rows: Tensor, count: int, largest: bool) -> Tensor | None:
    """Ascending indices of the last axis that include the top ``count``, or ``None`` if pruning would not pay.

    Each row is split into blocks. The top ``count`` elements lie in the ``count`` blocks with the best extremes.
    """
    length = rows.shape[-1]
    if not count or length < _MIN_LENGTH_RATIO * count or rows.numel() < _MIN_SIZE or rows._kind.backend.lazy:
        return None
    width = math.isqrt(length // count)
    whole = length - length % width
    blocks = rows[..., :whole].unflatten(-1, (-1, width))
    extremes = blocks.amax(-1) if largest else blocks.amin(-1)
    if not largest and anywhere(extremes.isnan()):  # NaN sorts last, but hides the minimum of its block
        return None
    best = sort_ops.sort(sort_ops.argsort(extremes, descending=largest)[..., :count])
    inside = (best[..., None] * width + arange(width, device=rows.device)).flatten(-2)
    return concat([inside, arange(whole, length, device=rows.device).expand(*rows.shape[:-1], -1)], axis=-1)


def argtopk(x: Tensor, count: int, axis: int, largest: bool) -> Tensor:
    """The indices of the ``count`` largest or smallest elements, in order."""
    if count == 1 and largest:
        return searching.argmax(x, axis=axis, keepdims=True)
    rows = x.swapaxes(axis, -1)
    candidates = _topk_candidates(rows, count, largest)
    order = sort_ops.argsort(rows if candidates is None else take_along_axis(rows, candidates), descending=largest)
    top = order[..., :count]
    return (top if candidates is None else take_along_axis(candidates, top)).swapaxes(axis, -1)


_ORDER_STATISTICS = OptionalKernel(
    "order_statistics", lambda x, ranks, axis: take_along_axis(sort_ops.sort(x, axis=axis), ranks, axis=axis)
)


def is_selectable(x: Tensor, axis: int) -> bool:
    """Whether the axis lies in several chunks, which a sort would have to bring together."""
    return bool(x.size) and len((chunks_of(x) or [()] * x.ndim)[axis]) > 1 and is_offered("order_statistics", x)


def _order_statistics(x: Tensor, ranks: Tensor, axis: int) -> Tensor:
    shape = (*x.shape[:axis], ranks.shape[axis], *x.shape[axis + 1 :])
    found: Tensor = _ORDER_STATISTICS(widened(x.detach()), ranks.expand(shape), axis=axis)
    return found.to(x.dtype)


def _argranked(x: Tensor, ranks: Tensor, axis: int) -> Tensor:
    """Where a stable sort takes the elements of some ranks from."""
    if ranks.shape[axis] > _MOST_COUNTED or not is_selectable(x, axis):
        return take_along_axis(sort_ops.argsort(x, axis=axis), ranks, axis=axis)
    x, found = x.detach(), []
    values = _order_statistics(x, ranks, axis)
    for at in range(ranks.shape[axis]):
        value, rank = (slice_axis(each, axis, slice(at, at + 1)) for each in (values, ranks))
        is_less, is_tied = (x < value) | (value.isnan() & ~x.isnan()), (x == value) | (value.isnan() & x.isnan())
        found.append((is_tied.cumsum(axis) <= rank - is_less.sum(axis, True)).sum(axis, True))
    return concat(found, axis=axis)


def ranked(x: Tensor, ranks: Tensor, axis: int) -> Tensor:
    """``take_along_axis(sort(x), ranks)`` for an axis that ``is_selectable``."""
    if is_recorded(x):
        return take_along_axis(x, _argranked(x, ranks, axis), axis=axis)
    return _order_statistics(x, ranks, axis)


def argkth(x: Tensor, k: int, axis: int) -> Tensor:
    """The index of the ``k``-th smallest element, counted from 1."""
    if is_selectable(x, axis):
        return _argranked(x, x.new_full((1,) * x.ndim, k - 1, dtype=dtypes.int64), axis)
    return slice_axis(sort_ops.argsort(x, axis=axis), axis, slice(k - 1, k))


def argmedian(name: str, x: Tensor, axis: int, omit_nan: bool) -> Tensor:
    """The index of the middle element, or of the lower of two."""
    if not x.shape[axis]:
        raise ValueError(f"{name}: axis {axis} of shape {x.shape} is empty")
    valid = (~x.isnan()).sum(axis, True)
    rank = ((valid - 1) // 2).clip(0)
    if not omit_nan:  # NaNs sort last, so this is the first of them
        rank = rank.where(valid == x.shape[axis], valid)
    return _argranked(x, rank, axis)


def lower_median(name: str, x: Tensor, omit_nan: bool) -> Tensor:
    """The middle of all elements, or the lower of two."""
    if not x.numel() and x._kind.floating:
        return x.sum() + float("nan")
    flat = x.flatten()
    value = take_along_axis(flat, argmedian(name, flat.detach(), 0, omit_nan), axis=0).squeeze(0)
    if not value.requires_grad:
        return value
    ties = (x == value) | (x.isnan() & value.isnan())  # they share the gradient
    tied = x.where(ties & ~value.isinf(), 0.0)
    return value.where(value.isinf(), value.detach() + widened(tied - tied.detach()).sum().div(ties.sum()).to(x.dtype))


def argmode(x: Tensor, axis: int) -> Tensor:
    """The last index of the smallest of the most frequent values."""
    order = sort_ops.argsort(x, axis=axis)
    values = take_along_axis(x, order, axis=axis)
    steps, starts = positions_along(x, axis), values != values.roll(1, axis)
    run = steps - CUMULATIVE_MAX(steps.where(starts, 0), axis=axis)
    return take_along_axis(order, searching.argmax(run, axis=axis, keepdims=True), axis=axis)


def batched_searchsorted(rows: Tensor, values: Operand, side: Literal["left", "right"]) -> Tensor:
    """``searchsorted`` along the last axis. Any leading axes must match."""
    if rows.ndim < 2:
        return searching.searchsorted(rows, values, side=side)
    queries = as_tensor(values, "searchsorted")
    if queries.shape[:-1] != rows.shape[:-1]:
        raise ValueError(f"searchsorted: shapes {rows.shape} and {queries.shape} may differ only on the last axis")
    found = [searching.searchsorted(*pair, side=side) for pair in zip(rows.flatten(0, -2), queries.flatten(0, -2))]
    return stack(found).view(queries.shape) if found else queries.new_empty(queries.shape, dtype=dtypes.int64)
