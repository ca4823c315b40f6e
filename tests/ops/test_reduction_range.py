"""Reductions, scans and norms whose result fits its dtype, although a step on the way does not."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest
from scipy import integrate, spatial, special

import ndtensor as xp
import ndtensor.torch as torch
from tests.support import differences, flushes, host

pytestmark = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)

DATA = np.array([[1.5, -1.75, 1.25], [-1.875, 1.625, 1.75], [1.375, 1.8125, -0.5]])  # exact in every dtype
HOLES = np.where(np.eye(3), np.nan, 1)
WEIGHTS = [1, 3, 2]
EDGES = {"float16": (15, -13), "bfloat16": (127, -120), "float32": (127, -120), "float64": (1023, -1015)}


def tensor(values, dtype, device):
    return xp.asarray(np.asarray(values).astype(getattr(xp, dtype)), device=device, requires_grad=True)


def value_and_slopes(function, x):
    y = function(x)
    assert y.dtype == x.dtype or x.dtype.kind == "c"
    (slopes,) = xp.autograd.grad(y.real, x, xp.ones_like(y.real))
    return [host(each).astype(complex if each.dtype.kind == "c" else float) for each in (y, slopes)]


def agree(got, want, dtype, *, by_largest=False, device="cpu"):
    limits, want = ml_dtypes.finfo(getattr(xp, dtype)), np.asarray(want)
    tol = max(float(limits.eps) * (2 if limits.bits == 16 else 30), 1e-8 * by_largest)
    least = limits.smallest_normal if flushes(device, dtype) else limits.smallest_subnormal
    floor = float(least) + by_largest * tol * np.abs(want).max()
    np.testing.assert_allclose(got, want, rtol=tol, atol=floor)


def times(x, constants):
    return x * xp.asarray(constants, device=x.device).to(x.dtype)


def line_norms(order):
    return (
        lambda x: xp.linalg.vector_norm(x, axis=0, ord=order),
        lambda a: np.linalg.norm(a, order, axis=0),
        1,
    )


def distances(order, **options):
    return (
        lambda x: torch.cdist(x[:1], x[1:], order, **options),
        lambda a: spatial.distance.cdist(a[:1], a[1:], "minkowski", p=order),
        1,
    )


# A function, NumPy's, and the degree to which it is homogeneous.
HOMOGENEOUS = {
    "mean": (lambda x: xp.mean(abs(x)), lambda a: abs(a).mean(), 1),
    "mean-rows": (lambda x: torch.mean(x, 1), lambda a: a.mean(1), 1),
    "nanmean": (lambda x: xp.nanmean(times(x, HOLES), 0), lambda a: np.nanmean(a * HOLES, 0), 1),
    "var": (lambda x: xp.var(x, axis=0), lambda a: a.var(0), 2),
    "std": (xp.std, np.std, 1),
    "std-rows": (lambda x: x.std(axis=1), lambda a: a.std(1), 1),
    "std_mean": (lambda x: torch.std_mean(x)[0], lambda a: a.std(ddof=1), 1),
    "nanvar": (lambda x: xp.nanvar(times(x, HOLES), 1), lambda a: np.nanvar(a * HOLES, 1), 2),
    "nanstd": (lambda x: xp.nanstd(times(x, HOLES), ddof=1), lambda a: np.nanstd(a * HOLES, ddof=1), 1),
    "average": (lambda x: xp.average(x, 1, WEIGHTS), lambda a: np.average(a, 1, WEIGHTS), 1),
    "average-by-itself": (lambda x: xp.average(x, 1, abs(x)), lambda a: np.average(a, 1, abs(a)), 1),
    "cov": (lambda x: xp.cov(x, bias=True), lambda a: np.cov(a, bias=True), 2),
    "cov-weighted": (lambda x: xp.cov(x, fweights=WEIGHTS), lambda a: np.cov(a, fweights=WEIGHTS), 2),
    "corrcoef": (xp.corrcoef, np.corrcoef, 0),
    "median": (lambda x: xp.median(x[:2], 0), lambda a: np.median(a[:2], 0), 1),
    "quantile": (lambda x: xp.quantile(x, 0.3, 0), lambda a: np.quantile(a, 0.3, 0), 1),
    **{f"norm{order}": line_norms(order) for order in (2, 3, 32, 1.5, 0.5, -0.25, -1, -40)},
    "fro": (xp.linalg.matrix_norm, np.linalg.norm, 1),
    "dist": (lambda x: torch.dist(x[0], x[1], -2), lambda a: np.linalg.norm(a[0] - a[1], -2), 1),
    "cdist": distances(3),
    "cdist-by-product": distances(2, compute_mode="use_mm_for_euclid_dist"),
    "cond": (torch.linalg.cond, np.linalg.cond, 0),
    "cond-fro": (lambda x: torch.linalg.cond(x, "fro"), lambda a: np.linalg.cond(a, "fro"), 0),
    "trapezoid": (lambda x: xp.trapezoid(x, dx=0.25), lambda a: np.trapezoid(a, dx=0.25), 1),
    "cumulative_trapezoid": (
        lambda x: torch.cumulative_trapezoid(x, dx=0.25),
        lambda a: integrate.cumulative_trapezoid(a, dx=0.25),
        1,
    ),
    "interp": (
        lambda x: xp.interp(x[2, 2], x[1, :2], x[0, :2]),
        lambda a: np.interp(a[2, 2], a[1, :2], a[0, :2]),
        1,
    ),
}


@pytest.mark.parametrize("name", HOMOGENEOUS)
def test_the_unit_of_the_data_does_not_matter(name, device):
    function, oracle, degree = HOMOGENEOUS[name]
    want, slopes = oracle(DATA), differences(lambda a: np.sum(oracle(a)), DATA)
    for dtype in EDGES if device == "cpu" else ("float32", "float64"):
        most = EDGES[dtype][0] - max(math.floor(math.log2(np.abs(want).max())), 0)
        least = EDGES[dtype][1] + 4 * flushes(device, dtype)  # there, a step that cancels must stay a normal number
        for power in (most // (degree or 1) - 4 * (not degree), least // (degree or 1)):
            got = value_and_slopes(function, tensor(np.ldexp(DATA, power), dtype, device))
            agree(got[0], np.ldexp(want, power * degree), dtype, by_largest=True, device=device)
            agree(got[1], np.ldexp(slopes, power * (degree - 1)), dtype, by_largest=True, device=device)


@pytest.mark.parametrize("power", [125, -120])
def test_complex_numbers(power, device):
    z = DATA[0] + 1j * DATA[1]
    x, gaps = tensor(z * 2.0**power, "complex64", device), z - z.mean()
    for function, want, slopes in [
        (xp.std, z.std(), gaps / 3 / z.std()),
        (lambda x: xp.mean(x * 4) / 4, z.mean(), np.full(3, 1 / 3)),
        (xp.linalg.vector_norm, np.linalg.norm(z), z / np.linalg.norm(z)),
        (lambda x: x.norm(3), np.linalg.norm(z, 3), z * abs(z) / np.linalg.norm(z, 3) ** 2),
    ]:
        got = value_and_slopes(function, x)
        agree(got[0], want * 2.0**power, "float32")
        agree(got[1], slopes, "float32")


def test_each_lane_and_each_chunk_has_its_own_unit(device):
    values = np.array([[0, 0, 0, 3e-30, 4e-30], [1e-30, 0, 3e30, 1, 4e30], [0] * 5, [1, 2, 3, 4, 5]], np.float32)
    wide = values.astype(float)
    for x, axis in ((tensor(values, "float32", device), 1), (tensor(values.T.copy(), "float32", device), 0)):
        agree(host(xp.std(x, axis=axis)), wide.std(1), "float32")
        for order in (2, 5):
            agree(host(xp.linalg.vector_norm(x, axis=axis, ord=order)), np.linalg.norm(wide, order, 1), "float32")


@pytest.mark.parametrize("value", [0.1, 1e30, 3e38])
def test_equal_values_have_no_spread(value, device):
    for function in (xp.var, xp.std):
        y, slopes = value_and_slopes(function, tensor([value] * 7, "float32", device))
        assert y == 0
        assert not slopes.any()


@pytest.mark.parametrize("order", [1e4, 1e9, -1e9])
def test_ties_share_the_slope_of_a_very_high_order(order, device):
    _, slopes = value_and_slopes(lambda x: x.norm(order), tensor([3, -3, 3], "float32", device))
    agree(slopes, np.array([1, -1, 1]) * 3 ** (1 / order - 1), "float32")


def test_second_derivatives_scale_too(device):
    unit = 2.0**100
    for function in (xp.std, xp.linalg.vector_norm, lambda x: xp.linalg.vector_norm(x, ord=3)):
        want = differences(xp.grad(function), DATA[0])[0]
        x = tensor(DATA[0] * unit, "float32", device)
        (slopes,) = xp.autograd.grad(function(x), x, create_graph=True)
        agree(host(xp.autograd.grad(slopes[0], x)[0]) * unit, want, "float32", by_largest=True)


FACTORS = [
    ("float16", [2.0**-10, 2.0**-13, 3, 2.0**10, 2.0**11]),
    ("float32", [1e30, 1e30, 3, 1e-30, 1e-30]),
    ("float32", [1e-30, 1e-30, -3, 1e30, 1e30]),
    ("float32", [1e30, 1e30, 0, 1e-30, 1e-30]),
    ("float32", [1e-22, 1e-22, 1e22, 1e22]),
    ("complex64", [1e30j, 1e30, 1 + 2j, 1e-30, 1e-30]),
    ("float64", [1e200, 1e200, 3, 1e-200, 1e-200]),
    ("float64", [1e-200, 1e-200, 0, 1e200, 1e200]),
]


def product(values):
    return complex(mpmath.fprod(values.tolist()))


@pytest.mark.parametrize(("dtype", "values"), FACTORS)
def test_a_partial_product_may_leave_the_range(dtype, values, device):
    x = tensor(values, dtype, device)
    values = host(x)
    y, slopes = value_and_slopes(xp.prod, x)
    agree(y, product(values), dtype)
    agree(slopes, [product(np.delete(values, at)).conjugate() for at in range(len(values))], dtype)


def long_lanes(dtype):
    """Products that underflow, with no zero, one and two."""
    values = np.random.default_rng(0).uniform(0.2, 1, (4, 1500 if dtype == "float64" else 300))
    values[1, 7] = values[2, 3] = values[2, 20] = 0
    values[3, :60] *= 4  # so that there is a way back
    values[3, -1] = 1e30
    return values.astype(dtype)


def exact_slopes(lane, weights):
    """Of the weighted sum of the running products."""
    lane = list(map(mpmath.mpf, lane.tolist()))
    before, later, slopes = [mpmath.mpf(1), *np.cumprod(lane)], 0, []
    for at in reversed(range(len(lane))):
        later += weights[at]
        slopes.append(float(before[at] * later))
        later *= lane[at]
    return slopes[::-1]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [[0], [1], [2], [3], [0, 1, 2, 3]])
def test_long_products(dtype, rows, device):
    values = long_lanes(dtype)[rows]
    length, limits = values.shape[1], np.finfo(dtype)
    running = np.array([np.cumprod(list(map(mpmath.mpf, lane.tolist()))) for lane in values]).astype(float)
    x = xp.asarray(values.T).to(device, **{"chunks": (length // 2, 3)} if device == "dask" else {}).requires_grad_()
    for function, want, weights in [(xp.prod, running[:, -1], np.eye(length)[-1]), (xp.cumprod, running, [1] * length)]:
        got = value_and_slopes(lambda x, function=function: function(x, axis=0), x)
        for found, exact in zip(got, (want, [exact_slopes(lane, weights) for lane in values])):
            np.testing.assert_allclose(found.T, exact, rtol=200 * limits.eps, atol=limits.smallest_normal)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_random_walk_of_products_fades_for_good(dtype, device):
    values = np.random.default_rng(1).normal(size=(2, 2000)).astype(dtype)
    values[1, 1500:1700] *= 8
    want = np.array([np.cumprod(list(map(mpmath.mpf, lane.tolist()))) for lane in values]).astype(float)
    got, limits = host(xp.cumprod(xp.asarray(values, device=device), 1)), np.finfo(dtype)
    floor = limits.smallest_normal if flushes(device, dtype) else 200 * limits.smallest_subnormal
    np.testing.assert_allclose(got, want, rtol=200 * limits.eps, atol=floor)


def test_a_slope_that_is_normal_although_the_product_is_not(device):
    _, slopes = value_and_slopes(xp.prod, tensor([1e-200, 1e-200, 0.5], "float64", device))
    agree(slopes, [5e-201, 5e-201, 0], "float64")


@pytest.mark.parametrize("value", [1.1e20, 1.1e30, 3e38])
def test_a_constant_has_no_covariance(value, device):
    rows = np.array([[value] * 7, range(7)])
    for weights in (None, range(1, 8)):
        want = np.diag([0, np.cov(rows[1], fweights=weights)])
        agree(host(xp.cov(tensor(rows, "float32", device), fweights=weights and list(weights))), want, "float32")


def test_a_running_product_comes_back(device):
    with np.errstate(over="ignore"):
        for dtype, big in (("float32", 2.0**100), ("float64", 2.0**800)):
            x = tensor([big, big, 1 / big, 1 / big, 1 / big, 1 / big, big], dtype, device)
            assert xp.cumprod(x).tolist() == [big, math.inf, big, 1, 1 / big, 0, 1 / big]


@pytest.mark.parametrize("values", [[3e38, 1, 1, 0.25], [1e-30, 1e-30, 1e30, 1e30]])
def test_the_slopes_of_a_running_product(values, device):
    x = tensor(values, "float32", device)
    wide = host(x).astype(float)
    want = np.cumsum(np.cumprod(wide)[::-1])[::-1] / wide
    fits = want < 3e38
    agree(value_and_slopes(xp.cumprod, x)[1][fits], want[fits], "float32")


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_slopes_of_a_determinant_that_underflows(create_graph, device):
    cofactors = np.linalg.det(DATA) * np.linalg.inv(DATA).T
    for power in (-49, -60):
        x = tensor(np.ldexp(DATA, power), "float32", device)
        (slopes,) = xp.autograd.grad(xp.linalg.det(x), x, create_graph=create_graph)
        agree(host(slopes), np.ldexp(cofactors, 2 * power), "float32", by_largest=True)


def test_slogdet_of_huge_entries(device):
    y, slopes = value_and_slopes(lambda x: xp.linalg.slogdet(x)[1], tensor(np.ldexp(DATA, 1023), "float64", device))
    agree(y, np.linalg.slogdet(DATA)[1] + 3 * 1023 * math.log(2), "float64")
    agree(slopes, np.ldexp(np.linalg.inv(DATA).T, -1023), "float64", by_largest=True)


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 0), ("float32", -1e9), ("float32", 1e6), ("float16", 2e3)])
def test_logcumsumexp_slopes_ignore_an_offset(dtype, offset, device):
    x = tensor(np.array([0, 1, -2, 0, 3, -20]) + offset, dtype, device)
    wide = host(x).astype(float)
    y, slopes = value_and_slopes(lambda x: x.logcumsumexp(0), x)
    agree(y, np.logaddexp.accumulate(wide), dtype)
    agree(slopes, sum(np.pad(special.softmax(wide[:n]), (0, 6 - n)) for n in range(1, 7)), dtype)


def test_logcumsumexp_has_a_second_derivative(device):
    want = differences(xp.grad(lambda x: x.logcumsumexp(0).sum()), DATA[0])[0]
    x = tensor(DATA[0], "float64", device)
    (slopes,) = xp.autograd.grad(x.logcumsumexp(0).sum(), x, create_graph=True)
    agree(host(xp.autograd.grad(slopes[0], x)[0]), want, "float64", by_largest=True)


def test_logcumsumexp_of_a_masked_start(device):
    y, slopes = value_and_slopes(lambda x: x.logcumsumexp(0)[2:], tensor([-np.inf, -np.inf, 0, 0], "float32", device))
    agree(y, [0, math.log(2)], "float32")
    agree(slopes, [0, 0, 1.5, 0.5], "float32")


@pytest.mark.parametrize(("dtype", "power"), [("float16", 15), ("float32", 127), ("float32", 80), ("float64", 1023)])
def test_renorm_of_huge_rows(dtype, power, device):
    def oracle(a):
        return 8 * a / np.linalg.norm(a, axis=1, keepdims=True)

    y, slopes = value_and_slopes(lambda x: x.renorm(2, 0, 8.0), tensor(np.ldexp(DATA, power), dtype, device))
    agree(y, oracle(DATA), dtype)
    agree(slopes, np.ldexp(differences(lambda a: oracle(a).sum(), DATA), -power), dtype, by_largest=True, device=device)


def test_the_density_of_extreme_weights_and_widths(device):
    x, weights = tensor([-3e38, 3e38, 3e38], "float32", device), tensor([3e38] * 3, "float32", device)
    agree(host(xp.histogram(x.detach(), 1, density=True)[0]), [1 / 6e38], "float32", device=device)
    agree(host(xp.histogram(xp.sign(x.detach()), 2, density=True, weights=weights)[0]), [1 / 3, 2 / 3], "float32")


def test_the_bins_of_one_huge_value_have_a_width(device):
    density, edges = map(host, xp.histogram(xp.full(2, 1e20, dtype=xp.float32, device=device), 4, density=True))
    agree(density @ np.diff(edges), 1, "float32")


def test_a_norm_refuses_what_it_would_ignore(device):
    x = xp.asarray(1.5, device=device)
    with pytest.raises(TypeError, match="floating-point"):
        x.norm(dtype=xp.int64)
    with pytest.raises(IndexError):
        x.norm(dim=3)


def test_a_fused_mean(device):
    x = xp.full(1 << 20, 1e38, dtype=xp.float32, device=device)
    agree(host(xp.fuse(lambda x: xp.mean(x * 2))(x)), 2e38, "float32")


def test_the_norm_of_an_infinite_complex_number(device):
    assert xp.linalg.vector_norm(tensor([1j, math.inf], "complex64", device)).item() == math.inf
