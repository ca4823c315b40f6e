"""Forward mode, Jacobians, ``has_aux`` and ``check``."""

import numpy as np
import pytest
import sklearn
from scipy import optimize, stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

import ndtensor as xp
from tests.jit.support import agree, normal, replays
from tests.support import close, peak_of

MODES = ["auto", "forward", "reverse"]


def test_memory_does_not_follow_the_length():
    def chain(x, steps):
        y = x.clone()
        for at in range(steps):
            y = xp.sin(y) * x + xp.linalg.vector_norm(y[:9])
            y[at] = y[1:].mean()
        return y

    x = normal(10_000)
    xp.jvp(lambda x: chain(x, 1), x, x)
    short, long = (peak_of(lambda n=n: xp.jvp(lambda x: chain(x, n), x, x)) for n in (10, 200))
    assert long < 1.5 * short


def test_a_jacobian_in_bounded_memory():
    def function(p):
        return xp.sin(xp.cumulative_sum(p)[:, None] * grid).sum(axis=1)

    grid, p = normal(2000), normal(400)
    assert peak_of(lambda: xp.jacobian(function)(p)) < 400 * 400 * 2000 * 8 / 10


@pytest.mark.parametrize(
    "function",
    [
        xp.sqrt,
        lambda x: xp.where(x > 0, xp.sqrt(x), 3 * x),
        lambda x: xp.sqrt(xp.maximum(x - 2, 0.0)),
        lambda x: xp.maximum(xp.sqrt(x), 1.0),
        lambda x: xp.max(xp.sqrt(x))[None],
        lambda x: xp.sqrt(xp.concat([xp.zeros(1), x[1:]])),
        lambda x: xp.sqrt(xp.zeros(3).index_copy(0, xp.asarray([2]), x[2:])),
        lambda x: xp.sqrt(xp.floor(x)),
        lambda x: xp.cos(xp.sqrt(x)),
        lambda x: xp.sqrt(x * x),
        lambda x: xp.sqrt(xp.cumulative_sum(x)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_structural_zeros_and_chance_zeros_are_those_of_reverse_mode(function):
    x = xp.asarray([0.0, 1.0, 4.0])
    want = xp.jacobian(function, mode="reverse", chunk_size=1)(x)
    for chunk_size in (1, 3):
        for mode in MODES:
            np.testing.assert_allclose(xp.jacobian(function, mode=mode, chunk_size=chunk_size)(x), want)


def test_writes_and_views():
    def function(x):
        y = x.reshape(2, 3) * 1
        column, old = y[:, 1], y[0].clone()
        for at in range(3):
            y[1, at] += y[0, at - 1] * y[1, at]
        column *= column
        y[y < 0] = 0.5
        y.T[xp.asarray([0, 0, 2])] = x.reshape(3, 2) ** 2
        return y * old + column[:, None]

    x, v = normal(6), normal(6, seed=1)
    want = xp.jacobian(function, mode="reverse")(x)
    agree(xp.jacobian(function, mode="forward")(x), want)
    agree(xp.jvp(function, x, v)[1], want @ v)
    agree(v, normal(6, seed=1))


def test_functions_that_use_the_graph_still_work():
    def slope(x):
        return xp.autograd.grad(xp.sin(x).sum(), x, create_graph=True)[0]

    def hooked(x):
        y = x * x
        y.register_hook(lambda g: seen.append(g.tolist()) or 2 * g)
        return xp.concat([y, y])

    x, seen = normal(5), []
    agree(xp.jvp(slope, x, x)[1], -xp.sin(x) * x)
    agree(xp.jvp(hooked, x, x)[1], xp.concat([4 * x * x] * 2))
    for mode in MODES:
        agree(xp.jacobian(slope, mode=mode)(x), xp.diag(-xp.sin(x)))
        agree(xp.jacobian(hooked, mode=mode)(x), xp.concat([xp.diag(4 * x)] * 2))
        agree(xp.jacobian(lambda x: x * x[0].item() if x[0] > 0 else x, mode=mode)(x), xp.eye(5) * x[0])


def test_a_missing_derivative_matters_only_if_it_reaches_the_result():
    a = xp.asarray(2.0)
    assert xp.jvp(lambda a: (xp.special.zeta(a), a * a)[1], a, a)[1].item() == 8
    with pytest.raises(NotImplementedError, match="zeta"):
        xp.jvp(xp.special.zeta, a, a)
    with pytest.raises(RuntimeError, match="arbitrary"):
        xp.jvp(lambda x: xp.linalg.svd(x * (1 + 2j) + 1j).U.imag, normal(2, 2), normal(2, 2))


def test_closures_and_nesting_keep_their_graphs():
    w, x = normal(3, requires_grad=True), normal(3, seed=1)
    agree(
        xp.autograd.grad(xp.jvp(lambda x: xp.sin(w * x), x, x)[1].sum(), w)[0],
        (x * xp.cos(w * x) - w * x * x * xp.sin(w * x)).detach(),
    )

    def along(function, direction):
        return lambda x: xp.jvp(function, x, direction)[1]

    agree(
        along(along(lambda z: along(xp.exp, xp.ones(3))(z * z), x), xp.ones(3))(x), xp.exp(x * x) * (2 + 4 * x * x) * x
    )


def test_least_squares_takes_a_jacobian():
    def residuals(p):
        return p[0] * xp.exp(-p[1] * t) + p[2] - y

    t = xp.linspace(0.0, 4.0, 4000)
    y = 2 * xp.exp(-1.3 * t) + 0.5
    for jacobian in (xp.jacobian(residuals), xp.jit(xp.jacobian(residuals))):
        fit = optimize.least_squares(lambda p: residuals(p).numpy(), np.ones(3), jacobian)
        close(fit.x, [2, 1.3, 0.5], 1e-7)
    assert replays(jacobian)


def test_has_aux():
    def function(x):
        return (x**3).sum(), {"twice": 2 * x, "label": "text"}

    x, ones = np.array([1.0, 2.0]), np.ones(2)
    (value, aux), gradient = xp.value_and_grad(function, has_aux=True)(x)
    assert (value, gradient.tolist(), aux["label"], type(aux["twice"])) == (9, [3, 12], "text", np.ndarray)
    found = [
        xp.grad(function, has_aux=True)(x),
        xp.jacobian(function, has_aux=True)(x),
        xp.hessian(function, has_aux=True)(x),
        xp.hvp(function, x, ones, has_aux=True),
        xp.jvp(function, x, ones, has_aux=True)[1:],
        xp.jit(xp.grad(function, has_aux=True))(x),
    ]
    assert [each.tolist() for each, _ in found] == [[3, 12], [3, 12], [[6, 0], [0, 12]], [6, 12], 15, [3, 12]]
    assert all(aux["twice"].tolist() == [2, 4] for _, aux in found)
    value, pullback, aux = xp.vjp(function, xp.asarray(x), has_aux=True)
    assert pullback(1.0)[0].tolist() == [3, 12] and not aux["twice"].requires_grad
    assert xp.grad(lambda x: xp.grad(function, has_aux=True)(x)[1]["twice"].sum())(x).tolist() == [2, 2]
    with pytest.raises(TypeError, match="must return a pair"):
        xp.grad(xp.sum, has_aux=True)(x)


@pytest.mark.parametrize("option", [{"mode": "fwd"}, {"chunk_size": 0}, {"check": "yes"}, {"has_aux": None}])
def test_bad_options(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        xp.jacobian(abs, **option)


CHECKED = [xp.grad, xp.value_and_grad, xp.jacobian, xp.hessian]


@pytest.mark.parametrize("transform", CHECKED)
def test_check_finds_the_slope_of_a_special_case(transform):
    def likelihood(power):
        return stats.yeojohnson_llf(power, xp.asarray([0.5, 1.0, 3.0, 7.0]))

    agree(transform(likelihood, check=True)(xp.asarray(0.4)), transform(likelihood)(xp.asarray(0.4)))
    with pytest.raises(RuntimeError, match=r"autograd gives the result the slope .*, and finite differences"):
        transform(likelihood, check=True)(xp.asarray(0.0))


@pytest.mark.parametrize("transform", CHECKED)
@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
def test_check_accepts_right_derivatives_at_any_scale(transform, dtype):
    def function(tree):
        return xp.sum(xp.log(tree["rates"]) ** 2) + xp.sum(xp.cos(tree["zeros"]) + tree["zeros"] ** 3)

    tree = {"rates": xp.asarray([1e-9, 1.0, 1e9], dtype=dtype), "zeros": xp.zeros(40, dtype=dtype)}
    agree(transform(function, check=True)(tree), transform(function)(tree))


def test_check_with_other_transforms():
    slope, x = xp.grad(lambda x: xp.sin(x) if x.ndim else xp.where(x == 0, 0.0, xp.sin(x)), check=True), normal(3)
    agree(xp.vmap(slope)(x), xp.cos(x))
    agree(xp.jacobian(lambda z: abs(z * z), check=True)(x * 1j), xp.diag(2j * x))
    jitted = xp.jit(slope)
    assert [jitted(xp.asarray(each)).item() for each in (1.0, 2.0)] == pytest.approx(np.cos([1, 2]))
    for call in (lambda: xp.vmap(slope)(x * 0), lambda: jitted(xp.zeros(()))):
        with pytest.raises(RuntimeError, match="wrong derivative"):
            call()


def test_check_with_scikit_learn():
    X, y = normal(30, 3), normal(30, seed=1)

    def error(scales):
        return xp.mean((Ridge(solver="svd").fit(X * scales, y).predict(X) - y) ** 2)

    def score(scales):
        return scales.sum() + cross_val_score(Ridge(solver="svd"), X * scales, y, cv=2).mean()

    with sklearn.config_context(array_api_dispatch=True):
        xp.grad(error, check=True)(xp.ones(3))
        with pytest.raises(RuntimeError, match="wrong derivative"):
            xp.grad(error, check=True)(xp.asarray([1.0, 0.0, 1.0]))
        with pytest.warns(UserWarning, match=r"float\(\) leaves the graph"):
            xp.grad(score)(xp.ones(3))
        with pytest.raises(RuntimeError, match=r"float\(\) leaves the graph: sklearn"):
            xp.grad(score, check=True)(xp.ones(3))


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (optimize.rosen, [1.0, 1.0, 1.0]),
        (lambda x: xp.sum(x**3) + xp.sum(x**4), [0.0, 0.0]),
        (xp.cos, 2459000.5),
        (lambda x: xp.log(1 + x), 1e-9),
        (lambda x: 1 - xp.cos(x), 1e-5),
        (lambda x: xp.linalg.cholesky(x).sum() + xp.linalg.eigvalsh(x)[0], [[2.0, 1.0], [1.0, 3.0]]),
        (lambda x: xp.special.logsumexp(x), [-np.inf, 0.0, 1.0]),
        (lambda x: xp.autograd.grad((x**3).sum(), x, create_graph=True)[0].sum(), [1.0, 2.0]),
    ],
)
def test_check_raises_no_false_alarm(function, point):
    for transform in (xp.grad, xp.hessian):
        agree(transform(function, check=True)(xp.asarray(point)), transform(function)(xp.asarray(point)))


@pytest.mark.parametrize(
    ("function", "size"),
    [(lambda x: (x * x.detach()).sum(), 10_000), (lambda x: (x[1:] ** 2).sum() + x[0].detach() ** 2, 100)],
)
def test_check_finds_errors_among_many_elements_in_float32(function, size):
    with pytest.raises(RuntimeError, match="wrong derivative"):
        xp.grad(function, check=True)(xp.ones(size, dtype=xp.float32))


def test_jvp_runs_a_function_that_names_autograd_once():
    def function(x):
        calls.add_(1)
        return xp.autograd.grad((x**3).sum(), x, create_graph=True)[0]

    calls = xp.zeros(())
    assert xp.jvp(function, xp.ones(1), xp.ones(1))[1].tolist() == [6] and calls == 1
