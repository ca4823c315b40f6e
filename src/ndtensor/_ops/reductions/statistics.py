"""NumPy's statistics beyond the standard: weighted means, covariances and counts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_operand, as_tensor, as_tensors, beside
from ndtensor._core.dispatch.host import holds_everywhere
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
from ndtensor._ops.reductions import standard
from ndtensor._ops.reductions.axes import binade, is_finite, restored, summed, try_on_cpu, unit_of, unless_out_of_range
from ndtensor._ops.reductions.standard import widened
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.rearranging import atleast_2d
from ndtensor._ops.shape.views import broadcast_to, diagonal, flip, moveaxis, reshape, squeeze
from ndtensor.backend import _scaled

_COUNTABLE = Domain("integer", (dtypes.BOOL, dtypes.INTEGER))
_quiet_sum = np.errstate(over="ignore")(summed)


def _lanes(name: str, x: Tensor, axis: int | None) -> Tensor:
    """The operand of a running total, which is flattened if there is no axis."""
    x = as_tensor(x, name)
    if axis is None:
        return reshape(x, -1)
    checks.axis_of(name, axis, x.ndim)
    return x


def cumsum(x: Tensor, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """``cumulative_sum``; with no axis, of the flattened tensor."""
    return standard.cumulative_sum(_lanes("cumsum", x, axis), axis=axis, dtype=dtype)


def cumprod(x: Tensor, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """``cumulative_prod``; with no axis, of the flattened tensor."""
    return standard.cumulative_prod(_lanes("cumprod", x, axis), axis=axis, dtype=dtype)


def ptp(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element less the smallest."""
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
    total = _quiet_sum(w, axes, keepdims)
    if not holds_everywhere(lambda total: total != 0, total):
        raise ZeroDivisionError("average: the weights sum to zero, so they cannot be normalized")
    return _weighted_mean(x, w, total, axes, keepdims)


