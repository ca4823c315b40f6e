"""Reductions, running totals and order."""

from __future__ import annotations

from typing import Any

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._methods import sorting
from ndtensor._methods.adapters import accepts_axis
from ndtensor._ops.signal import calculus
from ndtensor.torch._front import floating, plain, store, unary, with_out
from ndtensor.torch._pointwise import maximum, minimum

__all__ = [
    "all", "amax", "amin", "aminmax", "any", "argmax", "argmin", "argsort", "bincount", "bucketize", "corrcoef",
    "count_nonzero", "cov", "cummax", "cummin", "cumprod", "cumsum", "cumulative_trapezoid", "diff", "dist", "gradient",
    "histc", "histogram", "kthvalue", "logcumsumexp", "logsumexp", "max", "mean", "median", "min", "mode", "msort",
    "nanmean", "nanmedian", "nanquantile", "nansum", "norm", "prod", "quantile", "searchsorted", "sort", "std",
    "std_mean", "sum", "topk", "trapezoid", "trapz", "unique", "unique_consecutive", "var", "var_mean",
]  # fmt: skip

all = unary(Tensor.all)
amax = unary(Tensor.amax)
amin = unary(Tensor.amin)
aminmax = unary(Tensor.aminmax)
any = unary(Tensor.any)
argmax = unary(Tensor.argmax)
argmin = unary(Tensor.argmin)
argsort = unary(Tensor.argsort)
bincount = plain(Tensor.bincount)
count_nonzero = plain(Tensor.count_nonzero)
cummax = unary(Tensor.cummax)
cummin = unary(Tensor.cummin)
cumprod = unary(Tensor.cumprod)
cumsum = unary(Tensor.cumsum)
diff = unary(Tensor.diff)
kthvalue = unary(Tensor.kthvalue)
median = unary(Tensor.median)
mode = unary(Tensor.mode)
msort = unary(Tensor.msort)
nanmedian = unary(Tensor.nanmedian)
nansum = unary(Tensor.nansum)
prod = unary(Tensor.prod)
sort = unary(Tensor.sort)
sum = unary(Tensor.sum)
topk = unary(Tensor.topk)
unique = plain(Tensor.unique)
unique_consecutive = plain(Tensor.unique_consecutive)
corrcoef = plain(Tensor.corrcoef, floats=True)
cov = plain(Tensor.cov, floats=True)
dist = plain(Tensor.dist, floats=True)
histc = unary(Tensor.histc, floats=True)
histogram = unary(Tensor.histogram, floats=True)
logcumsumexp = unary(Tensor.logcumsumexp, floats=True)
logsumexp = unary(Tensor.logsumexp, floats=True)
mean = unary(Tensor.mean, floats=True)
nanmean = unary(Tensor.nanmean, floats=True)
nanquantile = unary(Tensor.nanquantile, floats=True)
quantile = unary(Tensor.quantile, floats=True)
std = unary(Tensor.std, floats=True)
var = unary(Tensor.var, floats=True)
searchsorted = with_out(sorting.searchsorted)
_norm = unary(Tensor.norm, floats=True)


def _extreme(method: Any, pairwise: Any, x: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    if other is None and not isinstance(dim, Tensor):
        return method(x, dim, keepdim)
    if keepdim or (other is not None and dim is not None):
        raise TypeError(f"{method.__name__}: with another tensor it takes no further argument")
    return pairwise(x, dim if other is None else other)


@unary
def max(x: Tensor, /, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The largest element. With ``dim``, the values and their indices; with a tensor, ``maximum``."""
    return _extreme(Tensor.max, maximum, x, dim, keepdim, other)


@unary
def min(x: Tensor, /, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None) -> Any:
    """The smallest element. With ``dim``, the values and their indices; with a tensor, ``minimum``."""
    return _extreme(Tensor.min, minimum, x, dim, keepdim, other)


def _with_mean(dispersion: Tensor, x: Tensor, dim: Axes | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return dispersion, mean(x, None if isinstance(dim, bool) else dim, keepdim)


@plain
def var_mean(
    x: Tensor,
    /,
    dim: Axes | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """``var`` and ``mean``."""
    return _with_mean(var(x, dim, unbiased, keepdim, correction=correction), x, dim, keepdim)


@plain
def std_mean(
    x: Tensor,
    /,
    dim: Axes | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """``std`` and ``mean``."""
    return _with_mean(std(x, dim, unbiased, keepdim, correction=correction), x, dim, keepdim)


@accepts_axis
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Axes | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The ``p``-norm of the elements along ``dim``, or of all. ``"nuc"`` is the nuclear norm of matrices."""
    result = _norm(input, p, dim, keepdim, dtype=dtype)
    return result if out is None else store("norm", result, out)


@with_out
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """The index of the bucket of each element, among ascending 1-D boundaries."""
    if boundaries.ndim != 1:
        raise ValueError(f"bucketize: the boundaries must be 1-D, got shape {boundaries.shape}")
    return sorting.searchsorted(boundaries, input, out_int32=out_int32, right=right)


def _spacing(name: str, x: Tensor | None, dx: float | None) -> tuple[Any, float]:
    if x is not None and dx is not None:
        raise TypeError(f"{name}: give x or dx, not both")
    return None if x is None else floating(x, name), 1.0 if dx is None else dx


@accepts_axis
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The integral along an axis by the trapezoidal rule, with samples at ``x``, or else ``dx`` apart."""
    return calculus.trapezoid(floating(y, "trapezoid"), *_spacing("trapezoid", x, dx), dim)


trapz = trapezoid


@accepts_axis
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1) -> Tensor:
    """The running ``trapezoid``, from the second sample on."""
    name = "cumulative_trapezoid"
    (points, widths), y, axis = _spacing(name, x, dx), floating(y, name), checks.axis_of(name, dim, y.ndim) - y.ndim
    return rounded_once(calculus.trapezoids)(y, points, widths, axis, lambda areas: areas.cumsum(axis))


def gradient(input: Tensor, *, spacing: Any = None, dim: Axes | None = None, edge_order: int = 1) -> tuple[Tensor, ...]:
    """Central differences along each axis. ``spacing`` is one step, or for each axis a step or its coordinates."""
    steps = spacing if isinstance(spacing, tuple | list) else () if spacing is None else (spacing,)
    found = calculus.gradient(floating(input, "gradient"), *steps, axis=dim, edge_order=edge_order)
    return found if isinstance(found, tuple) else (found,)
