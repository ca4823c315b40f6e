"""NumPy's statistics beyond the array API standard: cumulative ops, weighted means, covariances and histograms."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_operand, as_tensor, as_tensors, beside
from ndtensor._core.dispatch.host import anywhere, holds_everywhere
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.regions import write
from ndtensor._core.operands import FLOATING, ORDERED, REAL_FLOATING, REAL_NUMERIC, Domain, cast, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.creation import linspace, zeros
from ndtensor._ops.data_types import finfo
from ndtensor._ops.elementwise.arithmetic import sqrt
from ndtensor._ops.indexing.searching import searchsorted, where
from ndtensor._ops.linalg.matrices import adjoint
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.reductions import scans, standard
from ndtensor._ops.reductions.axes import (
    binade,
    is_finite,
    summed,
    try_on_cpu,
    unit_of,
    unless_out_of_range,
    with_keepdims,
)
from ndtensor._ops.reductions.standard import widened
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.rearranging import atleast_2d
from ndtensor._ops.shape.views import broadcast_to, diagonal, flip, moveaxis, reshape, squeeze
from ndtensor.backend import _scaled

_COUNTABLE = Domain("integer", (dtypes.BOOL, dtypes.INTEGER))
_sum_ignoring_overflow = np.errstate(over="ignore")(summed)


def _scan_operand(name: str, x: Tensor, axis: int | None) -> Tensor:
    """The operand of a cumulative op, which is flattened if there is no axis."""
    x = as_tensor(x, name)
    if axis is None:
        return reshape(x, -1)
    checks.axis_of(name, axis, x.ndim)
    return x


def cumsum(x: Tensor, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """``cumulative_sum``; with no axis, of the flattened tensor."""
    return scans.cumulative_sum(_scan_operand("cumsum", x, axis), axis=axis, dtype=dtype)


def cumprod(x: Tensor, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """``cumulative_prod``; with no axis, of the flattened tensor."""
    return scans.cumulative_prod(_scan_operand("cumprod", x, axis), axis=axis, dtype=dtype)


def ptp(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The range of the values: the maximum minus the minimum."""
    x = as_tensor(x, "ptp", REAL_NUMERIC)
    checks.axes_of("ptp", axis, x.ndim)
    return standard.max(x, axis=axis, keepdims=keepdims) - standard.min(x, axis=axis, keepdims=keepdims)


@rounded_once
def average(
    x: Tensor, /, axis: Axes | None = None, weights: Operand | None = None, *, keepdims: bool = False
) -> Tensor:
    """The weighted mean. ``weights`` has the shape of ``x``, or of the axes that are averaged."""
    if weights is None:
        x = as_tensor(x, "average")
        checks.axes_of("average", axis, x.ndim)
        return standard.mean(x, axis=axis, keepdims=keepdims)
    x, w = as_tensors("average", (x, weights), FLOATING)
    axes = checks.axes_of("average", axis, x.ndim)
    if w.shape != x.shape:
        if w.shape != tuple(x.shape[at] for at in axes):
            raise ValueError(f"average: weights of shape {w.shape} fit neither shape {x.shape} nor its axes {axis}")
        w = moveaxis(reshape(w, (*w.shape, *[1] * (x.ndim - w.ndim))), range(w.ndim), axes)
    axes, keepdims = tuple(sorted(axes)), bool(keepdims)
    total = _sum_ignoring_overflow(w, axes, keepdims)
    if not holds_everywhere(lambda total: total != 0, total):
        raise ZeroDivisionError("average: the weights sum to zero, so they cannot be normalized")
    return _weighted_mean(x, w, total, axes, keepdims)


