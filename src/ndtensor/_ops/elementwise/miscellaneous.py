# mypy: disable-error-code="empty-body"
"""NumPy's elementwise functions beyond the standard's, and its comparisons of whole tensors."""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import Operand, as_operand, as_tensor, beside
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.elementwise import elementwise
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.operands import COPY, FLOATING, ORDERED, REAL_FLOATING, REAL_NUMERIC, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import compared_tensors, narrowed, wide_tensors, widened
from ndtensor._ops.elementwise import arithmetic
from ndtensor._ops.elementwise.arithmetic import ZERO_GRADIENT, maximum, minimum
from ndtensor._ops.elementwise.transcendental import atan2, cos, sin
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import series


@elementwise(REAL_FLOATING, lambda g, y: g / (3 * y * y))
def cbrt(x: Tensor, /) -> Tensor:
    """The real cube root."""


@elementwise(REAL_FLOATING, lambda g, y: g * y * math.log(2))
def _exp2(x: Tensor, /) -> Tensor: ...


def exp2(x: Tensor, /) -> Tensor:
    """``2 ** x``."""
    x = as_tensor(x, "exp2", FLOATING)
    return 2**x if x._kind.is_complex else _exp2(x)


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """Three powers that fit the dtype span its whole range. The one that may round comes last."""
    most = -np.finfo(exponent.dtype).minexp
    last = exponent.clip(-most, most)
    rest = exponent - last
    middle = rest.clip(-most, most)
    return x * _exp2((rest - middle).clip(-most, most)) * _exp2(middle) * _exp2(last)


_NORMAL_EXPONENT = 126  # of float32
_LDEXP: Composite = Composite(
    "ldexp",
    _ldexp,
    Rule(lambda g, x2: _LDEXP(g, x2), reach=unchanged),
    Rule(lambda g, y: g * y.conj() * math.log(2), reach=unchanged),
)


def ldexp(x1: Operand, x2: Operand, /) -> Tensor:
    """``x1 * 2 ** x2``, even if the power alone does not fit the dtype."""
    (x, exponent), dtype = wide_tensors("ldexp", (x1, x2), FLOATING)
    checks.broadcast("ldexp", x.shape, exponent.shape)
    if x._kind.is_complex:
        x, exponent = x * exp2(exponent.imag * 1j), exponent.real
    if not is_recorded(exponent) and known_within(exponent, -_NORMAL_EXPONENT, _NORMAL_EXPONENT):
        return narrowed(x * _exp2(exponent), dtype)
    return narrowed(_LDEXP(x, exponent), dtype)


@elementwise(REAL_NUMERIC, lambda g: g, lambda g, x1, x2, y: -g * ((x1 - y) / x2).round())
def fmod(x1: Operand, x2: Operand, /) -> Tensor:
    """The remainder with the sign of ``x1``."""


def fmax(x1: Operand, x2: Operand, /) -> Tensor:
    """The larger element, or the one that is not NaN."""
    (a, b), dtype = wide_tensors("fmax", (x1, x2), ORDERED)
    return narrowed(where(b.isnan(), a, where(a.isnan(), b, maximum(a, b))), dtype)


def fmin(x1: Operand, x2: Operand, /) -> Tensor:
    """The smaller element, or the one that is not NaN."""
    (a, b), dtype = wide_tensors("fmin", (x1, x2), ORDERED)
    return narrowed(where(b.isnan(), a, where(a.isnan(), b, minimum(a, b))), dtype)


def heaviside(x1: Operand, x2: Operand, /) -> Tensor:
    """0 where ``x1`` is negative, 1 where it is positive, and ``x2`` where it is zero."""
    (x, middle), dtype = wide_tensors("heaviside", (x1, x2), REAL_FLOATING)
    return narrowed(where(x == 0, middle, (x.sign() + 1) / 2), dtype)


def _reduced_angle(x: Tensor) -> Tensor:
    """``pi * x`` modulo ``2 * pi``. It is reduced before the product, which would round or overflow."""
    return (x - arithmetic.round(x.detach().real * 0.5) * 2) * math.pi


