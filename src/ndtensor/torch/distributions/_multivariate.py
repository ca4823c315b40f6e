"""Distributions of real vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.autocast import in_float32
from ndtensor._core.tensor import Tensor
from ndtensor._methods.sampling import draw_normal
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor.scipy._stats import gammas
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._base import Distribution, Shape
from ndtensor.torch.distributions._utils import as_floats, lazy_property

_LOG_TWO_PI = math.log(2 * math.pi)


class Dirichlet(Distribution):
    """Points on the simplex, whose mean is in proportion to ``concentration``."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        (self.concentration,) = as_floats(concentration)
        checks.at_least_dims("Dirichlet", shape := self.concentration.shape, 1)
        super().__init__(shape[:-1], shape[-1:], validate_args)

    @property
    def mean(self) -> Any:
        return self.concentration / self.concentration.sum(-1, keepdim=True)

    @property
    @np.errstate(invalid="ignore")
    def mode(self) -> Any:
        a, above = self.concentration, (self.concentration - 1).clip(min=0)
        corner = xp.arange(a.shape[-1], device=a.device) == a.argmax(-1, keepdim=True)
        return (above / above.sum(-1, keepdim=True)).where((a >= 1).any(-1, keepdim=True), corner.to(a.dtype))

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.mean) / (self.concentration.sum(-1, keepdim=True) + 1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """By the logarithms of gamma draws, since those of a small shape underflow."""
        a, limits = self.concentration.double(), xp.finfo(self.concentration)
        first, second = self._uniform((2, *self._extended_shape(sample_shape)), a)
        logarithms = gammas.gamma(a + 1).ppf(first).log() + second.log() / a
        return logarithms.softmax(-1).to(self.concentration.dtype).clip(min=limits.smallest_normal)

    @np.errstate(divide="ignore")
    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_normalizer()

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_logarithms(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, keepdim=True).digamma()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_logarithms()).sum(-1)


class MultivariateNormal(Distribution):
    """Normal vectors, given their covariance, its inverse, or its lower Cholesky factor."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        offered = dict(zip(list(self.arg_constraints)[1:], (covariance_matrix, precision_matrix, scale_tril)))
        if len(given := [(name, x) for name, x in offered.items() if x is not None]) != 1:
            raise ValueError(f"MultivariateNormal: give exactly one of {', '.join(offered)}")
        ((name, matrix),), (loc,) = given, as_floats(loc)
        if not loc.ndim or matrix.shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                f"MultivariateNormal: {name} of shape {matrix.shape} does not fit loc of shape {loc.shape}"
            )
        batch = checks.broadcast("MultivariateNormal", loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, loc.shape[-1])
        vars(self)[name] = matrix.expand(*batch, *matrix.shape[-2:])
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._factor = (_lower_factor(name, as_floats(matrix)[0]),)  # in a tuple, so that `expand` leaves it unbatched

    def _batched(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self._batch_shape, *matrix.shape[-2:])

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance."""
        return self._batched(self._factor[0])

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self._batched(xp.matmul(self._factor[0], self._factor[0].mT))

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        return self._batched(self._factor[0].cholesky_inverse())

    @property
    def mean(self) -> Any:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Any:
        return self._factor[0].square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = draw_normal(None, self._extended_shape(sample_shape), self.loc.dtype, self.loc.device)
        return self.loc + xp.matmul(noise[..., None, :], self._factor[0].mT)[..., 0, :]

    def _squared_distance(self, x: Tensor) -> Tensor:
        """From the mean, in standard deviations. One factor for the whole batch needs only one solve."""
        (factor,), offsets = self._factor, x - self.loc
        columns = offsets.reshape(-1, x.shape[-1]).T if factor.ndim == 2 else offsets[..., None]
        return solve_triangular(factor, columns, upper=False).square().sum(-2).reshape(offsets.shape[:-1])

    def _half_log_det(self) -> Tensor:
        return self._factor[0].diagonal(0, -2, -1).log().sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        squares = self._squared_distance(self._checked(value))
        return (squares + self._event_shape[0] * _LOG_TWO_PI) / -2 - self._half_log_det()

    def entropy(self) -> Tensor:
        found: Tensor = self._half_log_det() + self._event_shape[0] * (_LOG_TWO_PI + 1) / 2
        return found.expand(self._batch_shape)


@in_float32
def _lower_factor(name: str, matrix: Tensor) -> Tensor:
    if name == "scale_tril":
        return matrix
    symmetric = (matrix + matrix.mT) / 2  # so that both triangles get the gradient
    if name == "covariance_matrix":
        return symmetric.cholesky()
    inverse = symmetric.flip(-2, -1).cholesky().flip(-2, -1).mT
    return solve_triangular(inverse, xp.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device), upper=False)
