"""The optional VJP kernels and their fallbacks against exact answers. ``cuda`` offers none of the kernels."""

import itertools
import math
from fractions import Fraction
from math import inf, nan

import dask
import numpy as np
import pytest

import ndtensor as xp
from tests.backends.on_dask.test_memory import DATA, ROWS, lazily
from tests.backends.on_dask.watching import Watch
from tests.support import close, host, leaf

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
everywhere = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)


def gradient(function, point, device, create_graph=False, dtype=None):
    x = xp.asarray(point, dtype=dtype, device=device, requires_grad=True)
    return host(xp.autograd.grad(xp.sum(function(x)).real, x, create_graph=create_graph)[0])


@everywhere
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_prod_of_every_mix_of_special_values(dtype, device):
    rows = np.array(list(itertools.product([0, -2, 3, inf, -inf, nan], repeat=3)))
    want = np.stack([np.delete(rows, at, 1).prod(1) for at in range(3)], 1)
    np.testing.assert_array_equal(gradient(lambda x: xp.prod(x, axis=1), rows, device, dtype=dtype), want)


@everywhere
@pytest.mark.parametrize("axis", [(), (1,), (0, 2), None])
def test_complex_prod_with_zeros(axis, device):
    point = (np.arange(12.0).reshape(2, 3, 2) % 7) * (1 + 2j)
    want = np.zeros_like(point)
    for at in np.ndindex(point.shape):
        step = np.zeros(point.shape)
        step[at] = 1
        want[at] = (np.prod(point + step, axis) - np.prod(point, axis)).sum().conjugate()
    close(gradient(lambda x: xp.prod(x, axis=axis), point, device), want)


@everywhere
def test_a_half_product_that_is_subnormal_is_not_divided(device):
    point = np.array([1.1e-3, 1.3e-4, 1.0], np.float16)
    a, b, _ = point.astype(float)
    np.testing.assert_allclose(gradient(xp.prod, point, device)[:2], [b, a], rtol=1e-3)
    np.testing.assert_allclose(gradient(lambda x: xp.cumulative_prod(x)[1], point, device), [b, a, 0], rtol=1e-3)


@everywhere
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_cumulative_prod_with_zeros_and_an_unused_infinity(dtype, device):
    point = [[2, 0, 3, 0, inf], [2, 3, 4, 5, nan]]
    found = gradient(lambda x: xp.cumulative_prod(x, axis=1)[:, :4], point, device, dtype=dtype)
    close(found, [[1, 8, 0, 0, 0], [76, 50, 36, 24, 0]])


@everywhere
@pytest.mark.parametrize(
    "point", [[1e-200, 1e200, 1e200, 1e-200], [1e-300, 1e300, 1e300, 1e-300, 2], [0.5] * 500 + [2] * 1100 + [0.5] * 600]
)
def test_cumulative_prod_whose_runs_of_factors_leave_the_range(point, device):
    total = math.prod(map(Fraction, point))
    found = gradient(lambda x: xp.cumulative_prod(x)[-1], point, device)
    np.testing.assert_allclose(found, [float(total / Fraction(each)) for each in point], rtol=1e-12)


@everywhere
@pytest.mark.parametrize(
    ("point", "dtype"),
    [
        *[(point, "float32") for point in ([1e-15] * 4, [1e13] * 4, [0, 1e20, 1e20], [0, 1e-25, 1e-25])],
        *[(point, "float64") for point in ([0, 1e200, 1e200], [1e-110] * 4)],
    ],
)
def test_second_derivatives_of_prod_fit_although_the_first_do_not(point, dtype, device):
    x = xp.asarray(point, dtype=dtype, device=device, requires_grad=True)
    (first,) = xp.autograd.grad(xp.prod(x), x, create_graph=True)
    want = [0, *[np.delete(point, [0, at]).prod() for at in range(1, len(point))]]
    np.testing.assert_allclose(host(xp.autograd.grad(first[0], x)[0]), want, rtol=1e-6)


