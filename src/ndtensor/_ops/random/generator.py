"""The distributions of ``random.Generator``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.checks import Shape
from ndtensor._core.convert import Operand, as_operand, as_tensor, asarray
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.modes import announce_hidden_state
from ndtensor._core.dispatch.streams import Stream
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import REAL_FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo, iinfo
from ndtensor._ops.indexing.gather import take
from ndtensor._ops.indexing.searching import searchsorted, where
from ndtensor._ops.linalg.decompositions import cholesky
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.random.intervals import last_exact_integer, rounded_within
from ndtensor._ops.random.streams import (
    ANY_NUMBER,
    COUNT,
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    POSITIVE_PROBABILITY,
    PROBABILITY,
    Constraint,
    Sampler,
    require,
    scale_and_shift,
)
from ndtensor._ops.reductions.scans import cumulative_sum
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._ops.sorting.sort import argsort

_OutShape = Shape | None


class _OutOptions(TypedDict, total=False):
    dtype: DTypeLike | None
    device: DeviceLike | None


class Generator:
    """A seeded source of random tensors, with the methods and arguments of NumPy's ``Generator``.

    Each method also takes ``dtype=`` and ``device=``. Parameters may be tensors, which broadcast, and gradients reach
    every location and scale. The numbers are not NumPy's for the same seed. A copy or a pickle resumes the stream.
    """

    __module__ = "ndtensor.random"

    def __init__(self, seed: int | Sequence[int] | None = None) -> None:
        self._stream = Stream(seed)

    def __getstate__(self) -> tuple[int, tuple[int, ...], int]:
        announce_hidden_state("reads the state of a random generator")
        return 1, self._stream.root, self._stream.count  # the first is the version of this format

    def __setstate__(self, state: tuple[int, tuple[int, ...], int]) -> None:
        self._stream = Stream(0)
        _, self._stream.root, self._stream.count = state

    def _live_stream(self) -> Stream:
        return self._stream

    def spawn(self, n_children: int) -> list[Generator]:
        """New generators that are independent of this one and of each other."""
        return [Generator(self._stream.next_key()) for _ in range(checks.count("spawn", "n_children", n_children))]

    def _sampler(
        self, name: str, size: _OutShape, to: _OutOptions, discrete: bool = False, **given: tuple[Any, Constraint]
    ) -> Sampler:
        if unknown := to.keys() - {"dtype", "device"}:
            raise TypeError(f"{name}() got an unexpected keyword argument {min(unknown)!r}")
        return Sampler(name, self._stream, size, to.get("dtype"), to.get("device"), discrete, **given)

    def _location_scale(
        self, name: str, kernel: str, loc: Operand, scale: Operand, size: _OutShape, to: _OutOptions
    ) -> Tensor:
        sampler = self._sampler(name, size, to, scale=(scale, NOT_NEGATIVE), loc=(loc, ANY_NUMBER))
        return sampler.finish(sampler.draw(kernel), *sampler.values)

    def _continuous(self, name: str, size: _OutShape, to: _OutOptions, **given: tuple[Any, Constraint]) -> Tensor:
        sampler = self._sampler(name, size, to, False, **given)
        return sampler.finish(sampler.draw(name, *sampler.values))

    def _discrete(self, name: str, size: _OutShape, to: _OutOptions, **given: tuple[Any, Constraint]) -> Tensor:
        sampler = self._sampler(name, size, to, True, **given)
        return sampler.draw_discrete(name, *sampler.values)

    # Continuous distributions

    def random(self, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Uniform on [0, 1)."""
        out = self._continuous("random", size, to)
        return out.clip(max=1 - finfo(out).eps / 2) if dtypes.is_half(out.dtype) else out

    def uniform(
        self, low: Operand = 0.0, high: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]
    ) -> Tensor:
        """Uniform from ``low`` up to but not including ``high``."""
        sampler = self._sampler("uniform", size, to, low=(low, FINITE), high=(high, FINITE))
        start, stop = sampler.values
        require("uniform", start <= stop, "low must not be above high")
        fits = stop / 2 - start / 2 <= finfo(sampler.working).max / 2
        require("uniform", fits, f"high - low is too large for {sampler.working}")
        return rounded_within(
            "uniform", scale_and_shift(sampler.draw("random"), stop - start, start), start, stop, sampler.dtype
        )

    def standard_normal(self, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Normal with mean 0 and variance 1."""
        return self._continuous("standard_normal", size, to)

    def normal(
        self, loc: Operand = 0.0, scale: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]
    ) -> Tensor:
        """Normal with mean ``loc`` and standard deviation ``scale``."""
        return self._location_scale("normal", "standard_normal", loc, scale, size, to)

    def lognormal(
        self, mean: Operand = 0.0, sigma: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]
    ) -> Tensor:
        """The exponential of a normal with this mean and standard deviation."""
        sampler = self._sampler("lognormal", size, to, sigma=(sigma, NOT_NEGATIVE), mean=(mean, ANY_NUMBER))
        return sampler.finish((sampler.draw("standard_normal") * sampler.values[0] + sampler.values[1]).exp())

    def laplace(
        self, loc: Operand = 0.0, scale: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]
    ) -> Tensor:
        """The double exponential distribution."""
        return self._location_scale("laplace", "laplace", loc, scale, size, to)

    def logistic(
        self, loc: Operand = 0.0, scale: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]
    ) -> Tensor:
        """The logistic distribution."""
        return self._location_scale("logistic", "logistic", loc, scale, size, to)

    def gumbel(
        self, loc: Operand = 0.0, scale: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]
    ) -> Tensor:
        """The Gumbel distribution of maxima."""
        return self._location_scale("gumbel", "gumbel", loc, scale, size, to)

    def exponential(self, scale: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Exponential with mean ``scale``."""
        return self._location_scale("exponential", "standard_exponential", 0.0, scale, size, to)

    def gamma(self, shape: Operand, scale: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """The gamma distribution."""
        sampler = self._sampler("gamma", size, to, shape=(shape, NOT_NEGATIVE), scale=(scale, NOT_NEGATIVE))
        return sampler.finish(sampler.draw("standard_gamma", sampler.values[0]), sampler.values[1])

    def beta(self, a: Operand, b: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """The beta distribution."""
        return self._continuous("beta", size, to, a=(a, POSITIVE), b=(b, POSITIVE))

    def chisquare(self, df: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Chi-squared with ``df`` degrees of freedom."""
        return self._continuous("chisquare", size, to, df=(df, POSITIVE))

    def standard_t(self, df: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Student's t with ``df`` degrees of freedom."""
        return self._continuous("standard_t", size, to, df=(df, POSITIVE))

    def standard_cauchy(self, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """The Cauchy distribution."""
        return self._continuous("standard_cauchy", size, to)

    def weibull(self, a: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Weibull with shape ``a``."""
        sampler = self._sampler("weibull", size, to, a=(a, POSITIVE))
        return sampler.finish(sampler.draw("standard_exponential") ** (1 / sampler.values[0]))

    def dirichlet(self, alpha: Operand | Sequence[float], size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Points on the simplex, along a new last axis."""
        weights = _vector("dirichlet", "alpha", alpha)
        sampler = self._sampler(
            "dirichlet", (*_as_shape("dirichlet", size), len(weights)), to, alpha=(weights, POSITIVE)
        )
        (a,) = sampler.values  # work in log space, since gamma draws underflow for a small alpha
        logs = sampler.draw("standard_gamma", a + 1).log() - sampler.draw("standard_exponential") / a
        gammas = (logs - logs.max(axis=-1, keepdims=True)).exp()
        return sampler.finish(gammas / gammas.sum(axis=-1, keepdims=True))

    def multivariate_normal(self, mean: Any, cov: Any, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Normal vectors along a new last axis. ``cov`` must be symmetric and positive definite."""
        name = "multivariate_normal"
        centre, covariance = _vector(name, "mean", mean), as_tensor(cov, name, REAL_FLOATING)
        if covariance.shape != centre.shape * 2:
            raise ValueError(f"{name}: cov must have shape {centre.shape * 2}, got {covariance.shape}")
        require(
            name,
            abs(covariance - covariance.T) <= math.sqrt(finfo(covariance).eps) * abs(covariance).max(),
            "cov is not symmetric",
        )
        sampler = self._sampler(name, (*_as_shape(name, size), len(centre)), to, mean=(centre, ANY_NUMBER))
        factor = cholesky(covariance).to(sampler.place.device)
        return sampler.finish(matmul(sampler.draw("standard_normal"), factor.T), loc=sampler.values[0])

    # Discrete distributions

    def integers(
        self,
        low: Operand,
        high: Operand | None = None,
        size: _OutShape = None,
        *,
        endpoint: bool = False,
        **to: Unpack[_OutOptions],
    ) -> Tensor:
        """Uniform from ``low`` up to ``high``, which counts only with ``endpoint``. With one bound, from 0 up to it."""
        bounds = [as_operand(x, "integers") for x in ((0, low) if high is None else (low, high))]
        if any(x._kind.floating if isinstance(x, Tensor) else not isinstance(x, int) for x in bounds):
            raise TypeError("integers: the bounds must be integers")
        sampler = self._sampler("integers", size, to, True, low=(bounds[0], ANY_NUMBER), high=(bounds[1], ANY_NUMBER))
        start, stop = (cast(x, dtypes.int64) if isinstance(x, Tensor) else x for x in sampler.values)
        too_large = "a bound that is a tensor must stay below 2**63; pass a Python int"
        for given, signed in zip(sampler.values, (start, stop)):
            if isinstance(given, Tensor) and given.dtype == dtypes.uint64:
                require("integers", signed >= 0, too_large)
        if endpoint and isinstance(stop, Tensor):
            require("integers", stop < 2**63 - 1, too_large)
        stop = stop + 1 if endpoint else stop
        require("integers", start < stop, "low must be below high, or equal to it with endpoint=True")
        if dtypes.category(sampler.dtype) == dtypes.REAL:
            found = sampler.draw("integers", start, stop, dtype=dtypes.int64)
            if type(start) is type(stop) is int and max(-start, stop - 1) <= last_exact_integer(sampler.dtype):
                return cast(found, sampler.dtype)
            return rounded_within("integers", cast(found, dtypes.float64), start, stop - 1, sampler.dtype, closed=True)
        least, most = (0, 1) if sampler.dtype == dtypes.bool_ else (iinfo(sampler.dtype).min, iinfo(sampler.dtype).max)
        top = min(most, 2**63 - 1) if isinstance(stop, Tensor) else most
        require("integers", (start >= least) & (stop - 1 <= top), f"the bounds do not fit in {sampler.dtype}")
        return sampler.draw("integers", start, stop, dtype=sampler.dtype)

    def binomial(self, n: Operand, p: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """The successes in ``n`` trials."""
        sampler = self._sampler("binomial", size, to, True, n=(n, COUNT), p=(p, PROBABILITY))
        trials, probability = sampler.values
        return sampler.draw_discrete(
            "binomial", cast(trials, dtypes.int64) if isinstance(trials, Tensor) else int(trials), probability
        )

    def multinomial(self, n: Operand, pvals: Any, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """How often each outcome comes up in ``n`` trials. The last axis of ``pvals`` must add up to 1."""
        name, trials = "multinomial", as_operand(n, "multinomial")
        p = as_tensor(pvals, name, REAL_FLOATING).detach()
        if not p.ndim or not p.shape[-1]:
            raise ValueError(f"{name}: pvals needs a last axis with at least one outcome, got shape {p.shape}")
        tolerance, p = math.sqrt(finfo(p).eps), cast(p, dtypes.float64)
        sums = (p >= 0).all() & (abs(p.sum(axis=-1) - 1) <= tolerance).all()
        require(name, sums, "pvals must not be negative, and must add up to 1")
        sampler = self._sampler(name, size, to, True, n=(trials, COUNT), pvals=(p[..., 0], ANY_NUMBER))
        totals = asarray(sampler.values[0], device=sampler.place.device).to(dtypes.int64).broadcast_to(sampler.shape)
        return sampler.checked_cast(self._multinomial_by_binomials(totals[..., None], p.to(sampler.place.device)))

    def _multinomial_by_binomials(self, totals: Tensor, weights: Tensor) -> Tensor:
        """Draw counts for pairs of outcomes recursively, then split each by a binomial, in O(log outcomes) steps."""
        count = weights.shape[-1]
        if count == 1:
            return totals.clone()
        if count % 2:
            weights = concat([weights, weights[..., :1] * 0], axis=-1)
        pairs = weights[..., 0::2] + weights[..., 1::2]
        pair_counts = self._multinomial_by_binomials(totals, pairs)
        first = self.binomial(pair_counts, weights[..., 0::2] / where(pairs > 0, pairs, 1.0))
        return stack([first, pair_counts - first], axis=-1).flatten(-2)[..., :count].contiguous()

    def negative_binomial(self, n: Operand, p: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """The failures before the ``n``-th success."""
        return self._discrete("negative_binomial", size, to, n=(n, POSITIVE), p=(p, POSITIVE_PROBABILITY))

    def geometric(self, p: Operand, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """The trials up to and including the first success."""
        sampler = self._sampler("geometric", size, to, True, p=(p, POSITIVE_PROBABILITY))
        probability = sampler.values[0]
        probability = cast(probability.detach(), dtypes.float64) if isinstance(probability, Tensor) else probability
        is_rare = probability < 2**-56  # a draw may then exceed int64, where the kernels saturate
        if not (anywhere(is_rare) if isinstance(is_rare, Tensor) else is_rare):
            return sampler.draw_discrete("geometric", probability)
        with np.errstate(divide="ignore"):
            rate = -(-asarray(probability, dtype=dtypes.float64, device=sampler.place.device)).log1p()
        trials = (sampler.draw("standard_exponential", dtype=dtypes.float64) / rate).floor() + 1
        if dtypes.category(sampler.dtype) == dtypes.REAL:
            return cast(trials, sampler.dtype)
        require("geometric", trials < 2.0**63, f"a draw does not fit in {sampler.dtype}; use a floating-point dtype")
        return sampler.checked_cast(cast(trials, dtypes.int64))

    def poisson(self, lam: Operand = 1.0, size: _OutShape = None, **to: Unpack[_OutOptions]) -> Tensor:
        """Poisson with mean ``lam``."""
        return self._discrete("poisson", size, to, lam=(lam, NOT_NEGATIVE))

    # Sampling from a population

    def permutation(self, x: Any, axis: int = 0, **to: Unpack[_OutOptions]) -> Tensor:
        """A copy of a tensor shuffled along an axis, or ``arange(x)`` shuffled."""
        return self._sample("permutation", x, None, False, None, axis, to)

    def shuffle(self, x: Tensor, axis: int = 0) -> None:
        """Shuffle a tensor along an axis, in place."""
        if not isinstance(x, Tensor) or not x.ndim:
            raise TypeError("shuffle: needs a tensor with at least one axis; use permutation for anything else")
        x.copy_(self.permutation(x, axis))

    def choice(
        self,
        a: Any,
        size: _OutShape = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        **to: Unpack[_OutOptions],
    ) -> Tensor:
        """Items along an axis of ``a``, or of ``arange(a)``, with the probabilities ``p`` or equal ones."""
        return self._sample("choice", a, _as_shape("choice", size), replace, p, axis, to)

    def _sample(self, name: str, a: Any, size: _OutShape, replace: bool, p: Any, axis: int, to: _OutOptions) -> Tensor:
        items = as_operand(a, name)
        is_count = not isinstance(items, Tensor) or not items.ndim
        axis = checks.axis_of(name, axis, 1 if is_count else items.ndim)
        count = checks.count(name, "the number of items", items) if is_count else items.shape[axis]
        weights = None if p is None else _vector(name, "p", p).detach()
        device = to.get("device") or next((x.device for x in (items, weights) if isinstance(x, Tensor)), None)
        sampler = self._sampler(name, count if size is None else size, {**to, "dtype": None, "device": device}, True)
        wanted = math.prod(sampler.shape)
        if wanted > count and not (replace and count):
            raise ValueError(f"{name}: cannot take {wanted} of {count} items{' without replacement' * (not replace)}")
        if weights is not None:
            chosen = _weighted_choice(sampler, weights, count, replace)
        else:
            chosen = sampler.draw(*(("integers", 0, count or 1) if replace else ("sample", count)), dtype=dtypes.int64)
        if is_count and to.get("dtype") is not None:
            dtype = dtypes.as_dtype(to["dtype"], name)
            require(
                name, count - 1 <= last_exact_integer(dtype), f"0 to {count - 1} does not fit in that dtype, {dtype}"
            )
        return asarray(chosen if is_count else take(items.to(chosen.device), chosen, axis=axis), dtype=to.get("dtype"))


def _as_shape(name: str, size: _OutShape) -> tuple[int, ...]:
    return () if size is None else checks.shape_of(name, size)


def _vector(name: str, what: str, values: Any) -> Tensor:
    found = as_tensor(values, name, REAL_FLOATING)
    if found.ndim != 1 or not len(found):
        raise ValueError(f"{name}: {what} must be 1-D and not empty, got shape {found.shape}")
    return found


def _weighted_choice(sampler: Sampler, p: Tensor, count: int, replace: bool) -> Tensor:
    if len(p) != count:
        raise ValueError(f"choice: p has {len(p)} probabilities for {count} items")
    tolerance, p = math.sqrt(finfo(p).eps), p.to(sampler.place.device, dtypes.float64)
    require("choice", (p >= 0).all() & (abs(p.sum() - 1) <= tolerance), "p must not be negative, and must add up to 1")
    if replace:
        totals = cumulative_sum(p)
        return searchsorted(totals / totals[-1], sampler.draw("random", dtype=dtypes.float64), side="right")
    shape, wanted, possible = sampler.shape, math.prod(sampler.shape), p > 0
    require("choice", possible.sum() >= wanted, f"fewer than {wanted} items have a probability above 0")
    sampler.shape = (count,)  # Efraimidis-Spirakis: keep the smallest Exponential(1) / p
    times = sampler.draw("standard_exponential", dtype=dtypes.float64) / where(possible, p, 1.0)
    return argsort(where(possible, times, math.inf))[:wanted].reshape(shape).clone()
