"""Reductions that skip NaN. A skipped element gets a zero gradient, and an all-NaN slice gives NaN with no warning."""

from __future__ import annotations

import math
from collections.abc import Callable

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor, cast_real
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import COPY, FLOATING, ORDERED, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._ops.indexing.searching import argmax, count_nonzero, where
from ndtensor._ops.reductions import moments, standard
from ndtensor._ops.reductions.standard import reduced_axes, summed, widened
from ndtensor._ops.reductions.statistics import cumprod, cumsum
from ndtensor._ops.shape.views import squeeze


def _replace_nan(name: str, x: Tensor, value: float, axis: Axes | None = None) -> Tensor:
    x = as_tensor(x, name)
    checks.axes_of(name, axis, x.ndim)
    return where(x.isnan(), value, x) if x._kind.floating else x


def nansum(x: Tensor, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    """``sum``, with NaN as 0."""
    return standard.sum(_replace_nan("nansum", x, 0.0, axis), axis=axis, dtype=dtype, keepdims=keepdims)


def nanprod(
    x: Tensor, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """``prod``, with NaN as 1."""
    return standard.prod(_replace_nan("nanprod", x, 1.0, axis), axis=axis, dtype=dtype, keepdims=keepdims)


def nancumsum(x: Tensor, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """``cumsum``, with NaN as 0."""
    return cumsum(_replace_nan("nancumsum", x, 0.0, axis), axis, dtype)


def nancumprod(x: Tensor, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """``cumprod``, with NaN as 1."""
    return cumprod(_replace_nan("nancumprod", x, 1.0, axis), axis, dtype)


def _as_floating(name: str, x: Tensor, dtype: DTypeLike | None) -> Tensor:
    if dtype is None:
        return as_tensor(x, name, FLOATING)
    wanted = dtypes.as_dtype(dtype, name)
    if dtypes.category(wanted) < dtypes.REAL:
        raise TypeError(f"{name}: needs a floating-point dtype, got {wanted}")
    return cast_real(name, as_tensor(x, name), wanted)


def _count_valid(x: Tensor, valid: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    """The number of valid elements in each slice, in a shape that broadcasts to the result."""
    count = count_nonzero(valid) if len(axes) == x.ndim else summed(valid, axes, keepdims)
    return cast(count, dtypes.real_of(x.dtype))


def _mean_of_valid(x: Tensor, valid: Tensor, axes: tuple[int, ...], keepdims: bool, count: Tensor) -> Tensor:
    """An all-NaN slice gives 0."""
    return moments.divided_sum(where(valid, x, 0.0), axes, keepdims, count.maximum(1))


def nanmean(
    x: Tensor, /, axis: Axes | None = None, dtype: DTypeLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The mean of the elements that are not NaN."""
    x = _as_floating("nanmean", x, dtype)
    axes, wide, valid = reduced_axes("nanmean", x, axis), widened(x), ~x.isnan()
    count = _count_valid(wide, valid, axes, bool(keepdims))
    return cast(where(count > 0, _mean_of_valid(wide, valid, axes, bool(keepdims), count), math.nan), x.dtype)


def _variance(
    name: str, x: Tensor, axis: Axes | None, correction: float, ddof: float | None, keepdims: bool, root: bool
) -> Tensor:
    """With the mean in place of each NaN, those elements add nothing to the sum of squares."""
    axes, wide, valid = reduced_axes(name, x, axis), widened(x), ~x.isnan()
    count = _count_valid(wide, valid, axes, True)
    centre, dof = _mean_of_valid(wide, valid, axes, True, count), count - standard.resolve_ddof(name, correction, ddof)
    filled, divisor = where(valid, wide, centre), where(is_defined := dof > 0, dof, 1.0)
    out = where(is_defined, moments.spread_about(filled, centre.detach(), axes, divisor, root), math.nan)
    return cast(out if keepdims else squeeze(out, axes), dtypes.real_of(x.dtype))


def nanvar(
    x: Tensor,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    *,
    correction: float = 0.0,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """``var`` of the elements that are not NaN."""
    return _variance("nanvar", _as_floating("nanvar", x, dtype), axis, correction, ddof, keepdims, root=False)


def nanstd(
    x: Tensor,
    /,
    axis: Axes | None = None,
    dtype: DTypeLike | None = None,
    *,
    correction: float = 0.0,
    ddof: float | None = None,
    keepdims: bool = False,
) -> Tensor:
    """``std`` of the elements that are not NaN."""
    return _variance("nanstd", _as_floating("nanstd", x, dtype), axis, correction, ddof, keepdims, root=True)


def _extreme(name: str, x: Tensor, axis: Axes | None, keepdims: bool, largest: bool) -> Tensor:
    x = as_tensor(x, name, ORDERED)
    reduce: Callable[..., Tensor] = standard.max if largest else standard.min
    out = reduce(_replace_nan(name, x, -math.inf if largest else math.inf, axis), axis=axis, keepdims=keepdims)
    return where(standard.all(x.isnan(), axis=axis, keepdims=keepdims), math.nan, out) if x._kind.floating else out


def nanmax(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The largest element that is not NaN."""
    return _extreme("nanmax", x, axis, keepdims, largest=True)


def nanmin(x: Tensor, /, axis: Axes | None = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element that is not NaN."""
    return _extreme("nanmin", x, axis, keepdims, largest=False)


def _arg_extreme(name: str, x: Tensor, axis: int | None, keepdims: bool, largest: bool) -> Tensor:
    x = as_tensor(x, name).detach()
    best = _extreme(name, x, axis, True, largest)
    if anywhere(best.isnan()):
        raise ValueError(f"{name}: All-NaN slice encountered, which has no such element; drop or fill it first")
    return argmax(x == best, axis=axis, keepdims=keepdims)


def nanargmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element that is not NaN."""
    return _arg_extreme("nanargmax", x, axis, keepdims, largest=True)


def nanargmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element that is not NaN."""
    return _arg_extreme("nanargmin", x, axis, keepdims, largest=False)


def nan_to_num(
    x: Tensor, /, *, nan: Operand = 0.0, posinf: Operand | None = None, neginf: Operand | None = None
) -> Tensor:
    """A copy with ``nan`` for each NaN, and ``posinf`` and ``neginf`` for the infinities.

    Those two are by default the largest and the lowest finite values.
    """
    out = x = as_tensor(x, "nan_to_num")
    if not x._kind.floating:
        return COPY(x)
    if x._kind.is_complex:
        out = COPY(x)
        out.real, out.imag = (nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag))
        return out
    top = finfo(x).max
    for found, value, default in ((x.isnan(), nan, 0.0), (x == math.inf, posinf, top), (x == -math.inf, neginf, -top)):
        out = where(found, default if value is None else value, out)
    return cast(out, x.dtype)
