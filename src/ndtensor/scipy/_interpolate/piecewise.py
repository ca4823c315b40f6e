# mypy: disable-error-code="misc"
"""Piecewise polynomials, and the cubic ones that interpolate."""

from __future__ import annotations

from typing import Any, NoReturn, Self

import numpy as np
import scipy.interpolate

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.pattern import Pattern
from ndtensor.scipy._interpolate.curves import Curve, interval_of, samples
from ndtensor.scipy._interpolate.taps import per_row
from ndtensor.scipy._linalg.solvers import BANDED
from ndtensor.scipy._namesakes import ArrayLike, constant, doubles, flat_in, floats, namesake, on_the_host, place_of
from ndtensor.scipy._solvers.implicit import elementwise_root
from ndtensor.scipy._solvers.sparse import solved


def _horner(rows: Any, x: Tensor) -> Tensor:
    out: Tensor = next(rows := iter(rows))
    for row in rows:
        out = out * x + row
    return out


class PPoly(Curve, scipy.interpolate.PPoly):
    """A polynomial in each interval of the breakpoints ``x``. ``c[k, i]`` has descending powers of ``t - x[i]``."""

    x: Tensor = None  # type: ignore[assignment]

    def __init__(self, c: ArrayLike, x: ArrayLike, extrapolate: Any = None, axis: int = 0) -> None:
        c, x = (xp.asarray(each, device=place_of("PPoly", c, x).device) for each in (c, x))
        (c,), (x,) = floats("PPoly", c, least=xp.float64), doubles("PPoly", x)
        axis = checks.axis_of("PPoly", axis, max(c.ndim - 1, 0))
        c = c.movedim((axis, axis + 1), (0, 1))
        if x.shape != (c.shape[1] + 1,) or not all(c.shape[:2]):
            raise ValueError(f"PPoly: coefficients of shape {c.shape} do not fit breakpoints of shape {x.shape}")
        raise_if((x[1:] - x[:-1]) * (x[-1] - x[0]) < 0, ValueError, "PPoly: x must ascend or descend")
        self._set(c, x, extrapolate, axis)

    def _set(self, c: Tensor, x: Tensor, extrapolate: Any, axis: int) -> Self:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = extrapolate if extrapolate == "periodic" else extrapolate is None or bool(extrapolate)
        return self

    @classmethod
    def construct_fast(cls, c: ArrayLike, x: ArrayLike, extrapolate: Any = None, axis: int = 0) -> Self:
        """Without checks, and with the axes of ``c`` as they are stored."""
        return object.__new__(cls)._set(xp.asarray(c), xp.asarray(x), extrapolate, axis)

    @classmethod
    def _from_scipy(cls, own: Any, device: xp.device) -> Self:
        c, x = (xp.asarray(each, device=device) for each in (own.c, own.x))
        return cls.construct_fast(c, x, own.extrapolate, own.axis)

    def _as_scipy(self, convert: Any) -> Any:
        c, x = (np.require(convert(each), requirements=("C", "W")) for each in (self.c, self.x))
        return scipy.interpolate.PPoly.construct_fast(c, x, self.extrapolate, self.axis)

    def _tensors(self) -> list[Tensor]:
        return [self.c, self.x]

    def _ends(self) -> tuple[Tensor, Tensor]:
        return xp.minimum(self.x[0], self.x[-1]), xp.maximum(self.x[0], self.x[-1])

    def _values(self, points: Tensor, nu: int) -> Tensor:
        direction, c = xp.sign(self.x[-1] - self.x[0]).detach(), self.derivative(nu).c
        index = interval_of(self.x * direction, points.detach() * direction)
        offsets = per_row(points - xp.take(self.x, index), c[0])
        out = _horner((xp.take(row, index, axis=0) for row in c), offsets)
        return out if len(c) > 1 else out + flat_in(offsets)

    def _like(self, c: Tensor) -> Self:
        return self.construct_fast(c, self.x, self.extrapolate, self.axis)

    def _differentiated(self) -> Self:
        powers = per_row(constant(np.arange(len(self.c) - 1.0, 0, -1), self.c), self.c)
        return self._like(self.c[:-1] * powers if len(self.c) > 1 else flat_in(self.c))

    def _integrated(self) -> Self:
        c = self.c / per_row(constant(np.arange(len(self.c), 0.0, -1), self.c), self.c)
        widths = per_row(xp.diff(self.x), c[0])
        starts = xp.cumulative_sum((_horner(c, widths) * widths)[:-1], axis=0, include_initial=True)
        return self._like(xp.concat([c, starts[None]]))

    def solve(self, y: ArrayLike = 0.0, discontinuity: bool = True, extrapolate: Any = None) -> Tensor:
        """Where a function with scalar values equals ``y``."""
        if self.c.ndim != 2:
            raise NotImplementedError("solve: the function must have scalar values; make a spline of each column")
        found = self._as_scipy(on_the_host).solve(on_the_host(y), discontinuity, extrapolate)
        roots = xp.asarray(found, device=self.c.device)
        return elementwise_root("solve", lambda t: self._values(t, 0) - y, roots, roots.isfinite(), self.x[0])

    def roots(self, discontinuity: bool = True, extrapolate: Any = None) -> Tensor:
        """``solve`` for zero."""
        return self.solve(0.0, discontinuity, extrapolate)

    def extend(self, c: ArrayLike, x: ArrayLike) -> NoReturn:
        """Not offered."""
        raise NotImplementedError("extend: not offered for tensors; make a PPoly of the joined coefficients")


