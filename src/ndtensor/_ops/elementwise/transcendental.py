"""Elementwise exponentials, logarithms, and trigonometric and hyperbolic functions."""

from __future__ import annotations

import math
from typing import Any

from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.elementwise import elementwise, with_quick_form
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.operands import FLOATING, REAL_FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import hypot, hypot_derivative, maximum, minimum, safe_divide, sqrt
from ndtensor._ops.indexing.searching import where


@elementwise(FLOATING, lambda g, y: g * y, holomorphic=True)
def exp(x: Tensor, /) -> Tensor:
    """``e ** x``."""


@elementwise(FLOATING, lambda g, x: g * exp(x), holomorphic=True)
def expm1(x: Tensor, /) -> Tensor:
    """``exp(x) - 1``, accurate near zero."""


@elementwise(FLOATING, lambda g, x: g / x, holomorphic=True)
def log(x: Tensor, /) -> Tensor:
    """The natural logarithm."""


@elementwise(FLOATING, lambda g, x: g / (1 + x), holomorphic=True)
def log1p(x: Tensor, /) -> Tensor:
    """``log(1 + x)``, accurate near zero."""


@elementwise(FLOATING, lambda g, x: g / math.log(2) / x, holomorphic=True)
def log2(x: Tensor, /) -> Tensor:
    """The logarithm to base 2."""


@elementwise(FLOATING, lambda g, x: g / math.log(10) / x, holomorphic=True)
def log10(x: Tensor, /) -> Tensor:
    """The logarithm to base 10."""


@elementwise(REAL_FLOATING, lambda g, x, y: g * y * expit(-x))
def expit(x: Tensor, /) -> Tensor:
    """The logistic function, ``1 / (1 + exp(-x))``."""


def _logaddexp_vjp(g: Tensor, x: Tensor, other: Any, log_base: float | None = None) -> Tensor:
    difference = x - other
    if isinstance(other, Tensor) or math.isinf(other):
        difference = where((x == other) & x.isinf(), 0.0, difference)  # equal infinities tie
    return g * expit(difference if log_base is None else difference * log_base)


@elementwise(REAL_FLOATING, lambda g, x1, x2: _logaddexp_vjp(g, x1, x2), lambda g, x1, x2: _logaddexp_vjp(g, x2, x1))
def logaddexp(x1: Operand, x2: Operand, /) -> Tensor:
    """``log(exp(x1) + exp(x2))``, without overflow."""


@elementwise(
    REAL_FLOATING,
    lambda g, x1, x2: _logaddexp_vjp(g, x1, x2, math.log(2)),
    lambda g, x1, x2: _logaddexp_vjp(g, x2, x1, math.log(2)),
)
def logaddexp2(x1: Operand, x2: Operand, /) -> Tensor:
    """``log2(2 ** x1 + 2 ** x2)``, without overflow."""


@elementwise(FLOATING, lambda g, x: g * cos(x), holomorphic=True)
def sin(x: Tensor, /) -> Tensor:
    """The sine."""


@elementwise(FLOATING, lambda g, x: -g * sin(x), holomorphic=True)
def cos(x: Tensor, /) -> Tensor:
    """The cosine."""


def _sech_squared(x: Tensor) -> Tensor:
    """The derivative of ``tanh``. ``1 - y * y`` from the rounded result would be 0 in the tails."""
    if not x._kind.is_complex:
        return (1 / cosh(x)) ** 2
    saturated = x.real.abs() > 20  # complex division by an infinity gives NaN
    return where(saturated, 2 * exp(where(x.real < 0, x, -x)), 1 / cosh(where(saturated, 0.0, x))) ** 2


_SECH_SQUARED = Composite(
    "sech_squared", _sech_squared, Rule(lambda g, x, y: g * y * tanh(x) * -2, reach=unchanged), holomorphic=True
)


