"""The sets that parameters and values must lie in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.decompositions import eigvalsh

__all__ = [
    "Constraint", "boolean", "dependent", "greater_than", "greater_than_eq", "half_open_interval", "independent",
    "integer_interval", "interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular", "nonnegative",
    "nonnegative_integer", "one_hot", "positive", "positive_definite", "positive_integer", "real", "real_vector",
    "simplex", "unit_interval",
]  # fmt: skip


class Constraint:
    """A set of values. The last ``event_dim`` axes of a tensor make up one value."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Tensor) -> Tensor:
        """Whether each value is in the set."""
        raise NotImplementedError(f"{type(self).__name__} must define check()")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class _Named(Constraint):
    """A set without parameters, which is an attribute of the public module."""

    def __init__(self, name: str, test: Callable[[Tensor], Tensor], event_dim: int = 0, discrete: bool = False) -> None:
        self._name, self._test, self.event_dim, self.is_discrete = name, test, event_dim, discrete
        self.__module__ = "ndtensor.torch.distributions.constraints"

    def check(self, value: Tensor) -> Tensor:
        return self._test(value)

    def __repr__(self) -> str:
        return self._name

    def __reduce__(self) -> str:
        return self._name


class greater_than(Constraint):
    """The numbers above a bound."""

    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class greater_than_eq(greater_than):
    """The numbers from a bound up."""

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class less_than(Constraint):
    """The numbers below a bound."""

    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class interval(Constraint):
    """The numbers between two bounds, with both."""

    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class half_open_interval(interval):
    """The numbers between two bounds, without the upper one."""

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


def _is_whole(x: Tensor) -> Tensor:
    return x.isfinite() & (x == x.floor()) if x._kind.floating else x == x


class integer_interval(interval):
    """The whole numbers between two bounds, with both."""

    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _is_whole(value) & super().check(value)


class independent(Constraint):
    """The values of which every part along some more axes is in another set."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        inside, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return inside.all(tuple(range(-count, 0))) if count else inside

    def __repr__(self) -> str:
        return f"independent({self.base_constraint}, {self.reinterpreted_batch_ndims})"


def over_axes(constraint: Constraint, axes: int) -> Constraint:
    """The same set, with at least so many axes to a value."""
    more = axes - constraint.event_dim
    return independent(constraint, more) if more > 0 else constraint


def _undecided(value: Tensor) -> Tensor:
    raise ValueError("check: this constraint depends on other parameters")


def is_dependent(constraint: Constraint) -> bool:
    """Whether the set depends on other parameters, and so cannot be checked."""
    return constraint is dependent


def _is_on_simplex(x: Tensor) -> Tensor:
    rounding = 4 * np.finfo(np.float32).eps * x.shape[-1] ** 0.5 if x.dtype.itemsize > 2 else 0.01
    return (x >= 0).all(-1) & ((x.sum(-1) - 1).abs() < max(rounding, 1e-6))


def _is_lower(x: Tensor) -> Tensor:
    return (x.tril() == x).all((-2, -1))


def _is_positive_definite(x: Tensor) -> Tensor:
    is_symmetric = x.isclose(x.mT, atol=1e-6).all((-2, -1))
    return is_symmetric & (eigvalsh(x.detach().double().where(is_symmetric[..., None, None], 0.0)) > 0).all(-1)


dependent = _Named("dependent", _undecided)
real = _Named("real", lambda x: x == x)
real_vector = independent(real, 1)
positive, nonnegative, unit_interval = greater_than(0.0), greater_than_eq(0.0), interval(0.0, 1.0)
boolean = _Named("boolean", lambda x: (x == 0) | (x == 1), discrete=True)
nonnegative_integer = _Named("nonnegative_integer", lambda x: _is_whole(x) & (x >= 0), discrete=True)
positive_integer = _Named("positive_integer", lambda x: _is_whole(x) & (x > 0), discrete=True)
one_hot = _Named("one_hot", lambda x: boolean.check(x).all(-1) & (x.sum(-1) == 1), 1, discrete=True)
simplex = _Named("simplex", _is_on_simplex, 1)
lower_triangular = _Named("lower_triangular", _is_lower, 2)
lower_cholesky = _Named("lower_cholesky", lambda x: _is_lower(x) & (x.diagonal(0, -2, -1) > 0).all(-1), 2)
positive_definite = _Named("positive_definite", _is_positive_definite, 2)
