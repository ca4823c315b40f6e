"""Generated arithmetic against mpmath, and against the eager kernels at special values."""

import itertools
import math

import mpmath
import numpy as np
import pytest

import ndtensor as xp
from tests.jit.support import values

pytestmark = pytest.mark.usefixtures("native")

EXACT = {
    "exp": (xp.exp, mpmath.exp),
    "expm1": (xp.expm1, mpmath.expm1),
    "log": (xp.log, mpmath.log),
    "log1p": (xp.log1p, mpmath.log1p),
    "tanh": (xp.tanh, mpmath.tanh),
    "sin": (xp.sin, mpmath.sin),
    "cos": (xp.cos, mpmath.cos),
    "erf": (xp.special.erf, mpmath.erf),
    "expit": (xp.special.expit, lambda x: 1 / (1 + mpmath.exp(-x))),
}
UNARY = (
    "abs acos acosh asin asinh atan atanh cbrt ceil cos cosh exp exp2 expm1 floor isfinite isinf isnan log log10 log1p "
    "log2 logical_not negative reciprocal round sign signbit sin sinh sqrt square tan tanh trunc bitwise_invert conj"
)
BINARY = (
    "add atan2 copysign divide equal floor_divide fmod greater greater_equal hypot less less_equal logaddexp "
    "logical_and "
    "logical_or logical_xor maximum minimum multiply not_equal remainder subtract bitwise_and bitwise_or bitwise_xor "
    "bitwise_left_shift bitwise_right_shift"
)
DTYPES = "bool int8 uint8 int16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64 complex128"


def replayed(function, *arguments):
    jitted = xp.jit(function)
    with np.errstate(all="ignore"):
        jitted(*arguments)
        found = jitted(*arguments)
    assert "replayed 1 times" in jitted.explain()
    return found, jitted