def _tan_vjp(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return g * (_SECH_SQUARED(x * 1j) if x._kind.is_complex else 1 + y * y)


@elementwise(FLOATING, with_quick_form(_tan_vjp, lambda g, y: g * (1 + y * y)), holomorphic=True)
def tan(x: Tensor, /) -> Tensor:
    """The tangent."""


def _sqrt_one_minus_square(x: Tensor) -> Tensor:
    # Separate square roots let the sign of a zero imaginary part choose the side of the branch cut.
    return sqrt(-(x - 1)) * sqrt(-(-x - 1)) if x._kind.is_complex else sqrt((1 - x) * (1 + x))


@elementwise(FLOATING, lambda g, x: g / _sqrt_one_minus_square(x), holomorphic=True)
def asin(x: Tensor, /) -> Tensor:
    """The inverse sine."""


@elementwise(FLOATING, lambda g, x: -g / _sqrt_one_minus_square(x), holomorphic=True)
def acos(x: Tensor, /) -> Tensor:
    """The inverse cosine."""


def _quick_atan_vjp(g: Tensor, x: Tensor) -> Tensor:
    if x.size < 512:
        length = hypot(x, 1.0)
        return g / length / length
    term = x * maximum(minimum(x, 1.0), -1.0)  # x**2 / scale. More kernels, but each is vectorized
    scale = maximum(term, 1.0)
    return g / scale / (1 / scale + term)


def _atan_vjp(g: Tensor, x: Tensor) -> Tensor:
    first, second = (x + 1j, x - 1j) if x._kind.is_complex else (hypot(x, 1.0),) * 2
    return g / first / second


@elementwise(FLOATING, with_quick_form(_atan_vjp, _quick_atan_vjp), holomorphic=True)
def atan(x: Tensor, /) -> Tensor:
    """The inverse tangent."""


def _atan2_partial(numerator: Any, x1: Any, x2: Any) -> Tensor:
    """``numerator / (x1**2 + x2**2)``, without overflow."""
    length = hypot(x1, x2)
    return safe_divide(
        hypot_derivative(numerator if isinstance(numerator, Tensor) else length.new_full((), numerator), length), length
    )


@elementwise(
    REAL_FLOATING, lambda g, x1, x2: g * _atan2_partial(x2, x1, x2), lambda g, x1, x2: -g * _atan2_partial(x1, x1, x2)
)
def atan2(x1: Operand, x2: Operand, /) -> Tensor:
    """The angle of the point ``(x2, x1)``, from -pi to pi."""


@elementwise(FLOATING, lambda g, x: g * cosh(x), holomorphic=True)
def sinh(x: Tensor, /) -> Tensor:
    """The hyperbolic sine."""


@elementwise(FLOATING, lambda g, x: g * sinh(x), holomorphic=True)
def cosh(x: Tensor, /) -> Tensor:
    """The hyperbolic cosine."""


def _quick_tanh_vjp(g: Tensor, x: Tensor) -> Tensor:
    """First order only: where ``cosh`` or ``exp`` overflows this gives 0, but its own derivative would be NaN."""
    if x.size < 512:
        cosh_x = cosh(x)
        return g / cosh_x / cosh_x
    exp_x = exp(x)  # more kernels, but each is vectorized
    sech = 2 / (exp_x + 1 / exp_x)
    return g * sech * sech


@elementwise(FLOATING, with_quick_form(lambda g, x: g * _SECH_SQUARED(x), _quick_tanh_vjp), holomorphic=True)
def tanh(x: Tensor, /) -> Tensor:
    """The hyperbolic tangent."""


@elementwise(FLOATING, lambda g, x: g / (cosh(asinh(x)) if x._kind.is_complex else hypot(x, 1.0)), holomorphic=True)
def asinh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic sine."""


@elementwise(FLOATING, lambda g, x: g / (sqrt(x - 1) * sqrt(-(-x - 1))), holomorphic=True)
def acosh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic cosine."""


@elementwise(FLOATING, lambda g, x: g / (1 - x) / (1 + x), holomorphic=True)
def atanh(x: Tensor, /) -> Tensor:
    """The inverse hyperbolic tangent."""
