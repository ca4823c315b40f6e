"""The CPU's ways for large sorts and for arithmetic that is repeated, which give NumPy's bits."""

import operator

import numpy as np
import pytest

import ndtensor as xp
from ndtensor_numpy import _arithmetic

SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, -1e-45, 3e38, -3e38]


def with_ties(shape, dtype):
    rng = np.random.default_rng(0)
    if np.dtype(dtype).kind == "f":
        return rng.choice(np.concatenate([SPECIAL, rng.normal(size=30)]), shape).astype(dtype)
    bounds = np.iinfo(dtype)
    return rng.choice(np.array([bounds.min, bounds.max, 0, 1, bounds.max // 2 + 1], dtype), shape)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int32", "uint32", "int64", "uint8"])
@pytest.mark.parametrize(("shape", "axis"), [((5000,), 0), ((700, 99), 1), ((700, 99), 0), ((3, 40, 50), 1)])
@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_sorts(dtype, shape, axis, descending):
    x = with_ties(shape, dtype)
    ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
    order = np.argsort(-ranks if descending else ranks, axis, kind="stable")
    given = xp.asarray(x.copy())
    np.testing.assert_array_equal(xp.argsort(given, axis=axis, descending=descending).numpy(), order, strict=True)
    values = xp.sort(given, axis=axis, descending=descending).numpy()
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, axis), strict=True)
    assert given.numpy().tobytes() == x.tobytes()


@pytest.mark.parametrize("low", [0, -600])
def test_taking_along_rows(low):
    rng = np.random.default_rng(0)
    x, indices = rng.normal(size=(512, 600)), rng.integers(low, 600, (512, 700))
    found = xp.take_along_axis(xp.asarray(x), xp.asarray(indices))
    np.testing.assert_array_equal(found.numpy(), np.take_along_axis(x, indices, 1))
    rows = np.arange(512)[::-1, None].copy()
    np.testing.assert_array_equal(xp.asarray(x)[xp.asarray(rows), xp.asarray(indices)].numpy(), x[rows, indices])
    with pytest.raises(IndexError):
        xp.take_along_axis(xp.asarray(x), xp.asarray(indices + 1))


@pytest.fixture
def loops(monkeypatch):
    pytest.importorskip("llvmlite.binding")
    monkeypatch.setenv("NDTENSOR_NATIVE", "1")
    monkeypatch.setattr(_arithmetic, "_WORTH_COMPILING", 0)
    monkeypatch.setattr(_arithmetic, "_loops", made := {})
    return made


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_repeated_arithmetic(loops, function, dtype):
    x = with_ties((802, 701), dtype)
    pairs = [
        lambda x: (x[1:-1, 1:], x[2:, :-1]),
        lambda x: (x, x[3]),
        lambda x: (x[:, 5:6], x),
        lambda x: (0.1, x),
        lambda x: (x, x[0, 0, ...]),
    ]
    for pair in pairs:
        with np.errstate(all="ignore"):
            found, expected = function(*pair(xp.asarray(x))).numpy(), function(*pair(x))
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.c_contiguous
        assert np.array_equal(np.signbit(found[found == 0]), np.signbit(expected[expected == 0]))
    assert all(loops.values())
    assert len(loops) == len(pairs)


def test_repeated_arithmetic_reports_overflow(loops):
    x = xp.full(1 << 20, 1e30, dtype=xp.float32)
    with pytest.warns(RuntimeWarning, match="overflow encountered in multiply"):
        x * x
    assert any(loops.values())
