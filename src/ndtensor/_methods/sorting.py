"""PyTorch's sorting, selection by rank, running extremes and distinct values."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import moves, unchanged
from ndtensor._core.operands import REAL_FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._methods.indexing import lanes_of
from ndtensor._methods.reductions import ValuesAndIndices
from ndtensor._methods.slicing import part
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing import searching
from ndtensor._ops.indexing.gather import take, take_along_axis
from ndtensor._ops.reductions.standard import cumulative_sum, diff, discounted_sums
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._ops.sorting import quantiles, sets
from ndtensor._ops.sorting import sort as sort_ops

_LEAST_RATIO, _LEAST_TO_PRUNE = 32, 8192  # below these, topk sorts whole lanes


def _picked(name: str, x: Tensor, dim: int, keepdim: bool, choose: Callable[[Tensor, int], Tensor]) -> ValuesAndIndices:
    """The elements at the indices that ``choose`` finds in the values of ``x`` along a checked axis."""
    lanes = lanes_of(x)
    axis = checks.axis_of(name, dim, lanes.ndim)
    indices = choose(lanes.detach(), axis).contiguous()
    found = take_along_axis(lanes, indices, axis=axis), indices
    return ValuesAndIndices(*(each if keepdim and x.ndim else each.squeeze(axis) for each in found))


def sort(x: Tensor, /, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> ValuesAndIndices:
    """The sorted values along an axis, and where they were. Equal ones keep their order, whatever ``stable`` is."""
    return _picked("sort", x, dim, True, lambda lanes, axis: sort_ops.argsort(lanes, axis=axis, descending=descending))


def argsort(
    x: Tensor, /, dim: int = -1, descending: bool = False, *, stable: bool | None = False, axis: int | None = -1
) -> Tensor:
    """The indices of ``sort``."""
    if dim != -1 and axis != -1:
        raise TypeError("argsort: give dim or axis, not both")
    lanes = x.flatten() if axis is None else lanes_of(x)
    out = sort_ops.argsort(lanes, axis=dim if axis in (-1, None) else axis, descending=descending)
    return out if x.ndim else out[0]


def msort(x: Tensor, /) -> Tensor:
    """The values sorted along the first axis."""
    return sort(x, 0).values


def _rank(name: str, k: int, least: int, x: Tensor, axis: int) -> int:
    if not least <= checks.integer(name, "k", k) <= x.shape[axis]:
        raise ValueError(f"{name}: k must be from {least} to the length of axis {axis} of shape {x.shape}, got {k}")
    return int(k)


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


def topk(x: Tensor, /, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The ``k`` largest or smallest values along an axis, and where they are. They always come in order."""

    def choose(lanes: Tensor, axis: int) -> Tensor:
        count = _rank("topk", k, 0, lanes, axis)
        if count == 1 and largest:
            return searching.argmax(lanes, axis=axis, keepdims=True)
        rows = lanes.swapaxes(axis, -1)
        spots = _contenders(rows, count, largest)
        order = sort_ops.argsort(rows if spots is None else take_along_axis(rows, spots), descending=largest)
        return (order[..., :count] if spots is None else take_along_axis(spots, order[..., :count])).swapaxes(axis, -1)

    return _picked("topk", x, dim, True, choose)


