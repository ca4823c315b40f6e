"""The solvers that call a function. NumPy's functions serve arrays and tensors alike."""

import numpy as np
import scipy.optimize

from tests.scipy_front.table.case import Constant, a, between, case, normal

K, TIMES, BOTH = between(0.6, 1.6, 3), a(0.3, 0.8, 1.5), [False, True]


def solver(name, f, *args, _slack=2e-5, _step=1e-4, _rtol=1e-7, **options):
    case(name, *args, f=f, _is_solver=True, _slack=_slack, _step=_step, _rtol=_rtol, **options)


def integral(s, k, ends, **options):
    return s.integrate.quad(lambda t, rate: k[1] * np.exp(-rate * t * t), *ends, args=(k[0],), **options)[0]


solver("integrate.quad", integral, K, a(0.2, 1.4))
solver("integrate.quad", integral, K, (a(0.2), np.inf))
solver("integrate.quad", integral, K, a(1, 1))
solver("integrate.quad", integral, K, (0, 2), weight="cos", wvar=3)
solver("integrate.quad", integral, K, (0, 2), points=[0.5])
solver("integrate.quad", lambda s, k: s.integrate.quad(lambda t: t ** (k - 1), 0, 1)[0], a(0.6))
solver("integrate.quad", lambda s, k: s.integrate.quad(lambda t: np.sin(k * np.cos(40 * t)), 0, 1)[0], a(0))
solver(
    "integrate.quad", lambda s, k: s.integrate.quad(lambda t: np.exp(1j * k * t), 0, k, complex_func=True)[0], a(0.7)
)
solver("integrate.quad", lambda s, w: s.integrate.quad(lambda t: np.sum(np.sin(w * t)), 0, 1)[0], normal(70))
solver(
    "integrate.dblquad",
    lambda s, k: s.integrate.dblquad(lambda y, x: x * y**2 * k[0], 0, k[1], 0, lambda x: x * k[2])[0],
    K,
)


def integrals(s, k, low, high, log=False):
    def f(t, rate):
        return -rate * t * t if log else np.exp(-rate * t * t)

    return s.integrate.tanhsinh(f, low, high, args=(k,), log=log).integral


solver("integrate.tanhsinh", integrals, K, a(0.1), a([1], [2]), each={"log": BOTH})
solver("integrate.tanhsinh", integrals, K, a(0), a(0))
solver("integrate.tanhsinh", integrals, K, a(0.5), a(-1))
solver("integrate.tanhsinh", integrals, K, Constant(a(-np.inf, 0, -np.inf)), Constant(a(np.inf, np.inf, 1)))
solver("integrate.tanhsinh", lambda s, k: s.integrate.tanhsinh(lambda t: t ** (k - 1), 0, 1).integral, a(0.6))

TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def prey(s, k, start, times, **options):
    def slope(t, y, rate):
        return [rate * y[0] - y[0] * y[1], y[0] * y[1] - k[1] * y[1] + np.cos(t)]

    return s.integrate.solve_ivp(slope, (0, 1.6), start, t_eval=times, args=(k[0],), **TIGHT, **options).y


def heat(s, k, start, times, **options):
    """It has too many states for their sensitivities, so it takes the adjoint method."""

    def slope(t, y):
        return k[0] * (np.roll(y, 1) - 2 * y + np.roll(y, -1)) - k[1] * y**3

    return s.integrate.solve_ivp(slope, (0, 1.6), start, t_eval=times, **{"rtol": 1e-8, "atol": 1e-10} | options).y


solver("integrate.solve_ivp", prey, K, a(1, 0.5), TIMES, each={"method": ["DOP853", "RK45", "LSODA"]})
solver("integrate.solve_ivp", prey, np.zeros(2), np.zeros(2), Constant(a(0, 1.6)), method="DOP853")
solver(
    "integrate.solve_ivp",
    heat,
    K,
    normal(9),
    TIMES,
    each={"method": ["DOP853", "RK45", "LSODA"]},
    _slack=2e-4,
    _step=1e-3,
)
for method in ("Radau", "BDF", "RK23"):
    LOOSE = {"method": method, "rtol": 1e-6, "atol": 1e-8, "_slack": 3e-3, "_step": 1e-2, "_is_smooth": False}
    solver("integrate.solve_ivp", heat, K, normal(9), Constant(TIMES), **LOOSE)


