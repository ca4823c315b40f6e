"""Distributions of counts and of classes. All but ``Poisson`` take either ``probs`` or ``logits``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor import special
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._methods.sampling import source
from ndtensor.scipy._stats import discrete
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._base import Distribution, Shape
from ndtensor.torch.distributions._utils import as_floats, lazy_property, logits_to_probs, probs_to_logits, times_log
from ndtensor.torch.nn.functional import logsigmoid

Number = Tensor | float


class ByChance(Distribution):
    """It keeps whichever of ``probs`` and ``logits`` it was given, and computes the other when that is needed."""

    arg_constraints: Any = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True

    def _hold(self, probs: Number | None, logits: Number | None, **others: Number) -> Tensor:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: give either probs or logits, and not both")
        self._given = "logits" if probs is None else "probs"
        given, *rest = as_floats(logits if probs is None else probs, *others.values())  # type: ignore[arg-type]
        if not self._is_binary:
            checks.at_least_dims(type(self).__name__, given.shape, 1)
            with np.errstate(invalid="ignore", divide="ignore"):  # the constructor then names the fault
                given = given.log_softmax(-1) if probs is None else given / given.sum(-1, keepdim=True)
        vars(self).update({self._given: given}, **dict(zip(others, rest)))
        return given

    @property
    def _param(self) -> Tensor:
        found: Tensor = getattr(self, self._given)
        return found

    @lazy_property
    def probs(self) -> Tensor:
        """The chance of a success, or of each class."""
        return logits_to_probs(self.logits, self._is_binary)

    @lazy_property
    def logits(self) -> Tensor:
        """The log-odds of a success, or the logarithm of each class's chance."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def param_shape(self) -> Any:
        """The shape of ``probs``."""
        return self._param.size()

    def _log_chance(self, successes: Any, failures: Any) -> Tensor:
        """Of one order of so many successes and failures."""
        return times_log(successes, logsigmoid(self.logits)) + times_log(failures, logsigmoid(-self.logits))

    def _counts(self, value: Tensor) -> Tensor:
        value = xp.asarray(self._checked(value))
        return value if value._kind.floating else value.to(self._param.dtype)


class Bernoulli(ByChance):
    """1 with the chance ``probs``, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self, probs: Number | None = None, logits: Number | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._hold(probs, logits).shape, validate_args=validate_args)

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Any:
        return self.probs.detach().round().where(self.probs != 0.5, math.nan)

    @property
    def variance(self) -> Any:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return (self._uniform(self._extended_shape(sample_shape), self._param) < self.probs).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._counts(value)
        return self._log_chance(value, 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._param.new_tensor([0, 1]), expand)


class Binomial(ByChance):
    """The successes in ``total_count`` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **ByChance.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Number = 1,
        probs: Number | None = None,
        logits: Number | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold(probs, logits, total_count=total_count).shape, validate_args=validate_args)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Any:
        return self.total_count * self.probs

    @property
    def mode(self) -> Any:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        trials, shape = self.total_count.detach(), self._extended_shape(sample_shape)
        return source(None).binomial(trials, self.probs.detach(), shape, dtype=self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._counts(value)
        return discrete.log_choose(self.total_count, value) + self._log_chance(value, self.total_count - value)

    def entropy(self) -> Tensor:
        logarithms = self.log_prob(self.enumerate_support(False))
        return -times_log(logarithms.exp(), logarithms).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if (most := int(self.total_count.max())) != int(self.total_count.min()):
            raise NotImplementedError("Binomial: the support differs within the batch; give one total_count")
        return self._enumerated(xp.arange(most + 1, dtype=self._param.dtype, device=self._param.device), expand)


class Geometric(ByChance):
    """The failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Number | None = None, logits: Number | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._hold(probs, logits).shape, validate_args=validate_args)
        if self._validate_args and probs is not None:
            self._require("the parameter probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Any:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Any:
        return xp.zeros_like(self._param)

    @property
    def variance(self) -> Any:
        return self.mean / self.probs

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return source(None).geometric(self.probs.detach(), shape, dtype=self._param.dtype) - 1

    @np.errstate(divide="ignore")
    def log_prob(self, value: Tensor) -> Tensor:
        value = self._counts(value)
        if self._given == "logits":
            return self._log_chance(value.new_ones(()), value)
        return discrete.geom(self.probs).logpdf(value + 1)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs) / self.probs


class NegativeBinomial(ByChance):
    """The successes before ``total_count`` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Number,
        probs: Number | None = None,
        logits: Number | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold(probs, logits, total_count=total_count).shape, validate_args=validate_args)

    @property
    def mean(self) -> Any:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Any:
        return ((self.total_count - 1) * self.logits.exp()).floor().clip(min=0)

    @property
    def variance(self) -> Any:
        return self.mean / (-self.logits).sigmoid()

    @xp.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        rates = source(None).gamma(self.total_count, self.logits.exp(), self._extended_shape(sample_shape))
        return source(None).poisson(rates, dtype=self._param.dtype)

    @np.errstate(divide="ignore", invalid="ignore")
    def log_prob(self, value: Tensor) -> Tensor:
        value, failures = self._counts(value), self.total_count
        orders = -(failures + value).log() - special.betaln(failures, value + 1)
        return orders.where(value != 0, 0.0) + self._log_chance(value, failures)


