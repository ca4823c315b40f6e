"""``ndtensor.scipy`` against SciPy, on a million elements or the like, in float64.

The value is timed with inputs that require grad, since SciPy itself serves the other calls. The gradient includes the
value. Both are given as multiples of SciPy's time for the value, and are marked if they exceed their limit.
"""

import numpy as np
import scipy.optimize.elementwise
import timing

import ndtensor as xp
import ndtensor.scipy

RNG, MILLION = np.random.default_rng(0), 1_000_000
X, POSITIVE, UNIT = RNG.normal(size=MILLION), RNG.uniform(0.5, 4, MILLION), RNG.uniform(0.01, 0.99, MILLION)
IMAGE, KNOTS = X.reshape(1000, 1000), np.linspace(0, 1, 1000)
DEFINITE, SMALL = IMAGE @ IMAGE.T / 1000 + np.eye(1000), IMAGE[:400, :400] / 50 + np.eye(400)
POINTS, TWO, SOS = RNG.uniform(0, 999, (2, MILLION)), np.array(2.5), scipy.signal.butter(6, 0.2, output="sos")
LINE = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(500, 500))
GRID = scipy.sparse.kronsum(LINE, LINE, "csc")


def on_grid(sp, values):
    return sp.sparse.csc_array((values, GRID.indices, GRID.indptr), GRID.shape)


def heat(sp, y, k):
    def slope(t, y):
        return k * (np.roll(y, 1) - 2 * y + np.roll(y, -1))

    return sp.integrate.solve_ivp(slope, (0, 2), y, t_eval=[2], rtol=1e-5).y


def predator_prey(sp, p):
    def slope(t, y):
        return [p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]]

    return sp.integrate.solve_ivp(slope, (0, 10), [1.0, 1.0], t_eval=np.arange(10), rtol=1e-6).y


def fit(sp, y):
    return sp.optimize.curve_fit(lambda t, a, b: a * np.exp(-b * t), POSITIVE, y, [1.0, 1.0])[0]


