# mypy: disable-error-code="misc"
"""Splines in the B-spline basis."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
import scipy.interpolate

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if, to_host
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.pattern import Pattern
from ndtensor.scipy._interpolate.curves import Curve, interval_of, samples
from ndtensor.scipy._interpolate.piecewise import check_periodic
from ndtensor.scipy._interpolate.taps import per_row, weighted_taps
from ndtensor.scipy._linalg.solvers import BANDED
from ndtensor.scipy._namesakes import ArrayLike, check_finite_input, doubles, flat_in, floats, place_of
from ndtensor.scipy._solvers.sparse import solved


def basis(t: Tensor, k: int, points: Tensor, nu: int = 0) -> tuple[Tensor, list[Tensor]]:
    """For each point, the first of the ``k + 1`` B-splines that are not zero there, and their ``nu``-th derivatives."""
    first = interval_of(t[k : len(t) - k], points)
    if nu > k:
        return first, [flat_in(points)]
    knots = [xp.take(t[1 + j :], first) for j in range(2 * k)]
    weights = [flat_in(points) + 1 if nu == k else xp.ones_like(points)]
    for degree in range(1, k + 1):  # de Boor's recurrence, whose last `nu` steps differentiate
        lower, weights = weights, []
        for j, weight in enumerate(lower):
            left, right = knots[k - degree + j], knots[k + j]
            share = weight / (right - left)
            down, up = (
                (share * -degree, share * degree)
                if degree > k - nu
                else (share * (right - points), share * (points - left))
            )
            weights += [weights.pop() + down if j else down, up]
    return first, weights


class BSpline(Curve, scipy.interpolate.BSpline):
    """The sum of the B-splines of degree ``k`` on the knots ``t``, with the coefficients ``c``."""

    t: Tensor = None  # type: ignore[assignment]

    def __init__(self, t: ArrayLike, c: ArrayLike, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        c, t = (xp.asarray(each, device=place_of("BSpline", c, t).device) for each in (c, t))
        (c,), (t,), k = floats("BSpline", c, least=xp.float64), doubles("BSpline", t), checks.count("BSpline", "k", k)
        axis = checks.axis_of("BSpline", axis, c.ndim)
        if t.ndim != 1 or len(t) < 2 * k + 2 or c.shape[axis] < len(t) - k - 1:
            raise ValueError(
                f"BSpline: degree {k} needs {2 * k + 2} knots or more, and {k + 1} fewer coefficients; "
                f"got shapes {t.shape} and {c.shape}"
            )
        check_finite_input("BSpline", True, t)
        raise_if(
            (t[1:] < t[:-1]) | (t[k] == t[-k - 1]), ValueError, "BSpline: the knots must ascend, and span an interval"
        )
        self._set(t, c.movedim(axis, 0), k, extrapolate, axis)

    def _set(self, t: Tensor, c: Tensor, k: int, extrapolate: Any, axis: int) -> Self:
        self.t, self.c, self.k, self.axis = t, c, k, axis
        self.extrapolate = extrapolate if extrapolate == "periodic" else bool(extrapolate)
        return self

    @classmethod
    def construct_fast(cls, t: ArrayLike, c: ArrayLike, k: int, extrapolate: Any = True, axis: int = 0) -> Self:
        """Without checks, and with the axes of ``c`` as they are stored."""
        return object.__new__(cls)._set(xp.asarray(t), xp.asarray(c), k, extrapolate, axis)

    @classmethod
    def _from_scipy(cls, own: Any, device: xp.device) -> Self:
        t, c = (xp.asarray(each, device=device) for each in (own.t, own.c))
        return cls.construct_fast(t, c, own.k, own.extrapolate, own.axis)

    def _as_scipy(self, convert: Any) -> Any:
        t, c = (np.require(convert(each), requirements=("C", "W")) for each in (self.t, self.c))
        return scipy.interpolate.BSpline.construct_fast(t, c, self.k, self.extrapolate, self.axis)

    @property
    def tck(self) -> tuple[Tensor, Tensor, int]:
        """The knots, the coefficients and the degree."""
        return self.t, self.c, self.k

    def _tensors(self) -> list[Tensor]:
        return [self.t, self.c]

    def _ends(self) -> tuple[Tensor, Tensor]:
        return self.t[self.k], self.t[-self.k - 1]

    def _beyond_the_ends(self, limits: Tensor) -> Tensor:
        return limits.clip(*self._ends())

    def _values(self, points: Tensor, nu: int) -> Tensor:
        return weighted_taps(self.c, [basis(self.t, self.k, points, nu)])

    def _like(self, t: Tensor, c: Tensor, k: int) -> Self:
        """As in SciPy, with a coefficient for each knot."""
        return self.construct_fast(
            t, xp.pad(c, {0: (0, k + 1)}, "edge" if k > self.k else "constant"), k, self.extrapolate, self.axis
        )

    def _differentiated(self) -> Self:
        t, k = self.t, self.k
        if not k:
            raise ValueError("derivative: the order must be at most the degree of the spline")
        spans = t[k + 1 : -1] - t[1 : -k - 1]
        raise_if(spans == 0, ValueError, "derivative: the spline has too many repeated knots to be differentiable")
        return self._like(t[1:-1], xp.diff(self.c[: len(t) - k - 1], axis=0) * per_row(k / spans, self.c), k - 1)

    def _integrated(self) -> Self:
        t, k = self.t, self.k + 1
        areas = self.c[: len(t) - k] * per_row((t[k:] - t[:-k]) / k, self.c)
        return self._like(xp.pad(t, 1, "edge"), xp.cumulative_sum(areas, axis=0, include_initial=True), k)

    def insert_knot(self, x: float, m: int = 1) -> Self:
        """The same function with the knot ``x`` added ``m`` times. It has no gradient."""
        return self._from_scipy(self._as_scipy(np.asarray).insert_knot(x, m), self.c.device)


def _usual_knots(x: Tensor, k: int, has_conditions: bool) -> Tensor:
    if has_conditions or k == 1:
        return xp.pad(x, k, "edge")
    inner = (x if k % 2 else (x[1:] + x[:-1]) / 2)[(k + 1) // 2 : -((k + 1) // 2)]
    return xp.concat([x[:1].expand(k + 1), inner, x[-1:].expand(k + 1)])


def _periodic(x: Tensor, y: Tensor, k: int, axis: int) -> BSpline:
    check_periodic("make_interp_spline", y)
    n, positions = len(x) - 1, np.arange(-k, len(x) + k)
    breaks = x[:-1] if k % 2 else xp.concat([x[:1], (x[:-2] + x[1:-1]) / 2])
    t = breaks[positions % n] + (x[-1] - x[0]) * xp.asarray(positions // n, device=x.device)
    first, weights = basis(t, k, x[:-1])
    pattern = Pattern((n, n), (np.tile(np.arange(n), k + 1), (np.arange(k + 1)[:, None] + to_host(first)).ravel() % n))
    return BSpline.construct_fast(
        t, solved((xp.concat(weights), pattern), y[:-1])[np.arange(n + k) % n], k, "periodic", axis
    )


def _conditions(given: Any, y: Tensor) -> list[tuple[int, Tensor]]:
    """The orders and the values of the derivatives at one end."""
    if isinstance(given, str):
        checks.choice("make_interp_spline", "bc_type", given, ("clamped", "natural"))
        given = [(1 + (given == "natural"), 0.0)]
    return [(order, xp.asarray(value, device=y.device).expand(y.shape[1:])) for order, value in given or ()]


def collocated(x: Tensor, y: Tensor, t: Tensor, k: int, conditions: tuple[Any, Any] = (None, None)) -> Tensor:
    """The coefficients of the spline through the points, from a banded system."""
    name, (left, right), count = "make_interp_spline", [_conditions(each, y) for each in conditions], len(t) - k - 1
    if count != len(left) + len(x) + len(right) or not all(0 <= order <= k for order, _ in left + right):
        raise ValueError(
            f"{name}: {len(t)} knots of degree {k} need {count} conditions of order up to {k}, "
            f"but there are {len(x)} points and {len(left) + len(right)} derivatives"
        )
    groups = [(x[:1], order) for order, _ in left] + [(x, 0)] + [(x[-1:], order) for order, _ in right]
    firsts, weights = zip(*[basis(t, k, points, order) for points, order in groups])
    first, bands = xp.concat(firsts), x.new_zeros((2 * k + 1, count))
    band = xp.arange(k, count + k, device=x.device) - first
    raise_if(
        (band < k) | (band > 2 * k),
        xp.linalg.LinAlgError,
        f"{name}: the points do not determine a spline on these knots",
    )
    for j, parts in enumerate(zip(*weights)):
        bands[band - j, first + j] = xp.concat(parts)
    sums = xp.concat([*[value[None] for _, value in left], y, *[value[None] for _, value in right]])
    return BANDED(bands.to(sums.dtype), sums.reshape(count, -1), below=k, above=k).reshape(sums.shape)


def make_interp_spline(
    x: ArrayLike,
    y: ArrayLike,
    k: int = 3,
    t: ArrayLike = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> BSpline:
    """The ``BSpline`` of degree ``k`` through the points."""
    name = "make_interp_spline"
    (x, y, axis), k = samples(name, x, y, axis, check_finite), checks.count(name, "k", k)
    kind = bc_type if isinstance(bc_type, str) else None
    conditions = (
        (None, None) if bc_type is None or kind in ("not-a-knot", "periodic") else (kind, kind) if kind else bc_type
    )
    has_conditions = any(each is not None for each in conditions)
    if (k == 0 and t is not None) or (k < 2 and t is None and has_conditions) or (kind == "periodic" and t is not None):
        raise ValueError(f"{name}: k={k} with bc_type={bc_type!r} leaves no freedom for knots or derivatives")
    if k < 2 and t is None:
        return BSpline.construct_fast(xp.pad(x, (k, 1), "edge"), y.clone(), k, True, axis)
    if kind == "periodic":
        return _periodic(x, y, k, axis)
    knots = (
        _usual_knots(x, k, has_conditions) if t is None else doubles(name, xp.asarray(t, device=x.device))[0].clone()
    )
    if t is not None:
        is_wrong = (knots[1:] < knots[:-1]) | (x[0] < knots[k]) | (x[-1] > knots[-k])
        raise_if(is_wrong, ValueError, f"{name}: the knots must ascend, and reach past the points")
    return BSpline.construct_fast(knots, collocated(x, y, knots, k, conditions), k, True, axis)


def make_lsq_spline(
    x: ArrayLike,
    y: ArrayLike,
    t: ArrayLike,
    k: int = 3,
    w: ArrayLike = None,
    axis: int = 0,
    check_finite: bool = True,
    *,
    method: str = "qr",
) -> BSpline:
    """The ``BSpline`` on the knots ``t`` that fits the points best, from a dense design matrix."""
    name = "make_lsq_spline"
    checks.choice(name, "method", method, ("qr", "norm-eq"))
    (x, t, w), (y,) = doubles(name, x, t, 1.0 if w is None else w), floats(name, y, least=xp.float64)
    check_finite_input(name, check_finite, x, y, w)
    y, count = y.movedim(axis := checks.axis_of(name, axis, y.ndim), 0), len(t) - k - 1
    if x.shape != y.shape[:1] or w.shape not in ((), x.shape) or len(x) < count:
        raise ValueError(f"{name}: needs {count} points or more, each with a value, got shapes {x.shape} and {y.shape}")
    spline = BSpline(t.clone(), xp.eye(count, dtype=x.dtype, device=x.device), k, extrapolate=False)
    design = spline(x) * w[..., None]
    raise_if(design.isnan(), ValueError, f"{name}: the points must lie within the knots")
    q, r = xp.linalg.qr(design)
    c = xp.linalg.solve(r, q.mT @ (y.reshape(len(y), -1) * w[..., None]))
    return spline._set(spline.t, c.reshape(count, *y.shape[1:]), k, True, axis)
