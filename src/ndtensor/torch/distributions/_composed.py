"""Distributions that are made of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._base import Distribution, Shape
from ndtensor.torch.distributions._constraints import over_axes
from ndtensor.torch.distributions._discrete import Categorical
from ndtensor.torch.distributions._utils import sum_last
from ndtensor.torch.distributions.transforms import ComposeTransform, Transform


class Independent(Distribution):
    """Another distribution, with the last axes of its batch as part of each value."""

    arg_constraints: Any = {}

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if checks.count("Independent", "reinterpreted_batch_ndims", count) > len(batch):
            raise ValueError(f"Independent: cannot take {count} axes from the batch shape {tuple(batch)}")
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        self.has_rsample, kept = base_distribution.has_rsample, len(batch) - count
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @property
    def support(self) -> Any:
        return constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Any:
        return self.base_dist.mean

    @property
    def mode(self) -> Any:
        return self.base_dist.mode

    @property
    def variance(self) -> Any:
        return self.base_dist.variance

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return sum_last(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return sum_last(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def __repr__(self) -> str:
        return f"Independent({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The values of another distribution, after one transform or several in turn."""

    arg_constraints: Any = {}

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(each, Transform) for each in self.transforms):
            raise ValueError("TransformedDistribution: transforms must be a Transform or a list of them")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape = whole.forward_shape(base.batch_shape + base.event_shape)
        if (before := whole.inverse_shape(shape)) != base.batch_shape + base.event_shape:  # parameters broadcast it
            base = base.expand(before[: len(before) - len(base.event_shape)])
        if (more := whole.domain.event_dim - len(base.event_shape)) > 0:
            base = Independent(base, more)
        self.base_dist, self.has_rsample = base, base.has_rsample
        kept = len(base.batch_shape)
        super().__init__(shape[:kept], shape[kept:], validate_args)

    @property
    def support(self) -> Any:
        found = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return over_axes(found, len(self._event_shape))

    @xp.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, axes, stretch = self._checked(value), len(self._event_shape), 0.0
        for each in reversed(self.transforms):
            x, axes = each.inv(y), axes - each.codomain.event_dim
            stretch = stretch + sum_last(each.log_abs_det_jacobian(x, y), axes)  # type: ignore[assignment]
            y, axes = x, axes + each.domain.event_dim
        return self.base_dist.log_prob(y) - stretch

    def _oriented(self, chance: Tensor) -> Tensor:
        """A falling transform swaps the tails."""
        sign = ComposeTransform(self.transforms).sign
        return (
            xp.where(sign > 0, chance, 1 - chance) if isinstance(sign, Tensor) else chance if sign > 0 else 1 - chance
        )

    def cdf(self, value: Tensor) -> Tensor:
        return self._oriented(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._oriented(value)))


class MixtureSameFamily(Distribution):
    """A value of one of the distributions along the last axis of a batch, which a ``Categorical`` picks."""

    arg_constraints: Any = {}

    def __init__(
        self, mixture_distribution: Categorical, component_distribution: Distribution, validate_args: bool | None = None
    ) -> None:
        name, weights, parts = "MixtureSameFamily", mixture_distribution, component_distribution
        if not (isinstance(weights, Categorical) and isinstance(parts, Distribution)):
            raise ValueError(f"{name}: needs a Categorical and a Distribution")
        if weights.param_shape[-1:] != parts.batch_shape[-1:]:
            raise ValueError(
                f"{name}: {weights.param_shape[-1]} weights do not fit components of batch shape {parts.batch_shape}"
            )
        batch = checks.broadcast(name, weights.batch_shape, parts.batch_shape[:-1])
        self.mixture_distribution = weights.expand(batch)
        self.component_distribution = parts.expand((*batch, parts.batch_shape[-1]))
        super().__init__(batch, parts.event_shape, validate_args)

    def _beside_components(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-1 - len(self._event_shape))

    def _average(self, x: Tensor) -> Tensor:
        axes = len(self._event_shape)
        weights: Tensor = self.mixture_distribution.probs[..., *[None] * axes]
        return (weights * x).sum(-1 - axes)

    @property
    def support(self) -> Any:
        return self.component_distribution.support

    @property
    def mean(self) -> Any:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Any:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self._beside_components(self.mean)).square())

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        axes, values = len(self._event_shape), self.component_distribution.sample(sample_shape)
        chosen = self.mixture_distribution.sample(sample_shape)[..., *[None] * (axes + 1)]
        return values.take_along_dim(chosen, -1 - axes).squeeze(-1 - axes)

    def log_prob(self, x: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._beside_components(x))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, x: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(self._beside_components(x)))
