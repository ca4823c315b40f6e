"""Reductions, running totals and differences."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor, as_tensors, cast_real
from ndtensor._core.dispatch.host import holds_everywhere
from ndtensor._core.dispatch.op import ALL_AXES, Op, Rule, moves
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.regions import read
from ndtensor._core.operands import ANY, COPY, FLOATING, ORDERED, Domain, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened as widened
from ndtensor._ops.data_types import finfo
from ndtensor._ops.elementwise.arithmetic import square
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.reductions import moments
from ndtensor._ops.reductions.axes import SUM, namespace, restored
from ndtensor._ops.reductions.axes import summed as summed
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import broadcast_to, flip, moveaxis, reshape
from ndtensor.backend import _scaled


def _shifted(x: Tensor, axis: int, by: int, fill: float) -> Tensor:
    """``x`` moved ``by`` places toward the end of an axis, or toward its start if that is negative."""
    lead, length = (slice(None),) * axis, x.shape[axis]
    gap = x.new_full((*x.shape[:axis], builtins.min(abs(by), length), *x.shape[axis + 1 :]), fill)
    return concat([gap, x[*lead, :-by]] if by > 0 else [x[*lead, -by:], gap], axis=axis)


def _from_the_end(scan: Callable[..., Tensor], x: Tensor, axis: int) -> Tensor:
    return flip(scan(flip(x, axis=axis), axis=axis), axis=axis)


def _can_divide(y: Tensor, least: float, most: float) -> bool:
    """Whether products may be divided by a factor. Higher derivatives of a quotient would cancel."""
    return not enabled.get() and holds_everywhere(lambda y: ((sizes := abs(y)) >= least) & (sizes <= most), y)


def _in_double(x: Tensor) -> Tensor:
    return cast(x, dtypes.complex128 if x._kind.is_complex else dtypes.float64)


def _others_by_division(x: Tensor, axis: tuple[int, ...]) -> Tensor | None:
    """The product of the other elements of a lane that has zeros or underflows, if double precision can give it."""
    zero, limits = x == 0, finfo(dtypes.float64)
    factors = _in_double(where(zero, 1.0, x))
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        total = _PROD(factors, axis=axis, keepdims=True)
        sizes = total.abs()
        if factors.dtype is x.dtype:  # an underflow is harmless if the largest quotient would be one too
            vanishes = sizes / limits.smallest_normal + limits.eps < _MIN(factors.abs(), axis=axis, keepdims=True)
            sizes = where(vanishes | (sizes >= limits.smallest_normal), sizes, math.inf)
    if not _can_divide(sizes, 0.0, limits.max):
        return None
    return where(summed(zero, axis, True) == zero, total, 0.0) / factors


def _prod_rule(g: Tensor, x: Tensor, y: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    g, limits = restored(g, axis, keepdims), finfo(y)
    if not x.size or _can_divide(y, limits.smallest_normal, limits.max):
        return g * (widened(restored(y, axis, keepdims)) / x)
    if not enabled.get() and (others := _others_by_division(x, axis)) is not None:
        return g * others
    front, xp = tuple(range(len(axis))), namespace(x)
    moved = moveaxis(widened(x), axis, front)
    lanes = reshape(moved, (math.prod(moved.shape[: len(axis)]), *moved.shape[len(axis) :]))
    factors, own, exponents = _scaled.balanced(xp, lanes, _scaled.logarithms(xp, lanes.detach()), 0)
    before = cumulative_prod(_shifted(factors, 0, 1, 1.0), axis=0)
    after = _from_the_end(cumulative_prod, _shifted(factors, 0, -1, 1.0), 0)
    others = _scaled.times_power_of_two(xp, before * after, exponents[-1] - own)
    return g * moveaxis(reshape(others, moved.shape), front, axis)


def _cumulative_sum_rule(g: Tensor, axis: int) -> Tensor:
    return _from_the_end(cumulative_sum, g, axis)


def discounted_sums(terms: Tensor, factor: Tensor, axis: int) -> Tensor:
    """``total[i] = terms[i] + factor[i] * total[i + 1]``, solved without division by doubling the span of each term.

    There is one ``factor`` less than there are ``terms``.
    """
    total, span, lead = terms, 1, (slice(None),) * axis
    while span < terms.shape[axis]:
        if half := span // 2:
            factor = factor[*lead, :-half] * factor[*lead, half:]
        head = total[*lead, :-span] + factor * total[*lead, span:]
        total, span = concat([head, total[*lead, -span:]], axis=axis), 2 * span
    return total


def _running_slopes_by_division(g: Tensor, x: Tensor, axis: int, most: float) -> Tensor | None:
    """For factors that have been widened, so that no quotient brings back a product that underflowed."""
    if holds_everywhere(lambda x: x != 0, x):
        y = cumulative_prod(x, axis=axis)
        return _cumulative_sum_rule(g * y, axis) / x if _can_divide(y, 0.0, most) else None
    zero = x == 0
    zeros_so_far = cumulative_sum(zero, axis=axis)
    first = zero & (zeros_so_far == 1)
    y = cumulative_prod(where(first, 1.0, x), axis=axis)
    if not _can_divide(y, 0.0, most):
        return None
    terms, is_before = g * y, zeros_so_far == 0
    before = _cumulative_sum_rule(where(is_before, terms, 0.0), axis) / where(zero, 1.0, x)
    return where(first, summed(where(is_before, 0.0, terms), (axis,), True), before)


def _cumulative_prod_rule(g: Tensor, x: Tensor, y: Tensor, axis: int, reached: Tensor | None) -> Tensor:
    """The sums span twice the range of the products, so they are kept in double precision."""
    g, limits, (least, most) = _in_double(g), finfo(y), _scaled.safe_range(dtypes.float64)
    if _can_divide(y, builtins.max(least, limits.smallest_normal), builtins.min(most, limits.max)):
        return _cumulative_sum_rule(g * y, axis) / x
    if reached is not None:
        x = where(_cumulative_sum_rule(reached, axis) != 0, x, 1.0)
    if x.dtype is not g.dtype:
        x = _in_double(x)
        if not enabled.get() and (slopes := _running_slopes_by_division(g, x, axis, most)) is not None:
            return slopes
        y = cumulative_prod(x, axis=axis)
    return discounted_sums(g, x[*[slice(None)] * axis, 1:], axis) * _shifted(y, axis, 1, 1.0)


def _extremes(x: Tensor, y: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    return (x == restored(y, axis, keepdims)) | x.isnan()


def _share_among_ties(g: Tensor, x: Tensor, y: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    ties = summed(_extremes(x, y, axis, keepdims), axis, True)
    return cast(widened(restored(g, axis, keepdims)) / ties, g.dtype)


_LATER, _EARLIER = slice(1, None), slice(None, -1)
_EXTREME = Rule(_share_among_ties, reach=restored, picks=_extremes)
_PROD = Op("prod", Rule(_prod_rule, reach=restored), holomorphic=True)
_MAX, _MIN = Op("max", _EXTREME), Op("min", _EXTREME)
_ALL, _ANY = Op("all"), Op("any")
_CUMULATIVE_SUM = Op("cumulative_sum", moves(_cumulative_sum_rule))
_CUMULATIVE_PROD = Op("cumulative_prod", Rule(_cumulative_prod_rule, reach=_cumulative_sum_rule), holomorphic=True)


def reduced_axes(name: str, x: Tensor, axis: Axes | None) -> tuple[int, ...]:
    ndim = x.ndim
    if axis is None:
        return ALL_AXES[ndim]
    return (checks.axis_of(name, axis, ndim),) if type(axis) is int else tuple(sorted(checks.axes_of(name, axis, ndim)))


def _reduce(op: Op, x: Tensor, axis: Axes | None, keepdims: bool, domain: Domain = ANY) -> Tensor:
    if not (isinstance(x, Tensor) and x._kind.category in domain.takes):
        x = as_tensor(x, op.name, domain)
    return op.run((x,), {"axis": reduced_axes(op.name, x, axis), "keepdims": bool(keepdims)})


def _in_dtype(name: str, x: Tensor, dtype: DTypeLike, compute: Callable[[Tensor], Tensor]) -> Tensor:
    wanted = dtypes.as_dtype(dtype, name)
    return cast(compute(cast_real(name, as_tensor(x, name), wanted)), wanted)


sum_of_all = SUM.over_all_axes
"""``sum(x)`` for a floating-point tensor, with the least overhead."""


def sum(x: Tensor, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The sum over axes, or over all. Booleans and integers add up in 64 bits unless ``dtype`` is given.

    With ``keepdims`` the summed axes stay, with length 1. It means the same in the other reductions.
    """
    if dtype is None:
        return _reduce(SUM, x, axis, keepdims)
    return _in_dtype("sum", x, dtype, lambda x: _reduce(SUM, x, axis, keepdims))