def kthvalue(x: Tensor, /, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The ``k``-th smallest value along an axis, counted from 1, and where it is."""

    def choose(lanes: Tensor, axis: int) -> Tensor:
        rank = _rank("kthvalue", k, 1, lanes, axis)
        return part(sort_ops.argsort(lanes, axis=axis), axis, slice(rank - 1, rank))

    return _picked("kthvalue", x, dim, keepdim, choose)


def _middle(name: str, x: Tensor, dim: int | None, keepdim: bool, omit_nan: bool) -> Any:
    def choose(lanes: Tensor, axis: int) -> Tensor:
        if not lanes.shape[axis]:
            raise ValueError(f"{name}: axis {axis} of shape {lanes.shape} is empty")
        known = (~lanes.isnan()).sum(axis, True)
        rank = ((known - 1) // 2).clip(0)
        if not omit_nan:  # NaNs sort last, so this is the first of them
            rank = rank.where(known == lanes.shape[axis], known)
        return take_along_axis(sort_ops.argsort(lanes, axis=axis), rank, axis=axis)

    if dim is not None:
        return _picked(name, x, dim, keepdim, choose)
    if keepdim:
        raise TypeError(f"{name}: keepdim needs a dim")
    if not x.numel() and x._kind.floating:
        return x.sum() + float("nan")
    value = _picked(name, x.flatten(), 0, False, choose).values
    if not value.requires_grad or value.isinf():
        return value
    ties = x[x.isnan() if value.isnan() else x == value]  # they share the gradient
    return value.detach() + (ties - ties.detach()).mean()


def median(x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; NaN if any element is. With ``dim``, the values and their indices."""
    return _middle("median", x, dim, keepdim, False)


def nanmedian(x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Any:
    """``median`` of the elements that are not NaN."""
    return _middle("nanmedian", x, dim, keepdim, True)


def _quantile(
    function: Callable[..., Tensor], x: Tensor, q: Operand, dim: int | None, keepdim: bool, how: str
) -> Tensor:
    checks.choice(function.__name__, "interpolation", how, ("linear", "lower", "higher", "nearest", "midpoint"))
    if dim is not None and not x.ndim:
        return function(x[None], q, dim, method=how)
    return function(x, q, dim, method=how, keepdims=keepdim)


def quantile(
    x: Tensor, /, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """The quantiles ``q``, from 0 to 1, along an axis or of all elements. The axis of ``q`` comes first."""
    return _quantile(quantiles.quantile, x, q, dim, keepdim, interpolation)


def nanquantile(
    x: Tensor, /, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = "linear"
) -> Tensor:
    """``quantile`` of the elements that are not NaN."""
    return _quantile(quantiles.nanquantile, x, q, dim, keepdim, interpolation)


def _steps(x: Tensor, axis: int) -> Tensor:
    """Each element's position along an axis."""
    return (
        arange(x.shape[axis], device=x.device)
        .view(-1 if x.shape[axis] else 0, *[1] * (x.ndim - axis - 1))
        .expand(x.shape)
    )


def scanned(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """The running result of an associative ``combine(earlier, later)``, by doubling the span of each element."""
    out, span = x.clone(), 1
    while span < x.shape[axis]:
        merged = combine(part(out, axis, slice(-span)), part(out, axis, slice(span, None)))
        out, span = concat([part(out, axis, slice(span)), merged], axis=axis), 2 * span
    return out


def _running(name: str, x: Tensor, dim: int, extreme: Callable[[Tensor, Tensor], Tensor]) -> ValuesAndIndices:
    def choose(lanes: Tensor, axis: int) -> Tensor:
        records = (lanes == scanned(extreme, lanes, axis)) | lanes.isnan()
        return scanned(Tensor.maximum, _steps(lanes, axis).where(records, 0), axis)

    return _picked(name, x, dim, True, choose)


def cummax(x: Tensor, /, dim: int) -> ValuesAndIndices:
    """The largest value so far along an axis, and where it last occurred."""
    return _running("cummax", x, dim, Tensor.maximum)


def cummin(x: Tensor, /, dim: int) -> ValuesAndIndices:
    """The smallest value so far along an axis, and where it last occurred."""
    return _running("cummin", x, dim, Tensor.minimum)


_WITH_SLOPES = Composite("logcumsumexp", lambda source, value: value.clone(), moves(unchanged), None)
"""The value of its second operand, with the gradient of its first."""


def _gap(x1: Tensor, x2: Tensor) -> Tensor:
    """``x1 - x2``, where equal infinities are level."""
    with np.errstate(over="ignore", invalid="ignore"):
        return (x1 - x2).where(x1 != x2, 0.0)


@rounded_once
def logcumsumexp(x: Tensor, /, dim: int) -> Tensor:
    """``log(cumsum(exp(x)))``, without overflow."""
    lanes = lanes_of(as_tensor(x, "logcumsumexp", REAL_FLOATING))
    axis = checks.axis_of("logcumsumexp", dim, lanes.ndim)
    out = scanned(Tensor.logaddexp, lanes.detach(), axis)
    if is_recorded(lanes):
        # A slope is a share of the running total. The result is too coarse to give it, but is a good unit for it.
        with np.errstate(all="ignore"):
            terms = _WITH_SLOPES(lanes, _gap(lanes.detach(), out)).exp()
            factor = _gap(part(out, axis, slice(-1)), part(out, axis, slice(1, None))).exp()
            totals = discounted_sums(terms.flip(axis), factor.flip(axis), axis).flip(axis)
        out = _WITH_SLOPES(totals.log(), out)
    return out.view(x.shape)


def mode(x: Tensor, /, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The smallest of the most frequent values along an axis, and where it last occurs."""

    def choose(lanes: Tensor, axis: int) -> Tensor:
        values, order = sort(lanes, axis)
        steps, starts = _steps(lanes, axis), values != values.roll(1, axis)
        run = steps - scanned(Tensor.maximum, steps.where(starts, 0), axis)
        return take_along_axis(order, searching.argmax(run, axis=axis, keepdims=True), axis=axis)

    return _picked("mode", x, dim, keepdim, choose)


def _wanted(values: Tensor, inverse: Tensor | None, counts: Tensor | None) -> Any:
    found = tuple(each for each in (values, inverse, counts) if each is not None)
    return found if len(found) > 1 else values


def _rows(x: Tensor, dim: int) -> Tensor:
    return x.detach().movedim(dim, 0)[..., None].flatten(1)


def unique_consecutive(
    x: Tensor, /, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements or slices; if asked, each one's run and the lengths of the runs."""
    items, axis = (x.flatten(), 0) if dim is None else (x, dim)
    rows = _rows(items, axis)
    starts = concat([rows.new_ones(min(len(rows), 1), dtype=dtypes.bool_), (rows[1:] != rows[:-1]).any(1)])
    (firsts,) = searching.nonzero(starts)
    inverse = (cumulative_sum(starts) - 1).view(x.shape if dim is None else len(rows)) if return_inverse else None
    return _wanted(take(items, firsts, axis=axis), inverse, diff(firsts, append=len(rows)) if return_counts else None)


def unique(
    x: Tensor, /, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The distinct elements or slices, always sorted; if asked, each one's index among them and their counts."""
    if dim is None:
        if not (return_inverse or return_counts):
            return sets.unique_values(x)
        values, _, inverse, counts = sets.unique_all(x)
    else:
        rows = _rows(x, dim)
        order = arange(len(rows), device=x.device)
        for column in reversed(rows.unbind(1)):
            order = order[sort_ops.argsort(column[order])]
        values, runs, counts = unique_consecutive(take(x, order, axis=dim), True, True, dim)
        inverse = runs[sort_ops.argsort(order)]
    return _wanted(values, inverse if return_inverse else None, counts if return_counts else None)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Literal["left", "right"] | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the sorted last axis. Any leading axes must match."""
    if right and side == "left":
        raise ValueError("searchsorted: right=True contradicts side='left'")
    known = sorted_sequence if sorter is None else take_along_axis(sorted_sequence, sorter)
    side = side or ("right" if right else "left")
    if known.ndim < 2:
        out = searching.searchsorted(known, input, side=side)
    else:
        wanted = as_tensor(input, "searchsorted")
        if wanted.shape[:-1] != known.shape[:-1]:
            raise ValueError(f"searchsorted: shapes {known.shape} and {wanted.shape} may differ only on the last axis")
        rows = [searching.searchsorted(*pair, side=side) for pair in zip(known.flatten(0, -2), wanted.flatten(0, -2))]
        out = stack(rows).view(wanted.shape) if rows else wanted.new_empty(wanted.shape, dtype=dtypes.int64)
    return out.to(dtypes.int32) if out_int32 else out
