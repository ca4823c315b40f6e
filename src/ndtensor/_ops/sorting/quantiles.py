"""Medians and quantiles, with and without NaN."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_operand, as_tensor, asarray
from ndtensor._core.operands import ORDERED, REAL_FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing.gather import take, take_along_axis
from ndtensor._ops.indexing.searching import count_nonzero, where
from ndtensor._ops.reductions.standard import reduced_axes, widened
from ndtensor._ops.shape.views import moveaxis, reshape
from ndtensor._ops.sorting.sort import sort

# Hyndman and Fan's alpha and beta, which place the k-th of n values at (k - alpha) / (n + 1 - alpha - beta).
_PLOTTING = {
    "interpolated_inverted_cdf": (0.0, 1.0),
    "hazen": (0.5, 0.5),
    "weibull": (0.0, 0.0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PICKING, *_PLOTTING)


def _rank(method: str, q: Tensor, count: Tensor | int) -> Tensor:
    """Where quantile ``q`` lies among ``count`` sorted values, counted from 0."""
    if method in _PLOTTING:
        alpha, beta = _PLOTTING[method]
        return q * count + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return (q * count).ceil() - 1
    if method == "averaged_inverted_cdf":
        return ((q * count).ceil() + (q * count).floor() - 1) / 2
    if method == "closest_observation":
        return (q * count).round() - 1
    rank = q * (count - 1)
    if method == "midpoint":
        return (rank.floor() + rank.ceil()) / 2
    rounding = {"lower": arithmetic.floor, "higher": arithmetic.ceil, "nearest": arithmetic.round}.get(method)
    return rounding(rank) if rounding else rank


def _levels(name: str, q: Any, whole: int) -> Tensor:
    with devices.cpu().device:
        levels = as_tensor(asarray(q, dtype=dtypes.float64), name) / whole
    if not bool(((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(f"{name}: q must lie from 0 to {whole}, got {as_operand(q, name)}")
    return levels


def _between(low: Tensor, high: Tensor, part: Tensor) -> Tensor:
    """The point ``part`` of the way from ``low`` to ``high``. An infinite end wins over a finite one."""
    endless = low.isinf() | high.isinf()
    a, b = where(endless, 0.0, low), where(endless, 0.0, high)
    half = b / 2 - a / 2
    near = part < 0.5
    inside = where(near, a, b) + half * (2 * where(near, part, part - 1))
    return where(endless, low + where(endless & (part > 0), high, 0.0), inside)


def _quantile(name: str, x: Tensor, q: Any, axis: Axes | None, method: str, keepdims: bool, whole: int = 1) -> Tensor:
    checks.choice(name, "method", method, _METHODS)
    checks.flag(name, "keepdims", keepdims)
    x, levels = as_tensor(x, name, ORDERED if method in _PICKING else REAL_FLOATING), _levels(name, q, whole)
    axes = reduced_axes(name, x, axis)
    rest = [length for at, length in enumerate(x.shape) if at not in axes]
    shape = (*levels.shape, *([1 if at in axes else length for at, length in enumerate(x.shape)] if keepdims else rest))
    count = math.prod(x.shape[at] for at in axes)
    lanes = reshape(moveaxis(widened(x), axes, range(len(rest), x.ndim)), (*rest, count))
    if not count:
        return reshape((x.sum(axis=axes) * math.nan).expand(*levels.shape, *rest), shape, copy=True)
    ordered, levels = sort(lanes), reshape(levels, -1).to(x.device)
    skips = name.startswith("nan") and x._kind.floating
    present: Any = count_nonzero(~lanes.isnan(), axis=-1, keepdims=True) if skips else count
    rank = _rank(method, levels, present).clip(max=present - 1).clip(min=0)
    # The top rank is the end of the last interval, so that its slope in q is that interval's.
    below = rank.detach().floor()
    if method not in _PICKING and levels.requires_grad:
        below = below.clip(max=present - 2).clip(min=0)
    pick: Any = take_along_axis if skips else take
    out: Tensor = pick(ordered, cast(below, dtypes.int64), axis=-1)
    if method not in _PICKING:
        above = (below + 1).clip(max=present - 1).clip(min=0) if levels.requires_grad else rank.ceil()
        out = _between(out, pick(ordered, cast(above, dtypes.int64), axis=-1), cast(rank - below, out.dtype))
    if skips:
        out = where(present == 0, math.nan, out)
    elif x._kind.floating:
        out = where(ordered[..., -1:].isnan(), ordered[..., -1:], out)
    return cast(reshape(moveaxis(out, -1, 0), shape).contiguous(), x.dtype)


def quantile(
    x: Tensor, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """The quantiles ``q``, from 0 to 1, by one of NumPy's methods. The axes of ``q`` come first; any NaN gives NaN."""
    return _quantile("quantile", x, q, axis, method, keepdims)


def nanquantile(
    x: Tensor, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """``quantile`` of the elements that are not NaN."""
    return _quantile("nanquantile", x, q, axis, method, keepdims)


def percentile(
    x: Tensor, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """``quantile`` with ``q`` from 0 to 100."""
    return _quantile("percentile", x, q, axis, method, keepdims, 100)


def nanpercentile(
    x: Tensor, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """``percentile`` of the elements that are not NaN."""
    return _quantile("nanpercentile", x, q, axis, method, keepdims, 100)


def median(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the two middle ones; NaN if any element is."""
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


def nanmedian(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """``median`` of the elements that are not NaN."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims)