def _secants(name: str, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """The width and the mean slope of each interval."""
    checks.count(name, "the number of points", len(x), 2)
    widths = per_row(xp.diff(x), y)
    return widths, xp.diff(y, axis=0) / widths


class CubicHermiteSpline(PPoly, scipy.interpolate.CubicHermiteSpline):
    """The piecewise cubic with the given values and slopes."""

    def __init__(self, x: ArrayLike, y: ArrayLike, dydx: ArrayLike, axis: int = 0, extrapolate: Any = None) -> None:
        y, dydx = floats("CubicHermiteSpline", y, dydx, least=xp.float64)
        if y.shape != dydx.shape:
            raise ValueError(f"CubicHermiteSpline: y has shape {y.shape}, but dydx has shape {dydx.shape}")
        x, y, axis = samples("CubicHermiteSpline", x, y, axis)
        self._through(x, y, dydx.movedim(axis, 0), *_secants("CubicHermiteSpline", x, y), extrapolate, axis)

    def _through(self, x: Tensor, y: Tensor, slopes: Tensor, h: Tensor, secants: Tensor, *options: Any) -> None:
        left, right = (secants - slopes[:-1]) / h, (slopes[1:] - secants) / h
        self._set(xp.stack([(right - left) / h, 2 * left - right, slopes[:-1], y[:-1]]), x.clone(), *options)


def _monotone_end(h: Tensor, secants: Tensor) -> Tensor:
    """The slope of the parabola through three points, limited so that the curve does not overshoot."""
    near, far = secants[:1], secants[1:2]
    slope = near + (near - far) * h[:1] / (h[:1] + h[1:2])
    is_steep = (near.sign() != far.sign()) & (slope.abs() > 3 * near.abs())
    return xp.where(slope.sign() != near.sign(), 0.0, xp.where(is_steep, 3 * near, slope))


class PchipInterpolator(CubicHermiteSpline, scipy.interpolate.PchipInterpolator):
    """The piecewise cubic that is monotone wherever the data are."""

    def __init__(self, x: ArrayLike, y: ArrayLike, axis: int = 0, extrapolate: Any = None) -> None:
        x, y, axis = samples("PchipInterpolator", x, y, axis)
        if y.is_complex():
            raise ValueError("PchipInterpolator: y must be real; interpolate its two parts separately")
        h, secants = _secants("PchipInterpolator", x, y)
        if len(x) == 2:
            slopes = xp.concat([secants, secants])
        else:
            is_monotone = secants[:-1].sign() * secants[1:].sign() > 0
            before, after = (each.where(is_monotone, 1.0) for each in (secants[:-1], secants[1:]))
            share = (2 * h[1:] + h[:-1]) / (3 * (h[1:] + h[:-1]))
            inner = (before * (after / (share * after + (1 - share) * before))).where(is_monotone, 0.0)
            slopes = xp.concat([_monotone_end(h, secants), inner, _monotone_end(h[-2:].flip(0), secants[-2:].flip(0))])
        self._through(x, y, slopes, h, secants, extrapolate, axis)


def _end_equation(
    condition: Any, h: Tensor, secants: Tensor, outward: int, is_parabola: bool
) -> tuple[Any, Any, Tensor]:
    """The factors of the slope at an end and of the next one, and their sum. The intervals count from that end."""
    if isinstance(condition, str):
        checks.choice("CubicSpline", "bc_type", condition, ("not-a-knot", "natural", "clamped"))
        if condition != "not-a-knot":
            condition = 1 + (condition == "natural"), xp.zeros_like(secants[0])
        elif len(h) == 1:
            condition = 1, secants[0]
        elif is_parabola:
            return 1.0, 1.0, 2 * secants[0]
        else:
            both = h[0] + h[1]
            return h[1], both, ((h[0] + 2 * both) * h[1] * secants[0] + h[0] ** 2 * secants[1]) / both
    order, value = condition[0], xp.asarray(condition[1], device=secants.device)
    checks.choice("CubicSpline", "the order of a derivative at an end", order, (1, 2))
    if value.shape != secants.shape[1:]:
        raise ValueError(f"CubicSpline: a derivative at an end must have shape {secants.shape[1:]}, got {value.shape}")
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * secants[0] + outward * value * h[0] / 2)


