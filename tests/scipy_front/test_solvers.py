"""What the solvers do when a solve fails, a function changes, or a problem is large."""

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

import ndtensor as xp
from ndtensor.scipy import integrate, optimize, sparse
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