def _weighted_mean(x: Tensor, w: Tensor, total: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    def rescaled() -> Tensor:
        """Scale the weights to sum to at least 2, so their gradient is finite, and the values down to compensate."""
        magnitude = with_keepdims(total.detach().abs(), axes, keepdims)
        scale = where(magnitude.isinf(), _scaled.headroom(w.size) / 8, magnitude.new_full((), 0.125))
        with np.errstate(under="ignore"):
            scaled_weights = w / binade(magnitude / 2)
            out = summed(x * scale * scaled_weights, axes, True) / summed(scaled_weights, axes, True) / scale
        return out if keepdims else squeeze(out, axes)

    def is_accurate(out: Any, total: Any) -> Any:
        """Unless the weights are tiny, the products underflow only where the result is tiny too."""
        return is_finite(products := out * total) & ((abs(total) >= 1) | (abs(products) > least))

    least = _scaled.safe_range(x.dtype)[0]
    return unless_out_of_range(lambda: summed(x * w, axes, keepdims) / total, rescaled, is_accurate, total)


def _observation_weights(what: str, given: Any, x: Tensor) -> Tensor:
    w = cast(as_tensor(beside([x], given, "cov"), "cov", ORDERED), dtypes.real_of(x.dtype))
    if w.shape != x.shape[1:]:
        raise ValueError(f"cov: {what} needs one value for each of {x.shape[1]} observations, got shape {w.shape}")
    if anywhere(w < 0):
        raise ValueError(f"cov: {what} cannot be negative")
    if what == "fweights" and anywhere(w != w.round()):
        raise TypeError("cov: fweights are counts, so they must be whole; use aweights for other weights")
    return w


def _variables_as_rows(name: str, m: Tensor, y: Tensor | None, rowvar: bool) -> tuple[Tensor, dtypes.DType]:
    """A row for each variable, and the dtype of the result."""
    given = as_tensors(name, (m,) if y is None else (m, y), FLOATING)
    if any(each.ndim > 2 for each in given):
        raise ValueError(f"{name}: needs at most 2 dimensions, got shapes {[each.shape for each in given]}")
    rows = [atleast_2d(each) if rowvar or each.ndim < 2 else each.mT for each in given]
    return widened(concat(rows) if y is not None else rows[0]), given[0].dtype


def _covariance(centred: Tensor, ddof: float) -> Tensor:
    return matmul(centred, adjoint(centred)) * (1 / (centred.shape[1] - ddof) if centred.shape[1] > ddof else math.nan)


def _scaled_deviations(unit: Tensor, x: Tensor, centre: Tensor) -> Tensor:
    """``(x - centre) / unit``, and exactly 0 for a constant row, however large.

    ``centre`` and ``unit`` do not depend on each other, so a lazy backend finds both in one pass.
    """
    with np.errstate(under="ignore", invalid="ignore", over="ignore"):
        if x.size:
            first = x.detach()[:, :1]
            centre = centre + where((x == first).all(axis=1, keepdims=True), first - centre.detach(), 0.0)
        return (x / 2 - centre / 2) / unit * 2


def cov(
    m: Tensor,
    /,
    y: Tensor | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: float | None = None,
    fweights: Operand | None = None,
    aweights: Operand | None = None,
) -> Tensor:
    """The covariance matrix of the rows of ``m`` and ``y``, or of their columns if ``rowvar`` is false.

    The divisor is ``N - ddof``: by default ``N - 1``, or ``N`` with ``bias``. ``fweights`` count repeats of each
    observation, and ``aweights`` are their relative weights.
    """
    x, dtype = _variables_as_rows("cov", m, y, rowvar)
    correction: Any = (0 if bias else 1) if ddof is None else standard.resolve_ddof("cov", 0.0, ddof)
    counts = None if fweights is None else _observation_weights("fweights", fweights, x)
    relative = None if aweights is None else _observation_weights("aweights", aweights, x)
    relative = None if relative is None else relative / unit_of(relative)
    w = counts if relative is None else relative if counts is None else counts * relative
    centre = average(x, 1, w, keepdims=True)

    def covariance(deviations: Tensor) -> Tensor:
        if w is None:
            return _covariance(deviations, correction)
        dof = w.sum() - (correction if relative is None else correction * (w * relative).sum() / w.sum())
        return matmul(deviations, adjoint(deviations * w)) / where(dof > 0, dof, math.nan)

    huge = 2.0 ** (np.finfo(x.dtype).maxexp // 3)  # rounding in a larger mean gives a constant row a huge variance
    out = try_on_cpu(
        [x, centre], lambda: covariance(x - centre), lambda c, mean: is_finite(c) & (abs(mean) < huge), centre
    )
    if out is None:  # scale only huge rows, and only down to `huge`, or else their gradient would overflow
        unit = (unit_of(x, 1) / huge).clip(min=1)
        out = covariance(_scaled_deviations(unit, x, centre)) * unit * unit.mT
    return cast(squeeze(out), dtype)


def corrcoef(x: Tensor, /, y: Tensor | None = None, rowvar: bool = True) -> Tensor:
    """Pearson's correlation coefficients of the variables, which are laid out as for ``cov``."""
    rows, dtype = _variables_as_rows("corrcoef", x, y, rowvar)
    centre, (least, most) = standard.mean(rows, axis=1, keepdims=True), _scaled.safe_range(rows.dtype)

    def is_accurate(c: Any) -> Any:
        return ((variances := c.diagonal().real) > least) & (variances < most)

    c = try_on_cpu([rows], lambda: _covariance(rows - centre, 1), is_accurate)
    if c is None:
        c = _covariance(_scaled_deviations(unit_of(rows, 1), rows, centre), 1)
    std = sqrt(diagonal(c).real)
    out = c / std[:, None] / std
    if not out._kind.is_complex:  # rounding may exceed 1, so clip, with a straight-through gradient
        out = out + (out.detach().clip(-1, 1) - out.detach())
    return cast(squeeze(out), dtype)


def _sum_into_bins(name: str, bin_indices: Tensor, weights: Any, length: int) -> tuple[Tensor, dtypes.DType]:
    """The total of each bin, accumulated in 64 bits, and the dtype to cast it to."""
    if weights is None:
        amounts = broadcast_to(bin_indices.new_ones(()), bin_indices.shape)
    elif (amounts := as_tensor(beside([bin_indices], weights, name), name, FLOATING)).shape != bin_indices.shape:
        raise ValueError(f"{name}: the weights have shape {amounts.shape}, but the values have {bin_indices.shape}")
    device = common_place(name, (bin_indices, amounts)).device
    wide = amounts.dtype if weights is None else dtypes.promote(amounts.dtype, dtypes.float64, name)
    out = zeros(length, dtype=wide, device=device)
    write(
        out, (reshape(bin_indices, -1).to(device),), True, reshape(amounts, -1).to(device, wide), name, accumulate=True
    )
    return out, amounts.dtype


def bincount(x: Tensor, /, weights: Operand | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in the 1-D ``x``, or the sum of its ``weights``.

    The result has at least ``minlength`` elements.
    """
    x = cast(as_tensor(x, "bincount", _COUNTABLE), dtypes.int64)
    if x.ndim != 1:
        raise ValueError(f"bincount: needs a 1-D tensor, got shape {x.shape}")
    if anywhere(x < 0):
        raise ValueError(f"bincount: the values cannot be negative, got {int(pooled(x.min(), 'min'))}")
    length = checks.count("bincount", "minlength", minlength)
    length = int(x.max()) + 1 if anywhere(cast(x, dtypes.int64) >= length) else length
    return cast(*_sum_into_bins("bincount", x, weights, length))


def _uniform_edges(x: Tensor, bins: int, span: Any) -> Tensor:
    low, high = span if span is not None else (x.min(), x.max()) if x.size else (0.0, 1.0)
    low, high = as_operand(low, "histogram"), as_operand(high, "histogram")
    if anywhere(~as_tensor((low <= high) & (abs(low) < math.inf) & (abs(high) < math.inf), "histogram")):
        raise ValueError(f"histogram: the range must be finite and in order, got {low} to {high}; pass range=")
    if anywhere(is_empty := as_tensor(low == high, "histogram")):
        margin = abs(low) * finfo(x).eps * bins
        margin = where(is_empty, margin.detach().clip(min=0.5), 0.0) if isinstance(margin, Tensor) else max(margin, 0.5)
        low, high = low - margin, high + margin
    return linspace(low, high, bins + 1, dtype=x.dtype, device=x.device)


def histogram(
    x: Tensor,
    /,
    bins: Operand = 10,
    range: tuple[Operand, Operand] | None = None,
    density: bool = False,
    weights: Operand | None = None,
) -> tuple[Tensor, Tensor]:
    """The count in each bin, and the edges. ``bins`` is their number or their edges; the last bin is closed.

    ``range`` is the span of equal bins, by default that of ``x``. Each element counts as its ``weights``, or as 1. With
    ``density``, the counts are scaled so that their integral is 1.
    """
    x = widened(as_tensor(x, "histogram", REAL_FLOATING))
    if isinstance(bins, str):
        raise TypeError(f"histogram: bins is a number or the edges; numpy.histogram_bin_edges finds those for {bins!r}")
    edges = as_tensor(beside([x], bins, "histogram"), "histogram", ORDERED)
    if not edges.ndim:
        edges = _uniform_edges(x, checks.count("histogram", "bins", bins, 1), range)
    elif range is not None or edges.ndim > 1 or not edges.size or anywhere(edges[1:] < edges[:-1]):
        raise ValueError("histogram: edges must be 1-D and ascending, and be given without a range")
    bin_indices = where(x == edges[-1], len(edges) - 1, searchsorted(edges, x, side="right"))
    counts, dtype = _sum_into_bins("histogram", bin_indices, weights, len(edges) + 1)
    counts = counts[1:-1]
    if not density:
        return cast(counts.clone(), dtype), edges
    scaled_counts = cast(counts, dtypes.float64) if weights is None else counts / unit_of(counts)
    half_widths = scans.diff(cast(edges, dtypes.float64) / 2)  # a full width might overflow
    wanted = FLOATING.admit("histogram", dtypes.promote(dtype, edges.dtype, "histogram"))
    return cast(scaled_counts / scaled_counts.sum() / 2 / half_widths, wanted), edges


def digitize(x: Tensor, /, bins: Operand, right: bool = False) -> Tensor:
    """The index of the bin of each element. ``bins`` ascend or descend, and hold their right edge if ``right``."""
    edges = as_tensor(beside([x], bins, "digitize"), "digitize", ORDERED)
    side: Any = "left" if right else "right"
    if edges.ndim != 1 or not anywhere(edges[1:] < edges[:-1]):
        return searchsorted(edges, x, side=side)
    if anywhere(edges[1:] > edges[:-1]):
        raise ValueError("digitize: the bins must ascend or descend; sort them first")
    return len(edges) - searchsorted(flip(edges), x, side=side)
