"""The VJPs of ``prod`` and ``cumulative_prod``.

The formulas here do not rely on division by a factor, so they hold at zeros and to every order. Division is much
cheaper where it is safe, and a backend that can tell so at no cost offers a kernel for the first derivative.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from ndtensor._core import dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.composite import OptionalKernel
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.data_types import finfo
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.reductions.axes import namespace, with_keepdims
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import flip, moveaxis, reshape
from ndtensor.backend import _scaled


def _shifted(x: Tensor, axis: int, by: int) -> Tensor:
    """``x`` moved ``by`` places along an axis, with ones in the gap."""
    lead = (slice(None),) * axis
    gap = x.new_ones((*x.shape[:axis], min(abs(by), x.shape[axis]), *x.shape[axis + 1 :]))
    return concat([gap, x[*lead, :-by]] if by > 0 else [x[*lead, -by:], gap], axis=axis)


def _reverse_scan(scan: Callable[..., Tensor], x: Tensor, axis: int) -> Tensor:
    return flip(scan(flip(x, axis=axis), axis=axis), axis=axis)


def _in_double(x: Tensor) -> Tensor:
    return cast(x, dtypes.complex128 if x._kind.is_complex else dtypes.float64)


def _others(x: Tensor) -> Tensor:
    """For each element, the product of the others along the first axis: a prefix product times a suffix product."""
    cumulative_prod: Callable[..., Tensor] = namespace(x).cumulative_prod
    return cumulative_prod(_shifted(x, 0, 1), axis=0) * _reverse_scan(cumulative_prod, _shifted(x, 0, -1), 0)


def _scaled_others(x: Tensor, logs: Tensor) -> Tensor:
    """``_others``, with the exponents in ``logs`` taken out so that no partial product leaves the range."""
    factors, own, exponents = _scaled.balanced(xp := namespace(x), x, logs, 0)
    out: Tensor = _scaled.times_power_of_two(xp, _others(factors), exponents[-1] - own)
    return out


def _needs_scaling(x: Tensor, logs: Tensor) -> Tensor:
    """The lanes in which ``_others`` is wrong by more than rounding."""
    limits = finfo(x)
    rtol = 4 * len(x) * limits.eps
    agrees: Tensor = namespace(x).isclose(_others(x), _scaled_others(x, logs), rtol, rtol * limits.smallest_normal)
    return ~agrees.all(axis=0)


def _prod_vjp(g: Tensor, x: Tensor, y: Tensor, axis: tuple[int, ...], tiny: float) -> Tensor:
    front = tuple(range(len(axis)))
    moved = moveaxis(x, axis, front)
    flat = reshape(moved, (math.prod(moved.shape[: len(axis)]), *moved.shape[len(axis) :]))
    logs = _scaled.logarithms(namespace(x), flat.detach())
    if enabled.get():  # the next cotangent would take the whole scale at once, which may overflow where it need not
        logs = where(_needs_scaling(flat.detach(), logs), logs, 0.0)
    return g * moveaxis(reshape(_scaled_others(flat, logs), moved.shape), front, axis)


_PROD_VJP = OptionalKernel("prod_vjp", _prod_vjp)


def prod_rule(g: Tensor, x: Tensor, y: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    g, y, tiny = with_keepdims(g, axis, keepdims), with_keepdims(y, axis, keepdims), finfo(y).smallest_normal
    if not x.size:
        return g * x
    return (_prod_vjp if enabled.get() else _PROD_VJP)(widened(g), widened(x), widened(y), axis=axis, tiny=tiny)


def discounted_sums(terms: Tensor, factor: Tensor, axis: int) -> Tensor:
    """``total[i] = terms[i] + factor[i] * total[i + 1]``, solved without division by recursive doubling.

    There is one ``factor`` less than there are ``terms``.
    """
    total, span, lead = terms, 1, (slice(None),) * axis
    while span < terms.shape[axis]:
        if half := span // 2:
            factor = factor[*lead, :-half] * factor[*lead, half:]
        head = total[*lead, :-span] + factor * total[*lead, span:]
        total, span = concat([head, total[*lead, -span:]], axis=axis), 2 * span
    return total


def _cumulative_prod_vjp(
    g: Tensor, x: Tensor, y: Tensor, reached: Tensor | None = None, *, axis: int, tiny: float
) -> Tensor:
    """The sums span twice the range of the products, so they are kept in double precision."""
    g, xp = _in_double(g), namespace(x)
    if reached is not None:
        x = where(_reverse_scan(xp.cumulative_sum, reached, axis) != 0, x, 1.0)
    if x.dtype is not g.dtype:
        x = _in_double(x)
        y = xp.cumulative_prod(x, axis=axis)
    out = discounted_sums(g, x[*[slice(None)] * axis, 1:], axis) * _shifted(y, axis, 1)
    if enabled.get():  # higher derivatives of a quotient would cancel
        return out
    terms = g * y  # doubling multiplies runs of factors, which can leave the range although no running product does
    sums, least = _reverse_scan(xp.cumulative_sum, terms, axis), finfo(terms).smallest_normal
    can_divide = (y.abs() >= tiny) & sums.isfinite() & ((terms.abs() >= least) | (g == 0))
    return where(can_divide.all(axis=axis, keepdims=True), sums / x, out)


_CUMULATIVE_PROD_VJP = OptionalKernel("cumulative_prod_vjp", _cumulative_prod_vjp)


def cumulative_prod_rule(g: Tensor, x: Tensor, y: Tensor, axis: int, reached: Tensor | None) -> Tensor:
    if not x.size:
        return g * x
    vjp, mask = _cumulative_prod_vjp if enabled.get() else _CUMULATIVE_PROD_VJP, () if reached is None else (reached,)
    return vjp(widened(g), widened(x), widened(y), *mask, axis=axis, tiny=finfo(y).smallest_normal)
