# mypy: disable-error-code="empty-body, has-type"
"""The gamma function and its relatives."""

from __future__ import annotations

import math

from ndtensor._core import checks
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.dispatch.elementwise import selects
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.dispatch.op import Op, unchanged
from ndtensor._core.operands import FLOATING, REAL_FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.elementwise.transcendental import cos, exp, log1p, sin
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import doubled, series, special

_BERNOULLI = (1, 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_RIEMANN = Op("zeta", None, kernel="special.zeta")


@special(lambda g, x, y: g * y * psi(x), domain=FLOATING)
def gamma(x: Tensor, /) -> Tensor:
    """The gamma function."""


@special(lambda g, x: g * psi(x))
def gammaln(x: Tensor, /) -> Tensor:
    """``log(abs(gamma(x)))``, without overflow."""


@special(lambda g, x: g * psi(x), domain=FLOATING)
def loggamma(x: Tensor, /) -> Tensor:
    """The principal branch of the logarithm of the gamma function."""


@special(selects(unchanged, lambda: False))
def gammasgn(x: Tensor, /) -> Tensor:
    """The sign of the gamma function."""


def _rgamma_derivative(x: Tensor) -> Tensor:
    left = x.real < 0.5  # the reflection formula has no pole to cancel against a zero
    low, high = where(left, x, 0.0), where(left, 1.0, x)
    reflected = gamma(1 - low) * (cos(math.pi * low) - psi(1 - low) * sin(math.pi * low) / math.pi)
    return where(left, reflected, -rgamma(high) * psi(high))


@special(lambda g, x: g * _rgamma_derivative(doubled(x)), domain=FLOATING)
def rgamma(x: Tensor, /) -> Tensor:
    """``1 / gamma(x)``, which is 0 at the poles."""


def _complex_trigamma(x: Tensor) -> Tensor:
    """By reflection into the right half-plane, twelve steps further right, and the asymptotic series."""
    left = x.real < 0.5
    z = where(left, 1 - x, x)
    far = 1 / (z + 12)
    right = sum(((z + k) ** -2 for k in range(12)), far * (series(far * far, _BERNOULLI) + far / 2))
    turn = exp(2j * math.pi * where(left, where(x.imag < 0, -x, x), 0.5))  # 1 / sin(pi x) ** 2 from it cannot overflow
    return where(left, -4 * math.pi**2 * turn / (1 - turn) ** 2 - right, right)


@special(lambda g, x: g * (_complex_trigamma(x) if x._kind.is_complex else zeta(2, x)), domain=FLOATING)
def psi(x: Tensor, /) -> Tensor:
    """The digamma function, the derivative of ``gammaln``."""


@special(None, lambda g, x1, x2: g * polygamma(x1 + 1, x2))
def _polygamma(n: Operand, x: Operand, /) -> Tensor: ...


def polygamma(n: Operand, x: Operand) -> Tensor:
    """The ``n``-th derivative of ``psi``."""
    return _polygamma(n, x)


@special(None, lambda g, x1, x2: -g * x1 * zeta(x1 + 1, x2))
def _zeta(x: Operand, q: Operand, /) -> Tensor: ...


def zeta(x: Operand, q: Operand | None = None) -> Tensor:
    """Riemann's zeta function, or Hurwitz's with ``q``. There is no derivative in ``x``."""
    return _RIEMANN(as_tensor(x, "zeta", FLOATING)) if q is None else _zeta(x, q)


@special(None)
def zetac(x: Tensor, /) -> Tensor:
    """``zeta(x) - 1``. There is no derivative."""


def multigammaln(a: Operand, d: int) -> Tensor:
    """The logarithm of the gamma function in ``d`` dimensions."""
    x, d = as_tensor(a, "multigammaln", REAL_FLOATING), checks.count("multigammaln", "d", d, 1)
    raise_if(x <= (d - 1) / 2, ValueError, f"multigammaln: needs a > (d - 1) / 2, which is {(d - 1) / 2}")
    terms = (gammaln(widened(x) - k / 2) for k in range(1, d))
    return cast(sum(terms, gammaln(widened(x))) + d * (d - 1) / 4 * math.log(math.pi), x.dtype)


def psi_gap(x: Tensor, step: Operand) -> Tensor:
    """``psi(x + step) - psi(x)``. Far out the two cancel, so there the asymptotic series is subtracted term by term."""
    x, step = doubled(x), doubled(step) if isinstance(step, Tensor) else step
    end = x + step
    far = (x > 1e3) & (end > 1e3) & end.isfinite()
    a, b, apart = 1 / where(far, x, 1.0), 1 / where(far, end, 1.0), where(far, step, 0.0)
    asymptotic = log1p(apart * a) + apart * a * b * (1 / 2 + (a + b) * (1 / 12 - (a * a + b * b) / 120))
    return where(far, asymptotic, psi(end) - psi(x))


@special(lambda g, x1, x2: -g * psi_gap(x1, x2), lambda g, x1, x2: -g * psi_gap(x2, x1))
def betaln(a: Operand, b: Operand, /) -> Tensor:
    """``log(abs(beta(a, b)))``, without overflow."""


@special(lambda g, x1, x2, y: -g * y * psi_gap(x1, x2), lambda g, x1, x2, y: -g * y * psi_gap(x2, x1))
def beta(a: Operand, b: Operand, /) -> Tensor:
    """``gamma(a) * gamma(b) / gamma(a + b)``."""


def _binom_derivatives(n: Tensor, k: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """In ``n`` and in ``k``. Beyond ``k = n`` the coefficient has zeros, and is ``sin(pi d) / pi * beta(n + 1, d)``."""
    beyond = (k > n + 0.5) & (n > -1)
    a, d, within = where(beyond, doubled(n) + 1, 1.0), where(beyond, doubled(k) - n, 1.0), where(beyond, 1.0, n - k + 1)
    wave, turn = beta(a, d) * sin(math.pi * d) / math.pi, beta(a, d) * cos(math.pi * d)
    return (
        where(beyond, wave * (psi(a) - psi(d)) - turn, y * psi_gap(within, k)),
        where(beyond, turn - wave * psi_gap(d, a), y * (psi(doubled(within)) - psi(doubled(k) + 1))),
    )


@special(
    lambda g, x1, x2, y: g * _binom_derivatives(x1, x2, y)[0], lambda g, x1, x2, y: g * _binom_derivatives(x1, x2, y)[1]
)
def binom(n: Operand, k: Operand, /) -> Tensor:
    """The binomial coefficient, of any real numbers."""


def _poch_by_start(g: Tensor, x1: Tensor, x2: Tensor, y: Tensor) -> Tensor:
    """It is smooth at a pole of ``gamma(z)``: zero, or a ratio of two poles, which the reflection formula resolves."""
    z, m = doubled(x1), doubled(x2)
    pole = (z <= 0) & (z == z.floor())
    both = pole & (m == m.floor()) & (z + m <= 0)
    zero = pole & ~both
    gap = psi_gap(where(both, 1 - z, where(zero, 1.0, z)), where(both, -m, where(zero, 0.0, m)))
    return g * where(zero, _derivative_at_zero(where(zero, z, 0.0), where(zero, m, 1.0)), y * gap)


def _derivative_at_zero(z: Tensor, m: Tensor) -> Tensor:
    return gamma(z + m) * (_rgamma_derivative(z) + rgamma(z) * psi(z + m))


@special(_poch_by_start, lambda g, x1, x2, y: g * y * psi(x1 + x2))
def poch(z: Operand, m: Operand, /) -> Tensor:
    """The rising factorial, ``gamma(z + m) / gamma(z)``."""
