"""The discrete families. A count, such as the number of trials, has a gradient of zero."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ndtensor as xp
from ndtensor import special
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._stats.families import Discrete


def _is_count(n: Tensor) -> Tensor:
    return (n >= 0) & (n == n.floor())


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    return -xp.log1p(n) - special.betaln(n - k + 1, k + 1)


def _with_zero_base(base: Tensor, power: Tensor, factor: Tensor, mass: Tensor) -> Tensor:
    """``factor * base**power`` where the base is 0. Its logarithm would lose the slope there."""
    return xp.where(base == 0, factor * base ** power.detach(), mass)


@dataclass
class poisson(Discrete):
    mu: Tensor

    def is_valid(self) -> Any:
        return self.mu >= 0

    def logpdf(self, x: Tensor) -> Tensor:
        return special.xlogy(x, self.mu) - special.gammaln(x + 1) - self.mu

    def pdf(self, x: Tensor) -> Tensor:
        return _with_zero_base(self.mu, x, xp.exp(-self.mu) / x.clip(1, 2), super().pdf(x))

    def cdf(self, x: Tensor) -> Tensor:
        return special.pdtr(x, self.mu)

    def sf(self, x: Tensor) -> Tensor:
        return special.pdtrc(x, self.mu)

    def moments(self) -> tuple[Any, Any]:
        return self.mu, self.mu


@dataclass
class binom(Discrete):
    n: Tensor
    p: Tensor

    def __post_init__(self) -> None:
        self.n = self.n.where(self.n != self.n.floor(), self.n.floor())

    def is_valid(self) -> Any:
        return _is_count(self.n) & (self.p >= 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, self.n

    def logpdf(self, x: Tensor) -> Tensor:
        return log_choose(self.n, x) + special.xlogy(x, self.p) + special.xlog1py(self.n - x, -self.p)

    def pdf(self, x: Tensor) -> Tensor:
        n, p = self.n.detach(), self.p
        is_edge, ways = (p == 0) | (p == 1), log_choose(n, x)
        at_edge = xp.exp(ways.clip(max=700)) * p**x * (1 - p) ** (n - x)
        return xp.where(is_edge, at_edge, xp.exp(ways + special.xlogy(x, p) + special.xlog1py(n - x, -p)))

    def cdf(self, x: Tensor) -> Tensor:
        return special.betaincc(x + 1, self.n.detach() - x, self.p)

    def sf(self, x: Tensor) -> Tensor:
        return special.betainc(x + 1, self.n.detach() - x, self.p)

    def moments(self) -> tuple[Any, Any]:
        return self.n * self.p, self.n * self.p * (1 - self.p)


@dataclass
class bernoulli(Discrete):
    p: Tensor

    def is_valid(self) -> Any:
        return (self.p >= 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 0.0, 1.0

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.where(x == 0, xp.log1p(-self.p), xp.log(self.p))

    def pdf(self, x: Tensor) -> Tensor:
        return xp.where(x == 0, 1 - self.p, self.p)

    def cdf(self, x: Tensor) -> Tensor:
        return 1 - self.p

    def sf(self, x: Tensor) -> Tensor:
        return self.p

    def moments(self) -> tuple[Any, Any]:
        return self.p, self.p * (1 - self.p)


@dataclass
class geom(Discrete):
    p: Tensor

    def is_valid(self) -> Any:
        return (self.p > 0) & (self.p <= 1)

    def support(self) -> tuple[Any, Any]:
        return 1.0, super().support()[1]

    def logpdf(self, x: Tensor) -> Tensor:
        return special.xlog1py(x - 1, -self.p) + xp.log(self.p)

    def pdf(self, x: Tensor) -> Tensor:
        return self.sf(x - 1) * self.p

    def logsf(self, x: Tensor) -> Tensor:
        return special.xlog1py(x, -self.p)

    def cdf(self, x: Tensor) -> Tensor:
        return xp.where(self.p == 1, 1 - self.sf(x), -xp.expm1(self.logsf(x)))

    def sf(self, x: Tensor) -> Tensor:
        return _with_zero_base(1 - self.p, x, xp.ones_like(x), xp.exp(self.logsf(x)))

    def moments(self) -> tuple[Any, Any]:
        return 1 / self.p, (1 - self.p) / self.p**2


@dataclass
class nbinom(Discrete):
    n: Tensor
    p: Tensor

    def is_valid(self) -> Any:
        return (self.n > 0) & (self.p > 0) & (self.p <= 1)

    def _log_factor(self, x: Tensor) -> Tensor:
        return self.n * xp.log(self.p) - xp.log(self.n + x) - special.betaln(self.n, x + 1)

    def logpdf(self, x: Tensor) -> Tensor:
        return self._log_factor(x) + special.xlog1py(x, -self.p)

    def pdf(self, x: Tensor) -> Tensor:
        factor = self._log_factor(x)
        return _with_zero_base(
            1 - self.p, x, xp.exp(factor.clip(max=700)), xp.exp(factor + special.xlog1py(x, -self.p))
        )

    def cdf(self, x: Tensor) -> Tensor:
        return special.betainc(self.n, x + 1, self.p)

    def sf(self, x: Tensor) -> Tensor:
        return special.betaincc(self.n, x + 1, self.p)

    def moments(self) -> tuple[Any, Any]:
        return self.n * (1 - self.p) / self.p, self.n * (1 - self.p) / self.p**2


@dataclass
class betabinom(Discrete):
    n: Tensor
    a: Tensor
    b: Tensor

    __post_init__ = binom.__post_init__  # type: ignore[misc]

    def is_valid(self) -> Any:
        return _is_count(self.n) & (self.a > 0) & (self.b > 0)

    def support(self) -> tuple[Any, Any]:
        return 0.0, self.n

    def logpdf(self, x: Tensor) -> Tensor:
        return log_choose(self.n, x) + special.betaln(x + self.a, self.n - x + self.b) - special.betaln(self.a, self.b)

    def _mass(self, first: Tensor, last: Tensor) -> Tensor:
        most = int(pooled(xp.nan_to_num(self.n, posinf=0.0).max(), "max")) if self.n.size else 0
        counts = xp.arange(most + 1, dtype=first.dtype, device=first.device)
        masses = xp.exp(betabinom(*[x[..., None] for x in self.shapes()]).logpdf(counts))
        return xp.where((counts >= first[..., None]) & (counts <= last[..., None]), masses, 0.0).sum(axis=-1)

    def cdf(self, x: Tensor) -> Tensor:
        return self._mass(x.new_zeros(()), x)

    def sf(self, x: Tensor) -> Tensor:
        return self._mass(x + 1, self.n)

    def moments(self) -> tuple[Any, Any]:
        total = self.a + self.b
        return self.n * self.a / total, self.n * self.a * self.b * (total + self.n) / (total**2 * (total + 1))
