"""The kernels that take another way than NumPy's own once an array is long enough."""

import numpy as np
import pytest
from scipy import special

import ndtensor as xp

RNG = np.random.default_rng(0)
ODD = [0.0, -0.0, np.inf, -np.inf, np.nan, 1e-40, -1e-30, 3e38, -4.0, 4.0]
DATA = RNG.permutation(np.concatenate([np.tile(ODD, 20), RNG.normal(size=9_800) * 2]))


def same_bits(got, want):
    np.testing.assert_array_equal(got.numpy().view(np.uint8), want.view(np.uint8), strict=True)


@pytest.mark.parametrize("dtype", [xp.bool, xp.int8, xp.float16, xp.bfloat16, xp.float32, xp.int64, xp.complex64])
def test_where_selects_bits(dtype):
    with np.errstate(all="ignore"):
        first, second = (part.astype(dtype) for part in (DATA, DATA[::-1]))
    chosen = RNG.random(DATA.shape) < 0.5
    for a, b in [(first, second), (first, 0), (0, second), (first, 1), (first[:1], second), (first, -0.0)]:
        a, b = np.asarray(a, dtype), np.asarray(b, dtype)
        same_bits(xp.where(*map(xp.asarray, (chosen, a, b))), np.where(chosen, a, b))


@pytest.mark.parametrize("dtype", [xp.float32, xp.float64])
def test_powers_and_bounds_at_zero(dtype):
    data = DATA.astype(dtype)
    x = xp.asarray(data)
    with np.errstate(all="ignore"):
        for exponent in (2, 3, 3.0):
            np.testing.assert_allclose((x**exponent).numpy(), data**exponent, 2 * np.finfo(dtype).eps, strict=True)
    for name in ("maximum", "minimum"):
        np.testing.assert_array_equal(getattr(xp, name)(x, 0).numpy(), getattr(np, name)(data, 0), strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("name", "slope"), [("tanh", lambda x: (1 / np.cosh(x)) ** 2), ("atan", lambda x: (1 / np.hypot(x, 1)) ** 2)]
)
def test_slopes_of_long_vectors_are_accurate_in_the_tails(name, slope, dtype):
    data = np.concatenate([DATA, np.linspace(-90, 90, 50_001), np.geomspace(1e-30, 1e30, 5_000)]).astype(dtype)
    x, limits = xp.asarray(data, requires_grad=True), np.finfo(dtype)
    with np.errstate(all="ignore"):
        (got,) = xp.autograd.grad(getattr(xp, name)(x), x, xp.full_like(x, 2.0**60))
        want = slope(data.astype(np.longdouble)) * 2.0**60
    np.testing.assert_allclose(got.numpy(), want, 8 * limits.eps, limits.smallest_normal)


def test_erf_in_float32_is_within_three_units_in_the_last_place():
    data = np.concatenate([DATA, np.linspace(-4.1, 4.1, 500_001), np.geomspace(1e-37, 1e-2, 50_000)]).astype(np.float32)
    got, want = xp.special.erf(xp.asarray(data)).numpy(), special.erf(data.astype(float))
    known = ~np.isnan(data)
    assert np.isnan(got[~known]).all()
    assert (np.abs(got - want)[known] <= 3 * np.spacing(np.abs(want[known]).astype(np.float32))).all()
    np.testing.assert_array_equal(np.signbit(got[known]), np.signbit(data[known]))
    assert np.abs(got[known]).max() == 1


@pytest.mark.parametrize(
    ("shape", "order"), [((1000, 1024), (1, 0)), ((3, 515, 512), (0, 2, 1)), ((700, 2, 256), (2, 1, 0))]
)
def test_transposed_copies_with_a_critical_stride(shape, order):
    data = RNG.random(shape, np.float32).transpose(order)
    same_bits(xp.asarray(data).contiguous(), np.ascontiguousarray(data))
    same_bits(xp.asarray(data).double(), np.ascontiguousarray(data, float))


@pytest.mark.parametrize("rows", [5_000, 70_000])
def test_many_rows_are_gathered_and_added_back(rows):
    table, weights = RNG.random((rows, 48)), RNG.random((90, 100, 48))
    indices = np.minimum(RNG.zipf(1.1, (90, 100)), rows - 1)
    x = xp.asarray(table, requires_grad=True)
    same_bits(x.detach()[xp.asarray(-indices)], table[-indices])
    xp.sum(x[xp.asarray(indices)] * xp.asarray(weights)).backward()
    np.add.at(want := np.zeros_like(table), indices, weights)
    np.testing.assert_allclose(x.grad.numpy(), want, rtol=1e-12)
    with pytest.raises(IndexError, match="out of bounds"):
        x[xp.asarray(indices + 1)]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((301, 200), (200, 150)),
        ((50, 500), (500, 401)),
        ((20, 30_000), (30_000, 20)),
        ((1, 301, 200), (1, 200, 150)),
        ((2, 7, 90, 100), (7, 100, 80)),
        ((90, 100), (13, 1, 100, 80)),
        ((1100, 1000), (1000,)),
    ],
)
def test_products_that_are_shared_out(left, right, threads):
    threads(3)
    a, b = RNG.random(left), RNG.random(right[::-1]).T
    np.testing.assert_allclose((xp.asarray(a) @ xp.asarray(b)).numpy(), a @ b, rtol=1e-12, strict=True)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_in_tiles(axis):
    data = RNG.normal(size=(7, 150, 300)) * 30
    np.testing.assert_allclose(xp.asarray(data).softmax(axis).numpy(), special.softmax(data, axis), rtol=1e-12)
    np.testing.assert_allclose(xp.asarray(data).log_softmax(axis).numpy(), special.log_softmax(data, axis), atol=1e-12)


def test_a_large_sum_reports_overflow_and_keeps_its_accuracy():
    data = np.full((3, 700_003), 0.1, np.float32)
    np.testing.assert_allclose(xp.sum(xp.asarray(data), axis=1).numpy(), data.sum(1, float), rtol=1e-6)
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert xp.sum(xp.asarray(data) * 1e38) == np.inf


def test_a_scalar_written_under_a_long_mask():
    array = np.random.default_rng(0).normal(size=(100, 120))
    for mask in (array > 0, (array > 0).T.copy().T, np.broadcast_to(array[0] > 0, array.shape), array > 9):
        x = xp.asarray(array, copy=True)
        x[xp.asarray(mask)] = 7.0
        np.testing.assert_array_equal(x.numpy(), np.where(mask, 7.0, array))
