"""``install`` and its other spellings: what they reach, what they leave alone, and how they are undone."""

import importlib
import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, sparse, special, stats

import ndtensor as xp
import ndtensor.scipy
from ndtensor.scipy._install import MODULES
from tests.scipy_front.table import CASES
from tests.scipy_front.test_table import Loss, every, expected, gradient, leaves, one_of_each
from tests.support import close, host, leaf, run_python, slope


@pytest.fixture
def installed():
    ndtensor.scipy.install()
    yield
    ndtensor.scipy.uninstall()


def everything():
    modules = [importlib.import_module(f"scipy.{name}") for name in MODULES]
    members = [x for module in modules for x in vars(module).values()]
    classes = {x if inspect.isclass(x) else type(x) for x in members}
    return {(owner, name): id(x) for owner in (*modules, *classes) for name, x in vars(owner).items()}


def test_uninstall_leaves_no_trace():
    ndtensor.scipy.install(), ndtensor.scipy.uninstall()  # which imports what they need
    before = everything()
    ndtensor.scipy.install(), ndtensor.scipy.install()
    try:
        kept = linalg.inv
        assert everything() != before
    finally:
        ndtensor.scipy.uninstall(), ndtensor.scipy.uninstall()
    assert everything() == before
    with pytest.raises(RuntimeError, match="left the Array API"):
        kept(leaf([[2.0]]))


@every(one_of_each([case for case in CASES if case.has_gradient]))
def test_scipys_name_reaches_the_namesake_and_arrays_keep_their_bits(case):
    loss, plain, inputs = Loss(case), expected(case, case.inputs()), leaves(case.inputs())
    want = gradient(loss(*inputs), inputs)
    ndtensor.scipy.install()
    try:
        again, got = expected(case, case.inputs()), gradient(loss.of_results(case(scipy, inputs)), inputs)
    finally:
        ndtensor.scipy.uninstall()
    assert [(x.dtype, x.tobytes()) for x in again] == [(x.dtype, x.tobytes()) for x in plain]
    for x, y in zip(got, want):
        close(x, host(y), case.slack)


def test_a_tensor_that_only_the_callback_knows(installed):
    close(slope(lambda k: optimize.brentq(lambda x: x * x - k, 0, 3), 4.0), 0.25)
    close(slope(lambda k: integrate.quad(lambda x: k * x, 0, 2)[0], 4.0), 2.0)
    close(slope(lambda k: optimize.minimize(lambda x: ((x - 3 * k) ** 2).sum(), [0.0]).x, 1.0), 3.0, 1e-6)
    assert type(optimize.brentq(lambda x: x * x - 4, 0, 3)) is float


def test_a_constraint_that_alone_has_a_tensor(installed):
    def solve(k):
        line = {"type": "eq", "fun": lambda x: x[0] + x[1] - k}
        return optimize.minimize(lambda x: x[0] ** 2 + 3 * x[1] ** 2, [0.0, 0.0], constraints=[line], tol=1e-12).x[0]

    close(slope(solve, 2.0), 0.75, 1e-6)


@pytest.mark.parametrize(
    "limit",
    [
        lambda k: {"bounds": optimize.Bounds(0, k)},
        lambda k: {"constraints": optimize.LinearConstraint([[2.0]], -np.inf, 2 * k)},
        lambda k: {"constraints": optimize.NonlinearConstraint(lambda x: x**2, 0, k * k)},
    ],
)
def test_a_tensor_inside_a_constraint_object(installed, limit):
    close(slope(lambda k: optimize.minimize(lambda x: np.sum((x - 5) ** 2), [1.0], **limit(k)).x, [2.0]), [1.0], 1e-5)


def test_factors_of_scipys_matrix_take_tensors(installed):
    dense = np.array([[2.0, 1.0], [0.0, 4.0]])
    factors, solve = (f(sparse.csc_array(dense)) for f in (sparse.linalg.splu, sparse.linalg.factorized))
    assert isinstance(factors, sparse.linalg.SuperLU) and factors.L.nnz == 2 and type(solve(dense[0])) is np.ndarray
    close(slope(solve, [1.0, 2.0]), np.linalg.inv(dense).sum(0))
    close(slope(lambda b: factors.solve(b, "T"), [1.0, 2.0]), np.linalg.inv(dense).sum(1))


def test_an_object_made_from_arrays_takes_tensors(installed):
    knots, data = np.linspace(0, 1, 5), np.array([0.1, 0.5, 0.2, 0.9])
    spline, matrix = interpolate.CubicSpline(knots, knots**3), sparse.diags([1.0, 2.0], [0, 1], (3, 3))
    assert type(spline) is interpolate.CubicSpline and type(spline(0.5)) is np.ndarray
    close(slope(spline, 0.5), 0.75)
    close(slope(stats.norm(1.0, 2.0).logpdf, 3.0), -0.5)
    close(slope(lambda x: matrix @ x, np.ones(3)), [1.0, 3.0, 3.0])
    close(slope(lambda k: (k * matrix).sum(), 1.0), 7.0)
    close(
        slope(stats.gaussian_kde(data), [0.3]), np.diff(stats.gaussian_kde(data)([0.3 - 1e-6, 0.3 + 1e-6])) / 2e-6, 1e-7
    )


def test_a_solver_that_scipy_calls_itself_gives_arrays(installed):
    found = optimize.basinhopping(lambda x: xp.asarray((x[0] - 1) ** 2), [0.0], niter=1, rng=0)
    assert type(found.x) is np.ndarray and found.x == pytest.approx(1)


