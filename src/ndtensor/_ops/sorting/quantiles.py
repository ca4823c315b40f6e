"""Medians and quantiles, with and without NaN."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_operand, as_tensor, asarray
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.operands import ORDERED, REAL_FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing.gather import take, take_along_axis
from ndtensor._ops.indexing.searching import count_nonzero, where
from ndtensor._ops.reductions.standard import reduced_axes, widened
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import moveaxis, reshape
from ndtensor._ops.sorting.selection import is_selectable, ranked
from ndtensor._ops.sorting.sort import sort

# Hyndman and Fan's alpha and beta, which place the k-th of n values at (k - alpha) / (n + 1 - alpha - beta).
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0.0, 1.0),
    "hazen": (0.5, 0.5),
    "weibull": (0.0, 0.0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_DISCRETE = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_DISCRETE, *_PLOTTING_POSITIONS)


def _virtual_index(method: str, q: Tensor, count: Tensor | int) -> Tensor:
    """Where quantile ``q`` lies among ``count`` sorted values, counted from 0."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return q * count + (alpha + q * (1 - alpha - beta)) - 1
    if method == "inverted_cdf":
        return (q * count).ceil() - 1
    if method == "averaged_inverted_cdf":
        return ((q * count).ceil() + (q * count).floor() - 1) / 2
    if method == "closest_observation":
        return (q * count).round() - 1
    index = q * (count - 1)
    if method == "midpoint":
        return (index.floor() + index.ceil()) / 2
    rounding = {"lower": arithmetic.floor, "higher": arithmetic.ceil, "nearest": arithmetic.round}.get(method)
    return rounding(index) if rounding else index


def _checked_q(name: str, q: Any, q_max: int) -> Tensor:
    with devices.cpu().device:
        levels = as_tensor(asarray(q, dtype=dtypes.float64), name) / q_max
    if anywhere(~((levels >= 0) & (levels <= 1))):
        raise ValueError(f"{name}: q must lie from 0 to {q_max}, got {as_operand(q, name)}")
    return levels


def _lerp(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """Linear interpolation from ``low`` to ``high``. If one end is infinite, it dominates the finite one."""
    infinite = low.isinf() | high.isinf()
    a, b = where(infinite, 0.0, low), where(infinite, 0.0, high)
    half = b / 2 - a / 2
    near_low = weight < 0.5
    inside = where(near_low, a, b) + half * (2 * where(near_low, weight, weight - 1))
    return where(infinite, low + where(infinite & (weight > 0), high, 0.0), inside)


def _ranked(rows: Tensor, ranks: list[Tensor]) -> list[Tensor]:
    """The elements of each row that have each set of ranks, and then its last in order."""
    if not (is_selectable(rows, rows.ndim - 1) and ranks[0].size):
        ordered = sort(rows)
        gather: Any = take if ranks[0].ndim == 1 else take_along_axis
        return [*[gather(ordered, each, axis=-1) for each in ranks], ordered[..., -1:]]
    ranks = [*ranks, ranks[0].new_full((1,), rows.shape[-1] - 1)]
    together = concat([each.expand(*rows.shape[:-1], -1) for each in ranks], axis=-1)
    return list(ranked(rows, together, rows.ndim - 1).split([each.shape[-1] for each in ranks], -1))


def _quantile(
    name: str, x: Tensor, q: Any, axis: Axes | None, method: str, keepdims: bool, q_max: int = 1, omit_nan: bool = False
) -> Tensor:
    checks.choice(name, "method", method, _METHODS)
    checks.flag(name, "keepdims", keepdims)
    x, levels = as_tensor(x, name, ORDERED if method in _DISCRETE else REAL_FLOATING), _checked_q(name, q, q_max)
    axes = reduced_axes(name, x, axis)
    rest = [length for at, length in enumerate(x.shape) if at not in axes]
    shape = (*levels.shape, *([1 if at in axes else length for at, length in enumerate(x.shape)] if keepdims else rest))
    count = math.prod(x.shape[at] for at in axes)
    rows = reshape(moveaxis(widened(x), axes, range(len(rest), x.ndim)), (*rest, count))
    if not count:
        return reshape((x.sum(axis=axes) * math.nan).expand(*levels.shape, *rest), shape, copy=True)
    levels = reshape(levels, -1).to(x.device)
    omit_nan = omit_nan and x._kind.floating
    valid_count: Any = count_nonzero(~rows.isnan(), axis=-1, keepdims=True) if omit_nan else count
    index = _virtual_index(method, levels, valid_count).clip(max=valid_count - 1).clip(min=0)
    # The last index counts as the end of the last interval, so that it has that interval's derivative in q.
    below = index.detach().floor()
    if method not in _DISCRETE and levels.requires_grad:
        below = below.clip(max=valid_count - 2).clip(min=0)
    ranks = [below]
    if method not in _DISCRETE:
        ranks.append((below + 1).clip(max=valid_count - 1).clip(min=0) if levels.requires_grad else index.ceil())
    out, *above, last = _ranked(rows, [cast(each, dtypes.int64) for each in ranks])
    if above:
        out = _lerp(out, above[0], cast(index - below, out.dtype))
    if omit_nan:
        out = where(valid_count == 0, math.nan, out)
    elif x._kind.floating:
        out = where(last.isnan(), last, out)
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
    return _quantile("nanquantile", x, q, axis, method, keepdims, omit_nan=True)


def percentile(
    x: Tensor, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """``quantile`` with ``q`` from 0 to 100."""
    return _quantile("percentile", x, q, axis, method, keepdims, 100)


def nanpercentile(
    x: Tensor, /, q: Operand, axis: Axes | None = None, *, method: str = "linear", keepdims: bool = False
) -> Tensor:
    """``percentile`` of the elements that are not NaN."""
    return _quantile("nanpercentile", x, q, axis, method, keepdims, 100, omit_nan=True)


def median(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The middle value, or the mean of the two middle ones; NaN if any element is."""
    return _quantile("median", x, 0.5, axis, "linear", keepdims)


def nanmedian(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """``median`` of the elements that are not NaN."""
    return _quantile("nanmedian", x, 0.5, axis, "linear", keepdims, omit_nan=True)
