"""The Concrete distributions, which are continuous stand-ins for discrete ones."""

from __future__ import annotations

import math

import ndtensor as xp
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._stats import continuous, extremes
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._base import Shape
from ndtensor.torch.distributions._discrete import ByChance, Number, OfClasses


class RelaxedBernoulli(ByChance):
    """A number between 0 and 1, which becomes a ``Bernoulli`` as the temperature falls."""

    support = constraints.unit_interval
    has_rsample = True
    temperature: Tensor

    def __init__(
        self,
        temperature: Number,
        probs: Number | None = None,
        logits: Number | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(self._hold(probs, logits, temperature=temperature).shape, validate_args=validate_args)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self._uniform(self._extended_shape(sample_shape), self._param).logit().to(self._param.dtype)
        limits = xp.finfo(noise)
        out: Tensor = ((self.logits + noise) / self.temperature).sigmoid()
        return out.clip(limits.smallest_normal, 1 - limits.eps)

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value).logit() * self.temperature - self.logits
        return continuous.logistic().logpdf(noise) + self.temperature.log() - value.log() - (-value).log1p()


class RelaxedOneHotCategorical(OfClasses):
    """A point on the simplex, which becomes a ``OneHotCategorical`` as the temperature falls."""

    support = constraints.simplex
    has_rsample = True

    def __init__(
        self,
        temperature: Number,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = self._hold(probs, logits)
        self.temperature = xp.asarray(temperature, dtype=given.dtype, device=given.device)
        if self.temperature.size != 1:
            raise ValueError(f"RelaxedOneHotCategorical: needs one temperature, got shape {self.temperature.shape}")
        super().__init__(given.shape[:-1], given.shape[-1:], validate_args)

    def _temperature(self) -> Tensor:
        return self.temperature.flatten()[0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = extremes.gumbel_r().ppf(self._uniform(self._extended_shape(sample_shape), self._param))
        out: Tensor = ((self.logits + noise.to(self._param.dtype)) / self._temperature()).softmax(-1)
        return out.clip(min=xp.finfo(out).smallest_normal)

    def log_prob(self, value: Tensor) -> Tensor:
        logarithms, count, temperature = self._checked(value).log(), self._event_shape[0], self._temperature()
        scores: Tensor = (self.logits - logarithms * temperature).log_softmax(-1)
        return (scores - logarithms).sum(-1) + (count - 1) * temperature.log() + math.lgamma(count)
