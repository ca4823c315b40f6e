"""Probability distributions, with draws and densities that have gradients."""

# ruff: noqa: F403
from ndtensor.torch._offer import offer_in_parts as _offer_in_parts
from ndtensor.torch.distributions import constraints, kl, transforms, utils
from ndtensor.torch.distributions._base import Distribution
from ndtensor.torch.distributions._composed import Independent, MixtureSameFamily, TransformedDistribution
from ndtensor.torch.distributions._continuous import (
    Beta,
    Cauchy,
    Chi2,
    Exponential,
    Gamma,
    Gumbel,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    Pareto,
    StudentT,
    Uniform,
    Weibull,
)  # fmt: skip
from ndtensor.torch.distributions._discrete import (
    Bernoulli,
    Binomial,
    Categorical,
    Geometric,
    Multinomial,
    NegativeBinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
    Poisson,
)  # fmt: skip
from ndtensor.torch.distributions._multivariate import Dirichlet, MultivariateNormal
from ndtensor.torch.distributions._registry import biject_to, transform_to
from ndtensor.torch.distributions._relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from ndtensor.torch.distributions.kl import kl_divergence, register_kl
from ndtensor.torch.distributions.transforms import *

_PARTS: dict[str, list[type]] = {
    "bernoulli": [Bernoulli],
    "beta": [Beta],
    "binomial": [Binomial],
    "categorical": [Categorical],
    "cauchy": [Cauchy],
    "chi2": [Chi2],
    "dirichlet": [Dirichlet],
    "distribution": [Distribution],
    "exponential": [Exponential],
    "gamma": [Gamma],
    "geometric": [Geometric],
    "gumbel": [Gumbel],
    "half_cauchy": [HalfCauchy],
    "half_normal": [HalfNormal],
    "independent": [Independent],
    "inverse_gamma": [InverseGamma],
    "laplace": [Laplace],
    "log_normal": [LogNormal],
    "mixture_same_family": [MixtureSameFamily],
    "multinomial": [Multinomial],
    "multivariate_normal": [MultivariateNormal],
    "negative_binomial": [NegativeBinomial],
    "normal": [Normal],
    "one_hot_categorical": [OneHotCategorical, OneHotCategoricalStraightThrough],
    "pareto": [Pareto],
    "poisson": [Poisson],
    "relaxed_bernoulli": [RelaxedBernoulli],
    "relaxed_categorical": [RelaxedOneHotCategorical],
    "studentT": [StudentT],
    "transformed_distribution": [TransformedDistribution],
    "uniform": [Uniform],
    "weibull": [Weibull],
}

__all__ = ["biject_to", "constraints", "kl", "kl_divergence", "register_kl", "transform_to", "transforms", "utils"]
__all__ += transforms.__all__
__all__ += [cls.__name__ for classes in _PARTS.values() for cls in classes]

_offer_in_parts(globals(), _PARTS)
