"""A tensor plus a scaled term, rounded once and without intermediate overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndtensor._core.convert import Operand
from ndtensor._core.dtypes import Scalar
from ndtensor._core.operands import FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_operands
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.indexing.searching import where


def lerp(x: Tensor, /, end: Tensor, weight: Operand) -> Tensor:
    """The point a share ``weight`` of the way from ``x`` to ``end``. It is exact at both."""
    (x, end, share), dtype = wide_operands("lerp", (x, end, weight))
    is_early = abs(share) < 0.5
    if isinstance(share, Tensor):
        nearer, step = where(is_early, x, end), where(is_early, share, share - 1)
    else:
        nearer, step = (x, share) if is_early else (end, share - 1)
    # `end - x` may overflow between two ends that fit
    if not x._kind.floating:
        change = (end - x) * step
    elif isinstance(step, Tensor) or abs(step) > 0.5:
        change = (end * 0.5 - x * 0.5) * (step * 2)
    else:
        change = end * step - x * step
    return narrowed(nearer + change, dtype)


def _scaled_term(combine: Callable[[Any, Any], Tensor], a: Any, b: Any, factor: Any) -> Tensor:
    """``factor * combine(a, b)``. A factor that enlarges comes last, so that no step overflows before the term does."""
    if isinstance(factor, Tensor) or abs(factor) > 1:
        return arithmetic.multiply(combine(a, b), factor)
    return combine(a if factor == 1 else a * factor, b)


def addcmul(x: Tensor, x1: Tensor, x2: Tensor, value: Scalar) -> Tensor:
    """``x + value * x1 * x2``."""
    (x, a, b, factor), dtype = wide_operands("addcmul", (x, x1, x2, value))
    return narrowed(x + _scaled_term(arithmetic.multiply, a, b, factor), dtype)


def addcdiv(x: Tensor, x1: Tensor, x2: Tensor, value: Scalar) -> Tensor:
    """``x + value * x1 / x2``."""
    (x, a, b, factor), dtype = wide_operands("addcdiv", (x, x1, x2, value), FLOATING)
    return narrowed(x + _scaled_term(arithmetic.divide, a, b, factor), dtype)
