"""Elementwise values and slopes that fit their dtype, though a step on the way does not. The oracle is mpmath."""

import mpmath as mp
import numpy as np
import pytest

import ndtensor as xp
from ndtensor import special
from tests.support import flushes, host

everywhere = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)


def expit(x):
    return 1 / (1 + mp.exp(-x))


def assert_near(got, want, rtol):
    np.testing.assert_allclose(host(got), np.array([complex(each) for each in want]), rtol=rtol, atol=0)


def slopes(oracle, points, order=1):
    with mp.workdps(400):
        return [mp.diff(oracle, mp.mpmathify(x), order, h=mp.mpf(10) ** -150) for x in points]


# The function, mpmath's, the float32 points, and the incoming gradient
REAL = {
    "tanh": (xp.tanh, mp.tanh, [1e-20, 4, -9.5, 20, -40], 1),
    "sigmoid": (xp.Tensor.sigmoid, expit, [20, -20, 80, -80], 1),
    "expm1": (xp.expm1, mp.expm1, [-20, -80], 1),
    "atan": (xp.atan, mp.atan, [1e20, -1e30], 1e30),
    "asinh": (xp.asinh, mp.asinh, [1e20, -1e30], 1),
    "acosh": (xp.acosh, mp.acosh, [1 + 1e-7, 1e30], 1),
    "atanh": (xp.atanh, mp.atanh, [1 - 1e-7, -1 + 1e-7], 1),
    "acos": (xp.acos, mp.acos, [1 - 1e-7, -1 + 1e-7], 1),
    "log10": (xp.log10, mp.log10, [3e38], 1e10),
    "divisor": (lambda x: 1 / x, lambda x: 1 / x, [1e-20, -1e-25], 1e-20),
    "huge divisor": (lambda x: 3 / x, lambda x: 3 / x, [1e25, -1e30], 1e25),
    "negative power": (lambda x: x**-0.5, lambda x: x**-0.5, [1e-30], 1e-15),
    "rsqrt": (xp.Tensor.rsqrt, lambda x: x**-0.5, [1e-25, 1e24], 1),
    "hypot": (lambda x: xp.hypot(x, x * 2), lambda x: abs(x) * mp.sqrt(5), [1e30, -1e-30], 1),
    "atan2": (lambda x: xp.atan2(x, 1e30), lambda x: mp.atan2(x, 1e30), [1e30, -2e30], 1),
    "logaddexp": (lambda x: xp.logaddexp(x, 1e7), lambda x: mp.log(mp.exp(x) + mp.exp(1e7)), [1e7, 1e7 - 30], 1),
    "logaddexp, apart": (lambda x: xp.logaddexp(x, -3e38), lambda x: x, [3e38], 1),
    "logaddexp2": (lambda x: x.logaddexp2(1e7), lambda x: mp.log(2**x + mp.mpf(2) ** 1e7, 2), [1e7 + 1, 1e7 - 30], 1),
    "ldexp": (lambda x: x.ldexp(200), lambda x: x * 2**200, [1e-30, -2e-38], 1e-30),
    "ldexp, down": (lambda x: x.ldexp(-200), lambda x: x / 2**200, [3e38], 1e30),
    "ldexp, exponent": (lambda n: xp.full_like(n, 2.0**-126).ldexp(n), lambda n: 2 ** (n - 126), [20, 150.5, 250], 1),
    "lerp": (lambda x: x.lerp(-x, 0.25), lambda x: x / 2, [3e38], 1),
    "lerp, weight": (lambda w: xp.full_like(w, -3e38).lerp(3e38, w), lambda w: 6e38 * w - 3e38, [0, 0.25, 1], 0.25),
    "addcmul": (lambda x: x.addcmul(x, xp.full_like(x, 1e-20), value=1e20), lambda x: 2 * x, [1e30], 1),
    "logit": (lambda x: x.logit(1e-10), lambda x: mp.log(1e10), [1], 1),
    "sinc": (xp.sinc, mp.sincpi, [1e-3, 1e6 + 0.25], 1),
    "log_expit": (special.log_expit, lambda x: mp.log(expit(x)), [40, -1e30], 1),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-1e3, 8], 1),
    "expi": (special.expi, mp.ei, [90], 1),
    "rel_entr": (lambda x: special.rel_entr(x, 1e-30), lambda x: x * mp.log(x / 1e-30), [1e20], 1),
    "kl_div": (lambda x: special.kl_div(x, 3), lambda x: x * mp.log(x / 3) - x + 3, [3.001], 1),
    "pseudo_huber": (lambda x: special.pseudo_huber(1e30, x), lambda x: x * x / 2, [1e-17], 1),
    "boxcox1p": (lambda x: special.boxcox1p(x, 1e8), lambda x: ((1 + x) ** 1e8 - 1) / 1e8, [1e-8], 1),
    "inv_boxcox1p": (lambda x: special.inv_boxcox1p(x, 0), mp.expm1, [-30], 1),
    "betaincinv": (lambda p: special.betaincinv(1, 0.125, p), lambda p: 1 - (1 - p) ** 8, [0.1, 0.6, 0.999], 1),
}
SUBNORMAL = {
    "ldexp": (lambda x: x.ldexp(200), lambda x: x * 2**200, [-1e-44], 1e-30),
    "ldexp, exponent": (lambda n: xp.full_like(n, 2.0**-140).ldexp(n), lambda n: 2 ** (n - 140), [20, 150.5, 260], 1),
}
COMPLEX = {
    "tanh": (xp.tanh, mp.tanh, [12 + 0.5j, -30 + 1j]),
    "tan": (xp.tan, mp.tan, [0.5 + 12j, 1 - 30j]),
    "atan": (xp.atan, mp.atan, [1e-5 + 0.9999j]),
    "log1p": (xp.log1p, mp.log1p, [1e-20 + 1e-20j, -1e-5 + 0.01j]),
}