CALLS = {
    "linalg.solve": (lambda sp, a, b: sp.linalg.solve(a, b), IMAGE, X[:1000]),
    "linalg.cho_solve": (lambda sp, a, b: sp.linalg.cho_solve(sp.linalg.cho_factor(a), b), DEFINITE, X[:1000]),
    "linalg.solve_banded": (
        lambda sp, ab, b: sp.linalg.solve_banded((1, 1), ab, b),
        np.stack([UNIT, POSITIVE + 2, UNIT]),
        X,
    ),
    "linalg.eigh": (lambda sp, a: sp.linalg.eigh(a)[0], DEFINITE),
    "linalg.lstsq": (lambda sp, a, b: sp.linalg.lstsq(a, b)[0], X.reshape(-1, 100), X[:10_000]),
    "linalg.expm, 400 x 400": (lambda sp, a: sp.linalg.expm(a), SMALL),
    "linalg.sqrtm, 400 x 400": (lambda sp, a: sp.linalg.sqrtm(a), SMALL),
    "stats.norm.logpdf": (lambda sp, x, s: sp.stats.norm.logpdf(x, 0.2, s), X, TWO),
    "stats.gamma.logpdf": (lambda sp, x, a: sp.stats.gamma.logpdf(x, a), POSITIVE, TWO),
    "stats.t.logpdf": (lambda sp, x, df: sp.stats.t.logpdf(x, df), X, TWO),
    "stats.weibull_min.logsf": (lambda sp, x, c: sp.stats.weibull_min.logsf(x, c), POSITIVE, TWO),
    "stats.lognorm.ppf": (lambda sp, q, s: sp.stats.lognorm.ppf(q, s), UNIT, TWO),
    "stats.gamma.cdf": (lambda sp, x: sp.stats.gamma.cdf(x, 2.5), POSITIVE),
    "stats.gamma.cdf, in the shape": (lambda sp, a: sp.stats.gamma.cdf(POSITIVE, a), TWO),
    "stats.gaussian_kde": (lambda sp, x: sp.stats.gaussian_kde(x)(KNOTS), X[:1000]),
    "special.logsumexp": (lambda sp, x, b: sp.special.logsumexp(x, 1, b), IMAGE, UNIT[:1000]),
    "ndimage.gaussian_filter": (lambda sp, x: sp.ndimage.gaussian_filter(x, 2.0), IMAGE),
    "ndimage.convolve": (lambda sp, x, w: sp.ndimage.convolve(x, w), IMAGE, IMAGE[:5, :5]),
    "ndimage.uniform_filter": (lambda sp, x: sp.ndimage.uniform_filter(x, 9), IMAGE),
    "ndimage.median_filter": (lambda sp, x: sp.ndimage.median_filter(x, 3), IMAGE),
    "ndimage.map_coordinates, linear": (lambda sp, x, at: sp.ndimage.map_coordinates(x, at, order=1), IMAGE, POINTS),
    "ndimage.rotate, cubic": (lambda sp, x: sp.ndimage.rotate(x, 20, reshape=False), IMAGE),
    "signal.fftconvolve": (lambda sp, x, h: sp.signal.fftconvolve(x, h), X, X[:1000]),
    "signal.lfilter": (lambda sp, x: sp.signal.lfilter([0.2, 0.3, 0.1], [1, -0.4, 0.2], x), X),
    "signal.sosfiltfilt": (lambda sp, x: sp.signal.sosfiltfilt(SOS, x), X),
    "signal.sosfilt, in the sections": (lambda sp, sos: sp.signal.sosfilt(sos, X), SOS),
    "signal.savgol_filter": (lambda sp, x: sp.signal.savgol_filter(x, 21, 3), X),
    "signal.resample_poly": (lambda sp, x: sp.signal.resample_poly(x, 2, 3), X),
    "signal.welch": (lambda sp, x: sp.signal.welch(x)[1], X),
    "interpolate.CubicSpline": (lambda sp, y, x: sp.interpolate.CubicSpline(KNOTS, y)(x), X[:1000], UNIT),
    "interpolate.make_interp_spline": (lambda sp, y, x: sp.interpolate.make_interp_spline(KNOTS, y)(x), X[:1000], UNIT),
    "interpolate.interpn": (lambda sp, y, x: sp.interpolate.interpn((KNOTS, KNOTS), y, x), IMAGE, POINTS.T / 999),
    "integrate.simpson": (lambda sp, y, x: sp.integrate.simpson(y, x), X, POSITIVE.cumsum()),
    "integrate.solve_ivp": (heat, X, np.array(1.0)),
    "integrate.solve_ivp, 2 states": (predator_prey, np.array([1.5, 1.0, 1.0, 3.0])),
    "optimize.find_root": (
        lambda sp, k: sp.optimize.elementwise.find_root(lambda x, k: x * x * x + x - k, (0.0, 3.0), args=(k,)).x,
        POSITIVE,
    ),
    "optimize.curve_fit": (fit, 2 * np.exp(-0.5 * POSITIVE) + X / 10),
    "spatial.distance.cdist": (lambda sp, x: sp.spatial.distance.cdist(x, IMAGE[:, 10:20]), IMAGE[:, :10]),
    "sparse product": (lambda sp, values, x: on_grid(sp, values) @ x, GRID.data, X[:250_000]),
    "sparse.linalg.spsolve": (lambda sp, v, b: sp.sparse.linalg.spsolve(on_grid(sp, v), b), GRID.data, X[:250_000]),
}
VALUE_LIMIT, GRADIENT_LIMITS = 1.5, dict.fromkeys(CALLS, 5) | {"sparse.linalg.spsolve": 2}


def row(name, call, arrays, rounds):
    arrays = [np.array(x, order="C") for x in arrays]
    leaves, want = [xp.asarray(x, copy=True, requires_grad=True) for x in arrays], call(scipy, *arrays)
    timing.check_agreement(name, [want, call(ndtensor.scipy, *leaves)], 1e-5)
    weights = xp.asarray(RNG.normal(size=want.shape))
    calls = {
        "scipy": lambda: call(scipy, *arrays),
        "value": lambda: call(ndtensor.scipy, *leaves),
        "gradient": lambda: xp.autograd.grad(call(ndtensor.scipy, *leaves), leaves, weights),
    }
    theirs, *own = timing.in_turn(calls, rounds, 0.05).values()
    cells = [
        f"{x / theirs:.2f}{' !' * (x / theirs > most)}" for x, most in zip(own, (VALUE_LIMIT, GRADIENT_LIMITS[name]))
    ]
    return f"| {name} | {timing.shown(theirs)} | {' | '.join(cells)} |"


def main():
    options = timing.parser(__doc__).parse_args()
    timing.start(options, "scipy")
    print("| Call | SciPy | Value | Gradient |\n|---|---|---|---|")
    for name, (call, *arrays) in CALLS.items():
        if any(text in name for text in options.k.split("|")):
            print(row(name, call, arrays, options.rounds), flush=True)


if __name__ == "__main__":
    main()
