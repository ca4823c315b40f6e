"""Vector forms of ``exp``, ``log``, ``tanh``, ``erf``, ``sin`` and their kin, within 4 ulp.

They raise the floating-point flags that the C library's would, and now and then others. The series are Taylor's.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from ndtensor_numpy._native.emitter import F32, F64, Value

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")
_LARGEST_ANGLE = 2.0**19
"""Beyond it, the C library reduces the angle."""


def _pieces(value: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to ``value``. All but the last have so few bits that their small multiples are exact."""
    parts = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        parts.append(float(value // unit * unit))
        value -= Fraction(parts[-1])
    return [*parts, float(value)]


def _polynomial(x: Value, terms: Sequence[float]) -> Value:
    """The constant term comes first. A long series is split into even and odd powers, which halves its latency."""
    if len(terms) > 7:
        square = x * x
        return _polynomial(square, terms[1::2]).fma(x, _polynomial(square, terms[::2]))
    total = x.fma(terms[-1], terms[-2])
    for term in terms[-3::-1]:
        total = total.fma(x, term)
    return total


def _clamped(x: Value, low: float, high: float) -> Value:
    """NaN stays."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """The integer nearest to ``x * factor``, as a float and in the low bits of an integer."""
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x.fma(factor, shifter)
    return shifted - shifter, shifted.bits()


def _reduced(x: Value, correction: Value | None = None) -> tuple[Value, Value, Value]:
    """``n`` in two forms, and ``p``, such that ``exp(x + correction)`` is ``2**n * (1 + p)``."""
    single = x.dtype == F32
    (n, low_bits), (high, low) = _nearest(x, 1 / math.log(2)), _pieces(_LN2, 12 if single else 32, 2)
    r = n.fma(-low, n.fma(-high, x))
    r = r if correction is None else r + correction
    series = _polynomial(r, [1 / math.factorial(k) for k in range(2, 8 if single else 14)])
    return n, low_bits, (r * r).fma(series, r)


def _power_of_two(low_bits: Value, dtype: Any) -> Value:
    limits = np.finfo(dtype)
    return ((low_bits + (limits.maxexp - 1)) << limits.nmant).bits(dtype)


def _scaled(x: Value, n: Value, low_bits: Value) -> Value:
    """``x * 2**n`` in two steps, so that it overflows and underflows as it should."""
    _, half = _nearest(n, 0.5)
    return x * _power_of_two(half, x.dtype) * _power_of_two(low_bits - half, x.dtype)


def exp(x: Value, correction: Value | None = None) -> Value:
    low, high = (-104.5, 89.0) if x.dtype == F32 else (-746.0, 710.0)
    vanishes = x < low  # multiplying down to 0 would take the processor a hundred cycles
    n, low_bits, p = _reduced(vanishes.select(0.0, (x > high).select(high, x)), correction)
    return vanishes.select(0.0, _scaled(p + 1.0, n, low_bits))


def expm1(x: Value) -> Value:
    n, low_bits, p = _reduced(_clamped(x, -40.0, 89.0 if x.dtype == F32 else 710.0))
    half = _power_of_two(low_bits - 1, x.dtype)  # 2**n itself may overflow
    return n.equals(0.0).select(x.equals(0.0).select(x, p), half.fma(p, half - 0.5) * 2.0)


def tanh(x: Value) -> Value:
    size = abs(x)
    size = (size > 20.0).select(20.0, size)
    _, low_bits, p = _reduced(size + size)
    power = _power_of_two(low_bits, x.dtype)
    rise = power.fma(p, power - 1.0)
    return (rise / (rise + 2.0)).intrinsic("copysign", x)


def log(x: Value) -> Value:
    limits, single = np.finfo(x.dtype), x.dtype == F32
    is_subnormal, is_usual = x < limits.smallest_normal, (x > 0.0) & (x < math.inf)
    normal = x * is_subnormal.select(x.code.constant(2.0**limits.nmant, x.dtype), 1.0)
    one, root = (int(np.asarray(each, x.dtype).view(f"i{x.dtype.itemsize}")) for each in (1.0, math.sqrt(0.5)))
    bits = (normal.bits() + (one - root)).bits(np.dtype(f"u{x.dtype.itemsize}"))
    f = ((bits & ((1 << limits.nmant) - 1)) + root).bits(x.dtype) - 1.0  # 1 + f is from sqrt(1/2) to sqrt(2)
    shifter = x.code.constant(2.0**limits.nmant, x.dtype)
    bias = 2.0**limits.nmant + (limits.maxexp - 1)
    n = ((bits >> limits.nmant) | shifter.bits(bits.dtype)).bits(x.dtype) - bias
    n = is_subnormal.select(n - limits.nmant, n)
    s = f / (f + 2.0)
    square, half_square = s * s, f * f * 0.5
    tail = square * _polynomial(square, [2 / k for k in range(3, 11 if single else 23, 2)])
    high, low = _pieces(_LN2, 12 if single else 32, 2)
    usual = n.fma(high, f - (half_square - s.fma(half_square + tail, n * low)))

    def special() -> Value:
        zero = (x > 0.0).select(x.code.constant(1.0, x.dtype), 0.0)
        return is_usual.select(usual, x.equals(0.0).select(-1.0, (x < 0.0).select(0.0, x)) / zero)

    return x.code.unless_rare((~is_usual).any(), usual, special)


def log1p(x: Value) -> Value:
    shifted = x + 1.0
    is_usual = (shifted > 0.0) & (shifted < math.inf)
    safe = is_usual.select(shifted, 1.0)
    lost = (is_usual.select(x, 0.0) - (safe - 1.0)) / safe
    return x.equals(0.0).select(x, log(shifted) + lost)


def _sine(x: Value, quarter_turns: int, name: str) -> Value:
    """``sin(x + quarter_turns * pi / 2)``. The angle is reduced in double precision."""
    single, is_large = x.dtype == F32, abs(x) > _LARGEST_ANGLE
    r = is_large.select(0.0, x)
    r = r.converted("fpext", F64) if single else r
    n, quadrant = _nearest(r, 2 / math.pi)
    for piece in _pieces(_HALF_PI, 33, 2 if single else 4):
        r = n.fma(-piece, r)
    if single:
        r, quadrant = r.converted("fptrunc", F32), quadrant.converted("trunc", np.dtype(np.int32))
    square, terms = r * r, range(1, 5 if single else 9)
    sine = (r * square).fma(_polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms]), r)
    rest = _polynomial(square, [(-1) ** (k + 1) / math.factorial(2 * k + 2) for k in terms])
    quadrant = quadrant + quarter_turns
    size = (quadrant & 1).equals(0).select(sine, square.fma(square.fma(rest, -0.5), 1.0))
    usual = (size.bits() ^ ((quadrant & 2) << (8 * x.dtype.itemsize - 2))).bits(x.dtype)
    usual = usual if quarter_turns else x.equals(0.0).select(x, usual)
    return x.code.unless_rare(is_large.any(), usual, lambda: is_large.select(x.code.from_c(name, x), usual))


def sin(x: Value) -> Value:
    return _sine(x, 0, "sin")


def cos(x: Value) -> Value:
    return _sine(x, 1, "cos")


def _fit(function: Any, low: float, high: float, degree: int) -> list[float]:
    """A power series, from interpolation at Chebyshev's points. The C library is exact enough for float32."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return list(series.convert(kind=np.polynomial.Polynomial).coef)


@functools.cache
def _erf_series() -> list[float]:
    return _fit(lambda square: math.erf(math.sqrt(square)) / math.sqrt(square) - 1, 0.0, 1.0, 6)


@functools.cache
def _log_erfc_series() -> list[float]:
    return _fit(lambda beyond: math.log(math.erfc(1 + beyond)), 0.0, 3.0, 8)


@functools.cache
def _tail_series() -> list[float]:
    """In ``q = (x - 3) / (x + 3)``, for ``(x + 3) * exp(x**2 / 2)`` times the normal's tail beyond ``x``."""

    def scaled(q: float) -> float:
        x = 3 * (1 + q) / (1 - q)
        return (x + 3) * math.exp(x * x / 2) * math.erfc(x / math.sqrt(2)) / 2

    return _fit(scaled, -1.0, 12 / 18, 10)


def _tail(x: Value) -> Value:
    """The probability that a standard normal exceeds ``x``, which is not negative."""
    x = (x > 15.0).select(15.0, x)
    inverse, head = 1.0 / (x + 3.0), (x.bits() & -4096).bits(F32)  # the square of `head` is exact
    gauss = exp(head * head * -0.5, (head - x) * (head + x) * 0.5)
    return _polynomial((x - 3.0) * inverse, _tail_series()) * inverse * gauss


def normal_cdf(x: Value) -> Value:
    if x.dtype == F64 or x.lanes == 1:
        wide = x if x.dtype == F64 else x.converted("fpext", F64)
        found = x.code.from_c("erfc", wide * -math.sqrt(0.5)) * 0.5
        return found if x.dtype == F64 else found.converted("fptrunc", F32)
    tail = _tail(abs(x))
    return (x < 0.0).select(tail, 1.0 - tail)


def erf(x: Value) -> Value:
    if x.dtype == F64:
        return x.code.from_c("erf", x)
    size = abs(x)
    size = (size > 4.0).select(4.0, size)
    _, low_bits, p = _reduced(_polynomial(size - 1.0, _log_erfc_series()))
    power = _power_of_two(low_bits, F32)
    near = size.fma(_polynomial(size * size, _erf_series()), size)
    return (size > 1.0).select(1.0 - power.fma(p, power), near).intrinsic("copysign", x)
