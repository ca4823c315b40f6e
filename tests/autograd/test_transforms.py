from collections import namedtuple

import numpy as np
import pytest
from scipy import optimize

import ndtensor as xp
from tests.support import close, differences, leaf

POINT, DIRECTION = np.array([0.3, -1.2, 0.8]), np.array([1.0, 2.0, -0.5])
Pair = namedtuple("Pair", "first second")


def field(x, m=xp):
    return m.sin(x[:2, None] * x) + x[2] ** 2


def test_first_derivatives_agree_with_differences(device):
    x, want = xp.asarray(POINT, device=device), differences(lambda x: field(x, np), POINT)
    close(xp.jacobian(field)(x), want, 1e-7)
    value, pushed = xp.jvp(field, x, DIRECTION)
    close(value, field(POINT, np))
    close(pushed, want @ DIRECTION, 1e-7)
    pullback = xp.vjp(field, x)[1]
    for cotangent in (np.ones((2, 3)), np.eye(2, 3)):
        close(pullback(cotangent)[0], np.tensordot(cotangent, want), 1e-7)


def test_second_derivatives_agree_with_scipys_formulas(device):
    x = xp.asarray(POINT, device=device)
    close(xp.hessian(optimize.rosen)(x), optimize.rosen_hess(POINT))
    close(xp.hvp(optimize.rosen, x, DIRECTION), optimize.rosen_hess_prod(POINT, DIRECTION))


def test_jvp_of_complex_functions():
    close(xp.jvp(lambda z: z**2 + xp.conj(z), 1 + 2j, 3j)[1], 2 * (1 + 2j) * 3j - 3j)
    close(xp.jvp(lambda x: xp.exp(1j * x), 0.0, 2.0)[1], 2j)


def test_jvp_keeps_the_conventions_and_the_promise_of_zeros():
    close(xp.jvp(xp.linalg.vector_norm, np.zeros(2), np.ones(2))[1], 0)
    close(xp.jvp(lambda x: xp.where(x > 0, xp.sqrt(x), x), np.array([0.0, 4.0]), np.ones(2))[1], [1, 0.25])


def test_argnums():
    def f(a, label, b, *, power):
        return a * b**power * len(label)

    assert xp.grad(f)(2.0, "x", 3, power=2) == 9
    assert xp.grad(f, -1)(2.0, "x", 3, power=2) == 12
    for argnums in ((2, 0), [2, 0], np.array([2, 0])):
        assert xp.value_and_grad(f, argnums)(2.0, "x", 3, power=2) == (18, (12, 9))
    assert xp.hessian(f, (0, 2))(2.0, "x", 3, power=2) == ((0, 6), (6, 4))
    assert xp.vjp(xp.multiply, 2.0, 3.0, argnums=1)[1](10.0) == 20
    assert xp.jvp(xp.multiply, (2.0, 3.0), 10.0, argnums=1) == (6, 20)
    assert xp.hvp(xp.multiply, (2.0, 3.0), (1.0, 10.0)) == (10, 1)


def test_containers_come_back_in_the_same_form():
    tree = {"a": [2.0, None], "b": Pair(3.0, (5.0,))}
    found = xp.grad(lambda t: t["a"][0] * t["b"].first)(tree)
    assert found == {"a": [3, None], "b": (2, (0,))} and type(found["b"]) is Pair
    assert tree["a"] == [2.0, None] and type(tree["a"][0]) is float

    def f(t):
        return {"sum": t["p"] + t["q"], "rest": [t["p"] * t["q"]]}

    point = {"p": 2.0, "q": 3.0}
    assert xp.jacobian(f)(point) == {"sum": {"p": 1, "q": 1}, "rest": [{"p": 3, "q": 2}]}
    assert xp.jvp(f, point, {"q": 0.0, "p": 1.0})[1] == {"sum": 1, "rest": [3]}
    assert xp.vjp(f, point)[1]({"rest": [1.0], "sum": 10.0}) == ({"p": 13, "q": 12},)


DERIVATIVES = {
    "grad": xp.grad,
    "jacobian": xp.jacobian,
    "jvp": lambda f: lambda x: xp.jvp(f, x, 1.0)[1],
    "vjp": lambda f: lambda x: xp.vjp(f, x)[1](1.0)[0],
}


