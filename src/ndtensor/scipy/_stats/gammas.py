"""The families that the incomplete gamma and beta functions give, and the inverse Gaussian."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import ndtensor as xp
from ndtensor import special
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._stats.families import LOG_2, Family, Positive, beyond, log1mexp


@dataclass
class gamma(Positive):
    a: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        return special.xlogy(self.a - 1, x) - x - special.gammaln(self.a)

    def cdf(self, x: Tensor) -> Tensor:
        return special.gammainc(self.a, x)

    def sf(self, x: Tensor) -> Tensor:
        return special.gammaincc(self.a, x)

    def ppf(self, q: Tensor) -> Tensor:
        return special.gammaincinv(self.a, q)

    def isf(self, q: Tensor) -> Tensor:
        return special.gammainccinv(self.a, q)

    def moments(self) -> tuple[Any, Any]:
        return self.a, self.a


@dataclass
class chi2(Positive):
    df: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        return gamma(self.df / 2).logpdf(x / 2) - LOG_2

    def cdf(self, x: Tensor) -> Tensor:
        return special.chdtr(self.df, x)

    def sf(self, x: Tensor) -> Tensor:
        return special.chdtrc(self.df, x)

    def ppf(self, q: Tensor) -> Tensor:
        return 2 * special.gammaincinv(self.df / 2, q)

    def isf(self, q: Tensor) -> Tensor:
        return special.chdtri(self.df, q)

    def moments(self) -> tuple[Any, Any]:
        return self.df, 2 * self.df


@dataclass
class chi(Positive):
    df: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        return special.xlogy(self.df - 1, x) - x * x / 2 - ((self.df / 2 - 1) * LOG_2 + special.gammaln(self.df / 2))

    def cdf(self, x: Tensor) -> Tensor:
        return chi2(self.df).cdf(x * x)

    def sf(self, x: Tensor) -> Tensor:
        return chi2(self.df).sf(x * x)

    def ppf(self, q: Tensor) -> Tensor:
        return chi2(self.df).ppf(q).sqrt()

    def isf(self, q: Tensor) -> Tensor:
        return chi2(self.df).isf(q).sqrt()

    def moments(self) -> tuple[Any, Any]:
        mean = math.sqrt(2) * special.poch(self.df / 2, 0.5)
        return mean, self.df - mean**2


@dataclass
class invgamma(Positive):
    a: Tensor
    is_open = True

    def logpdf(self, x: Tensor) -> Tensor:
        return -(self.a + 1) * xp.log(x) - 1 / x - special.gammaln(self.a)

    def cdf(self, x: Tensor) -> Tensor:
        return special.gammaincc(self.a, 1 / x)

    def sf(self, x: Tensor) -> Tensor:
        return special.gammainc(self.a, 1 / x)

    def ppf(self, q: Tensor) -> Tensor:
        return 1 / special.gammainccinv(self.a, q)

    def isf(self, q: Tensor) -> Tensor:
        return 1 / special.gammaincinv(self.a, q)

    def moments(self) -> tuple[Any, Any]:
        return beyond(self.a - 1, 1 / (self.a - 1)), beyond(self.a - 2, 1 / ((self.a - 1) ** 2 * (self.a - 2)))


@dataclass
class invgauss(Positive):
    mu: Tensor
    is_open = True

    def logpdf(self, x: Tensor) -> Tensor:
        return -0.5 * math.log(2 * math.pi) - 1.5 * xp.log(x) - (x / self.mu - 1) ** 2 / (2 * x)

    def _terms(self, x: Tensor, side: int) -> tuple[Tensor, Tensor]:
        root = x.sqrt()
        return special.log_ndtr(side * (x / self.mu - 1) / root), 2 / self.mu + special.log_ndtr(
            -(x / self.mu + 1) / root
        )

    def logcdf(self, x: Tensor) -> Tensor:
        return xp.logaddexp(*self._terms(x, 1))

    def logsf(self, x: Tensor) -> Tensor:
        first, second = self._terms(x, -1)
        return first + log1mexp(second - first)

    def cdf(self, x: Tensor) -> Tensor:
        return xp.exp(self.logcdf(x))

    def sf(self, x: Tensor) -> Tensor:
        return xp.exp(self.logsf(x))

    def moments(self) -> tuple[Any, Any]:
        return self.mu, self.mu**3


@dataclass
class beta(Family):
    a: Tensor
    b: Tensor

    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, x: Tensor) -> Tensor:
        return special.xlogy(self.a - 1, x) + special.xlog1py(self.b - 1, -x) - special.betaln(self.a, self.b)

    def cdf(self, x: Tensor) -> Tensor:
        return special.betainc(self.a, self.b, x)

    def sf(self, x: Tensor) -> Tensor:
        return special.betaincc(self.a, self.b, x)

    def ppf(self, q: Tensor) -> Tensor:
        return special.betaincinv(self.a, self.b, q)

    def isf(self, q: Tensor) -> Tensor:
        near = special.betaincinv(self.b, self.a, q)  # to 1
        return xp.where((near < 0.99) | (q < 1e-3), 1 - near, self.ppf(1 - q))

    def moments(self) -> tuple[Any, Any]:
        total = self.a + self.b
        return self.a / total, self.a * self.b / (total**2 * (total + 1))


@dataclass
class f(Positive):
    dfn: Tensor
    dfd: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        a, b = self.dfn / 2, self.dfd / 2
        return special.xlogy(a - 1, x) - (a + b) * xp.log1p(x * (a / b)) + (a * xp.log(a / b) - special.betaln(a, b))

    def cdf(self, x: Tensor) -> Tensor:
        return special.fdtr(self.dfn, self.dfd, x)

    def sf(self, x: Tensor) -> Tensor:
        return special.fdtrc(self.dfn, self.dfd, x)

    def ppf(self, q: Tensor) -> Tensor:
        return special.fdtri(self.dfn, self.dfd, q)

    def isf(self, q: Tensor) -> Tensor:
        return 1 / special.fdtri(self.dfd, self.dfn, q)

    def moments(self) -> tuple[Any, Any]:
        m, n = self.dfn, self.dfd
        return beyond(n - 2, n / (n - 2)), beyond(n - 4, 2 * n * n * (m + n - 2) / (m * (n - 2) ** 2 * (n - 4)))
