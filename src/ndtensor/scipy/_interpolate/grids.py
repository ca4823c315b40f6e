# mypy: disable-error-code="misc"
"""Interpolation between values on a line or on a rectilinear grid, with a fill value beyond it."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.interpolate
import scipy.sparse.linalg

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import anywhere, raise_if
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._interpolate.bsplines import basis, make_interp_spline
from ndtensor.scipy._interpolate.curves import in_place_of_axis, interval_of
from ndtensor.scipy._interpolate.taps import per_row, weighted_taps
from ndtensor.scipy._namesakes import ArrayLike, doubles, flat_in, floats, namesake, place_of, refuse

_Taps = tuple[Tensor, list[Tensor]]
_ORDERS = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_DEGREES = {
    f"{name}{suffix}": k for name, k in (("slinear", 1), ("cubic", 3), ("quintic", 5)) for suffix in ("", "_legacy")
}


def _linear(grid: Tensor, points: Tensor) -> _Taps:
    if len(grid) == 1:
        return _stepwise(grid, points, "nearest")
    index = interval_of(grid, points)
    share = (points - xp.take(grid, index)) / xp.take(xp.diff(grid), index)
    return index, [1 - share, share]


def _stepwise(grid: Tensor, points: Tensor, kind: str) -> _Taps:
    x = grid.detach()
    steps = {"previous": x[1:], "next": x[:-1]}[kind] if kind in ("previous", "next") else x[1:] / 2 + x[:-1] / 2
    index = xp.searchsorted(steps, points.detach(), side="right" if kind in ("previous", "nearest-up") else "left")
    return index, [xp.where(points.isnan(), math.nan, flat_in(points) + flat_in(grid[0]) + 1)]


def _as_tensor(x: ArrayLike, device: xp.device) -> Tensor:
    return x if isinstance(x, Tensor) else xp.asarray(x, device=device)


class interp1d(scipy.interpolate.interp1d):
    """A function through points, which is linear, a spline or a staircase between them."""

    _queries = ("__call__",)
    fill_value: Any = None

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = math.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = (xp.asarray(each, device=place_of("interp1d", x, y).device, copy=copy or None) for each in (x, y))
        (x,), (y,), self.axis = doubles("interp1d", x), floats("interp1d", y), checks.axis_of("interp1d", axis, y.ndim)
        if x.shape != (y.shape[axis],) or not len(x):
            raise ValueError(
                f"interp1d: x must be a vector as long as axis {axis} of y, got shapes {x.shape} and {y.shape}"
            )
        if not assume_sorted:
            x, y = xp.take(x, order := xp.argsort(x.detach())), xp.take(y, order, axis=axis)
        if not isinstance(kind := _ORDERS.get(kind, kind), int):
            checks.choice("interp1d", "kind", kind, ("linear", "nearest", "nearest-up", "previous", "next", *_ORDERS))
        self.x, self.y, self.copy, self.fill_value, self._kind = x, y, copy, fill_value, kind
        if bounds_error and self._extrapolates():
            raise ValueError("interp1d: cannot both extrapolate and raise beyond the ends; leave bounds_error out")
        self.bounds_error = not self._extrapolates() if bounds_error is None else bounds_error
        if isinstance(kind, int):
            self._spline = make_interp_spline(x, y.movedim(axis, 0), kind, check_finite=False)

    @classmethod
    def _from_scipy(cls, own: Any, device: xp.device) -> Self:
        kind, y = own._spline.k if own._kind == "spline" else own._kind, xp.asarray(own.y, device=device)
        return cls(own.x, y, kind, own.axis, False, own.bounds_error, own.fill_value, True)

    def _extrapolates(self) -> bool:
        return isinstance(self.fill_value, str) and self.fill_value == "extrapolate"

    def __call__(self, x: ArrayLike) -> Tensor:
        """The values at ``x``."""
        (given,), kind = doubles("interp1d", _as_tensor(x, self.y.device)), self._kind
        points = given.reshape(-1)
        if isinstance(kind, int):
            out = self._spline(points)
        else:
            taps = _linear(self.x, points) if kind == "linear" else _stepwise(self.x, points, kind)
            out = weighted_taps(self.y.movedim(self.axis, 0), [taps])
        fills = (
            self.fill_value
            if isinstance(self.fill_value, tuple) and len(self.fill_value) == 2
            else [self.fill_value] * 2
        )
        if self._extrapolates():
            fills = [math.nan if kind == each else None for each in ("previous", "next")]
        for is_outside, fill, side in zip((points < self.x[0], points > self.x[-1]), fills, ("below", "above")):
            if self.bounds_error:
                raise_if(is_outside, ValueError, f"interp1d: a value in x_new is {side} the interpolation range")
            elif fill is not None:
                out = xp.where(per_row(is_outside, out), _as_tensor(fill, out.device), out)
        return in_place_of_axis(out, given.shape, self.axis)


class RegularGridInterpolator(scipy.interpolate.RegularGridInterpolator):
    """A function through values on a rectilinear grid. The splines are solved for exactly, so they take no solver."""

    _queries = ("__call__",)
    grid: tuple[Tensor, ...] = ()
    values: Tensor = None  # type: ignore[assignment]

    def __init__(
        self,
        points: Sequence[ArrayLike],
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: ArrayLike = math.nan,
        *,
        solver: Any = None,
        solver_args: Any = None,
    ) -> None:
        name, points = "RegularGridInterpolator", list(points)
        if solver_args or solver not in (None, scipy.sparse.linalg.spsolve):
            raise NotImplementedError(f"{name}: for tensors the splines are solved for directly; leave the solver out")
        device = place_of(name, points, values).device
        grid, (values,) = (
            doubles(name, *[xp.asarray(x, device=device) for x in points]),
            floats(name, xp.asarray(values, device=device)),
        )
        if [x.shape for x in grid] != [(n,) for n in values.shape[: len(grid)]]:
            raise ValueError(
                f"{name}: points of shapes {[x.shape for x in grid]} do not fit values of shape {values.shape}"
            )
        for axis, x in enumerate(grid):
            if anywhere(x[0] > x[-1]):
                grid[axis], values = x.flip(0), xp.flip(values, axis=axis)
            raise_if(
                xp.diff(grid[axis]) <= 0, ValueError, f"{name}: the points along axis {axis} must ascend or descend"
            )
        self.grid, self.values, self.method, self.bounds_error, self.fill_value = (
            tuple(grid),
            values,
            method,
            bounds_error,
            fill_value,
        )
        self._spline = self._fitted(method)

    @classmethod
    def _from_scipy(cls, own: Any, device: xp.device) -> Self:
        return cls(own.grid, xp.asarray(own.values, device=device), own.method, own.bounds_error, own.fill_value)

    def _fitted(self, method: str) -> tuple[list[Tensor], Tensor] | None:
        """The knots along each axis and the coefficients, if the method is a spline."""
        checks.choice("RegularGridInterpolator", "method", method, ("linear", "nearest", "pchip", *_DEGREES))
        if method == "pchip":
            refuse("RegularGridInterpolator", "method='pchip'", "use 'cubic'")
        if method not in _DEGREES:
            return None
        knots: list[Tensor] = []
        c = self.values
        for axis, x in enumerate(self.grid):
            checks.count(
                "RegularGridInterpolator", f"the number of points for {method!r}", len(x), _DEGREES[method] + 1
            )
            spline = make_interp_spline(x, c, _DEGREES[method], axis=axis)
            knots, c = [*knots, spline.t], spline.c.movedim(0, axis)
        return knots, c

    def _coordinates(self, xi: Any) -> list[Tensor]:
        count, device = len(self.grid), self.values.device
        xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
        if isinstance(xi, tuple):
            found = [*xp.broadcast_arrays(*[_as_tensor(x, device) for x in xi])]
        else:
            points = _as_tensor(xi, device)
            found = [
                *(
                    points.reshape(-1, count) if points.ndim < 2 and not points.size % count else xp.atleast_1d(points)
                ).unbind(-1)
            ]
        if len(found) != count:
            raise ValueError(
                f"RegularGridInterpolator: the points have {len(found)} coordinates, but the grid has {count} axes"
            )
        return doubles("RegularGridInterpolator", *found)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Tensor:
        """The values at points whose coordinates lie along the last axis, or are a tuple. ``nu`` differentiates."""
        method, given = self.method if method is None else method, self._coordinates(xi)
        points, spline = [x.reshape(-1) for x in given], self._spline if method == self.method else self._fitted(method)
        if spline is not None:
            orders = [0] * len(points) if nu is None else np.broadcast_to(nu, len(points)).tolist()
            out = weighted_taps(
                spline[1], [basis(t, _DEGREES[method], x, nu) for t, x, nu in zip(spline[0], points, orders)]
            )
        elif nu is None:
            find = _linear if method == "linear" else functools.partial(_stepwise, kind="nearest")
            out = weighted_taps(self.values, list(map(find, self.grid, points)))
        else:
            raise ValueError(f"RegularGridInterpolator: only the splines take nu, and the method is {method!r}")
        if self.bounds_error:
            for axis, (grid, x) in enumerate(zip(self.grid, points)):
                message = f"RegularGridInterpolator: one of the requested xi is out of bounds in dimension {axis}"
                raise_if(~((x >= grid[0]) & (x <= grid[-1])), ValueError, message)
        elif self.fill_value is not None:
            is_outside = functools.reduce(
                operator.or_, [(x < grid[0]) | (x > grid[-1]) for grid, x in zip(self.grid, points)]
            )
            out = xp.where(per_row(is_outside, out), _as_tensor(self.fill_value, out.device), out)
        return out.reshape(given[0].shape + out.shape[1:])


@namesake(scipy.interpolate)
def interpn(
    points: Sequence[ArrayLike],
    values: ArrayLike,
    xi: Any,
    method: str = "linear",
    bounds_error: bool = True,
    fill_value: ArrayLike = math.nan,
) -> Tensor:
    """The values at ``xi`` of a ``RegularGridInterpolator``."""
    values = xp.asarray(values, device=place_of("interpn", points, values, xi).device)
    return RegularGridInterpolator(
        points, values, "cubic" if method == "splinef2d" else method, bounds_error, fill_value
    )(xi)
