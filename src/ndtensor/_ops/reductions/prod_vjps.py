"""The VJPs of ``prod`` and ``cumulative_prod``.

The formulas here never divide by a factor, so they hold at zeros and to every order. Division is much cheaper where
it is safe, and a backend that can tell so at no cost offers a kernel for the first derivative.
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


def _prod_vjp(g: Tensor, x: Tensor, y: Tensor, axis: tuple[int, ...], tiny: float) -> Tensor:
    """Prefix products times suffix products, with the exponents taken out so that neither leaves the range."""
    front, xp = tuple(range(len(axis))), namespace(x)
    moved = moveaxis(x, axis, front)
    flat = reshape(moved, (math.prod(moved.shape[: len(axis)]), *moved.shape[len(axis) :]))
    factors, own, exponents = _scaled.balanced(xp, flat, _scaled.logarithms(xp, flat.detach()), 0)
    before = xp.cumulative_prod(_shifted(factors, 0, 1), axis=0)
    after = _reverse_scan(xp.cumulative_prod, _shifted(factors, 0, -1), 0)
    others = _scaled.times_power_of_two(xp, before * after, exponents[-1] - own)
    return g * moveaxis(reshape(others, moved.shape), front, axis)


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
    return discounted_sums(g, x[*[slice(None)] * axis, 1:], axis) * _shifted(y, axis, 1)


_CUMULATIVE_PROD_VJP = OptionalKernel("cumulative_prod_vjp", _cumulative_prod_vjp)


def cumulative_prod_rule(g: Tensor, x: Tensor, y: Tensor, axis: int, reached: Tensor | None) -> Tensor:
    if not x.size:
        return g * x
    vjp, mask = _cumulative_prod_vjp if enabled.get() else _CUMULATIVE_PROD_VJP, () if reached is None else (reached,)
    return vjp(widened(g), widened(x), widened(y), *mask, axis=axis, tiny=finfo(y).smallest_normal)
