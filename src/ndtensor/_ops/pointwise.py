# mypy: disable-error-code="empty-body"
"""NumPy's elementwise functions beyond the standard's, and its comparisons of whole tensors."""

from __future__ import annotations

import math

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_operand, as_tensor, as_tensors, beside
from ndtensor._core.elementwise import elementwise
from ndtensor._core.op import Rule, unchanged
from ndtensor._core.operands import COPY, FLOATING, ORDERED, REAL_FLOATING, REAL_NUMERIC, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops import arithmetic
from ndtensor._ops.arithmetic import maximum, minimum
from ndtensor._ops.composite import Composite
from ndtensor._ops.searching import where
from ndtensor._ops.special.declare import series
from ndtensor._ops.statistical import widened
from ndtensor._ops.transcendental import atan2, cos, sin


@elementwise(REAL_FLOATING, lambda g, y: g / (3 * y * y))
def cbrt(x: Tensor, /) -> Tensor:
    """The real cube root."""


@elementwise(REAL_FLOATING, lambda g, y: g * y * math.log(2))
def _exp2(x: Tensor, /) -> Tensor: ...


def exp2(x: Tensor, /) -> Tensor:
    """``2 ** x``."""
    x = as_tensor(x, "exp2", FLOATING)
    return 2**x if x._kind.is_complex else _exp2(x)


@elementwise(REAL_NUMERIC, lambda g: g, lambda g, x1, x2, y: -g * ((x1 - y) / x2).round())
def fmod(x1: Operand, x2: Operand, /) -> Tensor:
    """The remainder with the sign of ``x1``."""


def fmax(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger element, or the one that is not NaN."""
    a, b = as_tensors("fmax", (x1, x2), ORDERED)
    return where(b.isnan(), a, where(a.isnan(), b, maximum(a, b)))


def fmin(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller element, or the one that is not NaN."""
    a, b = as_tensors("fmin", (x1, x2), ORDERED)
    return where(b.isnan(), a, where(a.isnan(), b, minimum(a, b)))


def heaviside(x1: Operand, x2: Operand, /) -> Tensor:
    """0 where ``x1`` is negative, 1 where it is positive, and ``x2`` where it is zero."""
    x, middle = as_tensors("heaviside", (x1, x2), REAL_FLOATING)
    return where(x == 0, middle, (x.sign() + 1) / 2)


def _sinc(x: Tensor) -> Tensor:
    is_flat = x.abs() < _TINY if x._kind.is_complex else x == 0  # complex division by a subnormal number overflows
    turn = where(is_flat, _TINY, x * math.pi)
    return sin(turn) / turn


def _sinc_rule(g: Tensor, x: Tensor) -> Tensor:
    turn = x * math.pi
    small = turn.detach().abs() < 0.25  # the quotient and its derivatives cancel there, and the series' do not
    near, far = where(small, turn, 0.0), where(small, 1.0, turn)
    return g * math.pi * where(small, near * series(near * near, _SINC_SLOPE), (cos(far) - sin(far) / far) / far)


_TINY = 1e-20
_SINC_SLOPE = [(-1) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 8)]
_SINC = Composite("sinc", _sinc, Rule(_sinc_rule, reach=unchanged), holomorphic=True)


def sinc(x: Tensor, /) -> Tensor:
    """``sin(pi * x) / (pi * x)``, and 1 at 0."""
    x = as_tensor(x, "sinc", FLOATING)
    return cast(_SINC(widened(x)), x.dtype)


def deg2rad(x: Tensor, /) -> Tensor:
    """Degrees as radians."""
    return as_tensor(x, "deg2rad", REAL_FLOATING) * (math.pi / 180)


def rad2deg(x: Tensor, /) -> Tensor:
    """Radians as degrees."""
    return as_tensor(x, "rad2deg", REAL_FLOATING) * (180 / math.pi)


def angle(x: Tensor, /, deg: bool = False) -> Tensor:
    """The argument of a complex number, in radians or in degrees."""
    x = as_tensor(x, "angle", FLOATING)
    return rad2deg(angle(x)) if deg else atan2(x.imag, x.real)


def around(x: Tensor, /, decimals: int = 0) -> Tensor:
    """Round to a number of decimal places, which may be negative. Halves go to the even digit."""
    x, decimals = as_tensor(x, "around"), checks.integer("around", "decimals", decimals)
    if not x._kind.floating:
        return COPY(x) if decimals >= 0 else cast(around(cast(x, dtypes.float64), decimals), x.dtype)
    scale, wide = 10.0 ** abs(decimals), widened(x)
    return cast(arithmetic.round(wide * scale) / scale if decimals > 0 else (wide / scale).round() * scale, x.dtype)


def isposinf(x: Tensor, /) -> Tensor:
    """Whether each element is plus infinity."""
    return as_tensor(x, "isposinf", REAL_FLOATING) == math.inf


def isneginf(x: Tensor, /) -> Tensor:
    """Whether each element is minus infinity."""
    return as_tensor(x, "isneginf", REAL_FLOATING) == -math.inf


def close_elements(name: str, x1: Operand, x2: Operand, rtol: Operand, atol: Operand, equal_nan: bool) -> Tensor:
    a, b = (widened(x.detach()) for x in as_tensors(name, (x1, x2), FLOATING))
    rtol, atol = [as_operand(beside((a,), x, name), name) for x in (rtol, atol)]
    checks.broadcast(name, *[x.shape for x in (a, b, rtol, atol) if isinstance(x, Tensor)])
    finite, same = a.isfinite() & b.isfinite(), a == b
    if equal_nan:
        same = same | (a.isnan() & b.isnan())
    a, b = where(finite, a, 0.0), where(finite, b, 0.0)
    within: Tensor = (a - b).abs() <= b.abs() * rtol + atol
    return same | (finite & within)


def isclose(x1: Operand, x2: Operand, /, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> Tensor:
    """Whether ``|x1 - x2| <= atol + rtol * |x2|``. An infinity is close only to itself.

    With ``equal_nan``, two NaNs are close.
    """
    return close_elements("isclose", x1, x2, rtol, atol, equal_nan)


def allclose(x1: Operand, x2: Operand, /, rtol: Operand = 1e-5, atol: Operand = 1e-8, equal_nan: bool = False) -> bool:
    """Whether ``isclose`` holds everywhere."""
    return bool(close_elements("allclose", x1, x2, rtol, atol, equal_nan).all())


def array_equal(x1: Operand, x2: Operand, /, equal_nan: bool = False) -> bool:
    """Whether the shapes and all the elements are equal. With ``equal_nan``, two NaNs count as equal."""
    a, b = as_tensors("array_equal", (x1, x2))
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan()) if equal_nan else a == b).all())
