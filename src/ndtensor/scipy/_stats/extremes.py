"""The families of lifetimes and of extreme values, which have a formula for the logarithm of a tail."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor import special
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._stats.families import ByHazard, Family, Mirrored, beyond


def _log1p_over(c: Tensor, x: Tensor) -> Tensor:
    """``log1p(c * x) / c``, which is smooth at ``c = 0``."""
    return x / special.exprel(xp.log1p(c * x))


class expon(ByHazard):
    def logpdf(self, x: Tensor) -> Tensor:
        return -x

    def logsf(self, x: Tensor) -> Tensor:
        return -x

    def at_logsf(self, y: Tensor) -> Tensor:
        return -y

    def moments(self) -> tuple[Any, Any]:
        return 1.0, 1.0


class rayleigh(ByHazard):
    is_open = True

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log(x) + self.logsf(x)

    def logsf(self, x: Tensor) -> Tensor:
        return x.square() / -2

    def at_logsf(self, y: Tensor) -> Tensor:
        return xp.sqrt(-2 * y)

    def moments(self) -> tuple[Any, Any]:
        return math.sqrt(math.pi / 2), 2 - math.pi / 2


@dataclass
class weibull_min(ByHazard):
    c: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log(self.c) + special.xlogy(self.c - 1, x) - x**self.c

    def logsf(self, x: Tensor) -> Tensor:
        return -(x**self.c)

    def at_logsf(self, y: Tensor) -> Tensor:
        return (-y) ** (1 / self.c)

    def moments(self) -> tuple[Any, Any]:
        mean = special.gamma(1 + 1 / self.c)
        return mean, special.gamma(1 + 2 / self.c) - mean**2


@dataclass
class weibull_max(Mirrored):
    c: Tensor

    def other(self) -> Family:
        return weibull_min(self.c)


@dataclass
class pareto(ByHazard):
    b: Tensor

    def support(self) -> tuple[Any, Any]:
        return 1.0, math.inf

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log(self.b) - (self.b + 1) * xp.log(x)

    def logsf(self, x: Tensor) -> Tensor:
        return -self.b * xp.log(x)

    def at_logsf(self, y: Tensor) -> Tensor:
        return xp.exp(y / -self.b)

    def moments(self) -> tuple[Any, Any]:
        mean, variance = lomax(self.b).moments()
        return mean + 1, variance


@dataclass
class lomax(ByHazard):
    c: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log(self.c) - (self.c + 1) * xp.log1p(x)

    def logsf(self, x: Tensor) -> Tensor:
        return -self.c * xp.log1p(x)

    def at_logsf(self, y: Tensor) -> Tensor:
        return xp.expm1(y / -self.c)

    def moments(self) -> tuple[Any, Any]:
        return beyond(self.c - 1, 1 / (self.c - 1)), beyond(self.c - 2, self.c / ((self.c - 1) ** 2 * (self.c - 2)))


@dataclass
class fisk(ByHazard):
    c: Tensor

    def logpdf(self, x: Tensor) -> Tensor:
        return xp.log(self.c) + special.xlogy(self.c - 1, x) + 2 * xp.where(x > 0, self.logsf(x), 0.0)

    def logsf(self, x: Tensor) -> Tensor:
        return special.log_expit(-self.c * xp.log(x))

    def at_logsf(self, y: Tensor) -> Tensor:
        return xp.expm1(-y) ** (1 / self.c)

    def moments(self) -> tuple[Any, Any]:
        mean = 1 / xp.sinc(1 / self.c)
        return beyond(self.c - 1, mean, math.nan), beyond(self.c - 2, 1 / xp.sinc(2 / self.c) - mean**2, math.nan)


@dataclass
class genpareto(ByHazard):
    c: Tensor

    def is_valid(self) -> Any:
        return self.c.isfinite()

    def support(self) -> tuple[Any, Any]:
        return 0.0, xp.where(self.c < 0, -1 / self.c, math.inf)

    def logpdf(self, x: Tensor) -> Tensor:
        is_end = self.c * x == -1
        return xp.where(is_end, special.xlogy(-1 - 1 / self.c.detach(), 0.0), (1 + self.c) * self.logsf(x))

    def logsf(self, x: Tensor) -> Tensor:
        return -_log1p_over(self.c, x)

    def at_logsf(self, y: Tensor) -> Tensor:
        return -y * special.exprel(-self.c * y)

    def moments(self) -> tuple[Any, Any]:
        return beyond(1 - self.c, 1 / (1 - self.c)), beyond(
            0.5 - self.c, 1 / ((1 - self.c) ** 2 * (1 - 2 * self.c)), math.nan
        )


class gumbel_l(ByHazard):
    def support(self) -> tuple[Any, Any]:
        return -math.inf, math.inf

    def logpdf(self, x: Tensor) -> Tensor:
        return x - xp.exp(x)

    def logsf(self, x: Tensor) -> Tensor:
        return -xp.exp(x)

    def at_logsf(self, y: Tensor) -> Tensor:
        return xp.log(-y)

    def moments(self) -> tuple[Any, Any]:
        return -np.euler_gamma, math.pi**2 / 6


class gumbel_r(Mirrored):
    def other(self) -> Family:
        return gumbel_l()


@dataclass
class _LeastExtreme(ByHazard):
    """The distribution of minima that ``genextreme`` mirrors."""

    c: Tensor

    def support(self) -> tuple[Any, Any]:
        return xp.where(self.c > 0, -1 / self.c, -math.inf), xp.where(self.c < 0, -1 / self.c, math.inf)

    def logpdf(self, x: Tensor) -> Tensor:
        hazard = _log1p_over(self.c, x)  # the logarithm of the cumulative one
        at_end = xp.where((self.c == 1) & (x < 0), 0.0, -math.inf).to(x.dtype)
        return xp.where(self.c * x == -1, at_end, (1 - self.c) * hazard - xp.exp(hazard))

    def logsf(self, x: Tensor) -> Tensor:
        return -xp.exp(_log1p_over(self.c, x))

    def at_logsf(self, y: Tensor) -> Tensor:
        return special.boxcox(-y, self.c)


@dataclass
class genextreme(Mirrored):
    c: Tensor

    def is_valid(self) -> Any:
        return self.c.isfinite()

    def other(self) -> Family:
        return _LeastExtreme(self.c)