def test_the_gradient_of_an_empty_variance_stays_in_the_graph():
    x = leaf([])
    (first,) = xp.autograd.grad(xp.std(x), x, create_graph=True)
    assert xp.autograd.grad(first.sum(), x)[0].shape == (0,)


def test_the_gradient_of_prod_holds_few_chunks():
    here, there, size = leaf(np.ones(DATA.shape[1])), leaf(np.ones(DATA.shape[1])), DATA[:ROWS].nbytes
    xp.prod(1 + xp.asarray(DATA) * here / 1000).backward()
    with dask.config.set({"scheduler": "synchronous", "ndtensor.chunk-size": size}), Watch() as watch:
        xp.prod(1 + lazily(DATA) * there / 1000).backward()
    close(there.grad, host(here.grad))
    assert size <= watch.held < 20 * size


def leibniz(x):
    """The determinant as a polynomial."""
    orders = itertools.permutations(rows := range(len(x)))
    return sum(round(np.linalg.det(np.eye(len(x))[[*order]])) * xp.prod(x[[*rows], [*order]]) for order in orders)


@pytest.mark.parametrize(
    ("device", "n", "rank", "unit"),
    [("cpu", n, rank, unit) for n in (1, 2, 4) for rank in range(n + 1) for unit in (1, 1j)]
    + [("cpu", 5, 1, 1), ("dask", 3, 1, 1), ("cuda", 4, 2, 1j), ("cuda", 4, 3, 1), ("cuda", 4, 4, 1)],
    indirect=["device"],
)
def test_det_to_fourth_order(n, rank, unit, device):
    rng = np.random.default_rng(0)
    left, right, *directions = rng.normal(size=(6, n, n)) + unit * rng.normal(size=(6, n, n))

    def derivatives(function, device):
        x = xp.asarray(left[:, :rank] @ right[:rank], device=device, requires_grad=True)
        y = function(x).real
        for direction in directions:
            (found,) = xp.autograd.grad(y + xp.sum(x * x * x * x).real, x, create_graph=True)
            yield host(found)
            y = xp.sum(found * found * xp.asarray(direction, device=device)).real

    for got, want in zip(derivatives(xp.linalg.det, device), derivatives(leibniz, "cpu"), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-9 * max(abs(want).max(), 1), rtol=0)


@everywhere
def test_det_of_badly_scaled_rows_beside_a_singular_matrix(device):
    rows, regular = np.array([[1e-12], [1], [1e12]]), np.array([[2.0, 1, 1], [1, 3, 2], [1, 5, 7]])
    found = gradient(xp.linalg.det, [rows * regular, np.diag([2.0, 3, 0])], device)
    close(found[0] * rows, np.linalg.det(regular) * np.linalg.inv(regular).T)
    close(found[1], np.diag([0, 0, 6]))


@everywhere
def test_second_derivatives_of_a_product_ignore_unused_rows(device):
    def loss(w, data):
        return xp.sum((xp.asarray(data, device=device) @ w)[:2] ** 3)

    data, w = np.array([[1.0, 2], [3, -1], [inf, nan]]), xp.asarray([[0.5], [2.0]], device=device)
    close(xp.hessian(lambda w: loss(w, data))(w), host(xp.hessian(lambda w: loss(w, data[:2]))(w)))


@everywhere
@pytest.mark.parametrize("create_graph", [False, True])
def test_convolve_ignores_an_infinity_that_reaches_no_used_result(create_graph, device):
    signal = xp.asarray([1, 2, 3, inf], device=device)
    close(gradient(lambda x: xp.convolve(signal, x)[:3], [1.0, 1.0], device, create_graph), [6, 3])
    close(gradient(lambda x: xp.convolve(signal, x)[:4], [1.0, 1.0], device, create_graph), [inf, 6])
