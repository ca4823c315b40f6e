"""The derivatives of the gamma, beta, F and t distribution functions, in the variable and in the parameters.

A derivative in a parameter is the integral of the density's own derivative over one tail. In the logarithm or the
logit of the variable the density is log-concave, so one fixed double-exponential quadrature serves all parameters. It
is made of tensor ops, so it can be differentiated again, and only the CPU looks whether it may end early.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.dispatch.host import known_everywhere
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.transcendental import exp, expit, log, log1p
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.special.declare import doubled
from ndtensor._ops.special.elementary import log_expit, xlog1py, xlogy
from ndtensor._ops.special.gamma import betaln, gammaln, psi, psi_gap
from ndtensor._transforms.fuse import fuse

_STEP = 0.15
_GRID = np.arange(-3.6, 18.0, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_BATCH_SIZE = 1 << 20
"""How many values of the integrand are made at a time."""

_NEAREST_END = 30.0


def _is_spent(term: Any, total: Any) -> Any:
    return abs(term) <= 1e-18 * abs(total)


@fuse
def _tail(term: Callable[[Tensor], Tensor], start: Tensor, left: Tensor, rate: Tensor) -> Tensor:
    """The integral up to ``start`` of a function whose whole integral is 0, over the ``left`` tail or else the right.

    ``rate`` is how fast it changes at ``start``. If it outlasts the nodes, the answer is NaN.
    """
    step = where(left, -1.0, 1.0).to(rate.dtype) / rate.detach()
    total, count = step.new_zeros(()), max(_BATCH_SIZE // max(step.size, 1), 1)
    for at in range(0, len(_NODES), count):
        nodes, weights = (
            from_host(each[at : at + count].reshape(-1, *[1] * step.ndim).copy(), step._kind.place)
            for each in (_NODES, _WEIGHTS)
        )
        terms = term(start + step * nodes) * weights
        total = total + terms.sum(axis=0)
        if _NODES[at] > _NEAREST_END and known_everywhere(_is_spent, terms[-1], total):
            break
    return where(terms[-1].abs() * step.abs() > 1e-12, math.nan, -step * total)


def gamma_density(a: Tensor, x: Tensor) -> Tensor:
    outside = (x < 0) | x.isinf()
    a, x = doubled(a), where(outside, 1.0, doubled(x))
    return where(outside, 0.0, exp(xlogy(a - 1, x) - x - gammaln(a)))


def gamma_by_shape(a: Tensor, x: Tensor) -> Tensor:
    """The derivative of ``gammainc`` in ``a``."""
    flat = (x <= 0) | x.isinf() | a.isinf()
    a, x = where(flat, 1.0, doubled(a)), where(flat, 1.0, doubled(x))
    centre, scale = psi(a), gammaln(a)

    def term(u: Tensor) -> Tensor:
        u = u.clip(max=700.0)
        return (u - centre) * exp((a * u - exp(u) - scale).clip(min=-800.0))

    return where(flat, 0.0, _tail(term, log(x), x < a + 1, (a - x).abs() + x.sqrt()))


def beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    a, b, x = map(doubled, (a, b, x))
    return exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


def _logit_density(a: Tensor, b: Tensor, u: Tensor) -> Tensor:
    return exp(a * log_expit(u) + b * log_expit(-u) - betaln(a, b))


def beta_by_shape(a: Tensor, b: Tensor, logit: Tensor) -> Tensor:
    """The derivative of ``betainc`` in ``a``. That in ``b`` is minus this of ``b``, ``a`` and ``-logit``."""
    flat = logit.isinf()
    a, b, start = doubled(a), doubled(b), where(flat, 0.0, doubled(logit))
    x, rest, gap = expit(start), expit(-start), psi_gap(a, b)
    left, rate = x * (b + 1) < rest * (a + 1), (a * rest - b * x).abs() + ((a + b) * x * rest).sqrt()
    return where(flat, 0.0, _tail(lambda u: (log_expit(u) + gap) * _logit_density(a, b, u), start, left, rate))


def f_density(dfn: Tensor, dfd: Tensor, x: Tensor) -> Tensor:
    outside = (x < 0) | x.isinf()
    a, b, x = doubled(dfn) / 2, doubled(dfd) / 2, where(outside, 1.0, doubled(x))
    return where(outside, 0.0, exp(a * log(a / b) + xlogy(a - 1, x) - (a + b) * log1p(a * x / b) - betaln(a, b)))


def f_by_df(own: Tensor, other: Tensor, logarithm: Tensor) -> Tensor:
    """The derivative of ``fdtr`` in ``dfn``. That in ``dfd`` is minus this of ``dfd``, ``dfn`` and ``-log(x)``."""
    a, b = doubled(own) / 2, doubled(other) / 2
    flat = logarithm.isinf()
    logit = where(flat, 0.0, logarithm) + log(a / b)
    return where(flat, 0.0, (beta_by_shape(a, b, logit) + _logit_density(a, b, logit) / a) / 2)


def t_density(df: Tensor, t: Tensor) -> Tensor:
    normal, t = df.isinf(), doubled(t)
    df = where(normal, 1.0, doubled(df))
    logarithm = -(df + 1) / 2 * log1p(t * t / df) - betaln(df / 2, 0.5) - log(df) / 2
    return exp(where(normal, -(t * t + math.log(2 * math.pi)) / 2, logarithm))


def t_by_df(df: Tensor, t: Tensor) -> Tensor:
    """The derivative of ``stdtr`` in ``df``."""
    normal, central, t = df.isinf(), t == 0, doubled(t)
    df = where(normal, 1.0, doubled(df))
    derivative = f_by_df(df, df.new_ones(()), -2 * log(where(central, 1.0, t.abs()))) * t.sign() / -2
    near = where(central, t, 0.0)  # zero, but it has a derivative of its own
    return where(
        normal, 0.0, where(central, near * t_density(df, near) * (psi_gap(df / 2, 0.5) - 1 / df) / 2, derivative)
    )
