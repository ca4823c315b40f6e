"""The objects through which a distribution is used, frozen or not."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.stats

import ndtensor as xp
from ndtensor._core.dispatch.host import known_everywhere, raise_if
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.containers import tree_map
from ndtensor.scipy._namesakes import (
    ArrayLike,
    Refused,
    doubles,
    flat_in,
    is_plain,
    needs_gradient,
    place_of,
    tensors_in,
    through_scipy,
)
from ndtensor.scipy._stats.families import Discrete, Family

_Parameter = inspect.Parameter


def _exported(arguments: Any) -> Any:
    return tree_map(lambda x: np.asarray(x) if isinstance(x, Tensor) else x, arguments)


class Distribution:
    """A distribution of ``scipy.stats``. ``formulas`` has the methods that have gradients; any other is SciPy's."""

    def __init__(self, name: str, formulas: dict[str, Callable[..., Any]], frozen: Callable[..., Any]) -> None:
        """``frozen`` has the signature of the call that freezes it."""
        self.name, self._formulas, self._signature = name, formulas, inspect.signature(frozen)
        self.__doc__ = f"``scipy.stats.{name}``, with gradients in {', '.join(f'``{each}``' for each in formulas)}."

    def __reduce__(self) -> str:
        return self.name

    __module__ = "ndtensor.scipy.stats"

    def __repr__(self) -> str:
        return f"<ndtensor.scipy.stats.{self.name}>"

    def __dir__(self) -> list[str]:
        return sorted({*self._formulas, "freeze", *[name for name in dir(self._theirs()) if not name.startswith("_")]})

    def _theirs(self) -> Any:
        return getattr(scipy.stats, self.name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self._call, name) if name in self._formulas else getattr(self._theirs(), name)

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        tensors = tensors_in([args, kwargs])
        if not is_plain(tensors):
            try:
                with np.errstate(all="ignore"):
                    return self._formulas[method](*args, **kwargs)
            except Refused:
                if needs_gradient(tensors):
                    raise
        return through_scipy(getattr(self._theirs(), method), place_of(self.name, tensors), args, kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Frozen:
        """The distribution with these parameters."""
        try:
            return Frozen(self, self._signature.bind(*args, **kwargs).arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None

    freeze = __call__

    def _replacements(self) -> Iterator[tuple[type, str, Callable[..., Any]]]:
        """For ``install``: the methods of SciPy's classes, and what stands in for each."""
        for method in ("__call__", *self._formulas, *["freeze"] * hasattr(self._theirs(), "freeze")):
            yield type(self._theirs()), method, functools.partial(self._in_place_of, method)

    def _in_place_of(self, method: str, _: Any, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self, method)(*args, **kwargs)


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, dist: Distribution, kwds: dict[str, Any]) -> None:
        self.dist, self.args, self.kwds = dist, (), kwds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("dist", "kwds"):
            raise AttributeError(name)
        if name in self.dist._formulas:
            return functools.partial(self.dist._call, name, **{key: x for key, x in self.kwds.items() if key != "seed"})
        if name in self.kwds and not isinstance(
            self.dist._theirs(), scipy.stats.rv_continuous | scipy.stats.rv_discrete
        ):
            return self.kwds[name]
        getattr(self.dist._theirs(), name)  # which raises for a name that does not exist
        return getattr(self.dist._theirs()(**_exported(self.kwds)), name)


class _Univariate:
    """A family at a location and a scale. The methods add the ends of the support and the checks of the shapes."""

    def __init__(self, family: Family, loc: Tensor, scale: Tensor | None) -> None:
        self.family, self.loc, self.scale = family, loc, scale
        self.is_discrete = isinstance(family, Discrete)

    def _checked(self, out: Any) -> Tensor:
        is_valid = self.family.is_valid() & (self.loc == self.loc if self.scale is None else self.scale > 0)
        if isinstance(out, Tensor) and known_everywhere(lambda x: x, is_valid):
            return out.expand(xp.broadcast_shapes(out.shape, is_valid.shape)).contiguous()
        return xp.where(is_valid, out + flat_in(self.loc), math.nan)

    def _standardized(self, x: Tensor) -> Tensor:
        return x - self.loc if self.scale is None else (x - self.loc) / self.scale

    def _placed(self, z: Any) -> Tensor:
        if self.scale is None:
            return self._checked(z + self.loc)
        is_end = xp.asarray(z, device=self.loc.device).isinf()  # which does not move
        return self._checked(xp.where(is_end, z, z * self.scale + self.loc))

    def density(self, is_log: bool, x: Tensor) -> Tensor:
        z, (low, high) = self._standardized(x), self.family.support()
        if self.is_discrete:
            is_outside = (z < low) | (z > high) | (z > z.floor()) | z.isinf()
            out = (self.family.logpdf if is_log else self.family.pdf)(z.detach()) + flat_in(z)
        else:
            is_outside = z.isinf()
            for end, is_beyond in ((low, xp.less), (high, xp.greater)):
                if isinstance(end, Tensor) or math.isfinite(end):
                    is_outside = (
                        is_outside | is_beyond(z, end) | (z == end)
                        if self.family.is_open
                        else is_outside | is_beyond(z, end)
                    )
            out = self.family.logpdf(z) - xp.log(self.scale) if is_log else self.family.pdf(z) / self.scale  # type: ignore[arg-type, operator]
        out = xp.where(z.isnan(), math.nan, out) if self.is_discrete else out
        return self._checked(xp.where(is_outside, -math.inf if is_log else 0.0, out))

    def tail(self, method: str, x: Tensor) -> Tensor:
        z, (low, high) = self._standardized(x), self.family.support()
        ends = (-math.inf, 0.0) if method.startswith("log") else (0.0, 1.0)
        below, above = ends if method.endswith("cdf") else ends[::-1]
        if self.is_discrete:
            out = xp.where(z.isnan(), z, getattr(self.family, method)(z.detach().floor()))
        else:
            out = getattr(self.family, method)(z)
        return self._checked(
            xp.where(z < low if self.is_discrete else z <= low, below, xp.where(z >= high, above, out))
        )

    def quantile(self, method: str, q: Tensor) -> Tensor:
        low, high = self.family.support()
        ends = low - self.is_discrete, high
        first, last = ends if method == "ppf" else ends[::-1]
        out = xp.where((q > 0) & (q < 1), getattr(self.family, method)(q), math.nan)
        return self._placed(xp.where(q == 0, first, xp.where(q == 1, last, out)))

    def interval(self, confidence: Tensor) -> tuple[Tensor, Tensor]:
        raise_if((confidence < 0) | (confidence > 1), ValueError, "interval: the confidence must be between 0 and 1")
        return self.quantile("ppf", (1 - confidence) / 2), self.quantile("ppf", (1 + confidence) / 2)

    def median(self) -> Tensor:
        return self.quantile("ppf", self.loc.new_full((), 0.5))

    def support(self) -> tuple[Tensor, ...]:
        return tuple([self._placed(flat_in(self.loc) + end) for end in self.family.support()])

    def mean(self) -> Tensor:
        return self._placed(flat_in(self.loc) + self.family.moments()[0])

    def var(self) -> Tensor:
        return self._checked(
            (flat_in(self.loc) + self.family.moments()[1]) * (1 if self.scale is None else self.scale**2)
        )

    def std(self) -> Tensor:
        return self.var().sqrt()


def univariate(family: type[Family]) -> Distribution:
    name, is_discrete, shapes = (
        family.__name__,
        issubclass(family, Discrete),
        [field.name for field in dataclasses.fields(family)],
    )
    defaults = {"loc": 0} if is_discrete else {"loc": 0, "scale": 1}
    parameters = [
        _Parameter(key, _Parameter.POSITIONAL_OR_KEYWORD, default=defaults.get(key, _Parameter.empty))
        for key in [*shapes, *defaults]
    ]

    def formula(method: Callable[..., Any], *leading: str, fixed: tuple[Any, ...] = ()) -> Callable[..., Any]:
        signature = inspect.Signature(
            [*[_Parameter(key, _Parameter.POSITIONAL_OR_KEYWORD) for key in leading], *parameters]
        )

        def call(*args: ArrayLike, **kwargs: ArrayLike) -> Any:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypeError(f"{name}: {error}") from None
            bound.apply_defaults()
            given = dict(zip(bound.arguments, doubles(name, *bound.arguments.values())))
            own = _Univariate(family(*[given[key] for key in shapes]), given["loc"], given.get("scale"))
            return method(own, *fixed, *[given[key] for key in leading])

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    point, density = ("k", "pmf") if is_discrete else ("x", "pdf")
    formulas = {
        density: formula(_Univariate.density, point, fixed=(False,)),
        f"log{density}": formula(_Univariate.density, point, fixed=(True,)),
        **{each: formula(_Univariate.tail, point, fixed=(each,)) for each in ("cdf", "logcdf", "sf", "logsf")},
        **{each: formula(_Univariate.quantile, "q", fixed=(each,)) for each in ("ppf", "isf")},
        "interval": formula(_Univariate.interval, "confidence"),
        **{each: formula(getattr(_Univariate, each)) for each in ("median", "support", "mean", "var", "std")},
    }
    return Distribution(name, formulas, formulas["mean"])
