"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import ndtensor as xp
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor.torch.distributions import _composed, _continuous, _discrete, _multivariate
from ndtensor.torch.distributions._base import Distribution
from ndtensor.torch.distributions._utils import sum_last, times_log

__all__ = ["kl_divergence", "register_kl"]

F = TypeVar("F", bound=Callable[[Any, Any], Any])
_formulas: dict[tuple[type, type], Callable[[Any, Any], Any]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[F], F]:
    """Decorate ``f(p, q)`` as the divergence for two classes and their subclasses."""
    if not all(isinstance(each, type) and issubclass(each, Distribution) for each in (type_p, type_q)):
        raise TypeError(f"register_kl: needs two subclasses of Distribution, got {type_p!r} and {type_q!r}")

    def register(formula: F) -> F:
        _formulas[type_p, type_q] = formula
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under ``p`` of ``p.log_prob - q.log_prob``, by the formula of the nearest base classes."""
    formula = next(filter(None, (_formulas.get((a, b)) for a in type(p).__mro__ for b in type(q).__mro__)), None)
    if formula is None:
        raise NotImplementedError(
            f"kl_divergence: there is no formula for {type(p).__name__} and {type(q).__name__}; add one with "
            "register_kl, or average p.log_prob(x) - q.log_prob(x) over x = p.rsample(...)"
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        found: Tensor = formula(p, q)
    return found


def _alike(cls: type) -> Callable[[F], F]:
    return register_kl(cls, cls)


def _of_scales(ratio: Tensor) -> Tensor:
    return ratio - 1 - ratio.log()


@_alike(_continuous.Normal)
@_alike(_continuous.LogNormal)
def _normal(p: Any, q: Any) -> Any:
    return (_of_scales((p.scale / q.scale).square()) + ((p.loc - q.loc) / q.scale).square()) / 2


@_alike(_continuous.HalfNormal)
def _half_normal(p: Any, q: Any) -> Any:
    return _of_scales((p.scale / q.scale).square()) / 2


def _to_normal(p: Any, q: Any) -> Any:
    """A normal log-density is quadratic, so its mean needs only two moments."""
    return p.variance / (2 * q.variance) - _continuous.Normal(q.loc, q.scale, False).log_prob(p.mean) - p.entropy()


for _name in ("Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform"):
    register_kl(getattr(_continuous, _name), _continuous.Normal)(_to_normal)


@_alike(_continuous.Laplace)
def _laplace(p: Any, q: Any) -> Any:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc).abs()
    return ratio * (-gap / p.scale).exp() + gap / q.scale - ratio.log() - 1


@_alike(_continuous.Cauchy)
def _cauchy(p: Any, q: Any) -> Any:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@_alike(_continuous.Gumbel)
def _gumbel(p: Any, q: Any) -> Any:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return ((ratio + 1).lgamma() - gap).exp() + gap + np.euler_gamma * (ratio - 1) - ratio.log() - 1


@_alike(_continuous.Uniform)
def _uniform(p: Any, q: Any) -> Any:
    return (q.entropy() - p.entropy()).where((q.low <= p.low) & (p.high <= q.high), math.inf)


@_alike(_continuous.Exponential)
def _exponential(p: Any, q: Any) -> Any:
    return _of_scales(q.rate / p.rate)


@_alike(_continuous.Gamma)
@_alike(_continuous.InverseGamma)
@register_kl(_continuous.Gamma, _continuous.Exponential)
@register_kl(_continuous.Exponential, _continuous.Gamma)
def _gamma(p: Any, q: Any) -> Any:
    a, b = (getattr(each, "concentration", xp.ones_like(each.rate)) for each in (p, q))
    ratio = q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() + a * (ratio - 1) - b * ratio.log()


@_alike(_multivariate.Dirichlet)
def _dirichlet(p: Any, q: Any) -> Any:
    return (
        ((p.concentration - q.concentration) * p._mean_logarithms()).sum(-1) + q._log_normalizer() - p._log_normalizer()
    )


@_alike(_continuous.Beta)
def _beta(p: Any, q: Any) -> Any:
    pairs = (xp.stack([each.concentration1, each.concentration0], axis=-1) for each in (p, q))
    return _dirichlet(*(_multivariate.Dirichlet(pair, False) for pair in pairs))


def _check_events(p: Any, q: Any) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the event shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} differ")


@_alike(_multivariate.MultivariateNormal)
def _multivariate_normal(p: Any, q: Any) -> Any:
    _check_events(p, q)
    spread = solve_triangular(q._factor[0], p._factor[0], upper=False).square().sum((-2, -1))
    return (spread + q._squared_distance(p.loc) - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@_alike(_discrete.Bernoulli)
def _bernoulli(p: Any, q: Any) -> Any:
    chances = p.probs, 1 - p.probs
    is_possible = (q._given == "logits") | ((q.probs > 0) & (q.probs < 1)) | (p.probs == q.probs)
    return (p._log_chance(*chances) - q._log_chance(*chances)).where(is_possible, math.inf)


@_alike(_discrete.Geometric)
def _geometric(p: Any, q: Any) -> Any:
    return _bernoulli(p, q) / p.probs


@_alike(_discrete.Binomial)
def _binomial(p: Any, q: Any) -> Any:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: there is no formula for a Binomial with fewer trials than the other")
    return (p.total_count * _bernoulli(p, q)).where(p.total_count == q.total_count, math.inf)


@_alike(_discrete.Poisson)
def _poisson(p: Any, q: Any) -> Any:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) - p.rate + q.rate


@_alike(_discrete.Categorical)
@_alike(_discrete.OneHotCategorical)
def _categorical(p: Any, q: Any) -> Any:
    terms = times_log(p.probs, p.logits) - times_log(p.probs, q.logits)
    return (terms.where((q.probs > 0) | (p.probs == 0), math.inf) if q._given == "probs" else terms).sum(-1)


@_alike(_composed.Independent)
def _independent(p: Any, q: Any) -> Any:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("kl_divergence: both Independent must take the same number of axes")
    return sum_last(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@_alike(_composed.TransformedDistribution)
def _transformed(p: Any, q: Any) -> Any:
    if p.transforms != q.transforms:
        raise NotImplementedError("kl_divergence: both TransformedDistribution must have equal transforms")
    _check_events(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