class Poisson(Distribution):
    """The Poisson distribution of mean ``rate``."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Number, validate_args: bool | None = None) -> None:
        (self.rate,) = as_floats(rate)
        super().__init__(self.rate.shape, validate_args=validate_args)

    @property
    def mean(self) -> Any:
        return self.rate

    @property
    def mode(self) -> Any:
        return self.rate.floor()

    @property
    def variance(self) -> Any:
        return self.rate

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return source(None).poisson(self.rate.detach(), self._extended_shape(sample_shape), dtype=self.rate.dtype)

    @np.errstate(divide="ignore")
    def log_prob(self, value: Tensor) -> Tensor:
        return discrete.poisson(self.rate).logpdf(as_floats(self._checked(value), self.rate)[0])


class OfClasses(ByChance):
    """The classes lie along the last axis of ``probs`` or ``logits``, which need not be normalized."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False

    @property
    def _num_events(self) -> int:
        return self._param.shape[-1]

    def _classes(self) -> Tensor:
        return xp.arange(self._num_events, device=self._param.device)

    def _drawn_classes(self, sample_shape: Shape) -> Tensor:
        totals = self.probs.detach().double().cumsum(-1)
        draws = self._uniform((*sample_shape, *self._batch_shape, 1), totals)
        return (totals < draws * totals[..., -1:]).sum(-1)

    def _one_hot(self, classes: Tensor) -> Tensor:
        return (classes[..., None] == self._classes()).to(self._param.dtype)

    def _log_chances_of(self, classes: Tensor) -> Tensor:
        shape = checks.broadcast(type(self).__name__, classes.shape, self._batch_shape)
        picked: Tensor = self.logits.expand(*shape, self._num_events).gather(-1, classes.expand(shape)[..., None])
        return picked[..., 0]

    def _class_entropy(self) -> Tensor:
        return -times_log(self.probs, self.logits).sum(-1)


class Categorical(OfClasses):
    """The number of a class."""

    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(self._hold(probs, logits).shape[:-1], validate_args=validate_args)

    @property
    def support(self) -> Any:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Any:
        """NaN, since classes have no order."""
        return self._param.new_full(self._batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Any:
        return self._param.argmax(-1)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._drawn_classes(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chances_of(self._checked(value).long())

    def entropy(self) -> Tensor:
        return self._class_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._classes(), expand)


class OneHotCategorical(OfClasses):
    """A vector that is 1 at a class, and otherwise 0."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        shape = self._hold(probs, logits).shape
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Any:
        return self.probs

    @property
    def mode(self) -> Any:
        return self._one_hot(self._param.argmax(-1))

    @property
    def variance(self) -> Any:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self._one_hot(self._drawn_classes(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chances_of(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._class_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._one_hot(self._classes()), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """``OneHotCategorical``, whose ``rsample`` has the gradient of ``probs``."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OfClasses):
    """How often each class comes up in ``total_count`` trials. ``log_prob`` takes up to so many."""

    support = constraints.independent(constraints.nonnegative, 1)

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.total_count, shape = (
            checks.count("Multinomial", "total_count", total_count),
            self._hold(probs, logits).shape,
        )
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Any:
        return self.total_count * self.probs

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        shape = (*sample_shape, *self._batch_shape)
        return source(None).multinomial(self.total_count, self.probs, shape, dtype=self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._counts(value)
        if self._validate_args:
            self._require("the sum of the value", value.sum(-1), constraints.interval(0, self.total_count))
        return (value.sum(-1) + 1).lgamma() + (times_log(value, self.logits) - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._class_entropy() - math.lgamma(self.total_count + 1) + factorials