def check(function, oracle, x, scale):
    y, points = function(x), x.tolist()
    with mp.workdps(400):
        assert_near(y, [oracle(mp.mpmathify(each)) for each in points], 2e-5)
    for create_graph in (False, True):
        (slope,) = xp.autograd.grad(y, x, xp.full_like(y, scale), retain_graph=True, create_graph=create_graph)
        assert_near(slope, [mp.conj(each) * scale for each in slopes(oracle, points)], 2e-5)


@everywhere
@pytest.mark.parametrize("name", REAL)
def test_real_values_and_slopes_have_a_small_relative_error(name, device):
    function, oracle, points, scale = REAL[name]
    check(function, oracle, xp.asarray(points, dtype=xp.float32, device=device, requires_grad=True), scale)


@pytest.mark.parametrize("name", SUBNORMAL)
def test_subnormal_operands(name, device):
    function, oracle, points, scale = SUBNORMAL[name]
    check(function, oracle, xp.asarray(points, dtype=xp.float32, device=device, requires_grad=True), scale)


@everywhere
@pytest.mark.parametrize("name", COMPLEX)
def test_complex_values_and_slopes_have_a_small_relative_error(name, device):
    function, oracle, points = COMPLEX[name]
    check(function, oracle, xp.asarray(points, dtype=xp.complex64, device=device, requires_grad=True), 1)


@everywhere
def test_tanh_has_its_second_derivative_in_the_tails_and_near_zero(device):
    x = xp.asarray([1e-30, 0.5, 25, -300, 1000, np.inf], device=device, requires_grad=True)
    (slope,) = xp.autograd.grad(xp.tanh(x).sum(), x, create_graph=True)
    want = [-2 * mp.tanh(each) * mp.sech(each) ** 2 for each in x.tolist()]
    assert_near(xp.autograd.grad(slope.sum(), x)[0], want, 1e-13)


@pytest.mark.parametrize("dtype", [xp.complex64, xp.complex128])
def test_complex_quotients_and_signs_do_not_depend_on_the_unit(dtype, device):
    limits = np.finfo(dtype)
    units = [1.0, 2.0 ** (limits.maxexp - 3), float(limits.smallest_subnormal)]
    a, b = (xp.asarray([z * unit for unit in units], dtype=dtype, device=device) for z in (7 + 6j, 5 - 7j))
    assert_near(a / b, [(7 + 6j) / (5 - 7j)] * 3, 4 * limits.eps)
    assert_near(a.clone().div_(b), [(7 + 6j) / (5 - 7j)] * 3, 4 * limits.eps)
    assert_near(xp.sign(a), [(7 + 6j) / abs(7 + 6j)] * 3, 4 * limits.eps)
    assert_near(xp.reciprocal(a[:2]), [1 / (7 + 6j) / unit for unit in units[:2]], 16 * limits.eps)
    assert xp.isclose(a, b, atol=0).tolist() == [False] * 3


@everywhere
@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
def test_ldexp_is_numpys_over_the_whole_range(dtype, device):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    before, after = rng.integers(limits.minexp - limits.nmant - 2, limits.maxexp, (2, 200))
    x = np.ldexp(rng.uniform(-1, 1, 200), before).astype(dtype)
    got = xp.asarray(x, device=device).ldexp(xp.asarray(after - before, device=device))
    want = np.ldexp(x, after - before)
    if flushes(device, dtype):
        want[np.minimum(abs(x), abs(want)) < limits.smallest_normal] = 0
    np.testing.assert_array_equal(host(got), want, strict=True)


@everywhere
@pytest.mark.parametrize(
    ("dtype", "values", "decimals"),
    [
        ("float32", [3e38, -1e37, 1.2345, np.inf], 2),
        ("float32", [1.23456e-37, 1.0], 40),
        ("float32", [3e38, -5.0], -40),
        ("float64", [1e308, 0.123456], 5),
        ("float64", [1.23456e-307, 7.0], 310),
        ("float64", [0.1, 1e300], 1000),
        ("float64", [0.1, 1e308], -1000),
    ],
)
def test_rounding_to_decimals_is_pythons(dtype, values, decimals, device):
    x = xp.asarray(values, dtype=dtype, device=device, requires_grad=True)
    y = xp.around(x, decimals)
    np.testing.assert_allclose(host(y), [round(each, decimals) for each in x.tolist()], rtol=2 * np.finfo(dtype).eps)
    assert xp.autograd.grad(y, x, xp.ones_like(y))[0].tolist() == [0] * len(values)


@everywhere
def test_rounding_integers_keeps_every_digit(device):
    values = [2**60 + 14, -(2**60) - 9, 25, 35, -25, -35, 26, -24]
    for decimals in (-1, -2, -400):
        assert xp.around(xp.asarray(values, device=device), decimals).tolist() == [round(n, decimals) for n in values]


@everywhere
def test_isclose_takes_operands_whose_difference_overflows(device):
    x = xp.asarray([3e38, 2e-38 if flushes(device, xp.float32) else 1e-45], dtype=xp.float32, device=device)
    assert xp.isclose(x, -x, atol=0).tolist() == [False, False]
    assert xp.isclose(x, -x, rtol=2.5, atol=0).tolist() == [True, True]
