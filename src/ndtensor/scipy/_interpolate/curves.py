"""What piecewise polynomials and B-splines share."""

from __future__ import annotations

import abc
import math
from typing import Any, Self

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._interpolate.taps import per_row
from ndtensor.scipy._namesakes import (
    ArrayLike,
    check_finite_input,
    doubles,
    floats,
    is_plain,
    on_the_host,
    place_of,
    through_scipy,
)


def samples(name: str, x: ArrayLike, y: ArrayLike, axis: int, check_finite: bool = True) -> tuple[Tensor, Tensor, int]:
    """The ascending points, the values with their axis first, and that axis."""
    device = place_of(name, x, y).device
    (x,), (y,) = (
        doubles(name, xp.asarray(x, device=device)),
        floats(name, xp.asarray(y, device=device), least=xp.float64),
    )
    axis = checks.axis_of(name, axis, y.ndim)
    if x.shape != (y.shape[axis],):
        raise ValueError(f"{name}: x must be a vector as long as axis {axis} of y, got shapes {x.shape} and {y.shape}")
    check_finite_input(name, check_finite, x, y)
    raise_if(x[1:] <= x[:-1], ValueError, f"{name}: x must be strictly increasing")
    return x, y.movedim(axis, 0), axis


def interval_of(breaks: Tensor, points: Tensor) -> Tensor:
    """The number of the interval that holds each point. The first and the last have no outer end."""
    return xp.searchsorted(breaks.detach()[1:-1], points.detach(), side="right")


def in_place_of_axis(values: Tensor, shape: tuple[int, ...], axis: int) -> Tensor:
    """Rows of values for points of ``shape``, with the axes of the points where the samples had theirs."""
    count = len(shape)
    return values.reshape(shape + values.shape[1:]).movedim(tuple(range(count)), tuple(range(axis, axis + count)))


class Curve:
    """A function of one variable. SciPy's class is the second base of each subclass."""

    _queries = ("__call__", "integrate")
    axis: int
    extrapolate: Any
    c: Tensor = None  # type: ignore[assignment]

    @abc.abstractmethod
    def _ends(self) -> tuple[Tensor, Tensor]: ...

    @abc.abstractmethod
    def _values(self, points: Tensor, nu: int) -> Tensor:
        """A row for each of a vector of points, extrapolated where need be."""

    @abc.abstractmethod
    def _tensors(self) -> list[Tensor]: ...

    @abc.abstractmethod
    def _as_scipy(self, convert: Any) -> Any: ...

    @abc.abstractmethod
    def _differentiated(self) -> Self: ...

    @abc.abstractmethod
    def _integrated(self) -> Self: ...

    def _points(self, x: ArrayLike) -> Tensor:
        return doubles(type(self).__name__, x if isinstance(x, Tensor) else xp.asarray(x, device=self.c.device))[0]

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> Tensor:
        """The values at ``x``, or those of the ``nu``-th derivative."""
        given, nu = self._points(x), checks.count(type(self).__name__, "nu", nu)
        if is_plain([given, *self._tensors()]):
            return through_scipy(self._as_scipy(on_the_host), given._kind.place, (given, nu, extrapolate), {})
        points, (low, high) = given.reshape(-1), self._ends()
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        out = self._values(low + (points - low) % (high - low) if extrapolate == "periodic" else points, nu)
        if not extrapolate:
            out = xp.where(per_row((points >= low) & (points <= high), out), out, math.nan)
        return in_place_of_axis(out, given.shape, self.axis)

    def derivative(self, nu: int = 1) -> Self:
        """The ``nu``-th derivative, as a function of the same kind."""
        out = self
        for _ in range(nu):
            out = out._differentiated()
        return self.antiderivative(-nu) if nu < 0 else out

    def antiderivative(self, nu: int = 1) -> Self:
        """The ``nu``-th antiderivative, as a function of the same kind. It is not periodic."""
        out = self
        for _ in range(nu):
            out = out._integrated()
            out.extrapolate = False if self.extrapolate == "periodic" else self.extrapolate
        return self.derivative(-nu) if nu < 0 else out

    def _beyond_the_ends(self, limits: Tensor) -> Tensor:
        """What counts for the limits of an integral without extrapolation."""
        return limits.where((limits >= self._ends()[0]) & (limits <= self._ends()[1]), math.nan)

    def integrate(self, a: ArrayLike, b: ArrayLike, extrapolate: Any = None) -> Tensor:
        """The integral from ``a`` to ``b``."""
        limits, (low, high), total = self._points([a, b]).reshape(2), self._ends(), self._integrated()
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            turns = ((limits - low) / (high - low)).floor()
            values = total._values(xp.concat([limits - turns * (high - low), xp.stack([low, high])]), 0)
            return values[1] - values[0] + (turns[1] - turns[0]) * (values[3] - values[2])
        values = total._values(limits if extrapolate else self._beyond_the_ends(limits), 0)
        return values[1] - values[0]
