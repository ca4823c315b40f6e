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
    """Linear interpolation, ``x + weight * (end - x)``. It is exact at both ends."""
    (x, end, fraction), dtype = wide_operands("lerp", (x, end, weight))
    near_start = abs(fraction) < 0.5
    if isinstance(fraction, Tensor):
        nearer, step = where(near_start, x, end), where(near_start, fraction, fraction - 1)
    else:
        nearer, step = (x, fraction) if near_start else (end, fraction - 1)
    # `end - x` may overflow even though both are finite
    if not x._kind.floating:
        change = (end - x) * step
    elif isinstance(step, Tensor) or abs(step) > 0.5:
        change = (end * 0.5 - x * 0.5) * (step * 2)
    else:
        change = end * step - x * step
    return narrowed(nearer + change, dtype)


def _scaled_term(combine: Callable[[Any, Any], Tensor], a: Any, b: Any, factor: Any) -> Tensor:
    """``factor * combine(a, b)``. A factor above 1 is applied last, to avoid intermediate overflow."""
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
