"""Elementwise ops on half types see their operands unrounded, and round once. The oracle is NumPy in float64."""

import operator

import numpy as np
import pytest
import scipy.special

import ndtensor as xp
import ndtensor.torch as torch
from tests.support import host

pytestmark = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)
halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])


def doubles(x):
    return host(x).astype(np.float64)


def assert_rounded_once(got, want, dtype):
    assert got.dtype == (bool if want.dtype == bool else dtype)
    np.testing.assert_array_equal(doubles(got), want.astype(got.dtype).astype(np.float64))


# The function, NumPy's, the half operand and the integer one
MIXED = {
    "add": (xp.add, np.add, [-60000, 0.5, -2048], [80000, 2049, 2049]),
    "subtract": (xp.subtract, np.subtract, [60000, 2048, 256], [80000, 2049, 257]),
    "multiply": (xp.multiply, np.multiply, [0.25, 0, 1e-7], [80000, 80000, 10**10]),
    "divide": (xp.divide, np.divide, [20000, 3, 60000], [80000, 2049, 10**9]),
    "floor_divide": (xp.floor_divide, np.floor_divide, [-5, 2048, 256], [80000, 2049, 257]),
    "remainder": (xp.remainder, np.remainder, [-60000, 2048, 256], [80000, 2049, 257]),
    "fmod": (xp.fmod, np.fmod, [4096, 2048, 256], [2049, 2049, 257]),
    "pow": (xp.pow, np.power, [-1, -1, -1], [80001, 2049, 257]),
    "atan2": (xp.atan2, np.arctan2, [60000, 1000, -3], [80000, 80000, 80000]),
    "minimum": (xp.minimum, np.minimum, [60000, 1, 2], [80000, 80000, 0]),
    "fmin": (xp.fmin, np.fmin, [60000, 1, 2], [80000, 80000, 0]),
    "less": (xp.less, np.less, [2048, 256, 1], [2049, 257, 80000]),
    "equal": (xp.equal, np.equal, [2048, 256, np.inf], [2049, 257, 80000]),
    "isclose": (xp.isclose, np.isclose, [2048, 256, np.inf], [2049, 257, 80000]),
    "isin": (xp.isin, np.isin, [2048, 256, 3], [2049, 257, 3]),
    "clip": (lambda x, n: xp.clip(x, -n, n), lambda x, n: np.clip(x, -n, n), [60000, 9, -9], [80000, 2, 3]),
    "where": (lambda x, n: xp.where(x > 0, x, n), lambda x, n: np.where(x > 0, x, n), [1, 2, -9], [80000, 2, 3]),
    "xlogy": (xp.special.xlogy, scipy.special.xlogy, [1, 2, 0], [80000, 10**9, 80000]),
    "ldexp": (xp.Tensor.ldexp, np.ldexp, [1e-7, 60000, 0], [35, -30, 80000]),
    "trunc": (lambda x, n: x.div(n, rounding_mode="trunc"), lambda x, n: np.trunc(x / n), [2048, 256], [2049, 257]),
    "alpha": (lambda x, n: x.add(n, alpha=0.5), lambda x, n: x + n / 2, [-20000, -1024], [80000, 2049]),
}


@halves
@pytest.mark.parametrize("name", MIXED)
def test_an_integer_tensor_is_not_rounded_first(name, dtype, device):
    function, oracle, values, counts = MIXED[name]
    x, n = xp.asarray(values, dtype=dtype, device=device), xp.asarray(counts, device=device)
    for _ in range(2):  # the second call finds its plan
        assert_rounded_once(function(x, n), oracle(doubles(x), np.array(counts)), dtype)


QUOTIENTS = {
    "operator": operator.truediv,
    "method": xp.Tensor.div,
    "in place": lambda x, n: x.clone().div_(n),
    "augmented": lambda x, n: operator.itruediv(x.clone(), n),
    "torch": torch.div,
    "scalar": lambda x, n: x / 80000,
    "scalar in place": lambda x, n: x.clone().mul_(1.25e-5),
    "0-d float32": lambda x, n: torch.div(x, n.float()),
    "0-d float64": lambda x, n: torch.mul(1 / n.double(), x),
    "alpha": lambda x, n: torch.add(x.new_zeros(3), x, alpha=1.25e-5),
    "addcdiv": lambda x, n: x.new_zeros(3).addcdiv(x, x.new_full((), 2.0**14), value=2**14 / 80000),
}


@halves
@pytest.mark.parametrize("form", QUOTIENTS)
def test_every_form_divides_by_a_large_count(form, dtype, device):
    x = xp.asarray([20000, -4096, 640], dtype=dtype, device=device, requires_grad=True)
    y = QUOTIENTS[form](x, xp.asarray(80000, device=device))
    assert_rounded_once(y, doubles(x) / 80000, dtype)
    assert_rounded_once(xp.autograd.grad(y, x, xp.full_like(y, 1024))[0], np.full(3, 1024 / 80000), dtype)


