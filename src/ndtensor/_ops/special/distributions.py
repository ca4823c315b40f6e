# mypy: disable-error-code="empty-body, has-type"
"""Distribution functions and their inverses. Each has a derivative in every argument that is not a count."""

from __future__ import annotations

from ndtensor._core.convert import Operand
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.transcendental import log
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import doubled, special
from ndtensor._ops.special.densities import (
    beta_by_shape,
    beta_density,
    f_by_df,
    f_density,
    gamma_by_shape,
    gamma_density,
    t_by_df,
    t_density,
)
from ndtensor._ops.special.elementary import logit


@special(lambda g, x1, x2: g * gamma_by_shape(x1, x2), lambda g, x1, x2: g * gamma_density(x1, x2))
def gammainc(a: Operand, x: Operand, /) -> Tensor:
    """The regularized lower incomplete gamma function."""


@special(lambda g, x1, x2: -g * gamma_by_shape(x1, x2), lambda g, x1, x2: -g * gamma_density(x1, x2))
def gammaincc(a: Operand, x: Operand, /) -> Tensor:
    """``1 - gammainc(a, x)``, accurate in the tail."""


def _quantile_derivative(derivative: Tensor, density: Tensor) -> Tensor:
    """How a quantile moves with a parameter. One at an end of the range stays there."""
    end = (derivative == 0) & ((density == 0) | density.isinf())
    return -derivative / where(end, 1.0, density)


def _gamma_quantile_by_shape(g: Tensor, x1: Tensor, y: Tensor) -> Tensor:
    return g * _quantile_derivative(gamma_by_shape(x1, y), gamma_density(x1, y))


