"""Elementwise arithmetic, rounding, maximum, minimum and clipping."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import Operand, as_operand, as_tensor
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.elementwise import elementwise, selects
from ndtensor._core.dispatch.modes import active, scope
from ndtensor._core.dispatch.op import unchanged
from ndtensor._core.operands import ANY, COPY, FLOATING, NUMERIC, ORDERED, REAL_FLOATING, REAL_NUMERIC, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened, would_round
from ndtensor._ops.indexing.searching import where

ZERO_GRADIENT = selects(unchanged, lambda: False)
"""The rule of a piecewise constant function. The gradient stays zero even if an earlier op's VJP is inf or NaN."""


def safe_divide(numerator: Any, denominator: Tensor) -> Tensor:
    """Safe division: zero where the denominator is zero, for derivatives that are zero there by convention."""
    zero = denominator == 0
    return where(zero, 0.0, numerator / where(zero, 1.0, denominator))


@elementwise(ANY, unchanged, unchanged)
def add(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 + x2``."""


@elementwise(NUMERIC, unchanged, lambda g: -g)
def subtract(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 - x2``."""


@elementwise(ANY, lambda g, x2: g * x2, lambda g, x1: g * x1, holomorphic=True)
def multiply(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 * x2``."""


@elementwise(FLOATING, lambda g, x2: g / x2, lambda g, x2, y: -g * y / x2, holomorphic=True)
def divide(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 / x2``. Integers give the default floating-point dtype."""


@elementwise(REAL_NUMERIC, ZERO_GRADIENT, ZERO_GRADIENT)
def floor_divide(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 // x2``."""


@elementwise(REAL_NUMERIC, unchanged, lambda g, x1, x2: -g * floor_divide(x1, x2))
def remainder(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 % x2``, with the sign of ``x2``."""


def _pow_base_vjp(g: Tensor, x1: Tensor, x2: Any) -> Tensor:
    if isinstance(x2, Tensor):
        # x ** 0 is constant, but x2 * x1 ** -1 would be NaN where the base is 0 or NaN.
        return g * x2 * pow(where((x2 == 0) & ((x1 == 0) | (x1 != x1)), 1.0, x1), x2 - 1)
    if x2 == 0:
        return where(g.new_zeros((), dtype=dtypes.bool_), g, 0.0)
    if x2.real < 0 and not x1._kind.is_complex:  # x1 ** (x2 - 1) over- or underflows long before the result does
        return divide(g * pow(x1, x2) * x2, x1)
    return g if x2 == 1 else g * x2 * (x1 if x2 == 2 else pow(x1, x2 - 1))


def _pow_exponent_vjp(g: Tensor, x1: Any, x2: Tensor, y: Tensor) -> Tensor:
    base = x1 if isinstance(x1, Tensor) else y.new_full((), x1)
    constant = ((base == 0) & (x2.real >= 0)) | (base.isinf() & (y == 0))
    return g * y * where(constant, 1.0, base).log()


@elementwise(NUMERIC, _pow_base_vjp, _pow_exponent_vjp, holomorphic=True)
def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 ** x2``."""


@elementwise(NUMERIC, lambda g: -g)
def negative(x: Tensor, /) -> Tensor:
    """``-x``."""


@elementwise(NUMERIC, unchanged)
def positive(x: Tensor, /) -> Tensor:
    """``+x``, a copy."""


@elementwise(FLOATING, lambda g, y: -g * y * y, holomorphic=True)
def reciprocal(x: Tensor, /) -> Tensor:
    """``1 / x``."""


@elementwise(NUMERIC, lambda g, x: g * (x + x), holomorphic=True)
def square(x: Tensor, /) -> Tensor:
    """``x * x``."""


@elementwise(FLOATING, lambda g, y: g / (y + y + 0.0), holomorphic=True)  # + 0.0 turns -0 into +0
def sqrt(x: Tensor, /) -> Tensor:
    """The principal square root."""


def _root_vjp(g: Tensor, y: Tensor) -> Tensor:
    # sqrt(y) is 0 there but has no finite derivative. A constant 0 would give norm(x) ** 2 a zero Hessian at 0.
    zero = y == 0
    return g * where(zero, sqrt(y), 0.5 / where(zero, 1.0, y))


@elementwise(REAL_FLOATING, _root_vjp, kernel="sqrt")
def root(x: Tensor, /) -> Tensor:
    """``sqrt`` with gradient zero at zero, the convention for norms and standard deviations."""


@elementwise(ANY, lambda g, x: g * sign(x), result=dtypes.real_of)
def abs(x: Tensor, /) -> Tensor:
    """The absolute value, or the modulus of a complex number."""


@elementwise(ANY, lambda g: conj(g))
def conj(x: Tensor, /) -> Tensor:
    """The complex conjugate."""


@elementwise(NUMERIC, ZERO_GRADIENT, kernel="sign")
def _real_sign(x: Tensor, /) -> Tensor: ...


@elementwise(NUMERIC, lambda g, x, y: y * 1j * safe_divide((conj(y) * g).imag, abs(x)), kernel="sign")
def _complex_sign(x: Tensor, /) -> Tensor: ...


def sign(x: Tensor, /) -> Tensor:
    """-1, 0 or 1; for a complex number, ``x / abs(x)``."""
    x = as_tensor(x, "sign", NUMERIC)
    return _complex_sign(x) if x._kind.is_complex else _real_sign(x)


@elementwise(REAL_FLOATING, lambda g, x1, y: g * sign(x1) * sign(y), ZERO_GRADIENT)
def copysign(x1: Operand, x2: Operand, /) -> Tensor:
    """The magnitude of ``x1`` with the sign of ``x2``."""


@elementwise(REAL_FLOATING, unchanged, ZERO_GRADIENT, widens=False)
def nextafter(x1: Operand, x2: Operand, /) -> Tensor:
    """The next representable number after ``x1`` in the direction of ``x2``."""


def hypot_derivative(leg: Any, length: Tensor) -> Tensor:
    """The derivative of ``hypot``, ``leg / length``: ``sign(leg)`` if ``leg`` is infinite, and 0 if ``length`` is 0."""
    infinite = leg.isinf()
    return where(infinite, sign(leg), safe_divide(where(infinite, 0.0, leg), length))


@elementwise(REAL_FLOATING, lambda g, x1, y: g * hypot_derivative(x1, y), lambda g, x2, y: g * hypot_derivative(x2, y))
def hypot(x1: Operand, x2: Operand, /) -> Tensor:
    """``sqrt(x1**2 + x2**2)``, without overflow."""


@elementwise(ORDERED, ZERO_GRADIENT)
def ceil(x: Tensor, /) -> Tensor:
    """Round up."""


@elementwise(ORDERED, ZERO_GRADIENT)
def floor(x: Tensor, /) -> Tensor:
    """Round down."""


@elementwise(ORDERED, ZERO_GRADIENT)
def trunc(x: Tensor, /) -> Tensor:
    """Round toward zero."""


@elementwise(ANY, ZERO_GRADIENT)
def round(x: Tensor, /) -> Tensor:
    """Round to the nearest integer, and halves to the even one."""


def _halve_ties(g: Tensor, x1: Any, x2: Any) -> Tensor:
    return where(x1 == x2, g * 0.5, g)


@elementwise(ORDERED, selects(_halve_ties, lambda x1, x2: ~(x1 < x2)), selects(_halve_ties, lambda x1, x2: ~(x2 < x1)))
def maximum(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger element, or NaN if either is."""


@elementwise(ORDERED, selects(_halve_ties, lambda x1, x2: ~(x1 > x2)), selects(_halve_ties, lambda x1, x2: ~(x2 > x1)))
def minimum(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller element, or NaN if either is."""


@elementwise(
    ORDERED,
    selects(unchanged, lambda x1, x2: ~(x1 < x2)),
    selects(unchanged, lambda x1, x2: x1 < x2),
    kernel="maximum",
)
def _clip_min(x1: Operand, x2: Operand, /) -> Tensor: ...


@elementwise(
    ORDERED,
    selects(unchanged, lambda x1, x2: ~(x1 > x2)),
    selects(unchanged, lambda x1, x2: x1 > x2),
    kernel="minimum",
)
def _clip_max(x1: Operand, x2: Operand, /) -> Tensor: ...


_CLIP = Composite(
    "clip",
    lambda x, low, high: _clip_max(_clip_min(x, low), high),
    selects(unchanged, lambda x, low, high: ~((x < low) | (x > high))),
    replaceable=True,
)


def _clip_bound(x: Tensor, limit: Any, unbounded: float) -> Any:
    """A bound that does not promote ``x``, or ``None`` if no value of its integer dtype lies beyond the bound."""
    if isinstance(limit, Tensor):
        return cast(limit, x.dtype) if limit._kind.category == x._kind.category == dtypes.REAL else limit
    if x._kind.category == dtypes.INTEGER and type(limit) is int:
        bounds = np.iinfo(x.dtype)
        if limit <= bounds.min if unbounded < 0 else limit >= bounds.max:
            return None
    return limit


def clip(x: Tensor, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit the elements to a range. The dtype is kept, unless a bound is of a higher kind."""
    out = x = as_tensor(x, "clip", ORDERED)
    if type(min) is type(max) is float and min <= max and x._kind.floating and not (active and scope.get()):
        return _CLIP(x, low=min, high=max)
    low, high = bounds = [None if limit is None else as_operand(limit, "clip") for limit in (min, max)]
    if would_round(bounds, x.dtype):
        out = widened(x)
    for limit, apply in ((_clip_bound(out, low, -math.inf), _clip_min), (_clip_bound(out, high, math.inf), _clip_max)):
        if limit is not None:
            out = apply(out, limit)
    if out is x:
        return COPY(x)
    return cast(out, x.dtype) if out._kind.category == x._kind.category else out
