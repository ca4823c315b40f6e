"""What the solvers do when a solve fails, a function changes, or a problem is large."""

import math

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import ndtensor as xp
from ndtensor.scipy import integrate, optimize, sparse, stats
from ndtensor.scipy.optimize import elementwise
from tests.support import close, host, leaf, peak_of, slope

TIGHT = {"rtol": 1e-10, "atol": 1e-12}
LAPLACIAN = scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (40, 40), format="csr")


def valley(x, k):
    return (k - x[0]) ** 2 + 100 * (x[1] - x[0] ** 2) ** 2


FAILURES = {
    "brentq": lambda k: optimize.brentq(lambda x: x**3 - k, 0, 9, maxiter=2, disp=False),
    "root": lambda k: optimize.root(lambda x: x * x + k, [1.0]).x,
    "fsolve": lambda k: optimize.fsolve(lambda x: x * x + k, [1.0]),
    "minimize": lambda k: optimize.minimize(valley, [-1.0, 1.0], (k,), options={"maxiter": 2}).x,
    "least_squares": lambda k: optimize.least_squares(lambda x: xp.exp(x) - k, [5.0], max_nfev=2).x,
    "find_root": lambda k: elementwise.find_root(lambda x, k: x**3 - k, (0.0, 9.0), args=(k,), maxiter=1).x,
    "find_minimum": lambda k: (
        elementwise.find_minimum(lambda x, k: xp.exp(x) - k * x, (-4.0, 0.1, 4.0), args=(k,), maxiter=1).x
    ),
    "quad": lambda k: integrate.quad(lambda x: xp.sin(k / x), 0, 1, limit=3)[0],
    "solve_ivp": lambda k: integrate.solve_ivp(lambda t, y: k * y * y, (0, 9), [1.0]).y[:, -1],
    "odeint": lambda k: integrate.odeint(lambda y, t: -k * y, [1.0], [0, 50], mxstep=3),
    "cg": lambda k: sparse.linalg.cg(LAPLACIAN, k * xp.arange(40.0), maxiter=2)[0],
}


@pytest.mark.parametrize("name", FAILURES)
@pytest.mark.filterwarnings("ignore")
def test_a_solve_that_did_not_converge_raises_at_backward(name):
    out = FAILURES[name](k := leaf(2.0))
    with pytest.raises(RuntimeError, match=f"{name}.* did not converge"):
        out.sum().backward()
    assert k.grad is None


SOLVES = {
    "brentq": lambda f: optimize.brentq(lambda x: x - f(), -99, 99),
    "root": lambda f: optimize.root(lambda x: x - f(), [0.0]).x[0],
    "minimize": lambda f: optimize.minimize(lambda x: ((x - f()) ** 2).sum(), [0.0], tol=1e-12).x[0],
    "quad": lambda f: integrate.quad(lambda x: f(), 0, 1)[0],
    "solve_ivp": lambda f: integrate.solve_ivp(lambda t, y: f()[None], (0, 1), [0.0]).y[0, -1],
}


@pytest.mark.parametrize("name", SOLVES)
def test_a_closure_in_a_loop_keeps_its_own_variables(name):
    k, total = leaf([1.0, 2.0]), 0
    for at in range(2):
        rate = k[at] * (at + 1)
        total = total + SOLVES[name](lambda: rate * rate)  # noqa: B023
    total.backward()
    close(k.grad, [2.0, 16.0], 1e-6)


@pytest.mark.parametrize("name", SOLVES)
def test_a_write_after_the_solve_does_not_reach_the_gradient(name):
    k, data = leaf(2.0), xp.asarray(3.0, dtype=xp.float64)
    out = SOLVES[name](lambda: k * k * data)
    data += 1
    close(xp.autograd.grad(out, k)[0], 12.0, 1e-6)