def _sinc(x: Tensor) -> Tensor:
    x = where(x.abs() < _TINY, _TINY, x)  # a subnormal number has too few digits
    return sin(_reduced_angle(x)) / math.pi / x


def _sinc_rule(g: Tensor, x: Tensor) -> Tensor:
    small = x.detach().abs() < 0.08  # the quotient and its derivatives cancel there, and the series' do not
    near, far = where(small, x, 0.0), where(small, 1.0, x)
    turn, terms = _reduced_angle(far), _SINC_DERIVATIVE[:4] if x.dtype is dtypes.float32 else _SINC_DERIVATIVE
    return g * where(small, near * series(near * near, terms), (cos(turn) - sin(turn) / math.pi / far) / far)


_TINY = 2.0**-64
_SINC_DERIVATIVE = [(-(math.pi**2)) ** k * 2 * k / math.factorial(2 * k + 1) for k in range(1, 8)]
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
    return cast(rad2deg(angle(widened(x))), dtypes.real_of(x.dtype)) if deg else atan2(x.imag, x.real)


def _around(x: Tensor, decimals: int) -> Tensor:
    if x._kind.is_complex:
        out = COPY(x)
        out.real, out.imag = _around(x.real, decimals), _around(x.imag, decimals)
        return out
    limits = np.finfo(x.dtype)
    most = int(math.log10(limits.max))
    first, second = 10.0 ** min(abs(decimals), most), 10.0 ** min(max(abs(decimals) - most, 0), most)
    if decimals <= 0:
        return (x / first).round() * first if second == 1 else (x / first / second).round() * first * second
    whole = x.abs() > 4 / float(limits.eps) / first / second  # these have no digit to lose, and scaling may overflow
    scaled = where(whole, 0.0, x) * first
    return where(whole, x, (scaled.round() if second == 1 else (scaled * second).round() / second) / first)


def _nearest_multiple(x: Tensor, step: int) -> Tensor:
    """In integers, since float64 does not hold every int64."""
    if x.dtype is dtypes.bool_ or step > np.iinfo(x.dtype).max:
        return x.new_zeros(x.shape)
    count, rest = x // step, x % step
    return (count + (rest + count % 2 > step // 2)) * step


_AROUND = Composite("around", _around, ZERO_GRADIENT)


def around(x: Tensor, /, decimals: int = 0) -> Tensor:
    """Round to a number of decimal places, which may be negative. Halves go to the even digit."""
    x, decimals = as_tensor(x, "around"), checks.integer("around", "decimals", decimals)
    if not x._kind.floating:
        return COPY(x) if decimals >= 0 else _nearest_multiple(x, 10 ** min(-decimals, 20))
    return cast(_AROUND(widened(x), decimals=decimals), x.dtype)


def isposinf(x: Tensor, /) -> Tensor:
    """Whether each element is plus infinity."""
    return as_tensor(x, "isposinf", REAL_FLOATING) == math.inf


def isneginf(x: Tensor, /) -> Tensor:
    """Whether each element is minus infinity."""
    return as_tensor(x, "isneginf", REAL_FLOATING) == -math.inf


def close_elements(name: str, x1: Operand, x2: Operand, rtol: Operand, atol: Operand, equal_nan: bool) -> Tensor:
    a, b = (x.detach() for x in compared_tensors(name, (x1, x2), FLOATING))
    rtol, atol = [as_operand(beside((a,), x, name), name) for x in (rtol, atol)]
    checks.broadcast(name, *[x.shape for x in (a, b, rtol, atol) if isinstance(x, Tensor)])
    finite, same = a.isfinite() & b.isfinite(), a == b
    if equal_nan:
        same = same | (a.isnan() & b.isnan())
    a, b = where(finite, a, 0.0), where(finite, b, 0.0)
    if b._kind.is_complex or isinstance(rtol, Tensor) or rtol > 0.5:  # both sides might overflow, and so tie
        unit = where((b * 0.25).abs() > 1, b.real.new_full((), 0.25), 1.0)
        a, b, atol = a * unit, b * unit, unit * atol
    with np.errstate(over="ignore"):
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
    a, b = compared_tensors("array_equal", (x1, x2))
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan()) if equal_nan else a == b).all())
