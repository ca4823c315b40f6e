"""Elementwise comparisons, predicates, and logical and bitwise functions. None has a derivative."""

from __future__ import annotations

from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.elementwise import boolean, elementwise
from ndtensor._core.operands import ANY, BITS, INTEGERS, ORDERED, REAL_FLOATING
from ndtensor._core.tensor import Tensor


@elementwise(ANY, result=boolean)
def equal(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 == x2``."""


@elementwise(ANY, result=boolean)
def not_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 != x2``."""


@elementwise(ORDERED, result=boolean)
def less(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 < x2``."""


@elementwise(ORDERED, result=boolean)
def less_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 <= x2``."""


@elementwise(ORDERED, result=boolean)
def greater(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 > x2``."""


@elementwise(ORDERED, result=boolean)
def greater_equal(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 >= x2``."""


@elementwise(ANY, result=boolean)
def isfinite(x: Tensor, /) -> Tensor:
    """Whether each element is neither infinite nor NaN."""


@elementwise(ANY, result=boolean)
def isinf(x: Tensor, /) -> Tensor:
    """Whether each element is infinite."""


@elementwise(ANY, result=boolean)
def isnan(x: Tensor, /) -> Tensor:
    """Whether each element is NaN."""


@elementwise(REAL_FLOATING, result=boolean)
def signbit(x: Tensor, /) -> Tensor:
    """Whether the sign bit of each element is set, as it is for -0."""


@elementwise(ANY, result=boolean)
def logical_and(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether both elements are true."""


@elementwise(ANY, result=boolean)
def logical_or(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether either element is true."""


@elementwise(ANY, result=boolean)
def logical_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """Whether exactly one of the elements is true."""


@elementwise(ANY, result=boolean)
def logical_not(x: Tensor, /) -> Tensor:
    """Whether each element is false."""


@elementwise(BITS)
def bitwise_and(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 & x2``."""


@elementwise(BITS)
def bitwise_or(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 | x2``."""


@elementwise(BITS)
def bitwise_xor(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 ^ x2``."""


@elementwise(BITS)
def bitwise_invert(x: Tensor, /) -> Tensor:
    """``~x``."""


@elementwise(INTEGERS)
def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 << x2``."""


@elementwise(INTEGERS)
def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 >> x2``, which keeps the sign."""
