"""What a family of distributions must say, for location 0 and scale 1. The fields of a subclass are its shapes.

A formula need be right only inside the support and for valid shapes. What it gives elsewhere is not selected.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any, ClassVar

import ndtensor as xp
from ndtensor._core.dispatch.host_call import on_host
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import flat_in, needs_gradient, refuse

LOG_2, LOG_PI = math.log(2), math.log(math.pi)


def log1mexp(x: Tensor) -> Tensor:
    """``log(1 - exp(x))``."""
    return xp.where(x > -LOG_2, xp.log(-xp.expm1(x)), xp.log1p(-xp.exp(x)))


def beyond(limit: Tensor, moment: Tensor, otherwise: float = math.inf) -> Tensor:
    """A moment that exists only where ``limit`` is positive."""
    return xp.where(limit > 0, moment, otherwise)


def _log_of_tail(own: Tensor, other: Tensor) -> Tensor:
    return xp.where(own < 0.5, xp.log(own), xp.log1p(-other))


@dataclass
class Family:
    """Named as in SciPy. It gives ``cdf`` and ``sf``, or the logarithm of one of them."""

    is_open: ClassVar[bool] = False
    """Whether the density is 0 at the ends of the support, whatever its formula gives there."""

    def shapes(self) -> list[Tensor]:
        return list(vars(self).values())

    def is_valid(self) -> Any:
        return functools.reduce(operator.and_, [x > 0 for x in self.shapes()], True)

    def support(self) -> tuple[Any, Any]:
        return -math.inf, math.inf

    def logpdf(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def pdf(self, x: Tensor) -> Tensor:
        logarithm = self.logpdf(x)
        return xp.where(logarithm == -math.inf, 0.0, xp.exp(logarithm))

    def cdf(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def sf(self, x: Tensor) -> Tensor:
        return 1 - self.cdf(x)

    def logcdf(self, x: Tensor) -> Tensor:
        return _log_of_tail(self.cdf(x), self.sf(x))

    def logsf(self, x: Tensor) -> Tensor:
        return _log_of_tail(self.sf(x), self.cdf(x))

    def _scipy_quantile(self, method: str, q: Tensor) -> Tensor:
        import scipy.stats  # `torch.distributions` does without it

        operands = [q, *self.shapes()]
        function = getattr(getattr(scipy.stats, type(self).__name__), method)
        out: Tensor = on_host(function, operands, [0] * len(operands), ((), q.dtype))
        return out

    def _inverse(self, method: str, tail: Any, q: Tensor) -> Tensor:
        """For a quantile that has no formula. Newton's steps of length 0 give it its derivatives, to the seventh."""
        x = self._scipy_quantile(method, q)
        for _ in range(3 if needs_gradient(q, self.shapes()) else 0):
            excess = tail(x) - q if method == "ppf" else q - tail(x)
            x = x - xp.where((density := self.pdf(x)) > 0, (excess - excess.detach()) / density, 0.0)
        return x

    def ppf(self, q: Tensor) -> Tensor:
        return self._inverse("ppf", self.cdf, q)

    def isf(self, q: Tensor) -> Tensor:
        return self._inverse("isf", self.sf, q)

    def moments(self) -> tuple[Any, Any]:
        """The mean and the variance."""
        refuse(type(self).__name__, "its moments")


class Positive(Family):
    def support(self) -> tuple[Any, Any]:
        return 0.0, math.inf


class Symmetric(Family):
    """It gives the lower tail."""

    def sf(self, x: Tensor) -> Tensor:
        return self.cdf(-x)

    def logsf(self, x: Tensor) -> Tensor:
        return self.logcdf(-x)

    def isf(self, q: Tensor) -> Tensor:
        return -self.ppf(q)


class ByHazard(Positive):
    """It gives ``logsf`` and the inverse of that."""

    def at_logsf(self, y: Tensor) -> Tensor:
        raise NotImplementedError

    def cdf(self, x: Tensor) -> Tensor:
        return -xp.expm1(self.logsf(x))

    def sf(self, x: Tensor) -> Tensor:
        return xp.exp(self.logsf(x))

    def logcdf(self, x: Tensor) -> Tensor:
        return log1mexp(self.logsf(x))

    def ppf(self, q: Tensor) -> Tensor:
        return self.at_logsf(xp.log1p(-q))

    def isf(self, q: Tensor) -> Tensor:
        return self.at_logsf(xp.log(q))


class Mirrored(Family):
    """The distribution of minus a variable of another family."""

    def other(self) -> Family:
        raise NotImplementedError

    def support(self) -> tuple[Any, Any]:
        low, high = self.other().support()
        return -high, -low

    def logpdf(self, x: Tensor) -> Tensor:
        return self.other().logpdf(-x)

    def cdf(self, x: Tensor) -> Tensor:
        return self.other().sf(-x)

    def sf(self, x: Tensor) -> Tensor:
        return self.other().cdf(-x)

    def logcdf(self, x: Tensor) -> Tensor:
        return self.other().logsf(-x)

    def logsf(self, x: Tensor) -> Tensor:
        return self.other().logcdf(-x)

    def ppf(self, q: Tensor) -> Tensor:
        return -self.other().isf(q)

    def isf(self, q: Tensor) -> Tensor:
        return -self.other().ppf(q)

    def moments(self) -> tuple[Any, Any]:
        mean, variance = self.other().moments()
        return -mean, variance


class Discrete(Positive):
    """On whole numbers. ``logpdf`` and ``pdf`` are the mass, and a quantile is a step function of the shapes."""

    def _inverse(self, method: str, tail: Any, q: Tensor) -> Tensor:
        return sum(map(flat_in, [q, *self.shapes()]), self._scipy_quantile(method, q))
