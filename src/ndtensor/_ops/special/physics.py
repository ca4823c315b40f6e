# mypy: disable-error-code="empty-body, has-type"
"""Bessel functions, exponential and elliptic integrals, and other solutions of the classical equations."""

from __future__ import annotations

import math
from collections.abc import Callable

from ndtensor._core.convert import Operand
from ndtensor._core.dispatch.op import RuleFunction
from ndtensor._core.operands import FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import sign
from ndtensor._ops.elementwise.transcendental import exp, log
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import doubled, series, special
from ndtensor._ops.special.elementary import exprel

_I1_DERIVATIVE = [(2 * k + 1) / (2 * 4**k * math.factorial(k) * math.factorial(k + 1)) for k in range(6)]
_K_DERIVATIVE = [math.pi / 2 * k * (math.comb(2 * k, k) / 4**k) ** 2 for k in range(1, 13)]
_E_DERIVATIVE = [term / (1 - 2 * k) for k, term in enumerate(_K_DERIVATIVE, 1)]


def _split_at_series(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Where ``x`` is small enough for a series; ``x`` there; and ``x`` elsewhere, where a rule may divide by it."""
    small = x.detach().abs() < 0.05
    return small, where(small, doubled(x), 0.0), where(small, 0.5, doubled(x))


def _scaled_rule(family: str, order: int, derivative: Callable[[Tensor], Tensor]) -> RuleFunction:
    """The rule of a scaled Bessel function. Far out ``derivative`` cancels, and Hankel's series takes over."""
    term, turn = ((2 * math.pi) ** -0.5, -1) if family == "i" else (math.sqrt(math.pi / 2), 1)
    coefficients = []
    for k in range(9):
        coefficients.append(-(k + 0.5) * term)
        term *= turn * (4 * order**2 - (2 * k + 1) ** 2) / (8 * (k + 1))

    def rule(g: Tensor, x: Tensor) -> Tensor:
        x = doubled(x)
        far = (x.abs() if family == "i" else x) > 200
        inverse = 1 / where(far, x, 1.0).abs()
        tail = series(inverse, coefficients) * inverse**1.5
        return g * where(far, tail if order else sign(x) * tail, derivative(where(far, 1.0, x)))

    return rule


@special(lambda g, x: g * i1(x))
def i0(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""


def _i1_rule(g: Tensor, x: Tensor) -> Tensor:
    small, near, far = _split_at_series(x)
    return g * where(small, series(near * near, _I1_DERIVATIVE), i0(far) - i1(far) / far)


@special(_i1_rule)
def i1(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 1."""


@special(_scaled_rule("i", 0, lambda x: i1e(x) - sign(x) * i0e(x)))
def i0e(x: Tensor, /) -> Tensor:
    """``exp(-abs(x)) * i0(x)``."""


def _i1e_derivative(x: Tensor) -> Tensor:
    small, near, far = _split_at_series(x)
    scaled = where(small, series(near * near, _I1_DERIVATIVE) * exp(-near.abs()), i0e(far) - i1e(far) / far)
    return scaled - sign(x) * i1e(x)


@special(_scaled_rule("i", 1, _i1e_derivative))
def i1e(x: Tensor, /) -> Tensor:
    """``exp(-abs(x)) * i1(x)``."""


@special(lambda g, x: -g * j1(x))
def j0(x: Tensor, /) -> Tensor:
    """The Bessel function of the first kind, of order 0."""


def _j1_rule(g: Tensor, x: Tensor) -> Tensor:
    small, near, far = _split_at_series(x)
    return g * where(small, series(-near * near, _I1_DERIVATIVE), j0(far) - j1(far) / far)


@special(_j1_rule)
def j1(x: Tensor, /) -> Tensor:
    """The Bessel function of the first kind, of order 1."""


@special(lambda g, x: -g * y1(x))
def y0(x: Tensor, /) -> Tensor:
    """The Bessel function of the second kind, of order 0."""


@special(lambda g, x, y: g * (y0(x) - y / x))
def y1(x: Tensor, /) -> Tensor:
    """The Bessel function of the second kind, of order 1."""


@special(None, lambda g, x1, x2: g * (yn(x1.trunc() - 1, x2) - yn(x1.trunc() + 1, x2)) / 2)
def yn(n: Operand, x: Operand, /) -> Tensor:
    """The Bessel function of the second kind, of whole order ``n``."""


@special(lambda g, x: -g * k1(x))
def k0(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the second kind, of order 0."""


@special(lambda g, x, y: -g * (k0(x) + y / x))
def k1(x: Tensor, /) -> Tensor:
    """The modified Bessel function of the second kind, of order 1."""


@special(_scaled_rule("k", 0, lambda x: k0e(x) - k1e(x)))
def k0e(x: Tensor, /) -> Tensor:
    """``exp(x) * k0(x)``."""


@special(_scaled_rule("k", 1, lambda x: k1e(x) * (1 - 1 / x) - k0e(x)))
def k1e(x: Tensor, /) -> Tensor:
    """``exp(x) * k1(x)``."""


@special(None, lambda g, x1, x2: g * (jv(x1 - 1, x2) - jv(x1 + 1, x2)) / 2)
def jv(v: Operand, x: Operand, /) -> Tensor:
    """The Bessel function of the first kind, of real order ``v``."""


@special(None, lambda g, x1, x2: g * (yv(x1 - 1, x2) - yv(x1 + 1, x2)) / 2)
def yv(v: Operand, x: Operand, /) -> Tensor:
    """The Bessel function of the second kind, of real order ``v``."""


@special(None, lambda g, x1, x2: g * (iv(x1 - 1, x2) + iv(x1 + 1, x2)) / 2)
def iv(v: Operand, x: Operand, /) -> Tensor:
    """The modified Bessel function of the first kind, of real order ``v``."""


@special(None, lambda g, x1, x2: g * (kv(x1 - 1, x2) + kv(x1 + 1, x2)) / -2)
def kv(v: Operand, x: Operand, /) -> Tensor:
    """The modified Bessel function of the second kind, of real order ``v``."""


@special(lambda g, x: -g * exp(-x) / x, domain=FLOATING)
def exp1(x: Tensor, /) -> Tensor:
    """The exponential integral E1."""


@special(lambda g, x: g * exp(doubled(x)) / x, domain=FLOATING)
def expi(x: Tensor, /) -> Tensor:
    """The exponential integral Ei."""


@special(None, lambda g, x1, x2, y: -g * where(x1 < 1, y * (1 + 1 / x2), expn((x1 - 1).clip(min=0), x2)))
def expn(n: Operand, x: Operand, /) -> Tensor:
    """The exponential integral of whole order ``n``."""


def _spence_rule(g: Tensor, x: Tensor) -> Tensor:
    return g * log(x) / (1 - x) if x._kind.is_complex else -g / exprel(log(x))


@special(_spence_rule, domain=FLOATING)
def spence(x: Tensor, /) -> Tensor:
    """The dilogarithm of ``1 - x``."""


def _ellipk_rule(g: Tensor, x: Tensor) -> Tensor:
    small, near, m = _split_at_series(x)
    return g * where(small, series(near, _K_DERIVATIVE), (ellipe(m) / (1 - m) - ellipk(m)) / (2 * m))


@special(_ellipk_rule)
def ellipk(m: Tensor, /) -> Tensor:
    """The complete elliptic integral of the first kind."""


def _ellipkm1_rule(g: Tensor, x: Tensor) -> Tensor:
    small, near, m = _split_at_series(1 - doubled(x))
    p = where(small, 0.5, doubled(x))
    return -g * where(small, series(near, _K_DERIVATIVE), (ellipe(m) / p - ellipkm1(p)) / (2 * m))


@special(_ellipkm1_rule)
def ellipkm1(p: Tensor, /) -> Tensor:
    """``ellipk(1 - p)``, accurate near zero."""


def _ellipe_rule(g: Tensor, x: Tensor) -> Tensor:
    small, near, m = _split_at_series(x)
    return g * where(small, series(near, _E_DERIVATIVE), (ellipe(m) - ellipk(m)) / (2 * m))


@special(_ellipe_rule)
def ellipe(m: Tensor, /) -> Tensor:
    """The complete elliptic integral of the second kind."""


@special(None, None, lambda g, x1, x2, x3: g * x1 / x2 * hyp1f1(x1 + 1, x2 + 1, x3))
def hyp1f1(a: Operand, b: Operand, x: Operand, /) -> Tensor:
    """Kummer's confluent hypergeometric function, of real ``x``. There is no derivative in ``a`` or ``b``."""


def _lpmv_rule(g: Tensor, x1: Tensor, x2: Tensor, x3: Tensor) -> Tensor:
    m, v, x = map(doubled, (x1, x2, x3))
    return g * ((v - m + 1) * lpmv(m, v + 1, x) - (v + 1) * x * lpmv(m, v, x)) / ((x - 1) * (x + 1))


@special(None, None, _lpmv_rule)
def lpmv(m: Operand, v: Operand, x: Operand, /) -> Tensor:
    """The associated Legendre function. There is no derivative in ``m`` or ``v``, and that in ``x`` is NaN at ±1."""
