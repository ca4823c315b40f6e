"""Truncating division, and common divisors and multiples."""

from __future__ import annotations

from ndtensor._core.convert import Operand, as_tensors
from ndtensor._core.operands import INTEGERS
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import narrowed, wide_tensors
from ndtensor._ops.elementwise import arithmetic, miscellaneous


def trunc_divide(x: Tensor, other: Operand, /) -> Tensor:
    """The quotient, rounded towards zero."""
    (a, b), dtype = wide_tensors("div", (x, other))
    return narrowed(arithmetic.trunc(a / b), dtype) if a._kind.floating else (a - miscellaneous.fmod(a, b)) // b


def gcd(x: Tensor, /, other: Operand) -> Tensor:
    """The greatest common divisor."""
    first, second = (each.abs() for each in as_tensors("gcd", (x, other), INTEGERS))
    a, b = arithmetic.maximum(first, second), arithmetic.minimum(first, second)
    while b.any():
        a, b = b.where(b != 0, a), a % b.clip(1)
    return a


def lcm(x: Tensor, /, other: Operand) -> Tensor:
    """The least common multiple."""
    return (x // gcd(x, other).clip(1) * other).abs()
