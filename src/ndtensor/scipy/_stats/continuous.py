"""The continuous families round the normal, Cauchy and uniform distributions, and those on the circle."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor import special
from ndtensor._core.tensor import Tensor
from ndtensor._ops.special.hosted import ndtri_exp
from ndtensor.scipy._namesakes import constant, flat_in
from ndtensor.scipy._stats.families import LOG_2, LOG_PI, Family, Positive, Symmetric, beyond, log1mexp

_PI, _LOG_ROOT_TWO_PI, _ROOT_HALF = math.pi, math.log(2 * math.pi) / 2, math.sqrt(0.5)


class norm(Symmetric):
    def logpdf(self, x: Tensor) -> Tensor:
        return x.square() * -0.5 - _LOG_ROOT_TWO_PI

    def cdf(self, x: Tensor) -> Tensor:
        return special.ndtr(x)

    def logcdf(self, x: Tensor) -> Tensor:
        return special.log_ndtr(x)

    def ppf(self, q: Tensor) -> Tensor:
        return special.ndtri(q)

    def moments(self) -> tuple[Any, Any]:
        return 0.0, 1.0


@dataclass
class lognorm(Positive):
    s: Tensor
    is_open = True

    def logpdf(self, x: Tensor) -> Tensor:
        logarithm = xp.log(x)
        return norm().logpdf(logarithm / self.s) - logarithm - xp.log(self.s)

    def cdf(self, x: Tensor) -> Tensor:
        return special.ndtr(xp.log(x) / self.s)

    def sf(self, x: Tensor) -> Tensor:
        return special.ndtr(xp.log(x) / -self.s)

    def logcdf(self, x: Tensor) -> Tensor:
        return special.log_ndtr(xp.log(x) / self.s)

    def logsf(self, x: Tensor) -> Tensor:
        return special.log_ndtr(xp.log(x) / -self.s)

    def ppf(self, q: Tensor) -> Tensor:
        return xp.exp(self.s * special.ndtri(q))

    def isf(self, q: Tensor) -> Tensor:
        return xp.exp(-self.s * special.ndtri(q))

    def moments(self) -> tuple[Any, Any]:
        return xp.exp(self.s**2 / 2), xp.exp(self.s**2) * xp.expm1(self.s**2)


class halfnorm(Positive):
    def logpdf(self, x: Tensor) -> Tensor:
        return norm().logpdf(x) + LOG_2

    def cdf(self, x: Tensor) -> Tensor:
        return special.erf(x * _ROOT_HALF)

    def sf(self, x: Tensor) -> Tensor:
        return special.erfc(x * _ROOT_HALF)

    def ppf(self, q: Tensor) -> Tensor:
        return special.erfinv(q) / _ROOT_HALF

    def isf(self, q: Tensor) -> Tensor:
        return special.erfcinv(q) / _ROOT_HALF

    def moments(self) -> tuple[Any, Any]:
        return math.sqrt(2 / _PI), 1 - 2 / _PI


def _log_normal_mass(a: Tensor, b: Tensor) -> Tensor:
    """Between ``a`` and ``b``, from the tail that does not cancel."""
    a, b = (x.clip(-math.sqrt(xp.finfo(x).max) / 2, math.sqrt(xp.finfo(x).max) / 2) for x in (a, b))
    is_right = a + b > 0
    low, high = special.log_ndtr(xp.where(is_right, -b, a)), special.log_ndtr(xp.where(is_right, -a, b))
    return high + log1mexp(low - high)


@dataclass
class truncnorm(Family):
    a: Tensor
    b: Tensor

    def is_valid(self) -> Any:
        return self.a < self.b

    def support(self) -> tuple[Any, Any]:
        return self.a, self.b

    def logpdf(self, x: Tensor) -> Tensor:
        return norm().logpdf(x) - _log_normal_mass(self.a, self.b)

    def _tail(self, start: Tensor, stop: Tensor) -> Tensor:
        return _log_normal_mass(start, stop) - _log_normal_mass(self.a, self.b)

    def cdf(self, x: Tensor) -> Tensor:
        return xp.exp(self._tail(self.a, x))

    def sf(self, x: Tensor) -> Tensor:
        return xp.exp(self._tail(x, self.b))

    def logcdf(self, x: Tensor) -> Tensor:
        lower = self._tail(self.a, x)
        return xp.where(lower < -LOG_2, lower, log1mexp(self._tail(x, self.b)))

    def logsf(self, x: Tensor) -> Tensor:
        return truncnorm(-self.b, -self.a).logcdf(-x)

    def _quantile(self, below: Tensor, above: Tensor) -> Tensor:
        """From the logarithms of the two tails. That of the normal distribution which is smaller is inverted."""
        mass = _log_normal_mass(self.a, self.b)
        left, right = (
            xp.logaddexp(xp.where(end.isinf(), -math.inf, special.log_ndtr(end)), share + mass)
            for end, share in ((self.a, below), (-self.b, above))
        )
        return xp.where(left < right, 1.0, -1.0).to(mass.dtype) * ndtri_exp(xp.where(left < right, left, right))

    def ppf(self, q: Tensor) -> Tensor:
        return self._quantile(xp.log(q), xp.log1p(-q))

    def isf(self, q: Tensor) -> Tensor:
        return self._quantile(xp.log1p(-q), xp.log(q))

    def moments(self) -> tuple[Any, Any]:
        a, b = (end.where(end.isfinite(), 0.0) for end in (self.a, self.b))
        left, right = self.pdf(a).where(self.a.isfinite(), 0.0), self.pdf(b).where(self.b.isfinite(), 0.0)
        return left - right, 1 + a * left - b * right - (left - right) ** 2


@dataclass
class skewnorm(Family):
    a: Tensor

    def is_valid(self) -> Any:
        return self.a.isfinite()

    def logpdf(self, x: Tensor) -> Tensor:
        return norm().logpdf(x) + special.log_ndtr(self.a * x) + LOG_2

    def cdf(self, x: Tensor) -> Tensor:
        """Owen's formula cancels in the short tail, so there the density is integrated by Gauss and Laguerre's rule."""
        is_short = (self.a * x < -3) & (x < 0)
        a, start = self.a.where(is_short, 1.0)[..., None], x.where(is_short, -4.0)[..., None]
        nodes, weights = (constant(each, x) for each in np.polynomial.laguerre.laggauss(24))
        rate = (-start * (1 + a * a)).detach()
        tail = (xp.exp(skewnorm(a).logpdf(start - nodes / rate) + nodes) * weights / rate).sum(axis=-1)
        return xp.where(is_short, tail, special.ndtr(x) - 2 * special.owens_t(x, self.a))

    def sf(self, x: Tensor) -> Tensor:
        return skewnorm(-self.a).cdf(-x)

    def moments(self) -> tuple[Any, Any]:
        mean = math.sqrt(2 / _PI) * self.a / xp.hypot(self.a, 1.0)
        return mean, 1 - mean**2


@dataclass
class gennorm(Symmetric):
    beta: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        power = xp.where((x == 0) & (self.beta < 1), 0.0, x.abs() ** self.beta)
        power = xp.where((x == 0) & (self.beta == 2), x * x, power)  # whose second derivative is not 0
        return xp.log(self.beta / 2) - special.gammaln(1 / self.beta) - power

    def cdf(self, x: Tensor) -> Tensor:
        tail = special.gammaincc(1 / self.beta, x.abs() ** self.beta) / 2
        return xp.where(x == 0, 0.5 + x * self.pdf(xp.zeros_like(x)), xp.where(x < 0, tail, 1 - tail))

    def ppf(self, q: Tensor) -> Tensor:
        size = special.gammainccinv(1 / self.beta, 2 * xp.minimum(q, 1 - q)) ** (1 / self.beta)
        return xp.where(q == 0.5, (q - 0.5) / self.pdf(xp.zeros_like(q)), xp.where(q < 0.5, -size, size))

    def moments(self) -> tuple[Any, Any]:
        return 0.0, special.poch(1 / self.beta, 2 / self.beta)


@dataclass
class t(Symmetric):
    df: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        df = self.df.where(self.df.isfinite(), 1.0)
        own = xp.log1p(x.square() / df) * ((df + 1) / -2) - (special.betaln(df / 2, 0.5) + xp.log(df) / 2)
        return xp.where(self.df.isinf(), norm().logpdf(x), own)

    def cdf(self, x: Tensor) -> Tensor:
        return special.stdtr(self.df, x)

    def ppf(self, q: Tensor) -> Tensor:
        return special.stdtrit(self.df, q)

    def moments(self) -> tuple[Any, Any]:
        variance = beyond(self.df - 1, beyond(self.df - 2, 1 + 2 / (self.df - 2)), math.nan)
        return beyond(self.df - 1, flat_in(self.df)), variance


class cauchy(Symmetric):
    def logpdf(self, x: Tensor) -> Tensor:
        return -2 * xp.log(xp.hypot(x, 1.0)) - LOG_PI

    def cdf(self, x: Tensor) -> Tensor:
        return xp.atan2(xp.ones_like(x), -x) / _PI

    def ppf(self, q: Tensor) -> Tensor:
        outer = xp.where(q < 0.5, -1 / xp.tan(_PI * q), 1 / xp.tan(_PI * (1 - q)))
        return xp.where((q - 0.5).abs() < 0.25, xp.tan(_PI * (q - 0.5)), outer)

    def moments(self) -> tuple[Any, Any]:
        return math.nan, math.nan


class halfcauchy(Positive):
    def logpdf(self, x: Tensor) -> Tensor:
        return cauchy().logpdf(x) + LOG_2

    def cdf(self, x: Tensor) -> Tensor:
        return xp.atan(x) * (2 / _PI)

    def sf(self, x: Tensor) -> Tensor:
        return 2 * cauchy().sf(x)

    def ppf(self, q: Tensor) -> Tensor:
        return xp.tan(q * (_PI / 2))

    def isf(self, q: Tensor) -> Tensor:
        return cauchy().isf(q / 2)

    def moments(self) -> tuple[Any, Any]:
        return math.inf, math.inf


class laplace(Symmetric):
    def logpdf(self, x: Tensor) -> Tensor:
        return -LOG_2 - x.abs()

    def cdf(self, x: Tensor) -> Tensor:
        return xp.where(x < 0, xp.exp(x) / 2, 1 - xp.exp(-x) / 2)

    def logcdf(self, x: Tensor) -> Tensor:
        return xp.where(x < 0, x - LOG_2, xp.log1p(xp.exp(-x) / -2))

    def ppf(self, q: Tensor) -> Tensor:
        return xp.where(q < 0.5, xp.log(2 * q), -xp.log(2 * (1 - q)))

    def moments(self) -> tuple[Any, Any]:
        return 0.0, 2.0


class logistic(Symmetric):
    def logpdf(self, x: Tensor) -> Tensor:
        far = xp.where(x < 0, x, -x)
        return far - 2 * xp.log1p(xp.exp(far))

    def cdf(self, x: Tensor) -> Tensor:
        return special.expit(x)

    def logcdf(self, x: Tensor) -> Tensor:
        return special.log_expit(x)

    def ppf(self, q: Tensor) -> Tensor:
        return special.logit(q)

    def moments(self) -> tuple[Any, Any]:
        return 0.0, _PI**2 / 3


class uniform(Family):
    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.where(x.isnan(), x, 0.0)

    def cdf(self, x: Tensor) -> Tensor:
        return x

    def ppf(self, q: Tensor) -> Tensor:
        return q

    def isf(self, q: Tensor) -> Tensor:
        return 1 - q

    def moments(self) -> tuple[Any, Any]:
        return 0.5, 1 / 12


@dataclass
class triang(uniform):
    c: Tensor

    def is_valid(self) -> Any:
        return (self.c >= 0) & (self.c <= 1)

    def _rises(self, x: Tensor) -> Tensor:
        return (x < self.c) | (self.c == 1)

    def pdf(self, x: Tensor) -> Tensor:
        return 2 * xp.where(self._rises(x), x / self.c, (1 - x) / (1 - self.c))

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log(self.pdf(x))

    def cdf(self, x: Tensor) -> Tensor:
        return xp.where(self._rises(x), x * x / self.c, 1 - (1 - x) ** 2 / (1 - self.c))

    def ppf(self, q: Tensor) -> Tensor:
        return xp.where(self._rises(q), xp.sqrt(self.c * q), 1 - xp.sqrt((1 - self.c) * (1 - q)))

    def isf(self, q: Tensor) -> Tensor:
        return 1 - triang(1 - self.c).ppf(q)

    def moments(self) -> tuple[Any, Any]:
        return (self.c + 1) / 3, (1 - self.c + self.c**2) / 18


@dataclass
class loguniform(Family):
    a: Tensor
    b: Tensor

    def is_valid(self) -> Any:
        return (self.a > 0) & (self.b > self.a)

    def support(self) -> tuple[Any, Any]:
        return self.a, self.b

    def _width(self) -> Tensor:
        return xp.log(self.b) - xp.log(self.a)

    def logpdf(self, x: Tensor) -> Tensor:
        return -xp.log(x) - xp.log(self._width())

    def cdf(self, x: Tensor) -> Tensor:
        return (xp.log(x) - xp.log(self.a)) / self._width()

    def ppf(self, q: Tensor) -> Tensor:
        return xp.exp(xp.log(self.a) + q * self._width())

    def isf(self, q: Tensor) -> Tensor:
        return xp.exp(xp.log(self.b) - q * self._width())

    def moments(self) -> tuple[Any, Any]:
        mean = (self.b - self.a) / self._width()
        return mean, mean * ((self.a + self.b) / 2 - mean)


@dataclass
class vonmises(Symmetric):
    """As in SciPy, the distribution function rises by 1 with each turn."""

    kappa: Tensor

    def is_valid(self) -> Any:
        return self.kappa >= 0

    def logpdf(self, x: Tensor) -> Tensor:
        scaled = xp.where(self.kappa == 0, xp.exp(-self.kappa) * special.i0(self.kappa), special.i0e(self.kappa))
        return self.kappa * special.cosm1(x) - xp.log(2 * _PI * scaled)

    def cdf(self, x: Tensor) -> Tensor:
        """By Gauss's rule from the mode, as far as the density is above the rounding error."""
        turns, reach = xp.round(x / (2 * _PI)), 14 / self.kappa.detach().sqrt()
        end = (x - 2 * _PI * turns).clip(-reach, reach)
        nodes, weights = (constant(each, x) for each in np.polynomial.legendre.leggauss(48))
        densities = xp.exp(vonmises(self.kappa[..., None]).logpdf(end[..., None] * (nodes + 1) / 2))
        return turns + (0.5 + end * (densities @ weights) / 2).clip(0, 1)


@dataclass
class wrapcauchy(Family):
    c: Tensor

    def is_valid(self) -> Any:
        return (self.c > 0) & (self.c < 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, 2 * _PI

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log1p(-(self.c**2)) - xp.log(2 * _PI * ((1 - self.c) ** 2 - 2 * self.c * special.cosm1(x)))

    def cdf(self, x: Tensor) -> Tensor:
        return xp.atan2((1 + self.c) * xp.sin(x / 2), (1 - self.c) * xp.cos(x / 2)) / _PI

    def ppf(self, q: Tensor) -> Tensor:
        return 2 * xp.atan2((1 - self.c) * xp.sin(_PI * q), (1 + self.c) * xp.cos(_PI * q))

    def isf(self, q: Tensor) -> Tensor:
        return 2 * _PI - self.ppf(q)