def points(name, dtype, count):
    """Every magnitude, ordinary sizes, the neighbours of 1 and of multiples of pi / 2, and the edges of exp's range."""
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    low, high = math.log(limits.smallest_subnormal), math.log(limits.max)
    parts = [
        np.exp(rng.uniform(low, high, count)),
        rng.uniform(0, 6, 2 * count),
        rng.uniform(0, -low + 1, count),
        1 + rng.normal(size=count // 4) * 10.0 ** rng.uniform(-8, -1, count // 4),
        np.floor(np.exp(rng.uniform(0, 14, count // 2))) * (math.pi / 2),
        np.linspace(high - 1, high, 20),
    ]
    x = np.concatenate(parts).astype(dtype)
    x = np.concatenate([x, -x])
    x = x[(x > {"log": 0, "log1p": -1}.get(name, -np.inf)) & (x != 0)]
    return x[(x < high - 1e-5) & (x > low - 5)] if name.startswith("exp") else x


def worst_error(name, dtype, count=150):
    """In units in the last place of the true value."""
    (function, exact), x = EXACT[name], points(name, dtype, count)
    found, jitted = replayed(function, xp.asarray(x))
    assert "ordinary kernels" not in jitted.explain()
    with mpmath.workprec(120):
        truths = [exact(mpmath.mpf(float(each))) for each in x]
        return max(
            float(abs(got - true) / float(np.spacing(dtype(abs(true))))) for got, true in zip(found.tolist(), truths)
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_within_four_ulp(name, dtype):
    assert worst_error(name, dtype) <= 4


def test_gelu_keeps_its_left_tail():
    from ndtensor.torch.nn.functional import gelu

    x = np.linspace(-12.5, 8, 1001, dtype=np.float32)
    want = [float(each * mpmath.ncdf(each)) for each in map(mpmath.mpf, x.tolist())]
    np.testing.assert_allclose(values(replayed(gelu, xp.asarray(x))[0]), want, rtol=1e-6)


def specials(name):
    dtype = xp.asarray(0).to(name).dtype
    if dtype.kind in "biu":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return xp.asarray(
            np.array([*limits, *[x for x in (-7, -1, 0, 1, 2, 7, 8, 64) if limits[0] <= x <= limits[1]]], dtype)
        )
    limits = xp.finfo(dtype)
    sizes = [0.0, limits.smallest_normal / 4, 1e-3, 0.5, 1.0, 2.5, 100.0, limits.max, math.inf]
    reals = [*sizes, *[-x for x in sizes], math.nan]
    if dtype.kind == "c":
        return xp.asarray(
            [complex(*pair) for pair in itertools.product([0.0, -2.5, 1.0, math.inf, -math.inf, math.nan], repeat=2)],
            dtype=dtype,
        )
    return xp.asarray(reals, dtype=xp.float64).to(dtype)


def same(got, want, name):
    assert got.dtype == want.dtype, name
    if want.dtype.kind in "biu":
        return np.testing.assert_array_equal(values(got), values(want), name)
    limits, ours, theirs = xp.finfo(want), values(got), values(want)
    for a, b in zip((ours.real, ours.imag), (theirs.real, theirs.imag)):
        floor = limits.smallest_normal * (1 if name == "expit" else 4 * limits.eps)  # eager expit flushes to 0
        np.testing.assert_allclose(a, b, 6 * limits.eps, floor, err_msg=name)
        if name not in ("maximum", "minimum") and want.dtype.kind != "c":  # which zero wins is not defined
            np.testing.assert_array_equal(np.signbit(a[b == 0]), np.signbit(b[b == 0]), name)


@pytest.mark.jit_tables
@pytest.mark.parametrize("dtype", DTYPES.split()[:-2])
def test_special_values_on_a_gpu(dtype, two_gpus):
    test_special_values_are_the_eager_kernels(dtype, True, "cuda:0")


@pytest.mark.parametrize("dtype", DTYPES.split())
@pytest.mark.parametrize("in_vectors", [True, False])
def test_special_values_are_the_eager_kernels(dtype, in_vectors, place="cpu"):
    x = specials(dtype)
    first, second = (each.reshape(-1).clone() for each in xp.meshgrid(x, x))
    calls = {name: getattr(xp, name) for name in BINARY.split()}
    calls |= {name: lambda x, _, name=name: getattr(xp, name)(x) for name in UNARY.split()}
    calls |= {f"x ** {n}": lambda x, _, n=n: x**n for n in (0, 1, 2, 3, -1.0, -2.0, 0.5, -0.5, 1.5, -1.5, 0.3)}
    calls |= {name: lambda x, _, name=name: getattr(xp.special, name)(x) for name in ("erf", "erfc", "expit", "ndtr")}
    calls |= {
        name: lambda x, _, name=name: x.to(name) for name in DTYPES.split() if name[0] in "bfc" or x.dtype.kind in "biu"
    }
    if place != "cpu" and dtype in ("bfloat16", "float32"):
        del calls["floor_divide"]  # it is CuPy's, which flushes subnormals
    with np.errstate(all="ignore"):
        for name, call in list(calls.items()):
            try:
                call(first, second)
            except (TypeError, ValueError):
                del calls[name]
        assert len(calls) > 20

        def function(first, second):
            return {name: call(first, second) for name, call in calls.items()}

        jitted, size = xp.jit(function), len(first) if in_vectors else 1
        pairs = [[x[at : at + size].to(place, copy=True) for x in (first, second)] for at in range(0, len(first), size)]
        jitted(*pairs[0])
        found = [jitted(*pair) for pair in pairs]
        for name, want in function(first, second).items():
            same(xp.concat([each[name] for each in found]), want, name)
    assert f"replayed {len(found)} times" in jitted.explain()


@pytest.mark.parametrize("shape", [(3_000_000,), (500_000, 3), (3, 500_000), (40_000, 70)])
def test_long_float32_sums_keep_their_digits(shape):
    sums = replayed(lambda x: [xp.sum(x, axis=axis) for axis in range(x.ndim)], xp.full(shape, 0.1, dtype=xp.float32))[
        0
    ]
    for total, length in zip(sums, shape):
        np.testing.assert_allclose(values(total), 0.1 * length, rtol=2e-7)


@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "any", "all"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16", "float64"])
def test_reductions_at_every_length_of_tail(name, dtype):
    rng = np.random.default_rng(0)
    arrays = [rng.choice([0, 1, 1, 1, 1, 1, 1, 1, 2], (3, length)).astype(dtype) for length in (5, 8, 13, 17, 47)]
    if dtype == "float64":
        arrays[-1][1, -1] = arrays[-2][0, 3] = np.nan

    def function(arrays):
        return [getattr(xp, name)(x, axis=axis) for x in arrays for axis in (1, None)]

    tensors = list(map(xp.asarray, arrays))
    with np.errstate(all="ignore"):
        for got, want in zip(replayed(function, tensors)[0], function(tensors)):
            same(got, want, name)


if __name__ == "__main__":
    for name in EXACT:
        print(f"{name:8}", *[f"{worst_error(name, dtype, 20_000):5.2f}" for dtype in (np.float32, np.float64)])