def decay(s, k, span, start, **options):
    return s.integrate.solve_ivp(lambda t, y: -k * y * t, span, start, "DOP853", **TIGHT, **options)


solver(
    "integrate.solve_ivp",
    lambda *args, **k: decay(*args, **k).y[:, -1],
    K,
    a(1.2, 0.3),
    normal(3),
    each={"vectorized": [False]},
)
solver("integrate.solve_ivp", lambda s, k, y: decay(s, k, (0, 1), y * 1j + 1).y[:, -1], K, normal(3))
solver(
    "integrate.solve_ivp",
    lambda s, k, at: decay(s, k, (0, 2), K, dense_output=True).sol(at),
    K,
    a(1.5, 0.2, 0.7),
    _step=1e-3,
)


def falling(s, k, start):
    def ground(t, y):
        return y[0] - k[1] / 5

    ground.terminal = True
    found = s.integrate.solve_ivp(
        lambda t, y: [y[1], -k[0] - y[1] / 4], (0, 9), start, "DOP853", events=[ground, lambda t, y: y[1]], **TIGHT
    )
    return found.t_events, found.y_events, found.t[-1], found.y[:, -1]


solver("integrate.solve_ivp", falling, K, a(1, 0.5))


def pendulum(s, k, start, times, **options):
    def slope(*given):
        (t, y), rate = given[:2] if options.get("tfirst") else given[1::-1], given[2]
        return [y[1], -rate * np.sin(y[0]) - k[1] * y[1] * t]

    return s.integrate.odeint(slope, start, times, (k[0],), **TIGHT, **options)


solver("integrate.odeint", pendulum, K, a(1, 0), TIMES, each={"tfirst": BOTH})
solver(
    "integrate.odeint",
    lambda s, k, y: s.integrate.odeint(lambda y, t: -k * y, y, [0, 0, 1], ml=0, mu=0, **TIGHT),
    a(0.7),
    normal(9),
)

for name in ("brentq", "brenth", "bisect", "ridder"):
    solver(
        f"optimize.{name}",
        lambda s, k, name=name: getattr(s.optimize, name)(lambda t, c: t**3 + k[0] * t - c, 0, 3, (k[1],)),
        K,
    )
solver(
    "optimize.brentq", lambda s, k: s.optimize.brentq(lambda t: np.sin(t) - k, -1, 1, full_output=True)[1].root, a(0)
)
for options in ({"bracket": (0, 3)}, {"x0": 1.0, "fprime": lambda t: 3 * t * t + 1}):
    solver(
        "optimize.root_scalar",
        lambda s, k, **o: s.optimize.root_scalar(lambda t: t**3 + t - k, **o).root,
        a(1.5),
        **options,
    )
solver(
    "optimize.elementwise.find_root",
    lambda s, k: s.optimize.elementwise.find_root(lambda t, c: t**3 - c, (0.0, 2.0), args=(k,)).x,
    a(1, 2, 0.5),
)


def valley(s, k):
    found = s.optimize.elementwise.find_minimum(lambda t, c: np.exp(t) - c * t, (-4.0, 0.0, 4.0), args=(k,))
    return found.x, found.f_x


solver("optimize.elementwise.find_minimum", valley, a(1, 0.7, 2), _step=1e-2, _slack=1e-3)


def equations(k):
    return lambda t, c: t**3 + np.roll(t, 1) * k[0] / 4 + t - c


solver(
    "optimize.root",
    lambda s, k, **o: s.optimize.root(equations(k), np.ones(3), (k,), tol=1e-12, **o).x,
    K,
    each={"method": ["hybr", "lm", "broyden1", "krylov"]},
)
solver("optimize.root", lambda s, k: s.optimize.root(equations(k), np.zeros(3), (k,), tol=1e-12).x, np.zeros(3))
solver(
    "optimize.root",
    lambda s, k: s.optimize.root(lambda t: t**2 * TIMES - k, [1.0], method="lm", tol=1e-14).x,
    K,
    _step=1e-3,
)
solver("optimize.fsolve", lambda s, k: s.optimize.fsolve(equations(k), np.ones(3), (k,), xtol=1e-12), K)