def _weighted_mean(x: Tensor, w: Tensor, total: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    def rescaled() -> Tensor:
        """The shares add up to 2 or more, which keeps the slopes in them finite. The values make room for that."""
        size = restored(total.detach().abs(), axes, keepdims)
        shrink = where(size.isinf(), _scaled.headroom(w.size) / 8, size.new_full((), 0.125))
        with np.errstate(under="ignore"):
            shares = w / binade(size / 2)
            out = summed(x * shrink * shares, axes, True) / summed(shares, axes, True) / shrink
        return out if keepdims else squeeze(out, axes)

    def is_sound(out: Any, total: Any) -> Any:
        """Under weights that are not tiny, products underflow only where the result is tiny too."""
        return is_finite(products := out * total) & ((abs(total) >= 1) | (abs(products) > least))

    least = _scaled.safe_range(x.dtype)[0]
    return unless_out_of_range(lambda: summed(x * w, axes, keepdims) / total, rescaled, is_sound, total)


def _observation_weights(what: str, given: Any, x: Tensor) -> Tensor:
    w = cast(as_tensor(beside([x], given, "cov"), "cov", ORDERED), dtypes.real_of(x.dtype))
    if w.shape != x.shape[1:]:
        raise ValueError(f"cov: {what} needs one value for each of {x.shape[1]} observations, got shape {w.shape}")
    if bool((w < 0).any()):
        raise ValueError(f"cov: {what} cannot be negative")
    if what == "fweights" and bool((w != w.round()).any()):
        raise TypeError("cov: fweights are counts, so they must be whole; use aweights for other weights")
    return w


def _variables(name: str, m: Tensor, y: Tensor | None, rowvar: bool) -> tuple[Tensor, dtypes.DType]:
    """A row for each variable, and the dtype of the result."""
    given = as_tensors(name, (m,) if y is None else (m, y), FLOATING)
    if any(each.ndim > 2 for each in given):
        raise ValueError(f"{name}: needs at most 2 dimensions, got shapes {[each.shape for each in given]}")
    rows = [atleast_2d(each) if rowvar or each.ndim < 2 else each.mT for each in given]
    return widened(concat(rows) if y is not None else rows[0]), given[0].dtype


def _mean_products(gaps: Tensor, lost: float) -> Tensor:
    return gaps @ adjoint(gaps) * (1 / (gaps.shape[1] - lost) if gaps.shape[1] > lost else math.nan)


def _gaps_in(unit: Tensor, x: Tensor, centre: Tensor) -> Tensor:
    """The centre and the unit stay apart, so one lazy pass finds both. A constant row has no gaps, however huge."""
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
    x, dtype = _variables("cov", m, y, rowvar)
    lost: Any = (0 if bias else 1) if ddof is None else standard.lost("cov", 0.0, ddof)
    counts = None if fweights is None else _observation_weights("fweights", fweights, x)
    shares = None if aweights is None else _observation_weights("aweights", aweights, x)
    shares = None if shares is None else shares / unit_of(shares)
    w = counts if shares is None else shares if counts is None else counts * shares
    centre = average(x, 1, w, keepdims=True)

    def products(gaps: Tensor) -> Tensor:
        if w is None:
            return _mean_products(gaps, lost)
        freedom = w.sum() - (lost if shares is None else lost * (w * shares).sum() / w.sum())
        return gaps @ adjoint(gaps * w) / where(freedom > 0, freedom, math.nan)

    huge = 2.0 ** (np.finfo(x.dtype).maxexp // 3)  # about such a mean, the variance of a constant would be huge too
    out = try_on_cpu(
        [x, centre], lambda: products(x - centre), lambda c, mean: is_finite(c) & (abs(mean) < huge), centre
    )
    if out is None:  # only huge rows are scaled, and only partway, or their gradient would overflow in its turn
        unit = (unit_of(x, 1) / huge).clip(min=1)
        out = products(_gaps_in(unit, x, centre)) * unit * unit.mT
    return cast(squeeze(out), dtype)


def corrcoef(x: Tensor, /, y: Tensor | None = None, rowvar: bool = True) -> Tensor:
    """Pearson's correlation coefficients of the variables, which are laid out as for ``cov``."""
    rows, dtype = _variables("corrcoef", x, y, rowvar)
    centre, (least, most) = standard.mean(rows, axis=1, keepdims=True), _scaled.safe_range(rows.dtype)

    def is_sound(c: Any) -> Any:
        return ((variances := c.diagonal().real) > least) & (variances < most)

    c = try_on_cpu([rows], lambda: _mean_products(rows - centre, 1), is_sound)
    if c is None:
        c = _mean_products(_gaps_in(unit_of(rows, 1), rows, centre), 1)
    spread = sqrt(diagonal(c).real)
    out = c / spread[:, None] / spread
    if not out._kind.is_complex:  # rounding may pass 1, and must not cut the gradient off there
        out = out + (out.detach().clip(-1, 1) - out.detach())
    return cast(squeeze(out), dtype)


def _tally(name: str, slots: Tensor, weights: Any, length: int) -> tuple[Tensor, dtypes.DType]:
    """The total in each slot, in 64 bits, and the dtype that it is meant to have."""
    if weights is None:
        amounts = broadcast_to(slots.new_ones(()), slots.shape)
    elif (amounts := as_tensor(beside([slots], weights, name), name, FLOATING)).shape != slots.shape:
        raise ValueError(f"{name}: the weights have shape {amounts.shape}, but the values have {slots.shape}")
    device = common_place(name, (slots, amounts)).device
    wide = amounts.dtype if weights is None else dtypes.promote(amounts.dtype, dtypes.float64, name)
    out = zeros(length, dtype=wide, device=device)
    write(out, (reshape(slots, -1).to(device),), True, reshape(amounts, -1).to(device, wide), name, accumulate=True)
    return out, amounts.dtype


def bincount(x: Tensor, /, weights: Operand | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in the 1-D ``x``, or the sum of its ``weights``.

    The result has at least ``minlength`` elements.
    """
    x = cast(as_tensor(x, "bincount", _COUNTABLE), dtypes.int64)
    if x.ndim != 1:
        raise ValueError(f"bincount: needs a 1-D tensor, got shape {x.shape}")
    if x.size and (least := int(x.min())) < 0:
        raise ValueError(f"bincount: the values cannot be negative, got {least}")
    length = max(int(x.max()) + 1 if x.size else 0, checks.count("bincount", "minlength", minlength))
    return cast(*_tally("bincount", x, weights, length))


def _even_edges(x: Tensor, bins: int, span: Any) -> Tensor:
    low, high = span if span is not None else (x.min(), x.max()) if x.size else (0.0, 1.0)
    low, high = as_operand(low, "histogram"), as_operand(high, "histogram")
    if not bool((low <= high) & (abs(low) < math.inf) & (abs(high) < math.inf)):
        raise ValueError(f"histogram: the range must be finite and in order, got {low} to {high}; pass range=")
    if low == high:
        margin = max(0.5, abs(float(low.item() if isinstance(low, Tensor) else low)) * finfo(x).eps * bins)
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
        edges = _even_edges(x, checks.count("histogram", "bins", bins, 1), range)
    elif range is not None or edges.ndim > 1 or not edges.size or bool((edges[1:] < edges[:-1]).any()):
        raise ValueError("histogram: edges must be 1-D and ascending, and be given without a range")
    slots = where(x == edges[-1], len(edges) - 1, searchsorted(edges, x, side="right"))
    counts, dtype = _tally("histogram", slots, weights, len(edges) + 1)
    counts = counts[1:-1]
    if not density:
        return cast(counts.clone(), dtype), edges
    shares = cast(counts, dtypes.float64) if weights is None else counts / unit_of(counts)
    halves = standard.diff(cast(edges, dtypes.float64) / 2)  # a whole width might overflow
    wanted = FLOATING.admit("histogram", dtypes.promote(dtype, edges.dtype, "histogram"))
    return cast(shares / shares.sum() / 2 / halves, wanted), edges


def digitize(x: Tensor, /, bins: Operand, right: bool = False) -> Tensor:
    """The index of the bin of each element. ``bins`` ascend or descend, and hold their right edge if ``right``."""
    edges = as_tensor(beside([x], bins, "digitize"), "digitize", ORDERED)
    side: Any = "left" if right else "right"
    if edges.ndim != 1 or not bool((edges[1:] < edges[:-1]).any()):
        return searchsorted(edges, x, side=side)
    if bool((edges[1:] > edges[:-1]).any()):
        raise ValueError("digitize: the bins must ascend or descend; sort them first")
    return len(edges) - searchsorted(flip(edges), x, side=side)
