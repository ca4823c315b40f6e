import numpy as np
import scipy.sparse.linalg

from tests.scipy_front.table.case import Constant, a, between, case, complex_normal, normal

X, Y, ROWS = np.cumsum(between(0.3, 1, 8)), normal(8), normal(2, 8)
INSIDE, AROUND = between(X[0], X[-1], 3, 2), between(X[0] - 2, X[-1] + 2, 9)


def evaluated(name):
    """Its values, its derivatives and its integrals."""

    def f(s, at, *args, **options):
        curve = getattr(s.interpolate, name)(*args, **options)
        ends = at.reshape(-1)
        return (
            curve(at),
            curve(at, 1),
            curve.derivative()(at),
            curve.antiderivative(2)(ends[:1] * 0 + 2.0),
            curve.integrate(ends[0], ends[1]),
        )

    return f


def curve(name, *args, at=AROUND, **options):
    case(f"interpolate.{name}", at, *args, f=evaluated(name), **options)


def periodic(name):
    return lambda s, at, x, y, **options: evaluated(name)(
        s, at, x, y[np.arange(len(x)) % len(y)], bc_type="periodic", **options
    )


CONDITIONS = ["not-a-knot", "natural", "clamped", ((1, a(0.3)), (2, a(-1))), ((2, a(0.3)), "not-a-knot")]
for n in (2, 3, 8):
    curve("CubicSpline", X[:n], Y[:n], each={"bc_type": CONDITIONS})
    curve("PchipInterpolator", X[:n], Y[:n])
    case("interpolate.CubicSpline", 3 * AROUND, X[:n] + 0.8, Y[: n - 1], f=periodic("CubicSpline"))
curve("CubicSpline", X, complex_normal(2, 8, 3), axis=1, at=INSIDE, extrapolate=False)
curve("CubicSpline", X, np.zeros(8))
curve("CubicSpline", X, Y, at=X[1:-1].copy(), _is_smooth=False, _slack=1e-4)
curve("CubicHermiteSpline", X, ROWS, normal(2, 8), axis=1)
curve("PchipInterpolator", X, ROWS, axis=1)
curve("PchipInterpolator", X, X.copy())
curve("PPoly", normal(3, 7, 2), X, each={"extrapolate": [True, "periodic"]})
case("interpolate.PPoly", AROUND, normal(2, 7), X[::-1].copy(), f=lambda s, at, c, x: s.interpolate.PPoly(c, x)(at))
case(
    "interpolate.PPoly",
    X,
    Y,
    a(0.2),
    f=lambda s, x, y, level: s.interpolate.CubicSpline(x, y).solve(level),
    _is_solver=True,
)
case("interpolate.PPoly", X, Y, f=lambda s, x, y: s.interpolate.CubicSpline(x, y).derivative().roots(), _is_solver=True)
case("interpolate.pchip_interpolate", X, Y, AROUND, each={"der": [0, [1, 2]]})

curve("make_interp_spline", X, Y, each={"k": [1, 2, 3, 5]})
curve("make_interp_spline", X, ROWS, axis=1, each={"bc_type": ["natural", "clamped"]})
curve("make_interp_spline", X, Y, k=4, bc_type=([(1, a(0.2)), (3, a(0))], [(2, a(1))]))
curve("make_interp_spline", X, Y, k=2, t=Constant(np.r_[[-1] * 3, (X[1:6] + X[2:7]) / 2, [9] * 3]))
case("interpolate.make_interp_spline", 3 * AROUND, X, Y[:7], f=periodic("make_interp_spline"), each={"k": [2, 3]})
case(
    "interpolate.make_interp_spline", AROUND, X, Y, f=lambda s, at, x, y: s.interpolate.make_interp_spline(x, y, 0)(at)
)
KNOTS = np.cumsum(between(0.3, 0.8, 11)) - 0.7
curve("BSpline", KNOTS, normal(7), 3, each={"extrapolate": [True, "periodic"]})
curve("BSpline", KNOTS, normal(2, 9), 2, axis=1)
case(
    "interpolate.BSpline",
    KNOTS,
    normal(8),
    a(-3, 2.1),
    f=lambda s, t, c, ends: s.interpolate.BSpline(t, c, 2, False).integrate(*ends),
)
case(
    "interpolate.BSpline",
    KNOTS,
    normal(8),
    AROUND,
    f=lambda s, t, c, at: s.interpolate.BSpline(t, c, 2)(at, 2),
    _is_smooth=False,
)
curve("make_lsq_spline", X, Y, Constant(a(0, 0, 0, 2.5, 9, 9, 9)), 2, each={"w": [None, between(1, 2, 8)]})


def called(name):
    return lambda s, at, *args, **options: getattr(s.interpolate, name)(*args, **options)(at)


KINDS = ["linear", "nearest", "nearest-up", "previous", "next", "zero", "slinear", "quadratic", "cubic", 5]
ORDER = np.random.default_rng(0).permutation(8)
case("interpolate.interp1d", INSIDE, X[ORDER], ROWS, f=called("interp1d"), each={"kind": KINDS})
case(
    "interpolate.interp1d",
    AROUND,
    X,
    ROWS.T,
    f=called("interp1d"),
    axis=0,
    bounds_error=False,
    each={"fill_value": [a(2), (a(1), normal(2)), "extrapolate"]},
)
HALFWAY = Constant(np.arange(0, 3.5, 0.5))
case("interpolate.interp1d", HALFWAY, Constant(np.arange(4.0)), Y[:4], f=called("interp1d"), each={"kind": KINDS[:6]})

GRID, VALUES, POINTS = (X[:6], X[:7][::-1].copy()), normal(6, 7), between(X[0], X[5], 4, 2)
EXACT = {"solver": scipy.sparse.linalg.spsolve}
GRIDDED = called("RegularGridInterpolator")
case(
    "interpolate.RegularGridInterpolator",
    POINTS,
    GRID,
    normal(6, 7, 2),
    f=GRIDDED,
    each={"method": ["linear", "nearest", "cubic_legacy"]},
)
case(
    "interpolate.RegularGridInterpolator",
    POINTS,
    GRID,
    VALUES,
    f=GRIDDED,
    each={"method": ["slinear", "cubic", "quintic"]},
    **EXACT,
)
case(
    "interpolate.RegularGridInterpolator",
    (AROUND, INSIDE[:, :1]),
    GRID,
    VALUES,
    f=GRIDDED,
    bounds_error=False,
    each={"fill_value": [None, a(3)]},
)
case(
    "interpolate.RegularGridInterpolator",
    POINTS,
    GRID,
    VALUES,
    f=lambda s, at, *args: s.interpolate.RegularGridInterpolator(*args, "cubic", **EXACT)(at, nu=(1, 2)),
)
case("interpolate.interpn", (X[:6], X[:7]), VALUES, POINTS, each={"method": ["linear", "nearest", "splinef2d"]})
case("interpolate.interpn", (X,), Y, INSIDE[:, 0])