def _smooth_slopes(h: Tensor, secants: Tensor, conditions: Any) -> Tensor:
    """Those that make the second derivative continuous."""
    is_parabola = len(h) == 2 and all(isinstance(each, str) and each == "not-a-knot" for each in conditions)
    start = _end_equation(conditions[0], h[:2], secants[:2], -1, is_parabola)
    end = _end_equation(conditions[1], h[-2:].flip(0), secants[-2:].flip(0), 1, is_parabola)
    factors = xp.asarray([0.0, *start[:2], *end[:2]], device=h.device)[:, None]
    rows = [
        [factors[0], factors[2], h[:-1]],
        [factors[1], 2 * (h[:-1] + h[1:]), factors[3]],
        [h[1:], factors[4], factors[0]],
    ]
    inner = 3 * (per_row(h[1:], secants) * secants[:-1] + per_row(h[:-1], secants) * secants[1:])
    sums = xp.concat([start[2][None], inner, end[2][None]])
    bands = xp.concat([part for row in rows for part in row]).reshape(3, -1).to(sums.dtype)
    return BANDED(bands, sums.reshape(len(sums), -1), below=1, above=1).reshape(sums.shape)


def _periodic_slopes(h: Tensor, secants: Tensor) -> Tensor:
    rows, before = np.arange(len(h)), xp.roll(h, 1)
    pattern = Pattern((len(h),) * 2, (np.tile(rows, 3), np.concatenate([rows - 1, rows, rows + 1]) % len(h)))
    sums = 3 * (per_row(h, secants) * xp.roll(secants, 1, axis=0) + per_row(before, secants) * secants)
    slopes = solved((xp.concat([h, 2 * (h + before), before]), pattern), sums)
    return xp.concat([slopes, slopes[:1]])


def check_periodic(name: str, y: Tensor) -> None:
    raise_if(
        ~xp.isclose(y[0], y[-1], rtol=1e-15, atol=1e-15), ValueError, f"{name}: a periodic y must end as it starts"
    )


class CubicSpline(CubicHermiteSpline, scipy.interpolate.CubicSpline):
    """The piecewise cubic through the points whose second derivative is continuous."""

    def __init__(
        self, x: ArrayLike, y: ArrayLike, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
    ) -> None:
        x, y, axis = samples("CubicSpline", x, y, axis)
        h, secants = _secants("CubicSpline", x, y)
        if isinstance(bc_type, str) and bc_type == "periodic":
            check_periodic("CubicSpline", y)
            slopes, extrapolate = (
                _periodic_slopes(h.reshape(-1), secants),
                bc_type if extrapolate is None else extrapolate,
            )
        elif isinstance(bc_type, str) or len(bc_type) == 2:
            slopes = _smooth_slopes(h.reshape(-1), secants, [bc_type] * 2 if isinstance(bc_type, str) else bc_type)
        else:
            raise ValueError(f"CubicSpline: bc_type must have a condition for each end, got {len(bc_type)}")
        self._through(x, y, slopes, h, secants, extrapolate, axis)


@namesake(scipy.interpolate)
def pchip_interpolate(xi: ArrayLike, yi: ArrayLike, x: ArrayLike, der: Any = 0, axis: int = 0) -> Any:
    """The values of ``PchipInterpolator(xi, yi)`` at ``x``, or those of one or several of its derivatives."""
    curve = PchipInterpolator(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.ndim(der) else curve(x, der)
