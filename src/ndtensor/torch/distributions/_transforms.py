"""Invertible maps with the logarithms of their Jacobian determinants."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor.torch.distributions import constraints
from ndtensor.torch.distributions._constraints import over_axes
from ndtensor.torch.distributions._utils import as_floats, sum_last
from ndtensor.torch.nn.functional import logsigmoid

__all__ = [
    "AbsTransform", "AffineTransform", "ComposeTransform", "ExpTransform", "IndependentTransform",
    "LowerCholeskyTransform", "PowerTransform", "SigmoidTransform", "SoftmaxTransform", "SoftplusTransform",
    "StickBreakingTransform", "TanhTransform", "Transform", "identity_transform",
]  # fmt: skip

Shape = tuple[int, ...]


class Transform:
    """A map from ``domain`` to ``codomain``. A subclass defines ``_call``, ``_inverse`` and ``log_abs_det_jacobian``.

    With ``cache_size=1`` it keeps its last pair, so the inverse of a result is exact even where the map saturates.
    """

    bijective = False
    domain: Any
    codomain: Any
    _pair: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        checks.choice(type(self).__name__, "cache_size", cache_size, (0, 1))
        self._cache_size = cache_size

    def _lacks(self, what: str) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no {what}")

    def _call(self, x: Tensor) -> Tensor:
        return self._lacks("_call")

    def _inverse(self, y: Tensor) -> Tensor:
        return self._lacks("inverse")

    def _cached(self, function: Callable[[Tensor], Tensor], given: Tensor, side: int) -> Tensor:
        if not self._cache_size:
            return function(given)
        if self._pair[side] is not given:
            self._pair = (function(given), given) if side else (given, function(given))
        return self._pair[1 - side]

    def __call__(self, x: Tensor) -> Tensor:
        """The map."""
        return self._cached(self._call, x, 0)

    def __eq__(self, other: object) -> bool:
        """Those of ndtensor are equal if their parameters are. Any other is equal only to itself."""
        if self is other or type(self) is not type(other) or not type(self).__module__.startswith("ndtensor."):
            return self is other
        ours, theirs = ([x for name, x in vars(each).items() if name[0] != "_"] for each in (self, other))
        return all(bool(xp.asarray(a == b).all()) for a, b in zip(ours, theirs))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    @property
    def inv(self) -> Transform:
        """The inverse map."""
        return _Inverse(self)

    @property
    def event_dim(self) -> int:
        """How many of the last axes the map works on together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError("event_dim: it differs between the two sides; use domain.event_dim or codomain.event_dim")
        return self.domain.event_dim

    @property
    def sign(self) -> Any:
        """1 if the map rises, and -1 if it falls."""
        return self._lacks("sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        """The same map with another ``cache_size``."""
        out = copy.copy(self)
        Transform.__init__(out, cache_size)
        return out

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """The logarithm of the absolute determinant of the Jacobian at ``x``, whose image is ``y``."""
        return self._lacks("Jacobian determinant")

    def forward_shape(self, shape: Shape) -> Shape:
        """The shape of the result for an argument of this shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """The shape of the inverse's result."""
        return shape


class _Inverse(Transform):
    def __init__(self, forward: Transform) -> None:
        super().__init__()
        self.forward, self.bijective = forward, forward.bijective
        self.domain, self.codomain = forward.codomain, forward.domain

    def _call(self, x: Tensor) -> Tensor:
        return self.forward._cached(self.forward._inverse, x, 1)

    @property
    def inv(self) -> Transform:
        return self.forward

    @property
    def sign(self) -> Any:
        return self.forward.sign

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self.forward.with_cache(cache_size).inv

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self.forward.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.forward.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward.forward_shape(shape)


class ComposeTransform(Transform):
    """Several maps in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective, needed, added = all(part.bijective for part in parts), 0, 0
        for part in parts:
            needed = max(needed, part.domain.event_dim - added)
            added += part.codomain.event_dim - part.domain.event_dim
        self._ends = needed, needed + added

    @property
    def domain(self) -> Any:
        """The first map's domain, over as many axes as any map needs."""
        return over_axes(self.parts[0].domain, self._ends[0]) if self.parts else constraints.real

    @property
    def codomain(self) -> Any:
        """The last map's codomain, likewise."""
        return over_axes(self.parts[-1].codomain, self._ends[1]) if self.parts else constraints.real

    def _call(self, x: Tensor) -> Tensor:
        return functools.reduce(lambda x, part: part(x), self.parts, x)

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Any:
        return functools.reduce(operator.mul, [part.sign for part in self.parts], 1)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform(self.parts, cache_size)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        total, axes = None, self._ends[0]
        for at, part in enumerate(self.parts, 1):
            image, axes = y if at == len(self.parts) else part(x), axes - part.domain.event_dim
            term = sum_last(part.log_abs_det_jacobian(x, image), axes)
            total, x, axes = term if total is None else total + term, image, axes + part.codomain.event_dim
        return xp.zeros_like(x) if total is None else total

    def forward_shape(self, shape: Shape) -> Shape:
        return functools.reduce(lambda shape, part: part.forward_shape(shape), self.parts, shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inv.forward_shape(shape)


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Another map, whose determinants are multiplied over some more axes."""

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.bijective = base_transform.bijective

    @property
    def domain(self) -> Any:
        """The other map's domain, over more axes."""
        return constraints.independent(self.base_transform.domain, self.reinterpreted_batch_ndims)

    @property
    def codomain(self) -> Any:
        """The other map's codomain, over more axes."""
        return constraints.independent(self.base_transform.codomain, self.reinterpreted_batch_ndims)

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    @property
    def sign(self) -> Any:
        return self.base_transform.sign

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return sum_last(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class _Rising(Transform):
    bijective, domain = True, constraints.real
    sign: Any = 1


class ExpTransform(_Rising):
    """``exp(x)``."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """``sigmoid(x)``, kept from rounding to 0 or 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)


def _inside_unit(x: Tensor) -> Tensor:
    return x.clip(xp.finfo(x).smallest_normal, 1 - xp.finfo(x).eps)


class SoftplusTransform(_Rising):
    """``log(1 + exp(x))``."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -logsigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class TanhTransform(_Rising):
    """``tanh(x)``. Its inverse is infinite where it has rounded to 1, so give it ``cache_size=1``."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(2 * x) + logsigmoid(-2 * x) + math.log(4)


class _Parametrized(Transform):
    """An elementwise map whose tensor parameters broadcast with its argument."""

    bijective = True

    def forward_shape(self, shape: Shape) -> Shape:
        return checks.broadcast(type(self).__name__, shape, *[getattr(x, "shape", ()) for x in vars(self).values()])

    inverse_shape = forward_shape


class PowerTransform(_Parametrized):
    """``x ** exponent``, for positive ``x``."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = as_floats(exponent)

    @property
    def sign(self) -> Any:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + (self.exponent - 1) * x.log()


class AffineTransform(_Parametrized):
    """``loc + scale * x``. Its determinant is over the last ``event_dim`` axes."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self.axes = loc, scale, event_dim

    @property
    def domain(self) -> Any:
        """The real numbers."""
        return over_axes(constraints.real, self.axes)

    codomain = domain

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        stretch = self.scale.abs().log() if isinstance(self.scale, Tensor) else math.log(abs(self.scale))
        return sum_last(xp.zeros_like(y) + stretch, self.axes)


class AbsTransform(Transform):
    """``abs(x)``."""

    domain, codomain = constraints.real, constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class SoftmaxTransform(Transform):
    """``softmax`` along the last axis."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From n numbers to the simplex of n + 1. Each breaks a share off the rest, and zeros give equal parts."""

    bijective, domain, codomain = True, constraints.real_vector, constraints.simplex

    def _shift(self, x: Tensor, count: int) -> Tensor:
        return xp.arange(count, 0, -1, dtype=x.dtype, device=x.device).log()

    def _logarithms(self, x: Tensor) -> Tensor:
        odds, zero = x - self._shift(x, x.shape[-1]), x.new_zeros((*x.shape[:-1], 1))
        rests = xp.concat([zero, logsigmoid(-odds).cumsum(-1)], axis=-1)
        return xp.concat([logsigmoid(odds), zero], axis=-1) + rests

    def _call(self, x: Tensor) -> Tensor:
        return self._logarithms(x).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        rests = y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return y[..., :-1].log() - rests.log() + self._shift(y, y.shape[-1] - 1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._logarithms(x).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class LowerCholeskyTransform(Transform):
    """The lower triangle of a matrix, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()