@special(_gamma_quantile_by_shape, lambda g, x1, y: g / gamma_density(x1, y))
def gammaincinv(a: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``gammainc`` in ``x``."""


@special(_gamma_quantile_by_shape, lambda g, x1, y: -g / gamma_density(x1, y))
def gammainccinv(a: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``gammaincc`` in ``x``."""


@special(
    lambda g, x1, x2: g * gamma_by_shape(x1 / 2, x2 / 2) / 2,
    lambda g, x1, x2: g * gamma_density(x1 / 2, x2 / 2) / 2,
)
def chdtr(v: Operand, x: Operand, /) -> Tensor:
    """The chi-squared distribution function."""


@special(
    lambda g, x1, x2: g * gamma_by_shape(x1 / 2, x2 / 2) / -2,
    lambda g, x1, x2: g * gamma_density(x1 / 2, x2 / 2) / -2,
)
def chdtrc(v: Operand, x: Operand, /) -> Tensor:
    """``1 - chdtr(v, x)``, accurate in the tail."""


@special(
    lambda g, x1, y: _gamma_quantile_by_shape(g, x1 / 2, y / 2),
    lambda g, x1, y: -2 * g / gamma_density(x1 / 2, y / 2),
)
def chdtri(v: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``chdtrc`` in ``x``."""


def _by_factor(shape: Tensor, own: Tensor, other: Tensor) -> Tensor:
    """The derivative of ``gammainc(shape, own * other)`` in ``own``."""
    flat = other.isinf() | ((other == 0) & (shape < 1))
    other = where(flat, 1.0, other)
    return where(flat, 0.0, gamma_density(shape, own * other) * other)


@special(
    lambda g, x1, x2, x3: g * _by_factor(x2, x1, x3),
    lambda g, x1, x2, x3: g * gamma_by_shape(x2, x1 * x3),
    lambda g, x1, x2, x3: g * _by_factor(x2, x3, x1),
)
def gdtr(a: Operand, b: Operand, x: Operand, /) -> Tensor:
    """The distribution function of the gamma distribution with rate ``a`` and shape ``b``."""


@special(
    lambda g, x1, x2, x3: -g * _by_factor(x2, x1, x3),
    lambda g, x1, x2, x3: -g * gamma_by_shape(x2, x1 * x3),
    lambda g, x1, x2, x3: -g * _by_factor(x2, x3, x1),
)
def gdtrc(a: Operand, b: Operand, x: Operand, /) -> Tensor:
    """``1 - gdtr(a, b, x)``, accurate in the tail."""


@special(None, lambda g, x1, x2: -g * gamma_density(x1.floor() + 1, x2))
def pdtr(k: Operand, m: Operand, /) -> Tensor:
    """The chance of at most ``k`` events of a Poisson distribution with mean ``m``."""


@special(None, lambda g, x1, x2: g * gamma_density(x1.floor() + 1, x2))
def pdtrc(k: Operand, m: Operand, /) -> Tensor:
    """``1 - pdtr(k, m)``, accurate in the tail."""


@special(None, lambda g, x1, y: -g / gamma_density(x1.trunc() + 1, y))
def pdtri(k: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``pdtr`` in ``m``."""


def _by_a(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return beta_by_shape(a, b, logit(doubled(x)))


def _by_b(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return -beta_by_shape(b, a, -logit(doubled(x)))


@special(
    lambda g, x1, x2, x3: g * _by_a(x1, x2, x3),
    lambda g, x1, x2, x3: g * _by_b(x1, x2, x3),
    lambda g, x1, x2, x3: g * beta_density(x1, x2, x3),
)
def betainc(a: Operand, b: Operand, x: Operand, /) -> Tensor:
    """The regularized incomplete beta function."""


@special(
    lambda g, x1, x2, x3: -g * _by_a(x1, x2, x3),
    lambda g, x1, x2, x3: -g * _by_b(x1, x2, x3),
    lambda g, x1, x2, x3: -g * beta_density(x1, x2, x3),
)
def betaincc(a: Operand, b: Operand, x: Operand, /) -> Tensor:
    """``1 - betainc(a, b, x)``, accurate in the tail."""


def _beta_quantile_derivative(a: Tensor, b: Tensor, p: Tensor, x: Tensor, operand: int) -> Tensor:
    """A quantile that rounds to 1 has lost its distance from 1, which the mirrored distribution keeps."""
    mirrored, a, b = (x > 0.5) & (p > 0.5), doubled(a), doubled(b)
    own, other = where(mirrored, b, a), where(mirrored, a, b)
    near = betaincinv(own, other, where(mirrored, 1 - p, p))
    density, odds = beta_density(own, other, near), where(mirrored, -logit(near), logit(near))
    if operand == 2:
        return 1 / density
    return _quantile_derivative(-beta_by_shape(b, a, -odds) if operand else beta_by_shape(a, b, odds), density)


@special(
    lambda g, x1, x2, x3, y: g * _beta_quantile_derivative(x1, x2, x3, y, 0),
    lambda g, x1, x2, x3, y: g * _beta_quantile_derivative(x1, x2, x3, y, 1),
    lambda g, x1, x2, x3, y: g * _beta_quantile_derivative(x1, x2, x3, y, 2),
)
def betaincinv(a: Operand, b: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``betainc`` in ``x``."""


def _by_dfn(dfn: Tensor, dfd: Tensor, x: Tensor) -> Tensor:
    return f_by_df(dfn, dfd, log(doubled(x)))


def _by_dfd(dfn: Tensor, dfd: Tensor, x: Tensor) -> Tensor:
    return -f_by_df(dfd, dfn, -log(doubled(x)))


@special(
    lambda g, x1, x2, x3: g * _by_dfn(x1, x2, x3),
    lambda g, x1, x2, x3: g * _by_dfd(x1, x2, x3),
    lambda g, x1, x2, x3: g * f_density(x1, x2, x3),
)
def fdtr(dfn: Operand, dfd: Operand, x: Operand, /) -> Tensor:
    """The F distribution function."""


@special(
    lambda g, x1, x2, x3: -g * _by_dfn(x1, x2, x3),
    lambda g, x1, x2, x3: -g * _by_dfd(x1, x2, x3),
    lambda g, x1, x2, x3: -g * f_density(x1, x2, x3),
)
def fdtrc(dfn: Operand, dfd: Operand, x: Operand, /) -> Tensor:
    """``1 - fdtr(dfn, dfd, x)``, accurate in the tail."""


@special(
    lambda g, x1, x2, y: g * _quantile_derivative(_by_dfn(x1, x2, y), f_density(x1, x2, y)),
    lambda g, x1, x2, y: g * _quantile_derivative(_by_dfd(x1, x2, y), f_density(x1, x2, y)),
    lambda g, x1, x2, y: g / f_density(x1, x2, y),
)
def fdtri(dfn: Operand, dfd: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``fdtr`` in ``x``."""


@special(lambda g, x1, x2: g * t_by_df(x1, x2), lambda g, x1, x2: g * t_density(x1, x2))
def stdtr(df: Operand, t: Operand, /) -> Tensor:
    """Student's t distribution function."""


@special(
    lambda g, x1, y: g * _quantile_derivative(t_by_df(x1, y), t_density(x1, y)), lambda g, x1, y: g / t_density(x1, y)
)
def stdtrit(df: Operand, p: Operand, /) -> Tensor:
    """The inverse of ``stdtr`` in ``t``."""


def _binomial_derivative(k: Tensor, n: Tensor, p: Tensor) -> Tensor:
    """The derivative of ``bdtrc`` in ``p``."""
    k = k.floor()
    certain = (k < 0) | (k >= n)
    return where(certain, 0.0, beta_density(where(certain, 1.0, k + 1), where(certain, 1.0, n - k), p))


@special(None, None, lambda g, x1, x2, x3: -g * _binomial_derivative(x1, x2, x3))
def bdtr(k: Operand, n: Operand, p: Operand, /) -> Tensor:
    """The chance of at most ``k`` successes in ``n`` trials."""


@special(None, None, lambda g, x1, x2, x3: g * _binomial_derivative(x1, x2, x3))
def bdtrc(k: Operand, n: Operand, p: Operand, /) -> Tensor:
    """``1 - bdtr(k, n, p)``, accurate in the tail."""


@special(None, None, lambda g, x1, x2, y: -g / _binomial_derivative(x1, x2, y))
def bdtri(k: Operand, n: Operand, chance: Operand, /) -> Tensor:
    """The inverse of ``bdtr`` in ``p``."""


@special(None, None, lambda g, x1, x2, x3: g * beta_density(x2.trunc(), x1.trunc() + 1, x3))
def nbdtr(k: Operand, n: Operand, p: Operand, /) -> Tensor:
    """The chance of at most ``k`` failures before the ``n``-th success."""


@special(None, None, lambda g, x1, x2, x3: -g * beta_density(x2.trunc(), x1.trunc() + 1, x3))
def nbdtrc(k: Operand, n: Operand, p: Operand, /) -> Tensor:
    """``1 - nbdtr(k, n, p)``, accurate in the tail."""


@special(None, None, lambda g, x1, x2, y: g / beta_density(x2.trunc(), x1.trunc() + 1, y))
def nbdtri(k: Operand, n: Operand, chance: Operand, /) -> Tensor:
    """The inverse of ``nbdtr`` in ``p``."""
