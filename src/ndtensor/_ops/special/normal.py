# mypy: disable-error-code="empty-body, has-type"
"""The error function and the normal distribution."""

from __future__ import annotations

import math

from ndtensor._core.operands import FLOATING
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.transcendental import exp
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import doubled, special

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def _gaussian(x: Tensor, scale: float = 1.0) -> Tensor:
    return exp(x * x * -scale)


@special(lambda g, x: g * _TWO_OVER_ROOT_PI * _gaussian(x), domain=FLOATING)
def erf(x: Tensor, /) -> Tensor:
    """The error function."""


@special(lambda g, x: g * -_TWO_OVER_ROOT_PI * _gaussian(x), domain=FLOATING)
def erfc(x: Tensor, /) -> Tensor:
    """``1 - erf(x)``, accurate for large ``x``."""


def _erfcx_rule(g: Tensor, x: Tensor) -> Tensor:
    # Far out, 2 x y cancels against the constant, and the asymptotic series takes over.
    x = doubled(x)
    far = x.real > 50
    t, near = 0.5 / where(far, x, 1.0) ** 2, where(far, 0.0, x)
    series = -_TWO_OVER_ROOT_PI * t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t * (1 - 9 * t))))
    return g * where(far, series, 2 * near * erfcx(near) - _TWO_OVER_ROOT_PI)


@special(_erfcx_rule, domain=FLOATING)
def erfcx(x: Tensor, /) -> Tensor:
    """``exp(x**2) * erfc(x)``, without overflow."""


@special(lambda g, y: g / (_TWO_OVER_ROOT_PI * _gaussian(y)))
def erfinv(x: Tensor, /) -> Tensor:
    """The inverse of ``erf``."""


@special(lambda g, y: g / (-_TWO_OVER_ROOT_PI * _gaussian(y)))
def erfcinv(x: Tensor, /) -> Tensor:
    """The inverse of ``erfc``."""


@special(lambda g, x: g * _gaussian(x, 0.5) / _ROOT_TWO_PI, domain=FLOATING)
def ndtr(x: Tensor, /) -> Tensor:
    """The distribution function of the standard normal."""


def _log_ndtr_rule(g: Tensor, x: Tensor) -> Tensor:
    left = x.real < 0
    low, high = where(left, x, 0.0), where(left, 0.0, x)
    return g * where(left, 2 / erfcx(low * -math.sqrt(0.5)), _gaussian(high, 0.5) / ndtr(high)) / _ROOT_TWO_PI


@special(_log_ndtr_rule, domain=FLOATING)
def log_ndtr(x: Tensor, /) -> Tensor:
    """``log(ndtr(x))``, accurate in both tails."""


@special(lambda g, y: g * _ROOT_TWO_PI / _gaussian(y, 0.5))
def ndtri(x: Tensor, /) -> Tensor:
    """The inverse of ``ndtr``."""