@pytest.mark.parametrize("name", SOLVES)
def test_an_object_that_changes_before_backward_raises_or_is_not_read(name):
    class Model:
        scale = 3.0

    k = leaf(2.0)
    out = SOLVES[name](lambda: k * Model.scale)
    Model.scale = 5.0
    try:
        close(xp.autograd.grad(out, k)[0], 3.0, 1e-6)
    except RuntimeError as error:
        assert "has changed since the solve" in str(error)


def test_a_large_root_needs_no_dense_jacobian():
    n = 3000
    b = np.linspace(1, 2, n)

    def solve(b):
        return optimize.root(lambda x: 3 * x + x**3 - xp.roll(x, 1) - b, np.ones(n), method="krylov", tol=1e-12).x

    x = host(solve(xp.asarray(b)))
    jacobian = scipy.sparse.diags([3 + 3 * x * x, -1.0, -1.0], [0, -1, n - 1], (n, n), format="csc")
    assert (
        peak_of(lambda: close(slope(solve, b), scipy.sparse.linalg.spsolve(jacobian.T, np.ones(n)), 1e-7)) < 4 * n * n
    )


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_the_adjoint_of_many_states(method):
    matrix, start = np.random.default_rng(0).normal(size=(12, 12)) / 3, np.linspace(0, 1, 12)

    def end(matrix, start):
        return integrate.solve_ivp(lambda t, y: matrix @ y, (0, 1), start, method, [1.0], rtol=1e-8, atol=1e-10).y

    by_matrix, by_start = slope(end, matrix, start)
    close(by_start, scipy.linalg.expm(matrix).sum(0), 1e-5)
    close(by_matrix, scipy.linalg.expm_frechet(matrix.T, np.outer(np.ones(12), start))[1], 1e-5)


def test_the_memory_of_an_odes_gradient_does_not_follow_its_steps():
    def peak(steps):
        def end(k):
            return integrate.solve_ivp(lambda t, y: -k * y, (0, 1), np.ones(2000), t_eval=[1], max_step=1 / steps).y

        return peak_of(lambda: close(slope(end, 1.0), -2000 / np.e, 1e-3))

    assert peak(600) < 1.5 * peak(150)


