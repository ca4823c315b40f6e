"""``xp.special`` beyond its rows of the op table: SciPy's hook, far parameters, edges and refusals."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats
from scipy.special._support_alternative_backends import _special_funcs

import ndtensor as xp
from tests.support import close, differences, host, leaf, run_python, slope

inf = math.inf


def test_every_function_that_scipy_dispatches_is_here():
    assert {info.name for info in _special_funcs} <= set(xp.special.__all__)


def test_scipy_still_looks_in_the_namespace():
    """SciPy calls this a dead branch. Without it, these would convert to NumPy and raise."""
    assert special.gammaln(leaf([2.5])).grad_fn.name() == "gammaln"
    assert special.betainc(2.0, 3.0, leaf([0.5])).grad_fn.name() == "betainc"


def test_scipys_ufuncs_come_here_without_the_array_api_switch():
    code = """
        import ndtensor as xp, scipy.special
        print(xp.grad(scipy.special.logit)(0.5).item())
    """
    assert run_python(code, SCIPY_ARRAY_API="") == "4.0"


def test_a_welch_test_differentiates_through_its_degrees_of_freedom():
    a, b = np.random.default_rng(0).normal(size=(2, 6)) * [[1], [3]]

    def pvalue(x, namespace=np):
        return stats.ttest_ind(x, namespace.asarray(b), equal_var=False).pvalue

    close(xp.grad(lambda x: pvalue(x, xp))(a), differences(pvalue, a), 1e-7)


def relative_slope(function, a):
    """Fourth-order differences of the logarithm, which keep their digits in a far tail."""
    h = 1e-4 * min(a, math.sqrt(a))
    far, near = (math.log(function(a + step) / function(a - step)) for step in (2 * h, h))
    return function(a) * (8 * near - far) / (12 * h)


@pytest.mark.parametrize(("a", "tail"), list(itertools.product([1e-3, 0.3, 1, 7.5, 400, 1e5], [1e-30, 1e-3, 0.5])))
def test_slopes_in_the_parameters_hold_far_out(a, tail):
    calls = [
        ("gammainc", special.gammaincinv(a, tail)),
        ("gammaincc", special.gammainccinv(a, tail)),
        *(("betainc", b, special.betaincinv(a, b, tail)) for b in (0.05, 2, 3e3)),
        ("stdtr", -abs(special.stdtrit(a, tail * 0.9))),
    ]
    for name, *rest in calls:
        if 1e-300 < abs(rest[-1]) < 1e100 and rest[-1] != 1:
            want = relative_slope(lambda a, name=name, rest=rest: getattr(special, name)(a, *rest), a)
            got = xp.grad(lambda a, name=name, rest=rest: getattr(xp.special, name)(a, *rest))(float(a))
            assert got.item() == pytest.approx(want, rel=2e-6, abs=1e-8 * tail / a), (name, rest)


@pytest.mark.parametrize("a", [0.02, 2.5, 300.0])
def test_a_quadrature_for_many_elements_ends_no_sooner_than_it_may(a):
    x = special.gammaincinv(a, np.array([1e-4, 0.3, 0.9]))
    shapes = leaf(np.full((30_000, 3), a))
    xp.special.gammainc(shapes, xp.asarray(x)).sum().backward()
    want = [relative_slope(lambda a, x=each: special.gammainc(a, x), a) for each in x]
    np.testing.assert_allclose(host(shapes.grad)[[0, -1]], [want, want], rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "point", "want"),
    [
        ("erf", [[inf, -inf]], [[0, 0]]),
        ("erfcx", [[inf]], [[0]]),
        ("log_ndtr", [[-1e5, 50, inf]], [[1e5 + 1e-5, 0, 0]]),
        ("exprel", [[0, -inf]], [[0.5, 0]]),
        ("rgamma", [[0, -1, -3]], [[1, -1, -6]]),
        ("i1", [0], [0.5]),
        ("i1e", [0], [0.5]),
        ("j1", [0], [0.5]),
        ("spence", [1], [-1]),
        ("ellipk", [0], [math.pi / 8]),
        ("entr", [0], [inf]),
        ("binom", [2, 4], [-1 / 12, 1 / 12]),
        ("xlogy", [[0, 0], [0, 2]], [[0, math.log(2)], [0, 0]]),
        ("xlog1py", [0, -1], [0, 0]),
        ("huber", [1, [1, -3, 0]], [2, [1, -1, 0]]),
        ("boxcox", [[math.e, 0], [0, 2]], [[1 / math.e, 0], [0.5, 0.25]]),
        ("gammainc", [[1, 2, 2], [0, 0, inf]], [[0, 0, 0], [1, 0, 0]]),
        ("betainc", [1, 3, [0, 1]], [0, 0, [3, 0]]),
        ("fdtrc", [2, 3, [0, inf]], [0, 0, [-1, 0]]),
        ("stdtr", [[1, inf, 3], [0, 0, inf]], [[0, 0, 0], [1 / math.pi, (2 * math.pi) ** -0.5, 0]]),
    ],
)
def test_slopes_at_edges(name, point, want):
    found = slope(getattr(xp.special, name), *(np.asarray(x, float) for x in point))
    for got, each in zip(found if len(point) > 1 else [found], want):
        close(got, each)


def test_the_mixed_derivative_of_stdtr_at_the_centre():
    want = differences(lambda df: stats.t.pdf(0, df), 3.0)
    found = host(xp.hessian(lambda v: xp.special.stdtr(v[0], v[1]))(np.array([3.0, 0.0])))
    close(found, [[0, want], [want, 0]], 1e-8)


@pytest.mark.parametrize(
    "call",
    [xp.special.zeta, xp.special.zetac, lambda a: xp.special.hyp1f1(a, 2.0, 0.5), lambda k: xp.special.pdtr(k, 1.0)],
)
def test_a_derivative_that_is_not_offered_raises(call):
    y = call(leaf(2.0))
    with pytest.raises(NotImplementedError, match="no derivative"):
        y.backward()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_large_input_goes_tile_by_tile(dtype):
    x = np.linspace(0.1, 3, 300_000).astype(dtype).reshape(500, 600).T
    for name, args in {"erf": (x,), "xlogy": (x[0], x), "polygamma": (1, x)}.items():
        got = getattr(xp.special, name)(*args)
        assert got.dtype == dtype
        want = getattr(special, name)(*(np.asarray(each, float) for each in args))
        np.testing.assert_allclose(got.numpy(), want, rtol=4 * np.finfo(dtype).eps, atol=1e-7)


def test_without_scipy_erf_works_and_the_rest_name_the_extra():
    code = """
        import sys
        sys.modules["scipy"] = None
        import math, ndtensor as xp
        x = xp.asarray([[0.5, 9.0]])
        assert xp.special.erf(x).tolist() == [[math.erf(0.5), 1]] and xp.special.erfc(x)[0, 1] == math.erfc(9)
        assert xp.special.erf(x.half()).dtype == xp.float16 and xp.special.expit(0.0) == 0.5
        try:
            xp.special.gammaln(x)
        except ImportError as error:
            print(error)
    """
    assert "ndtensor[scipy]" in run_python(code)


@pytest.mark.parametrize(
    ("call", "x", "first", "second"),
    [
        (lambda x: xp.special.betaln(x, 1.0), 1e15, -1e-15, 1e-30),
        (lambda x: xp.special.betaln(2.0, x), 1001.0, -1 / 1001 - 1 / 1002, 1001**-2 + 1002**-2),
        (lambda x: xp.special.binom(x, 2.0), 1e14, 1e14 - 0.5, 1),
        (lambda x: xp.special.poch(x, 2.0), 1e13, 2e13 + 1, 2),
        (lambda x: xp.special.poch(x, 3.0), 0.0, 2, 6),
        (lambda x: xp.special.poch(x, 3.0), -1.0, -1, 0),
        (lambda x: xp.special.poch(x, 2.0), -3.0, -5, 2),
        (xp.special.exprel, -1e17, 1e-34, 2e-51),
        (xp.special.i0e, -1e14, 0.5e-21 / math.sqrt(2 * math.pi), 0.75e-35 / math.sqrt(2 * math.pi)),
        (xp.special.i1e, -1e14, -0.5e-21 / math.sqrt(2 * math.pi), -0.75e-35 / math.sqrt(2 * math.pi)),
        (xp.special.k0e, 1e14, -0.5e-21 * math.sqrt(math.pi / 2), 0.75e-35 * math.sqrt(math.pi / 2)),
        (xp.special.k1e, 1e14, -0.5e-21 * math.sqrt(math.pi / 2), 0.75e-35 * math.sqrt(math.pi / 2)),
    ],
)
def test_two_derivatives_where_the_plain_formula_cancels_or_has_a_pole(call, x, first, second):
    """Against closed forms, or the leading term of the asymptotic series."""
    got = [xp.grad(call)(x).item(), xp.grad(xp.grad(call))(x).item()]
    assert got == [pytest.approx(want, rel=1e-11, abs=0 if want else 1e-12) for want in (first, second)]


@pytest.mark.parametrize("name", ["i0e", "i1e", "k0e", "k1e"])
def test_the_series_of_a_scaled_bessel_function_meets_its_formula(name):
    before, after = (xp.grad(getattr(xp.special, name))(200 + step).item() for step in (0, 1e-12))
    assert after == pytest.approx(before, rel=1e-11, abs=0)