def least(s, k, floor=None, **options):
    def f(t):
        return np.sum(np.exp(t) - k * t) + t[0] * t[1] / 5

    def gradient(t):
        return np.exp(t) - k + t[[1, 0, 2]] * np.array([0.2, 0.2, 0])

    if s is scipy and options["method"] not in ("Nelder-Mead", "Powell"):  # which then finds as many digits as ours
        options["jac"] = gradient
        if options["method"] in ("trust-exact", "trust-ncg"):
            options["hess"] = lambda t: np.diag(np.exp(t)) + a([0, 0.2, 0], [0.2, 0, 0], [0, 0, 0])
    if floor is not None:
        options["bounds"] = [(floor, None), (-5, 5), (None, -1)]
    found = s.optimize.minimize(f, np.full(3, -1.0), tol=1e-13 if options["method"] != "trust-ncg" else 1e-8, **options)
    return found.x, found.fun


ROUGH = {"_step": 1e-2, "_slack": 2e-3, "_rtol": 1e-5}
solver(
    "optimize.minimize",
    least,
    K,
    each={"method": ["BFGS", "L-BFGS-B", "Newton-CG", "trust-exact", "trust-ncg", "Nelder-Mead"]},
    **ROUGH,
)
solver("optimize.minimize", least, K, a(1), each={"method": ["L-BFGS-B", "SLSQP"]}, **ROUGH)


def constrained(s, k, radius, form):
    conditions = {
        "eq": {"type": "eq", "fun": lambda t, r: np.sum(t * t) - r, "args": (radius,)},
        "ineq": [{"type": "ineq", "fun": lambda t: radius - np.sum(t * t)}, {"type": "ineq", "fun": lambda t: t + 5}],
        "objects": [scipy.optimize.NonlinearConstraint(lambda t: np.sum(t * t) / radius, 0, 1)],
        "linear": [scipy.optimize.LinearConstraint(*each) for each in (([1, 1, 0], -np.inf, 0.2), ([0, 1, -1], 0, 0))],
    }
    return s.optimize.minimize(
        lambda t: np.sum((t - k) ** 2), np.full(3, 0.1), method="SLSQP", constraints=conditions[form], tol=1e-14
    ).x


solver("optimize.minimize", constrained, K, a(0.5), each={"form": ["eq", "ineq", "objects", "linear"]}, **ROUGH)
for bounds in (None, (-2, 2), (1, 2)):
    solver(
        "optimize.minimize_scalar",
        lambda s, k, **o: s.optimize.minimize_scalar(lambda t: np.exp(t) - k * t, **o).x,
        a(1.5),
        bounds=bounds,
        **ROUGH | {"_rtol": 1e-4, "_slack": 1e-2},
    )

GRID = np.linspace(0, 2, 8)
NOISY, EXACT = np.exp(-GRID) + normal(8) / 10, {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def fitted(s, y, **options):
    found = s.optimize.least_squares(
        lambda p, t: p[0] * np.exp(-p[1] * t) - y, [0.8, 1.6], args=(GRID,), **EXACT, **options
    )
    return found.x, found.cost, found.fun


FINE = {"_step": 1e-3, "_slack": 5e-4, "_rtol": 1e-6}
solver("optimize.least_squares", fitted, NOISY, each={"method": ["trf", "lm", "dogbox"]}, **FINE)
solver(
    "optimize.least_squares",
    fitted,
    NOISY,
    f_scale=a(0.3),
    each={"loss": ["soft_l1", "huber", "cauchy", "arctan"]},
    **FINE,
)
solver("optimize.least_squares", fitted, NOISY, bounds=(a(0, 1.5), 9), each={"method": ["trf", "dogbox"]}, **FINE)
solver("optimize.least_squares", fitted, np.exp(-GRID), **FINE)


def curve(s, t, y, **options):
    return s.optimize.curve_fit(lambda t, size, rate: size * np.exp(-rate * t), t, y, **EXACT, **options)


solver(
    "optimize.curve_fit",
    curve,
    GRID,
    NOISY,
    each={"sigma": [None, between(1, 2, 8), np.eye(8) + 0.2], "absolute_sigma": BOTH},
    **FINE,
)
solver("optimize.curve_fit", curve, Constant(GRID), NOISY, p0=[1, 2], bounds=([0, 1.5], 9), **FINE)
