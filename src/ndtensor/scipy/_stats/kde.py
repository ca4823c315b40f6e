# mypy: disable-error-code="misc"
"""Kernel density estimates."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, Self

import numpy as np
import scipy.stats

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.triangular import solve_triangular
from ndtensor.scipy._namesakes import ArrayLike, doubles, on_the_host

_PAIRS_PER_BATCH = 1 << 22


class gaussian_kde(scipy.stats.gaussian_kde):
    """A sum of Gaussians, one at each column of ``dataset``. It differentiates in the data, weights and bandwidth."""

    _queries = ("__call__", "evaluate", "integrate_box_1d", "integrate_gaussian", "logpdf", "pdf")
    weights: Tensor = None  # type: ignore[assignment]
    neff: Tensor = None  # type: ignore[assignment]

    def __init__(self, dataset: ArrayLike, bw_method: Any = None, weights: ArrayLike = None) -> None:
        dataset, shares = doubles("gaussian_kde", dataset, 1.0 if weights is None else weights)
        self.dataset = xp.atleast_2d(dataset)
        if self.dataset.ndim != 2 or self.dataset.shape[1] < max(len(self.dataset), 2):
            raise ValueError(f"gaussian_kde: needs several points, one in each column, got shape {dataset.shape}")
        self.d, self.n = self.dataset.shape
        if weights is not None and shares.shape != (self.n,):
            raise ValueError(f"gaussian_kde: needs a weight for each of {self.n} points, got shape {shares.shape}")
        self.weights = shares.expand(self.n) / shares.expand(self.n).sum()
        self.neff = 1 / self.weights.square().sum()
        self._bw_method = "scott"
        self.set_bandwidth(bw_method)

    @classmethod
    def _from_scipy(cls, own: Any, device: xp.device) -> Self:
        out = cls(xp.asarray(own.dataset, device=device), float(own.factor), own.weights)
        out.covariance = xp.asarray(own.covariance, device=device)
        return out

    def _as_scipy(self, convert: Any) -> Any:
        return scipy.stats.gaussian_kde(convert(self.dataset), float(convert(self.factor)), convert(self.weights))

    def scotts_factor(self) -> Tensor:
        """Scott's rule for the bandwidth."""
        return self.neff ** (-1 / (self.d + 4))

    def silverman_factor(self) -> Tensor:
        """Silverman's rule for the bandwidth."""
        return (self.neff * (self.d + 2) / 4) ** (-1 / (self.d + 4))

    def covariance_factor(self) -> Any:
        """The bandwidth, as a multiple of the spread of the data."""
        if isinstance(method := self._bw_method, str):
            checks.choice("gaussian_kde", "bw_method", method, ("scott", "silverman"))
            return self.scotts_factor() if method == "scott" else self.silverman_factor()
        return method(self) if callable(method) else method

    def set_bandwidth(self, bw_method: Any = None) -> None:
        """``"scott"``, ``"silverman"``, a number or a 0-d tensor, or a function of this estimate that gives one."""
        self._bw_method = self._bw_method if bw_method is None else bw_method
        self.factor = xp.asarray(self.covariance_factor(), device=self.dataset.device).reshape(())
        centred = self.dataset - (self.dataset @ self.weights)[:, None]
        self.covariance = (centred * self.weights) @ centred.mT * (self.factor**2 / (1 - 1 / self.neff))
        try:
            xp.linalg.cholesky(self.covariance.detach())
        except xp.linalg.LinAlgError:
            raise xp.linalg.LinAlgError(
                "gaussian_kde: the data lie in a subspace; drop the coordinates that add nothing"
            ) from None

    @property
    def inv_cov(self) -> Tensor:
        """The inverse of ``covariance``."""
        return xp.linalg.inv(self.covariance)

    def _sums(self, points: ArrayLike, covariance: Tensor, is_log: bool) -> Tensor:
        x = xp.atleast_2d(doubles("gaussian_kde", points, self.dataset)[0])
        x = x.mT if x.shape == (1, self.d) else x
        if x.ndim != 2 or len(x) != self.d:
            raise ValueError(f"gaussian_kde: points of shape {x.shape} do not have the {self.d} rows of the data")
        factor, centre = xp.linalg.cholesky(2 * covariance), self.dataset.detach()[:, :1]
        x, data = (solve_triangular(factor, each - centre, upper=False) for each in (x, self.dataset))
        scale, parts = xp.log(xp.diagonal(factor)).sum() + self.d / 2 * math.log(math.pi), []
        for batch in x.split(max(_PAIRS_PER_BATCH // self.n, 1), dim=1):
            exponents = -functools.reduce(operator.add, [(a[:, None] - b).square() for a, b in zip(batch, data)])
            parts.append(
                xp.special.logsumexp(exponents, axis=1, b=self.weights) if is_log else exponents.exp() @ self.weights
            )
        return xp.concat(parts) - scale if is_log else xp.concat(parts) * xp.exp(-scale)

    def evaluate(self, points: ArrayLike) -> Tensor:
        """The density at each column of ``points``."""
        return self._sums(points, self.covariance, False)

    __call__ = evaluate

    def pdf(self, x: ArrayLike) -> Tensor:
        """The same as ``evaluate``."""
        return self.evaluate(x)

    def logpdf(self, x: ArrayLike) -> Tensor:
        """The logarithm of ``evaluate``, without underflow."""
        return self._sums(x, self.covariance, True)

    def integrate_box_1d(self, low: ArrayLike, high: ArrayLike) -> Tensor:
        """The probability of an interval."""
        if self.d != 1:
            raise ValueError(f"integrate_box_1d: the data have {self.d} coordinates, not one")
        ends = ((end - self.dataset[0]) / self.covariance[0].sqrt() for end in (low, high))
        below, within = (xp.special.ndtr(z.clip(-40, 40)) @ self.weights for z in ends)
        return within - below

    def integrate_gaussian(self, mean: ArrayLike, cov: ArrayLike) -> Tensor:
        """The integral of the product with a Gaussian density."""
        mean, cov, _ = doubles("integrate_gaussian", mean, cov, self.dataset)
        if mean.size != self.d or xp.atleast_2d(cov).shape != self.covariance.shape:
            raise ValueError(
                f"integrate_gaussian: the shapes {mean.shape} and {cov.shape} do not fit {self.d} coordinates"
            )
        return self._sums(mean.reshape(-1, 1), self.covariance + cov, False)[0]

    def integrate_kde(self, other: Any) -> Tensor:
        """The integral of the product with another estimate."""
        dataset, covariance, weights, _ = doubles(
            "integrate_kde", other.dataset, other.covariance, other.weights, self.dataset
        )
        return self._sums(dataset, self.covariance + covariance, False) @ weights

    def integrate_box(
        self, low_bounds: ArrayLike, high_bounds: ArrayLike, maxpts: Any = None, *, rng: Any = None
    ) -> Any:
        """SciPy's probability of a box, which has no gradient."""
        return self._as_scipy(np.asarray).integrate_box(low_bounds, high_bounds, maxpts, rng=rng)

    def marginal(self, dimensions: Any) -> Self:
        """The estimate for some of the coordinates."""
        return type(self)(self.dataset[np.atleast_1d(dimensions)], self.factor, self.weights)

    def resample(self, size: int | None = None, seed: Any = None) -> Tensor:
        """Random points, drawn by SciPy. They have no gradient."""
        return xp.asarray(self._as_scipy(on_the_host).resample(size, seed), device=self.dataset.device)
