import itertools

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close


@pytest.mark.parametrize(
    ("a", "b", "want"),
    [
        ("int64", "float32", "float32"),
        ("int64", "float16", "float16"),
        ("bool", "int8", "int8"),
        ("int64", "complex64", "complex64"),
        ("float64", "complex64", "complex128"),
        ("float16", "bfloat16", "float32"),
        ("bfloat16", "complex64", "complex64"),
        ("uint8", "bfloat16", "bfloat16"),
    ],
)
def test_promotion_where_the_standard_is_silent(a, b, want, device):
    x, y = xp.ones(2, dtype=a, device=device), xp.ones((), dtype=b, device=device)
    assert (x * y).dtype == (y * x).dtype == xp.result_type(a, b) == xp.concat([x, y[None]]).dtype == want


@pytest.mark.parametrize(
    ("dtype", "scalar", "want"),
    [
        ("uint8", 2, "uint8"),
        ("uint8", 2.0, "float64"),
        ("bool", 2, "int64"),
        ("bfloat16", 2.0, "bfloat16"),
        ("float32", np.float64(2), "float32"),
        ("int8", np.int64(2), "int8"),
        ("float32", 2j, "complex64"),
    ],
)
def test_scalars_are_weak(dtype, scalar, want, device):
    x = xp.ones(2, dtype=dtype, device=device)
    assert (x * scalar).dtype == (scalar * x).dtype == want
    assert (x * scalar).tolist() == [scalar, scalar]


def test_default_dtype():
    xp.set_default_dtype(xp.float32)
    try:
        made = [xp.asarray([0.5]), xp.zeros(1), xp.arange(2) / 2, xp.sin(xp.arange(2)), xp.linspace(0, 1, 2)]
        assert {x.dtype for x in made} == {xp.get_default_dtype()} == {xp.float32}
        assert xp.asarray(1j).dtype == xp.complex64
        assert xp.asarray(np.zeros(1)).dtype == xp.float64
    finally:
        xp.set_default_dtype(xp.float64)
    assert (xp.arange(2) / 2).dtype == xp.float64
    with pytest.raises(TypeError, match="int32"):
        xp.set_default_dtype(xp.int32)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_accumulate_in_float32(dtype, device):
    x = xp.ones((8192, 2), dtype=dtype, device=device, requires_grad=True)
    for total in (xp.sum(x, axis=0), xp.cumulative_sum(x, axis=0)[-1], (x.T @ x)[0], xp.mean(x * 64, axis=0) * 128):
        assert total.dtype == dtype
        assert total.tolist() == [8192, 8192]
    xp.sum(x[xp.zeros(8192, dtype=xp.int64)]).backward()
    assert x.grad[0].tolist() == [8192, 8192]


def test_long_float32_totals_do_not_drift(device):
    x = xp.full((1_000_000, 2), 0.1, dtype=xp.float32, device=device)
    close(xp.sum(x, axis=0), [1e5, 1e5], tol=3e-6)
    close(xp.sum(x[:1].expand(1_000_000, 2), axis=0), [1e5, 1e5], tol=3e-6)
    close(xp.sum(x[:50_000], axis=0), [5e3, 5e3], tol=3e-6)
    close(xp.cumulative_sum(x[:, 0])[-1], 1e5, tol=3e-6)


def test_limits_are_python_numbers():
    assert (type(xp.finfo(xp.float32).eps), xp.finfo(xp.bfloat16).eps, xp.iinfo(xp.int8).min) == (float, 2**-7, -128)
    assert xp.isdtype(xp.bfloat16, "real floating")
    assert isinstance(xp.bfloat16, xp.dtype)
    assert len(xp.__array_namespace_info__().dtypes()) == 13


def test_promotion_does_not_depend_on_the_order():
    for order in itertools.permutations((xp.int64, xp.uint64, xp.float32)):
        assert xp.result_type(*order) == xp.float32
    for order in itertools.permutations((xp.int8, xp.uint64, xp.uint8)):
        with pytest.raises(TypeError, match="no integer dtype"):
            xp.result_type(*order)


def test_can_cast_is_numpys_safe_casting():
    dtypes = xp.__array_namespace_info__().dtypes().values()
    assert [(a, b) for a in dtypes for b in dtypes if xp.can_cast(a, b) != np.can_cast(a, b)] == []
