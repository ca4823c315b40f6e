"""PyTorch's other reductions, running totals and counts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._methods.reductions import UNSET, accumulator, resolve_axes
from ndtensor._ops.indexing import searching
from ndtensor._ops.nn import softmax
from ndtensor._ops.reductions import nan, scans, standard, statistics


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


def _axis_options(name: str, x: Tensor, dim: Axes | None, keepdim: bool) -> dict[str, Any]:
    return resolve_axes(name, x, dim, keepdim, UNSET, UNSET, None)


def amax(x: Tensor, /, dim: Axes | None = (), keepdim: bool = False) -> Tensor:
    """The largest element over axes, or over all. Ties share the gradient."""
    return standard.max(x, **_axis_options("amax", x, dim, keepdim))


def amin(x: Tensor, /, dim: Axes | None = (), keepdim: bool = False) -> Tensor:
    """The smallest element over axes, or over all. Ties share the gradient."""
    return standard.min(x, **_axis_options("amin", x, dim, keepdim))


def aminmax(x: Tensor, /, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """``amin`` and ``amax``."""
    return MinAndMax(amin(x, dim, keepdim), amax(x, dim, keepdim))


def logsumexp(x: Tensor, /, dim: Axes, keepdim: bool = False) -> Tensor:
    """``log(sum(exp(x)))`` over axes, without overflow."""
    return softmax.logsumexp(x, **_axis_options("logsumexp", x, dim, keepdim))


def nansum(x: Tensor, /, dim: Axes | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None) -> Tensor:
    """``sum``, with NaN as 0."""
    return nan.nansum(x, dtype=accumulator(x, dtype), **_axis_options("nansum", x, dim, keepdim))


def nanmean(x: Tensor, /, dim: Axes | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None) -> Tensor:
    """The mean of the elements that are not NaN."""
    return nan.nanmean(x, dtype=dtype, **_axis_options("nanmean", x, dim, keepdim))


def count_nonzero(x: Tensor, /, dim: Axes | None = None) -> Tensor:
    """The number of elements that are not zero, over axes or over all."""
    return searching.count_nonzero(x, **_axis_options("count_nonzero", x, dim, False))


def _scan(scan: Callable[..., Tensor], x: Tensor, dim: int | None, dtype: Any, axis: Any, out: None) -> Tensor:
    along = resolve_axes(scan.__name__, x, dim, False, axis, UNSET, out)["axis"]
    if dim is None:
        return scan(x, along, dtype)
    found = scan(x, along, accumulator(x, dtype))
    return found if x.ndim else found[0]


def cumsum(
    x: Tensor, /, dim: int | None = None, dtype: DTypeLike | None = None, *, axis: int | None = UNSET, out: None = None
) -> Tensor:
    """The running sum along an axis. With none, it is that of the flattened tensor, as in NumPy."""
    return _scan(statistics.cumsum, x, dim, dtype, axis, out)


def cumprod(
    x: Tensor, /, dim: int | None = None, dtype: DTypeLike | None = None, *, axis: int | None = UNSET, out: None = None
) -> Tensor:
    """The running product along an axis. With none, it is that of the flattened tensor, as in NumPy."""
    return _scan(statistics.cumprod, x, dim, dtype, axis, out)


def diff(
    x: Tensor, /, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The ``n``-th difference along an axis, after joining ``prepend`` and ``append`` to its ends."""
    return scans.diff(x, axis=dim, n=n, prepend=prepend if n else None, append=append if n else None)


def cov(x: Tensor, /, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None) -> Tensor:
    """The covariance matrix of the rows. ``fweights`` count repeats of each column, and ``aweights`` weigh it."""
    return statistics.cov(x, ddof=correction, fweights=fweights, aweights=aweights)


def corrcoef(x: Tensor, /) -> Tensor:
    """The correlation coefficients of the rows."""
    return statistics.corrcoef(x)


def bincount(x: Tensor, /, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs, or the sum of its weights."""
    if weights is not None and weights.dtype != dtypes.float32:
        weights = weights.double()
    return statistics.bincount(x, weights, minlength)


def histogram(
    x: Tensor,
    /,
    bins: Operand = 100,
    *,
    range: tuple[float, float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """The count or weight in each bin, and the edges. ``bins`` is their number or their edges."""
    counts, edges = statistics.histogram(x.detach(), bins, range, density, weight)
    return Histogram(counts.to(x.dtype if x._kind.floating else edges.dtype), edges)


def histc(x: Tensor, /, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from ``min`` to ``max``. If those are equal, the bins span the elements."""
    return histogram(x, checks.count("histc", "bins", bins, 1), range=None if min == max else (min, max)).hist
