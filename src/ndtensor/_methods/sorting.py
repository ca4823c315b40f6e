"""PyTorch's sorting, selection by rank, running extremes and distinct values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.dispatch.composite import OptionalKernel
from ndtensor._core.operands import REAL_FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._methods.indexing import with_axis
from ndtensor._methods.reductions import ValuesAndIndices
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.reductions import associative_scan
from ndtensor._ops.sorting import quantiles, selection, sets
from ndtensor._ops.sorting import sort as sort_ops
from ndtensor._ops.sorting import unique as unique_ops


def _values_and_indices(
    name: str, x: Tensor, dim: int, keepdim: bool, find_indices: Callable[[Tensor, int], Tensor]
) -> ValuesAndIndices:
    """The elements at the indices that ``find_indices`` finds in the values of ``x`` along a checked axis."""
    values = with_axis(x)
    axis = checks.axis_of(name, dim, values.ndim)
    indices = find_indices(values.detach(), axis).contiguous()
    found = take_along_axis(values, indices, axis=axis), indices
    return ValuesAndIndices(*(each if keepdim and x.ndim else each.squeeze(axis) for each in found))


def sort(x: Tensor, /, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> ValuesAndIndices:
    """The sorted values along an axis, and where they were. Equal ones keep their order, whatever ``stable`` is."""
    return _values_and_indices(
        "sort", x, dim, True, lambda values, axis: sort_ops.argsort(values, axis=axis, descending=descending)
    )


def argsort(
    x: Tensor, /, dim: int = -1, descending: bool = False, *, stable: bool | None = False, axis: int | None = -1
) -> Tensor:
    """The indices of ``sort``."""
    if dim != -1 and axis != -1:
        raise TypeError("argsort: give dim or axis, not both")
    values = x.flatten() if axis is None else with_axis(x)
    out = sort_ops.argsort(values, axis=dim if axis in (-1, None) else axis, descending=descending)
    return out if x.ndim else out[0]


def msort(x: Tensor, /) -> Tensor:
    """The values sorted along the first axis."""
    return sort(x, 0).values


def _checked_k(name: str, k: int, minimum: int, x: Tensor, axis: int) -> int:
    if not minimum <= checks.integer(name, "k", k) <= x.shape[axis]:
        raise ValueError(f"{name}: k must be from {minimum} to the length of axis {axis} of shape {x.shape}, got {k}")
    return int(k)


def topk(x: Tensor, /, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> ValuesAndIndices:
    """The ``k`` largest or smallest values along an axis, and where they are. They always come in order."""

    def find_indices(values: Tensor, axis: int) -> Tensor:
        count = _checked_k("topk", k, 0, values, axis)
        return selection.argtopk(values, count, axis, largest)

    return _values_and_indices("topk", x, dim, True, find_indices)


def kthvalue(x: Tensor, /, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The ``k``-th smallest value along an axis, counted from 1, and where it is."""

    def find_indices(values: Tensor, axis: int) -> Tensor:
        return selection.argkth(values, _checked_k("kthvalue", k, 1, values, axis), axis)

    return _values_and_indices("kthvalue", x, dim, keepdim, find_indices)


def _median(name: str, x: Tensor, dim: int | None, keepdim: bool, omit_nan: bool) -> Any:
    def find_indices(values: Tensor, axis: int) -> Tensor:
        return selection.argmedian(name, values, axis, omit_nan)

    if dim is not None:
        return _values_and_indices(name, x, dim, keepdim, find_indices)
    if keepdim:
        raise TypeError(f"{name}: keepdim needs a dim")
    return selection.lower_median(name, x, omit_nan)


def median(x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of two; NaN if any element is. With ``dim``, the values and their indices."""
    return _median("median", x, dim, keepdim, False)


def nanmedian(x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Any:
    """``median`` of the elements that are not NaN."""
    return _median("nanmedian", x, dim, keepdim, True)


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


def _cumulative_extreme(name: str, x: Tensor, dim: int, extreme: OptionalKernel) -> ValuesAndIndices:
    return _values_and_indices(
        name, x, dim, True, lambda values, axis: associative_scan.running_indices(extreme, values, axis)
    )


def cummax(x: Tensor, /, dim: int) -> ValuesAndIndices:
    """The largest value so far along an axis, and where it last occurred."""
    return _cumulative_extreme("cummax", x, dim, associative_scan.CUMULATIVE_MAX)


def cummin(x: Tensor, /, dim: int) -> ValuesAndIndices:
    """The smallest value so far along an axis, and where it last occurred."""
    return _cumulative_extreme("cummin", x, dim, associative_scan.CUMULATIVE_MIN)


@rounded_once
def logcumsumexp(x: Tensor, /, dim: int) -> Tensor:
    """``log(cumsum(exp(x)))``, without overflow."""
    values = with_axis(as_tensor(x, "logcumsumexp", REAL_FLOATING))
    axis = checks.axis_of("logcumsumexp", dim, values.ndim)
    return associative_scan.logcumsumexp(values, axis).view(x.shape)


def mode(x: Tensor, /, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The smallest of the most frequent values along an axis, and where it last occurs."""
    return _values_and_indices("mode", x, dim, keepdim, selection.argmode)


def _requested(values: Tensor, inverse: Tensor | None, counts: Tensor | None) -> Any:
    found = tuple(each for each in (values, inverse, counts) if each is not None)
    return found if len(found) > 1 else values


def unique_consecutive(
    x: Tensor, /, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements or slices; if asked, each one's run and the lengths of the runs."""
    return _requested(*unique_ops.unique_consecutive(x, dim, return_inverse, return_counts))


def unique(
    x: Tensor, /, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The distinct elements or slices, always sorted; if asked, each one's index among them and their counts."""
    if dim is None:
        if not (return_inverse or return_counts):
            return sets.unique_values(x)
        values, _, inverse, counts = sets.unique_all(x)
    else:
        values, inverse, counts = unique_ops.unique_slices(x, dim)
    return _requested(values, inverse if return_inverse else None, counts if return_counts else None)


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
    ordered = sorted_sequence if sorter is None else take_along_axis(sorted_sequence, sorter)
    out = selection.batched_searchsorted(ordered, input, side or ("right" if right else "left"))
    return out.to(dtypes.int32) if out_int32 else out