def prod(x: Tensor, /, *, axis: Axes | None = None, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The product over axes, or over all. Booleans and integers use 64 bits unless ``dtype`` is given."""
    if dtype is None:
        return _reduce(_PROD, x, axis, keepdims)
    return _in_dtype("prod", x, dtype, lambda x: _reduce(_PROD, x, axis, keepdims))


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


def lost(name: str, correction: float, ddof: float | None) -> float:
    """The degrees of freedom that a variance loses, under the standard's name or NumPy's."""
    if ddof is not None:
        if correction != 0:
            raise ValueError(f"{name}: correction and ddof are two names for one argument; give only one")
        correction = ddof
    if isinstance(correction, str) or not float(correction) >= 0:
        raise ValueError(f"{name}: the correction must be a number that is not negative, got {correction!r}")
    return float(correction)


def _variance(name: str, x: Tensor, axis: Axes | None, correction: float, ddof: float | None, keepdims: bool) -> Tensor:
    x = as_tensor(x, name, FLOATING)
    axes = reduced_axes(name, x, axis)
    out = moments.variance(widened(x), axes, bool(keepdims), lost(name, correction, ddof), name == "std")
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
    return _variance("var", x, axis, correction, ddof, keepdims)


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
    return _variance("std", x, axis, correction, ddof, keepdims)


def _scan(op: Op, x: Tensor, axis: int | None, dtype: DTypeLike | None, initial: int | None) -> Tensor:
    x = as_tensor(x, op.name)
    if dtype is not None:
        return _in_dtype(op.name, x, dtype, lambda x: _scan(op, x, axis, None, initial))
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"{op.name}: needs an axis for shape {x.shape}")
        x, axis = reshape(x, -1), 0
    axis = checks.axis_of(op.name, axis, x.ndim)
    out = op.run((x,), {"axis": axis})
    if initial is None:
        return out
    return concat([out.new_full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), initial), out], axis=axis)


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, which starts with 0 if ``include_initial`` is true.

    Only a vector may leave ``axis`` out. ``dtype`` is as in ``sum``.
    """
    return _scan(_CUMULATIVE_SUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, which starts with 1 if ``include_initial`` is true.

    Only a vector may leave ``axis`` out. ``dtype`` is as in ``prod``.
    """
    return _scan(_CUMULATIVE_PROD, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Tensor, /, n: int = 1, axis: int = -1, *, prepend: Operand | None = None, append: Operand | None = None
) -> Tensor:
    """The ``n``-th difference along an axis, after joining ``prepend`` and ``append`` to its ends.

    A first difference is each element minus the one before it, or for booleans whether the two differ.
    """
    x = as_tensor(x, "diff")
    axis, n = checks.axis_of("diff", axis, x.ndim), checks.count("diff", "n", n)
    lead, out = (slice(None),) * axis, x
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        given: list[Any] = [part for part in (prepend, x, append) if part is not None]
        out = concat([part if part.ndim else broadcast_to(part, edge) for part in as_tensors("diff", given)], axis=axis)
    for _ in range(n):
        later, earlier = read(out, (*lead, _LATER, ...), False), read(out, (*lead, _EARLIER, ...), False)
        out = later != earlier if out._kind.dtype is dtypes.bool_ else later - earlier
    return COPY(x) if out is x else out


def total(x: Tensor, axis: Axes) -> Tensor:
    """The sum over axes, lined up with ``x``."""
    return sum(x, axis=axis, keepdims=True)


def whole_lanes(mask: Tensor, axis: Axes) -> Tensor:
    """The reach of an op in which each result depends on all of its lane."""
    return any(mask, axis=axis, keepdims=True)