# A formula of one float16 tensor that runs on float64 too, and a point at which a step of it or of its slope overflows
FORMULAS = {
    "addcmul": (lambda x: x.addcmul(x, x, value=1e-3), 1000),
    "addcmul value": (lambda x: x.clone().addcmul_(x, x, value=1e7), 1e-3),
    "addcdiv": (lambda x: torch.addcdiv(x, x, x * 2, value=100), 1000),
    "alpha": (lambda x: torch.sub(x, x, alpha=2), 40000),
    "alpha in place": (lambda x: x.clone().add_(x, alpha=-2), 40000),
    "rsub": (lambda x: torch.rsub(x, 1e5, alpha=2), 40000),
    "lerp": (lambda x: x.lerp(-x, 0.25), 60000),
    "lerp by a tensor": (lambda x: torch.lerp(x, -x, xp.full_like(x, 0.75)), 60000),
    "logit": (lambda x: x.logit(1e-4), 1),
    "xlogy": (lambda x: torch.xlogy(x, 1e5), 2),
    "ldexp": (lambda x: x.ldexp(-25), 60000),
    "logaddexp2": (lambda x: x.logaddexp2(2001), 2000),
    "clamp": (lambda x: torch.clamp(x, torch.tensor(-1e5), torch.tensor(1e5)), 2),
    "where": (lambda x: torch.where(x > 0, x, torch.tensor(1e5)), 2),
    "round": (lambda x: x.round(decimals=3), 1000),
    "rsqrt": (xp.Tensor.rsqrt, 1e-3),
    "divisor": (lambda x: 300 / x / 1024, 0.02),
    "pow": (lambda x: x**-2 / 1024, 0.01),
    "atan": (lambda x: xp.atan(x) * 1024, 300),
    "atan2": (lambda x: xp.atan2(x, 1e5) * 1024, 60000),
    "hypot": (lambda x: xp.hypot(x, 1e-7), 2e-7),
    "exp": (lambda x: xp.exp(x) * 32768, -18),
    "tanh": (xp.tanh, 5),
    "sigmoid": (lambda x: x.sigmoid() * 32768, 18),
    "ndtri": (xp.special.ndtri, 1e-4),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_no_step_of_a_function_or_its_rule_is_kept_in_half(name, device):
    function, point = FORMULAS[name]
    x = xp.asarray([point] * 3, dtype=xp.float16, device=device, requires_grad=True)
    wide = xp.asarray(doubles(x), requires_grad=True)
    y, want = function(x), function(wide)
    assert y.dtype == xp.float16
    if name != "exp":  # its result underflows before it is scaled, but its gradient need not
        np.testing.assert_allclose(doubles(y), host(want), rtol=1e-3, atol=1e-7)
    slope = xp.autograd.grad(y, x, xp.ones_like(y))[0]
    np.testing.assert_allclose(doubles(slope), host(xp.autograd.grad(want.sum(), wide)[0]), rtol=1e-3, atol=3e-8)


def test_a_broadcast_gradient_is_summed_before_it_is_rounded(device):
    weight = xp.ones((), dtype=xp.float16, device=device, requires_grad=True)
    x = xp.asarray([1024, -1024, 1], dtype=xp.float16, device=device)
    (weight * x).backward(xp.full_like(x, 128))
    assert weight.grad.item() == 128


def test_second_derivatives_go_through_the_widened_rule(device):
    x = xp.asarray([0.5, -1.0, 3.0], dtype=xp.float16, device=device, requires_grad=True)
    (slope,) = xp.autograd.grad(xp.exp(x).sum(), x, create_graph=True)
    assert_rounded_once(xp.autograd.grad(slope.sum(), x)[0], np.exp(doubles(x)), "float16")


def test_a_compared_scalar_is_rounded_unless_it_is_out_of_range(device):
    x = xp.asarray([0.1, 0, np.inf], dtype=xp.float16, device=device)
    assert (x == 0.1).tolist() == xp.isclose(x, 0.1).tolist() == [True, False, False]
    assert (x < 1e-8).tolist() == [False, True, False]
    assert (x > 70000).tolist() == [False, False, True]
    assert xp.logical_and(x, 1e-8).tolist() == [True, False, True]


def test_searchsorted_does_not_round_what_it_looks_for(device):
    x = xp.asarray([2048, np.inf], dtype=xp.float16, device=device)
    assert xp.searchsorted(x, xp.asarray([2049, 80000], device=device)).tolist() == [1, 1]


def test_nextafter_steps_in_the_half_type(device):
    x, target = xp.ones(2, dtype=xp.float16, device=device), xp.asarray(2, device=device)
    assert xp.nextafter(x, target).tolist() == torch.nextafter(x, target.double()).tolist() == [1 + 2**-10] * 2


def test_a_scaled_operand_is_promoted_first(device):
    x = xp.zeros(2, dtype=xp.float32, device=device)
    for dtype in (xp.float16, xp.int8):
        other = xp.full(2, 100, dtype=dtype, device=device)
        assert x.add(other, alpha=1000).tolist() == x.addcmul(other, other, value=10).tolist() == [1e5] * 2


def test_integers_are_not_rounded_to_a_half_default_dtype(device):
    n = xp.asarray([90000], device=device)
    try:
        xp.set_default_dtype(xp.float16)
        torch.set_default_dtype(xp.float16)
        found = [xp.sqrt(n), n / 300, torch.sqrt(n), torch.div(n, 300)]
    finally:
        xp.set_default_dtype(xp.float64)
        torch.set_default_dtype(xp.float32)
    assert [(y.dtype, y.item()) for y in found] == [(xp.float16, 300)] * 4


def test_fused_formulas_widen_too(device, monkeypatch):
    def function(x, n):
        return xp.atan(x / n * 1200) * 1024

    x = xp.full((4, 5), 20000, dtype=xp.float16, device=device, requires_grad=True)
    monkeypatch.setattr(x._kind.backend, "fusing_size", 2)
    y = xp.fuse(function)(x, xp.full(5, 80000, device=device))
    y.backward(xp.full_like(y, 32))
    np.testing.assert_allclose(doubles(y), np.arctan(300) * 1024, rtol=1e-3)
    np.testing.assert_allclose(doubles(x.grad), 32 * 1024 / (1 + 300**2) * 1200 / 80000, rtol=2e-3)
