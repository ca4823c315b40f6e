"""Distributions of one real number. Each is a family of ``ndtensor.scipy.stats``, moved and scaled."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor import special
from ndtensor._core.tensor import Tensor
from ndtensor._methods.sampling import draw_normal
from ndtensor.scipy._stats import continuous, extremes, gammas
from ndtensor.scipy._stats.families import Family
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._base import Distribution, Shape
from ndtensor.torch.distributions._utils import as_floats

Number = Tensor | float
_REAL, _POSITIVE = constraints.real, constraints.positive
_quietly = np.errstate(divide="ignore", invalid="ignore")
_LOG_TWO_PI_E = math.log(2 * math.pi) + 1


def _moved(x: Any, loc: Any, scale: Any) -> Tensor:
    x = x if scale is None else x * scale
    return x if loc is None else x + loc


class _Continuous(Distribution):
    """A draw is a quantile of a uniform one, so its derivatives are those of ``icdf``, to any order."""

    has_rsample = True
    arg_constraints: Any
    support: Any = _REAL
    loc: Tensor
    scale: Tensor

    def __init__(self, validate_args: bool | None, *parameters: Number) -> None:
        found = as_floats(*parameters)
        vars(self).update(zip(self.arg_constraints, found))
        super().__init__(found[0].shape, validate_args=validate_args)

    def _form(self) -> tuple[Family, Any, Any]:
        """The family, the location and the scale. ``None`` stands for 0 and for 1."""
        raise NotImplementedError

    def _like(self) -> Tensor:
        found: Tensor = getattr(self, next(iter(self.arg_constraints)))
        return found

    def _filled(self, value: Any) -> Tensor:
        return value.expand(self._batch_shape) if isinstance(value, Tensor) else xp.full_like(self._like(), value)

    def _standardized(self, value: Tensor) -> tuple[Family, Tensor, Any]:
        (family, loc, scale), x = self._form(), self._checked(value)
        x = x if isinstance(x, Tensor) and x._kind.floating else xp.asarray(x, dtype=self._like().dtype)
        x = x if loc is None else x - loc
        return family, x if scale is None else x / scale, scale

    @_quietly
    def log_prob(self, value: Tensor) -> Tensor:
        family, x, scale = self._standardized(value)
        out = family.logpdf(x) if scale is None else family.logpdf(x) - scale.log()
        low, high = family.support()
        return out if low == -math.inf else out.where(~((x < low) | (x > high)), -math.inf)

    @_quietly
    def cdf(self, value: Tensor) -> Tensor:
        family, x, _ = self._standardized(value)
        low, high = family.support()
        return family.cdf(x if low == -math.inf else x.clip(low, high))

    @_quietly
    def icdf(self, value: Tensor) -> Tensor:
        family, loc, scale = self._form()
        return _moved(family.ppf(value), loc, scale)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        like = self._like()
        out = self.icdf(self._uniform(self._extended_shape(sample_shape), like))
        return self._inside(out.to(like.dtype))

    def _inside(self, x: Tensor) -> Tensor:
        """A draw that has been rounded to an end of the support has no finite density."""
        limits = xp.finfo(x)
        return x.clip(limits.smallest_normal, limits.max) if isinstance(self.support, constraints.greater_than) else x

    @property
    @_quietly
    def mean(self) -> Any:
        family, loc, scale = self._form()
        return self._filled(_moved(family.moments()[0], loc, scale))

    @property
    @_quietly
    def variance(self) -> Any:
        family, _, scale = self._form()
        return self._filled(family.moments()[1] * (1 if scale is None else scale.square()))


class _LocationScale(_Continuous):
    arg_constraints = {"loc": _REAL, "scale": _POSITIVE}
    _family: Family
    _standard_entropy: float

    def __init__(self, loc: Number, scale: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc, scale)

    def _form(self) -> tuple[Family, Any, Any]:
        return self._family, self.loc, self.scale

    @property
    def mode(self) -> Any:
        return self.loc

    def entropy(self) -> Tensor:
        return self.scale.log() + self._standard_entropy


class Normal(_LocationScale):
    """The normal distribution of mean ``loc`` and standard deviation ``scale``."""

    _family, _standard_entropy = continuous.norm(), _LOG_TWO_PI_E / 2

    @property
    def mean(self) -> Any:
        return self.loc

    @property
    def stddev(self) -> Any:
        return self.scale

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = draw_normal(None, self._extended_shape(sample_shape), self.loc.dtype, self.loc.device)
        return _moved(noise, self.loc, self.scale)


class Laplace(_LocationScale):
    """The double exponential distribution."""

    _family, _standard_entropy = continuous.laplace(), 1 + math.log(2)


class Cauchy(_LocationScale):
    """The Cauchy distribution."""

    _family, _standard_entropy = continuous.cauchy(), math.log(4 * math.pi)

    @property
    def variance(self) -> Any:
        return self._filled(math.inf)


class Gumbel(_LocationScale):
    """The Gumbel distribution of maxima."""

    _family, _standard_entropy = extremes.gumbel_r(), 1 + np.euler_gamma


class LogNormal(_LocationScale):
    """The exponential of a ``Normal(loc, scale)``."""

    support = _POSITIVE

    def _form(self) -> tuple[Family, Any, Any]:
        return continuous.lognorm(self.scale), None, self.loc.exp()

    def log_prob(self, value: Tensor) -> Tensor:
        logarithm = self._checked(value).log()  # exp(loc) may overflow
        return Normal(self.loc, self.scale, False).log_prob(logarithm) - logarithm

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._inside(Normal(self.loc, self.scale, False).rsample(sample_shape).exp())

    @property
    def mode(self) -> Any:
        return (self.loc - self.scale.square()).exp()

    def entropy(self) -> Tensor:
        return self.loc + self.scale.log() + _LOG_TWO_PI_E / 2


class _Half(_Continuous):
    arg_constraints = {"scale": _POSITIVE}
    support = constraints.nonnegative
    _family: Family
    _standard_entropy: float

    def __init__(self, scale: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale)

    def _form(self) -> tuple[Family, Any, Any]:
        return self._family, None, self.scale

    @property
    def mode(self) -> Any:
        return self._filled(0)

    def entropy(self) -> Tensor:
        return self._form()[2].log() + self._standard_entropy


class HalfNormal(_Half):
    """The absolute value of a ``Normal(0, scale)``."""

    _family, _standard_entropy = continuous.halfnorm(), _LOG_TWO_PI_E / 2 - math.log(2)


class HalfCauchy(_Half):
    """The absolute value of a ``Cauchy(0, scale)``."""

    _family, _standard_entropy = continuous.halfcauchy(), math.log(2 * math.pi)


class Exponential(_Half):
    """The exponential distribution of mean ``1 / rate``."""

    arg_constraints = {"rate": _POSITIVE}
    rate: Tensor
    _standard_entropy = 1.0

    def __init__(self, rate: Number, validate_args: bool | None = None) -> None:
        super().__init__(rate, validate_args)

    def _form(self) -> tuple[Family, Any, Any]:
        return extremes.expon(), None, 1 / self.rate


class Uniform(_Continuous):
    """Uniform from ``low`` up to but not including ``high``."""

    arg_constraints = {"low": constraints.dependent, "high": constraints.dependent}
    low: Tensor
    high: Tensor

    def __init__(self, low: Number, high: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, low, high)
        if self._validate_args:
            self._require("the parameter low, which must be below high,", self.low, constraints.less_than(self.high))

    @property
    def support(self) -> Any:
        return constraints.interval(self.low, self.high)

    def _form(self) -> tuple[Family, Any, Any]:
        return continuous.uniform(), self.low, self.high - self.low

    def _inside(self, x: Tensor) -> Tensor:
        return x.where(x < self.high, self.low)

    def log_prob(self, value: Tensor) -> Tensor:
        return super().log_prob(value).where(value != self.high, -math.inf)

    @property
    def mode(self) -> Any:
        return self._filled(math.nan)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Gamma(_Continuous):
    """The gamma distribution of shape ``concentration`` and scale ``1 / rate``."""

    arg_constraints = {"concentration": _POSITIVE, "rate": _POSITIVE}
    support = constraints.nonnegative
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Number, rate: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration, rate)

    def _form(self) -> tuple[Family, Any, Any]:
        return gammas.gamma(self.concentration), None, 1 / self.rate

    @property
    def mode(self) -> Any:
        return (self.concentration - 1).clip(min=0) / self.rate

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() - (a - 1) * a.digamma() - self.rate.log()


class Chi2(Gamma):
    """Chi-squared with ``df`` degrees of freedom."""

    def __init__(self, df: Number, validate_args: bool | None = None) -> None:
        super().__init__(as_floats(df)[0] / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


class InverseGamma(_Continuous):
    """The reciprocal of a ``Gamma(concentration, rate)``."""

    arg_constraints = Gamma.arg_constraints
    support = _POSITIVE
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Number, rate: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration, rate)

    def _form(self) -> tuple[Family, Any, Any]:
        return gammas.invgamma(self.concentration), None, self.rate

    @property
    def mode(self) -> Any:
        return self.rate / (self.concentration + 1)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + a.lgamma() - (a + 1) * a.digamma() + self.rate.log()


class Beta(_Continuous):
    """The beta distribution, whose mean is ``concentration1`` over the sum of both."""

    arg_constraints = {"concentration1": _POSITIVE, "concentration0": _POSITIVE}
    support = constraints.unit_interval
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Number, concentration0: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration1, concentration0)

    def _form(self) -> tuple[Family, Any, Any]:
        return gammas.beta(self.concentration1, self.concentration0), None, None

    def _inside(self, x: Tensor) -> Tensor:
        return x.clip(xp.finfo(x).smallest_normal, 1 - xp.finfo(x).eps / 2)

    @property
    @_quietly
    def mode(self) -> Any:
        a, b = self.concentration1, self.concentration0
        above = (a - 1).clip(min=0)
        return (above / (above + (b - 1).clip(min=0))).where((a >= 1) | (b >= 1), (a >= b).to(a.dtype))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return special.betaln(a, b) - (a - 1) * a.digamma() - (b - 1) * b.digamma() + (a + b - 2) * (a + b).digamma()


class StudentT(_Continuous):
    """Student's t with ``df`` degrees of freedom."""

    arg_constraints = {"df": _POSITIVE, "loc": _REAL, "scale": _POSITIVE}
    df: Tensor

    def __init__(self, df: Number, loc: Number = 0.0, scale: Number = 1.0, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, df, loc, scale)

    def _form(self) -> tuple[Family, Any, Any]:
        return continuous.t(self.df), self.loc, self.scale

    @property
    def mean(self) -> Any:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def mode(self) -> Any:
        return self.loc

    def entropy(self) -> Tensor:
        half = self.df / 2
        spread = (half + 0.5) * ((half + 0.5).digamma() - half.digamma())
        return spread + special.betaln(half, 0.5) + self.df.log() / 2 + self.scale.log()


class Weibull(_Continuous):
    """The Weibull distribution of shape ``concentration``."""

    arg_constraints = {"scale": _POSITIVE, "concentration": _POSITIVE}
    support = _POSITIVE
    concentration: Tensor

    def __init__(self, scale: Number, concentration: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale, concentration)

    def _form(self) -> tuple[Family, Any, Any]:
        return extremes.weibull_min(self.concentration), None, self.scale

    @property
    def mode(self) -> Any:
        return self.scale * (1 - 1 / self.concentration).clip(min=0) ** (1 / self.concentration)

    def entropy(self) -> Tensor:
        return np.euler_gamma * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1


class Pareto(_Continuous):
    """The Pareto distribution of shape ``alpha``, from ``scale`` up."""

    arg_constraints = {"scale": _POSITIVE, "alpha": _POSITIVE}
    alpha: Tensor

    def __init__(self, scale: Number, alpha: Number, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale, alpha)

    @property
    def support(self) -> Any:
        return constraints.greater_than_eq(self.scale)

    def _form(self) -> tuple[Family, Any, Any]:
        return extremes.pareto(self.alpha), None, self.scale

    @property
    def mode(self) -> Any:
        return self.scale

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha
