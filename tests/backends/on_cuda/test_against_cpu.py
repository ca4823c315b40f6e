"""Where CuPy differs from NumPy, the cuda device gives the CPU's results and errors. These also run under --gpu."""

import itertools
from math import inf, nan

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import ndtensor as xp
from ndtensor.testing import BackendContract, assert_close
from tests.support import host

DTYPES = [*xp.__array_namespace_info__().dtypes(), "float16", "bfloat16"]


class TestContract(BackendContract):
    @pytest.fixture(autouse=True)
    def _choose(self, gpu):
        self.device = gpu


def agree(gpu, program, *arrays, **tolerances):
    """The same values and dtypes, or the same type of error."""
    found = []
    for device in (gpu, "cpu"):
        with xp.device(device), np.errstate(all="ignore"):
            try:
                found.append(program(*[xp.asarray(x, copy=True) for x in arrays]))
            except (IndexError, OverflowError, TypeError, ValueError) as error:
                found.append(error)
    if any(isinstance(each, Exception) for each in found):
        assert type(found[0]) is type(found[1]), found
    else:
        assert_close(*found, check_device=False, equal_nan=True, **tolerances)
    return found[0]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("function", [xp.floor_divide, xp.remainder])
def test_floored_division(function, dtype, gpu):
    values = np.array([0.0, -0.0, 0.1, -0.1, 1, -1, 6, -7.5, 6e4, inf, -inf, nan], dtype)

    def program(x):
        results = [
            function(x[:, None], x),
            *(each for y in values.tolist() for each in (function(x, y), function(y, x))),
        ]
        return [(y, xp.signbit(y) & ~xp.isnan(y)) for y in results]

    agree(gpu, program, values, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64", "int64"])
@pytest.mark.parametrize("function", [xp.bitwise_left_shift, xp.bitwise_right_shift])
def test_shifts_past_the_width(function, dtype, gpu):
    values = np.array([0, 1, 7, 8, 31, 32, 64, 100, -1, -100]).astype(dtype)
    agree(gpu, lambda x: (function(x[:, None], x), function(x, 70), function(x, 2), function(5, x)), values)


def test_complex_expm1_near_zero(gpu):
    agree(gpu, xp.expm1, np.array([1e-12 + 1e-13j, -1e-9j, 3 + 1j]), rtol=1e-13, atol=0)


EXPRESSIONS = """
    x + x; x * 0.1; x == 3; x != 300; x + 300; x ** -1; x // x; x % x; x @ x; xp.where(x != 0, x, True); xp.roll(x, 1);
    xp.conj(x); xp.round(x); xp.nextafter(x, 5); xp.exp(x); xp.special.expit(x); xp.logical_xor(x, x.T);
    xp.sum(x, axis=0); xp.prod(x, axis=()); xp.cumulative_sum(x, axis=1); xp.vecdot(x, x); xp.max(x); xp.argmin(x);
    xp.sort(x, descending=True); xp.argsort(x, descending=True); xp.unique_all(x); xp.isin(x, x[0]); xp.linalg.inv(x);
    xp.fft.fft(x); x.to(xp.bool); x.to(xp.complex64); x.to(xp.bfloat16); x.to(xp.int8); xp.eye(2, dtype=x.dtype);
    xp.arange(1, -1, -1, dtype=x.dtype); xp.arange(-1, 2, dtype=x.dtype); xp.linspace(0, 3, 3, dtype=x.dtype)
"""


@pytest.mark.parametrize("expression", [each.strip() for each in EXPRESSIONS.split(";")])
def test_every_dtype(expression, gpu):
    function = eval(f"lambda x: {expression}")
    found = [agree(gpu, lambda x, dtype=dtype: function(x.to(dtype)), [[3, 0], [3, 1]]) for dtype in DTYPES]
    assert sum(not isinstance(each, Exception) for each in found) >= 6  # the floating-point dtypes, at least


PRODUCTS = """
    x[0, 0] @ x[1, 1]; x[0, 0].T @ x[1, 1, :, 1:]; x[0, 0, 1:] @ x[1, 1].T; x[0, 0, 0] @ x[1, 1, 1]; x[0, 0, 1] @ x;
    x @ x[0, 0, :, 1]; x @ x; x.mT @ x[..., :3]; x[..., :2, :] @ x.mT; x[:, :1] @ x[0]; x[:1, :1] @ x.mT; x[0, 1].T @ x;
    x[::-1, :, ::2] @ x[..., ::-1]; x[..., :1] @ x[..., :1, :]; x[..., :0] @ x[..., :0, :]; x[:0] @ x[0];
    x[0, 0].expand(4, 5, 5) @ x[0, 0].expand(4, 5, 5)
"""


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("expression", [each.strip() for each in PRODUCTS.split(";")])
def test_half_products_in_any_layout(expression, dtype, gpu):
    function, data = eval(f"lambda x: {expression}"), np.random.default_rng(0).integers(-9, 9, (2, 3, 5, 5))
    assert agree(gpu, lambda x: function(x.to(dtype)), data, rtol=0, atol=0).dtype == getattr(xp, dtype)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("rows", [(), (1,), (16,), (2, 16)])
def test_no_term_or_partial_sum_of_a_half_product_is_rounded(rows, dtype, gpu):
    x = xp.full((*rows, 1 << 14), 16.0, dtype=dtype, device=gpu)
    y = x.clone()
    y[..., 1 << 13 :] = -16.0
    x[..., 1], x[..., -2], y[..., 1], y[..., -2], y[..., 0] = 512.0, 512.0, 512.0, -512.0, 17.0
    assert set(host((x @ (y.mT if rows else y)).float()).ravel()) == {16.0}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_half_product_is_one_call_of_cublas(dtype, two_gpus):
    x = xp.ones((2, 3, 3), dtype=dtype, device="cuda:1")
    x @ x.mT, x[0] @ x[1]
    assert (two_gpus.half_products, two_gpus.math_mode) == (2, 0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_add_counts_every_repeat(dtype, gpu):
    def program(x, index):
        x = x.to(dtype)
        x._kind.backend.scatter_add(x[::-1]._data, (index._data,), xp.ones(4, dtype=dtype)._data)
        return x

    assert agree(gpu, program, [0, 0, 1], [0, 0, -1, 0]).tolist() == np.array([1, 0, 4]).astype(dtype).tolist()


PARTS = st.one_of(
    st.sampled_from([None, ..., slice(None), slice(None, None, -2), slice(1, 1), 0, -1, True, False]),
    hnp.arrays(st.sampled_from(["int64", "int8"]), st.sampled_from([(2,), (3, 1), (0,)]), elements=st.integers(-3, 2)),
    hnp.arrays(bool, st.sampled_from([(2,), (3,), (2, 3), (3, 2)])),
)


@settings(max_examples=400)
@given(key=st.lists(PARTS, min_size=1, max_size=4).map(tuple))
def test_any_key(key, gpu):
    def write(x):
        x[key] = xp.reshape(xp.arange(x[key].size), x[key].shape)
        return x

    data = np.arange(100.0, 136).reshape(2, 3, 2, 3)
    for program in (lambda x: x[key], write, xp.grad(lambda x: xp.sum(x[key] ** 2))):
        agree(gpu, program, data)


def test_an_index_or_a_value_may_be_the_target(gpu):
    def program(x):
        x[x] = x[::-1]
        x[1:] += x[:-1]
        return x

    agree(gpu, program, [2, 0, 3, 1])


@pytest.mark.parametrize("name", ["cholesky", "eig", "eigvals", "inv", "pinv", "svd", "svdvals"])
def test_linalg_fails_as_on_the_cpu(name, gpu):
    bad = np.zeros((2, 2)) if name in ("cholesky", "inv") else np.full((2, 2), nan)
    for x in (bad, np.stack([np.eye(2), bad])):
        assert isinstance(agree(gpu, getattr(xp.linalg, name), x), xp.linalg.LinAlgError)


def test_singular_and_empty_matrices(gpu):
    agree(gpu, lambda x: (xp.linalg.det(x), xp.linalg.slogdet(x)), np.zeros((2, 2)))
    assert "Singular" in str(agree(gpu, lambda x: xp.linalg.solve(x, x), np.zeros((2, 2))))
    agree(gpu, lambda x: (xp.linalg.solve(x, x[:, :0]), x[:, :0] @ x[:0], xp.searchsorted(x[0, :0], x)), np.eye(2))
    assert isinstance(agree(gpu, lambda x: xp.repeat(x, xp.asarray([1, -1])), [1, 2]), ValueError)


DRAWS = [
    ("beta", 2.0, 3.0), ("binomial", 9, 0.3), ("chisquare", 3.0), ("exponential",), ("gamma", 2.5), ("geometric", 0.3),
    ("gumbel",), ("integers", -5, 9), ("laplace",), ("logistic",), ("negative_binomial", 3.0, 0.4), ("normal",),
    ("poisson", 4.0), ("standard_cauchy",), ("standard_t", 5.0), ("uniform",),
]  # fmt: skip


@pytest.mark.parametrize("draw", DRAWS, ids=lambda draw: draw[0])
def test_distributions(draw, gpu):
    from scipy import stats

    name, *parameters = draw
    want = getattr(np.random.default_rng(0), name)(*parameters, size=4000)
    for arguments in (parameters, [xp.asarray([each], device=gpu) for each in parameters]):
        got = getattr(xp.random.Generator(1), name)(*arguments, size=4000, device=gpu)
        assert (got.device, got.dtype) == (gpu, want.dtype)
        assert stats.ks_2samp(host(got), want).pvalue > 1e-4


def test_integers_over_wide_ranges_and_samples(gpu):
    rng = xp.random.Generator(0)
    with xp.device(gpu):
        low, high = xp.asarray([-(2**63)]), 2**62  # three quarters of all values, where a plain remainder is biased
        assert abs((rng.integers(low, high, 4000) < -(2**62)).double().mean().item() - 1 / 3) < 0.04
        assert rng.integers(2**63, 2**64, 50, dtype=xp.uint64).min().item() >= 2**63
        assert set(rng.integers(2, size=50, dtype=xp.bool).tolist()) == {False, True}
        for count, size in itertools.product([60, 500, 10**15], [0, 50]):
            chosen = rng.choice(count, size, replace=False).tolist()
            assert len(set(chosen)) == size and all(0 <= each < count for each in chosen)


@pytest.mark.parametrize(
    ("name", "grids"),
    [
        ("stdtr", ([0.5, 3, 1e4, inf, -1], [-inf, -1e6, -30, -1, -1e-9, 0, 0.5, 4, inf, nan])),
        ("stdtrit", ([1, 3, 1e4, inf], [1e-30, 0.01, 0.3, 0.499999, 0.5, 0.8, 1 - 1e-12, 2])),
        ("betaincc", ([0.01, 2, 50], [0.5, 40], [0, 1e-20, 0.3, 0.999999, 1])),
        ("ellipe", ([-50, 0, 0.5, 1, 2],)),
        ("zeta", ([-3.5, 0, 0.5, 2, 60],)),
        ("bdtr", ([1], [4, 4.5], [0.3])),
    ],
)
def test_special_functions_that_are_composed(name, grids, gpu):
    agree(gpu, getattr(xp.special, name), *np.meshgrid(*map(np.float64, grids)), rtol=1e-8, atol=1e-300)
