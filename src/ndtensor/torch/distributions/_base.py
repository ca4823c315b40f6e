"""The base class of distributions."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Sequence
from typing import Any, Self

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.size import Size
from ndtensor._core.tensor import Tensor
from ndtensor._methods.sampling import source
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._utils import lazy_property

Shape = Sequence[int]


class Distribution:
    """A batch of distributions, each of whose values has the shape ``event_shape``.

    A subclass sets its parameters, lists them in ``arg_constraints``, and calls this constructor to check them.
    """

    has_rsample = False
    has_enumerate_support = False
    _validate_args = True

    def __init__(self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if not self._validate_args:
            return
        if (parameters := self._parameters()) is None:
            name = type(self).__name__
            warnings.warn(f"{name}: defines no arg_constraints; set it, or pass validate_args=False", stacklevel=2)
        for name, (value, constraint) in (parameters or {}).items():
            if not constraints.is_dependent(constraint):
                self._require(f"the parameter {name}", value, constraint)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Say whether parameters and values are checked. That reads them, and so makes a GPU wait."""
        checks.booleans("set_default_validate_args", value=value)
        Distribution._validate_args = value

    def _parameters(self) -> dict[str, tuple[Any, constraints.Constraint]] | None:
        """Those that have been given or computed so far."""
        try:
            listed = self.arg_constraints
        except NotImplementedError:
            return None
        return {
            name: (getattr(self, name), constraint)
            for name, constraint in listed.items()
            if name in vars(self) or not isinstance(inspect.getattr_static(type(self), name, None), lazy_property)
        }

    def _require(self, what: str, value: Any, constraint: constraints.Constraint) -> None:
        shown = (
            type(constraint).__name__ if any(isinstance(x, Tensor) for x in vars(constraint).values()) else constraint
        )
        message = f"{type(self).__name__}: {what} has invalid values, which do not satisfy the constraint {shown}"
        raise_if(~constraint.check(xp.asarray(value).detach()), ValueError, message)

    def _validate_sample(self, value: Tensor) -> None:
        name, event = type(self).__name__, self._event_shape
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: the value must be a tensor, got a {type(value).__name__}; use torch.tensor")
        if value.shape[max(value.ndim - len(event), 0) :] != event:
            raise ValueError(f"{name}: a value of shape {value.shape} does not end in the event shape {tuple(event)}")
        checks.broadcast(name, value.shape, (*self._batch_shape, *event))
        try:
            support = self.support
        except NotImplementedError:
            return
        self._require("the value is outside the support: it", value, support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self._batch_shape, *self._event_shape))

    def _uniform(self, shape: Shape, like: Tensor) -> Tensor:
        """Draws in float64 that are neither 0 nor 1."""
        return source(None).random(shape, dtype=xp.float64, device=like.device).clip(min=2.0**-54)

    def _lacks(self, what: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no {what}")

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """The set that each parameter must lie in."""
        return self._lacks("arg_constraints")

    @property
    def support(self) -> Any:
        """The set of possible values."""
        return self._lacks("support")

    @property
    def batch_shape(self) -> Size:
        """The shape of the batch of distributions."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one value."""
        return self._event_shape

    @property
    def mean(self) -> Any:
        """The expected value."""
        return self._lacks("mean")

    @property
    def mode(self) -> Any:
        """The most likely value."""
        return self._lacks("mode")

    @property
    def variance(self) -> Any:
        """The variance of each element."""
        return self._lacks("variance")

    @property
    def stddev(self) -> Any:
        """The square root of the variance."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws of the shape ``sample_shape + batch_shape + event_shape``, outside the graph."""
        with xp.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws through which gradients reach the parameters."""
        return self._lacks("rsample; use sample, and differentiate log_prob")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or the mass."""
        return self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of this value or less."""
        return self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of ``cdf``."""
        return self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All possible values, along a new first axis. Without ``expand``, the batch axes have length 1."""
        return self._lacks("finite support")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.reshape(-1, *[1] * len(self._batch_shape), *self._event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def entropy(self) -> Tensor:
        """The entropy in nats."""
        return self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """The exponential of the entropy."""
        return self.entropy().exp()

    def expand(self, batch_shape: Shape) -> Self:
        """The same distributions in a larger batch, on views of the parameters."""
        old, out = self._batch_shape, copy.copy(self)
        checks.fits("expand", old, shape := Size(batch_shape))
        out._batch_shape = shape
        for name, held in vars(self).items():
            if isinstance(held, Tensor) and held.shape[: len(old)] == old:
                vars(out)[name] = held.expand(*shape, *held.shape[len(old) :]) if shape else held
            elif isinstance(held, Distribution) and held.batch_shape[: len(old)] == old:
                vars(out)[name] = held.expand((*shape, *held.batch_shape[len(old) :]))
        return out

    def __repr__(self) -> str:
        shown = {name: x for name, (x, _) in (self._parameters() or {}).items()}
        parts = [
            f"{name}: {x.item() if x.size == 1 else x.size()}" for name, x in shown.items() if isinstance(x, Tensor)
        ]
        return f"{type(self).__name__}({', '.join(parts)})"