def test_a_sparse_solve_makes_no_dense_copy():
    n = 20_000

    def solve(diagonal):
        return sparse.linalg.spsolve(sparse.diags([-1.0, diagonal, -1.0], [-1, 0, 1], (n, n)), np.ones(n))

    assert peak_of(lambda: close(slope(solve, np.full(n, 4.0))[n // 2], -0.25)) < 1000 * n


def test_vmap_of_a_solver_is_refused():
    with pytest.raises(Exception, match="vmap: "):
        xp.vmap(xp.grad(lambda k: optimize.brentq(lambda x: x - k, -9, 9)))(xp.ones(2))


def test_a_fit_whose_exact_jacobian_is_not_finite():
    t = np.linspace(0, 2, 10)
    close(optimize.curve_fit(lambda t, k: np.sqrt(k * t), t, xp.asarray(np.sqrt(2 * t)))[0], [2.0], 1e-6)
    data = xp.asarray(np.exp(-((t / 0.7) ** 0.6)))
    close(optimize.curve_fit(lambda t, k, n: np.exp(-((t / k) ** n)), t, data)[0], [0.7, 0.6], 1e-6)
    close(optimize.minimize(lambda k: ((np.sqrt(k * t) - np.sqrt(2 * t)) ** 2).sum(), xp.ones(1)).x, [2.0], 1e-4)


@pytest.mark.parametrize(
    "solve",
    [
        lambda k: integrate.quad(lambda t: stats.expon.pdf(t, k), 0, 3)[0],
        lambda k: integrate.quad(lambda t: np.where(t > k, 1.0, 0.0), 0, np.pi)[0],
        lambda k: integrate.quad(lambda t: np.floor(k * t), 0, 2)[0],
        lambda k: integrate.solve_ivp(lambda t, y: -k * y if y[0] > 0.5 else -3 * y, (0, 2), [1.0]).y[0, -1],
        lambda k: integrate.odeint(lambda y, t: np.where(t > k, 1.0, 0.0) - y, 1.0, [0, 2])[-1, 0],
    ],
)
def test_a_jump_that_moves_is_refused(solve):
    out = solve(leaf(1.1))
    with pytest.raises(RuntimeError, match="jumps at"):
        out.backward()


def test_a_kink_a_fixed_jump_and_a_named_jump_have_gradients():
    def driven(k):
        return integrate.solve_ivp(lambda t, y: [k * (t > 1) + xp.where(k > t, k - t, 0.0)], (0, 2), [0.0], **TIGHT).y

    close(slope(lambda k: driven(k)[0, -1], 0.5), 1.5, 1e-6)
    close(slope(lambda k: integrate.quad(lambda t: xp.where(t > k, t - k, 0.0), 0, 3)[0], 1.0), -2.0, 1e-7)
    close(slope(lambda k: integrate.quad(lambda t: stats.expon.pdf(t, k), 0, 3, points=[k])[0], 1.0), -np.exp(-2))
    close(slope(lambda s: integrate.quad(lambda t: stats.expon.pdf(t, 0, s), -1, 1)[0], 1.0), -np.exp(-1), 1e-7)
    close(slope(lambda k: integrate.quad(lambda t: xp.where(t < k, t, 0.0), 0, k)[0], 2.0), 2.0)


def test_an_array_that_is_reused_in_a_loop():
    def total(k, is_reused):
        doses, out = np.zeros(5), 0
        for dose in (1.0, 5.0):
            (doses := doses if is_reused else np.zeros(5))[2] = dose
            rate = lambda y, t, u: np.interp(t, np.arange(5), u) - k * y  # noqa: E731
            out = out + integrate.odeint(rate, 1.0, [0, 4], (doses,), hmax=0.2)[-1, 0]
        return out

    close(slope(lambda k: total(k, True), 0.7), host(slope(lambda k: total(k, False), 0.7)))


def test_a_change_that_shows_only_in_the_middle_of_a_solve():
    class Model:
        dose = 1.0

    out = integrate.solve_ivp(lambda t, y: Model.dose * (1 < t < 2) - y, (0, 4), leaf([1.0]), max_step=0.1).y
    Model.dose = 5.0
    with pytest.raises(RuntimeError, match="has changed"):
        out.sum().backward()


@pytest.mark.parametrize(
    "solve",
    [
        lambda k: optimize.minimize_scalar(lambda x: (x - 0.03 * k) ** 2 / 2 + 0.04 * abs(x)).x,
        lambda k: optimize.minimize(lambda x: 1e-9 * (xp.exp(1e3 * x[0]) - 2e3 * k * x[0]), [0.0]).x[0],
    ],
)
def test_a_small_distance_from_a_smooth_minimum_is_no_excuse(solve):
    with pytest.raises(RuntimeError, match="did not converge"):
        solve(leaf(1.0)).backward()


@pytest.mark.filterwarnings("ignore")
def test_an_ode_whose_derivative_is_not_finite_raises():
    for n in (1, 20):
        with pytest.raises(RuntimeError, match="no finite derivative"):
            slope(
                lambda k, n=n: integrate.solve_ivp(lambda t, y: np.sqrt(k * t) - y, (0, 1), np.zeros(n)).y[0, -1], 1.0
            )


@pytest.mark.parametrize(
    "solve",
    [
        lambda k: integrate.quad(lambda t: math.exp(-k * t), 0, 1),
        lambda k: optimize.brentq(lambda t: math.exp(k * t) - 2, 0, 1),
        lambda k: optimize.minimize(lambda x: math.cosh(x[0] - k), [0.0]),
        lambda k: optimize.fsolve(lambda x: np.array([x[0] - k]), [0.0]),
        lambda k: integrate.solve_ivp(lambda t, y: np.array([y[1], -k * y[0]]), (0, 1), [1.0, 0.0]),
    ],
)
def test_a_function_that_leaves_the_graph_raises_with_advice(solve):
    with pytest.raises((RuntimeError, ValueError), match="return a list or"):
        solve(leaf(2.0))
