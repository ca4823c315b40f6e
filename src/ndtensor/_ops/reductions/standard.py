"""The reductions of the Array API standard."""

from __future__ import annotations

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.op import ALL_AXES, Op, Rule
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import ANY, FLOATING, ORDERED, Domain, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened as widened
from ndtensor._ops.elementwise.arithmetic import square
from ndtensor._ops.reductions import moments
from ndtensor._ops.reductions.axes import SUM, in_dtype, with_keepdims
from ndtensor._ops.reductions.axes import summed as summed
from ndtensor._ops.reductions.prod_vjps import prod_rule


def _extremes(x: Tensor, y: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return (x == with_keepdims(y, axis, keepdims)) | x.isnan()


def _extreme_rule(g: Tensor, x: Tensor, y: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    """Tied elements share the cotangent equally."""
    ties = summed(_extremes(x, y, axis, keepdims), axis, True)
    return cast(widened(with_keepdims(g, axis, keepdims)) / ties, g.dtype)


_EXTREME = Rule(_extreme_rule, reach=with_keepdims, picks=_extremes)
_PROD = Op("prod", Rule(prod_rule, reach=with_keepdims), holomorphic=True)
_MAX, _MIN = Op("max", _EXTREME), Op("min", _EXTREME)
_ALL, _ANY = Op("all"), Op("any")


def reduced_axes(name: str, x: Tensor, axis: Axes | None) -> tuple[int, ...]:
    ndim = x.ndim
    if axis is None:
        return ALL_AXES[ndim]
    return (checks.axis_of(name, axis, ndim),) if type(axis) is int else tuple(sorted(checks.axes_of(name, axis, ndim)))


def _reduce(op: Op, x: Tensor, axis: Axes | None, keepdims: bool, domain: Domain = ANY) -> Tensor:
    if not (isinstance(x, Tensor) and x._kind.category in domain.takes):
        x = as_tensor(x, op.name, domain)
    return op.run((x,), {"axis": reduced_axes(op.name, x, axis), "keepdims": bool(keepdims)})


sum_of_all = SUM.over_all_axes
"""``sum(x)`` for a floating-point tensor, with the least overhead."""


def sum(x: Tensor, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The sum over axes, or over all. Booleans and integers add up in 64 bits unless ``dtype`` is given.

    With ``keepdims`` the summed axes stay, with length 1. It means the same in the other reductions.
    """
    if dtype is None:
        return _reduce(SUM, x, axis, keepdims)
    return in_dtype("sum", x, dtype, lambda x: _reduce(SUM, x, axis, keepdims))


def prod(x: Tensor, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The product over axes, or over all. Booleans and integers use 64 bits unless ``dtype`` is given."""
    if dtype is None:
        return _reduce(_PROD, x, axis, keepdims)
    return in_dtype("prod", x, dtype, lambda x: _reduce(_PROD, x, axis, keepdims))


def max(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The largest element over axes, or over all; NaN if any is."""
    return _reduce(_MAX, x, axis, keepdims, ORDERED)


def min(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The smallest element over axes, or over all; NaN if any is."""
    return _reduce(_MIN, x, axis, keepdims, ORDERED)


def largest(sizes: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
    """The maximum of values that are not negative, so 0 if there are none."""
    return (max if sizes.size else sum)(sizes, axis=axis, keepdims=keepdims)


def all(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether every element is true, over axes or over all."""
    return _reduce(_ALL, x, axis, keepdims)


def any(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element is true, over axes or over all."""
    return _reduce(_ANY, x, axis, keepdims)


def mean(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The arithmetic mean over axes, or over all."""
    x = as_tensor(x, "mean", FLOATING)
    return cast(moments.mean(widened(x), reduced_axes("mean", x, axis), bool(keepdims)), x._kind.dtype)


def squared_modulus(x: Tensor) -> Tensor:
    return square(x.real) + square(x.imag) if x._kind.is_complex else square(x)


def resolve_ddof(name: str, correction: float, ddof: float | None) -> float:
    """The delta degrees of freedom of a variance, given as ``correction`` or as ``ddof``."""
    if ddof is not None:
        if correction != 0:
            raise ValueError(f"{name}: correction and ddof are two names for one argument; give only one")
        correction = ddof
    if isinstance(correction, str) or not float(correction) >= 0:
        raise ValueError(f"{name}: the correction must be a number that is not negative, got {correction!r}")
    return float(correction)


def _variance(
    name: str, x: Tensor, axis: Axes | None, correction: float, ddof: float | None, keepdims: bool, root: bool
) -> Tensor:
    x = as_tensor(x, name, FLOATING)
    axes = reduced_axes(name, x, axis)
    out = moments.variance(widened(x), axes, bool(keepdims), resolve_ddof(name, correction, ddof), root)
    return cast(out, dtypes.real_of(x._kind.dtype))


def var(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float | None = None,
) -> Tensor:
    """The variance, with ``N - correction`` as the divisor. ``ddof`` is NumPy's name for it."""
    return _variance("var", x, axis, correction, ddof, keepdims, root=False)


def std(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    correction: float = 0.0,
    keepdims: bool = False,
    ddof: float | None = None,
) -> Tensor:
    """The standard deviation, with ``N - correction`` as the divisor. ``ddof`` is NumPy's name for it."""
    return _variance("std", x, axis, correction, ddof, keepdims, root=True)


def total(x: Tensor, axis: Axes) -> Tensor:
    """The sum with ``keepdims``."""
    return sum(x, axis=axis, keepdims=True)


def whole_lanes(mask: Tensor, axis: Axes) -> Tensor:
    """The mask rule of an op in which each result depends on every element along ``axis``."""
    return any(mask, axis=axis, keepdims=True)