def test_a_subclass_is_left_alone(installed):
    class Shifted(type(stats.norm)):
        def _logpdf(self, x):
            return super()._logpdf(x - 1)

    with pytest.raises(RuntimeError, match="left the Array API"):
        Shifted().logpdf(leaf(0.0))


def test_patched_objects_pickle_and_introspect(installed):
    assert pickle.loads(pickle.dumps(linalg.expm)) is linalg.expm
    assert pickle.loads(pickle.dumps(stats.gamma(2.0))).mean() == 2
    assert "sigma" in inspect.signature(ndimage.gaussian_filter).parameters and signal.welch.__name__ == "welch"
    frozen, spline = pickle.loads(
        pickle.dumps([stats.gamma(xp.asarray(2.0)), interpolate.PchipInterpolator([0, 1], xp.ones(2))])
    )
    assert (frozen.mean().item(), spline(0.5).item()) == (2, 1)


def test_a_sparse_matrix_of_tensors_pickles(installed):
    matrix = pickle.loads(pickle.dumps(sparse.csr_matrix(xp.asarray([[1.0, 2.0], [0.0, 3.0]]))))
    assert type(matrix) is xp.sparse.SparseTensor and (matrix * matrix).toarray().tolist() == [[1, 8], [0, 9]]


def test_logsumexp_has_its_hessian_at_ties(installed):
    close(xp.hessian(special.logsumexp)(xp.zeros(4, dtype=xp.float64)), np.eye(4) / 4 - 1 / 16)


def test_find_root_whose_bracket_ends_at_the_root(installed):
    close(slope(lambda k: optimize.elementwise.find_root(lambda x, k: x * x - k, (2.0, 3.0), args=(k,)).x, 4.0), 0.25)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("linalg.solve", lambda x: linalg.solve(x, np.ones(2))),
        ("linalg.eigh", lambda x: linalg.eigh(x)),
        ("stats.gamma", lambda x: stats.gamma.logpdf(x, 2.0)),
        ("stats.norm", lambda x: stats.norm(0, 2).cdf(x)),
        ("ndimage.gaussian_filter", lambda x: ndimage.gaussian_filter(x, 1.0)),
        ("signal.lfilter", lambda x: signal.lfilter(x[0], x[0], x)),
        ("interpolate.CubicSpline", lambda x: interpolate.CubicSpline(x[1], x)),
        ("integrate.solve_ivp", lambda x: integrate.solve_ivp(lambda t, y: x[0] * y, (0, 1), [1.0, 1.0])),
        ("optimize.brentq", lambda x: optimize.brentq(lambda t: t - x[0, 0], 0, 3)),
        (None, lambda x: linalg.qz(x, x)),
        (None, lambda x: optimize.brentq(lambda t: np.asarray(x)[0, 0], 0, 3)),
    ],
)
def test_the_error_names_install_when_that_would_help(name, call):
    with pytest.raises((RuntimeError, UserWarning), match="left the Array API") as caught:
        call(leaf(np.eye(2)))
    assert ("ndtensor.scipy.install()" in str(caught.value)) == bool(name)
    assert not name or f"use ndtensor.scipy.{name}" in str(caught.value)


def test_the_error_for_a_name_that_was_imported_too_early():
    early = linalg.inv
    ndtensor.scipy.install()
    try:
        with pytest.raises(RuntimeError, match=r"import inv after ndtensor.scipy.install\(\)"):
            early(leaf([[2.0]]))
    finally:
        ndtensor.scipy.uninstall()


def test_install_sets_the_switch_as_an_ipython_extension():
    code = """
        import os, sys, ndtensor as xp, ndtensor.scipy
        print("scipy" in sys.modules)
        xp.load_ipython_extension(None)
        from scipy import linalg, stats
        x = xp.asarray([1.0, 2.0, 4.0], requires_grad=True)
        print(stats.skew(x).requires_grad, linalg.toeplitz(x).requires_grad)
        xp.unload_ipython_extension(None)
        print(os.environ.get("SCIPY_ARRAY_API"))
    """
    assert run_python(code, SCIPY_ARRAY_API="").split() == ["False", "True", "True", "None"]


def test_install_says_that_it_is_too_late_for_the_switch():
    code = """
        import warnings, scipy.stats, ndtensor as xp, ndtensor.scipy
        with warnings.catch_warnings(record=True) as caught:
            ndtensor.scipy.install()
        print(caught[0].filename, scipy.stats.norm.pdf(xp.ones(1, requires_grad=True)).requires_grad, caught[0].message)
    """
    printed = run_python(code, SCIPY_ARRAY_API="")
    assert printed.startswith("<string> True") and "too late to set SCIPY_ARRAY_API" in printed


def run(*arguments):
    return subprocess.run([sys.executable, "-m", "ndtensor", "run", *arguments], capture_output=True, text=True)


def test_run(tmp_path):
    (tmp_path / "beside.py").write_text("from scipy.linalg import det\n")
    (tmp_path / "script.py").write_text(
        "import sys, ndtensor as xp, beside\n"
        "print(__name__, sys.argv[1:], xp.grad(beside.det)(2 * xp.eye(2)).tolist())\n"
        "raise ValueError('its own')\n"
    )
    done = run(tmp_path / "script.py", "--help", "-x", "3")
    assert done.stdout == "__main__ ['--help', '-x', '3'] [[2.0, 0.0], [0.0, 2.0]]\n"
    assert done.returncode == 1 and "line 3" in done.stderr and done.stderr.endswith("ValueError: its own\n")


def test_run_without_a_script(tmp_path):
    done = run(tmp_path / "absent.py")
    assert done.returncode == 2 and "there is no file" in done.stderr