@pytest.mark.parametrize("outer", DERIVATIVES.values(), ids=DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES.values(), ids=DERIVATIVES)
def test_transforms_nest_without_confusing_their_variables(inner, outer):
    close(outer(inner(outer(lambda x: x**4)))(2.0), 48)
    close(outer(lambda x: x * inner(lambda y: x + y)(x))(5.0), 1)
    close(outer(lambda x: x * inner(lambda y: x * y)(2.0))(5.0), 10)


def test_the_same_tensor_twice_gives_partial_derivatives():
    x = leaf(3.0)
    close(xp.stack(xp.grad(lambda a, b: a * b**2 * x, (0, 1))(x, x)), [27, 54])
    assert x.grad is None


def test_results_stay_in_the_graph_of_a_closure_or_a_tangent():
    w = leaf(3.0)
    xp.grad(lambda x: w * x**2)(xp.asarray(2.0)).backward()
    xp.jvp(xp.square, xp.asarray(5.0), w)[1].backward()
    close(w.grad, 4 + 10)
    assert not xp.grad(xp.square)(xp.asarray(2.0)).requires_grad


def test_transforms_work_under_no_grad():
    with xp.no_grad():
        found = xp.hessian(lambda x: x**3)(leaf(2.0))
        assert xp.hvp(lambda x: x**3, 2.0, 1.0) == xp.jvp(xp.square, 6.0, 1.0)[1] == 12
    assert found == 12 and not found.requires_grad


def test_the_function_may_write_to_its_argument():
    point = np.array([1.0, 2.0])
    close(xp.grad(lambda x: xp.sum(x.mul_(x)))(point), [2, 4])
    close(point, [1, 2])


def test_constant_and_empty_results():
    close(xp.grad(lambda x: xp.ones(()))(POINT), np.zeros(3))
    close(xp.hessian(xp.sum)(POINT), np.zeros((3, 3)))
    close(xp.jvp(lambda x: xp.ones(2), POINT, DIRECTION)[1], np.zeros(2))
    assert xp.jacobian(lambda x: x[:0])(POINT).shape == (0, 3)


def test_numpy_arguments_give_numpy_results_of_their_dtype():
    value, gradient = xp.value_and_grad(xp.sum)(np.ones(2, np.float32))
    assert (type(value), type(gradient), gradient.dtype) == (np.float32, np.ndarray, np.float32)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "L-BFGS-B"},
        {"method": "trust-exact", "hess": xp.hessian(optimize.rosen)},
        {"method": "trust-ncg", "hessp": lambda x, p: xp.hvp(optimize.rosen, x, p)},
    ],
    ids=lambda options: options["method"],
)
def test_scipy_minimize(options):
    close(optimize.minimize(xp.value_and_grad(optimize.rosen), np.zeros(3), jac=True, **options).x, np.ones(3), 1e-3)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: xp.grad(xp.sin)(POINT), TypeError, r"real scalar.*\(3,\)"),
        (lambda: xp.grad(lambda x: x.item())(1.0), TypeError, "got a float; .*left the graph"),
        (lambda: xp.jacobian(lambda x: None)(1.0), TypeError, "got a NoneType"),
        (lambda: xp.jacobian(lambda x: x * 1j)(1.0), TypeError, "real tensors"),
        (lambda: xp.grad(xp.sum)(np.arange(2)), TypeError, "with respect to int64"),
        (lambda: xp.grad(xp.sin, 1)(1.0), TypeError, "argnums is 1"),
        (lambda: xp.grad(xp.sin, (0, -1))(1.0), ValueError, "twice"),
        (lambda: xp.grad(leaf(1.0)), TypeError, "autograd.grad"),
        (lambda: xp.jvp(xp.sin, POINT, np.ones(2)), RuntimeError, r"\(2,\).*\(3,\)"),
        (lambda: xp.jvp(lambda t: t["a"], {"a": 1.0}, {"b": 1.0}), ValueError, "keys"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("transform", [xp.vjp, xp.jvp, xp.hvp])
def test_a_tensor_in_place_of_the_function(transform):
    with pytest.raises(TypeError, match=f"{transform.__name__}: takes a function.*autograd.grad"):
        transform(*[xp.ones(2)] * 3)
