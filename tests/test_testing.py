"""ndtensor.testing: each check passes what is right and catches what is wrong."""

from math import inf, nan

import numpy as np
import pytest

import ndtensor as xp
from ndtensor.backend import get_backend
from ndtensor.testing import BackendContract, assert_close
from tests.support import leaf

T = xp.asarray


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (leaf([1.0, inf]), T([1.0 + 1e-8, inf]), {}),
        (T([0.1], dtype=xp.float32), [0.1], {}),
        (T([1.0], dtype=xp.bfloat16), T([1.01]), {"check_dtype": False}),
        (T([nan, 1j]), np.array([nan, 1j]), {"equal_nan": True}),
        ({"a": [T(1), None], "b": 2.0}, {"b": 2.0, "a": (1, None)}, {}),
        (T([1, 2], device="dask"), T([1, 3]), {"check_device": False, "rtol": 0, "atol": 1}),
        (xp.zeros((0, 2)), xp.ones((0, 2)), {}),
    ],
)
def test_what_is_close(actual, expected, options):
    assert assert_close(actual, expected, **options) is None


@pytest.mark.parametrize(
    ("actual", "expected", "options", "message"),
    [
        (T([[1.0, 2.0, 3.0]]), T([[1.1, 2.0, 4.0]]), {}, r"2 of 3 .* index \(0, 2\): got 3.0, expected 4.0"),
        (T(nan), T(nan), {}, "got nan"),
        (T(1.0), T(inf), {"rtol": 1, "atol": 1}, "expected inf"),
        (T(-inf), T(inf), {}, "got -inf"),
        (T(2**62), T(2**62 + 1), {}, str(2**62 + 1)),
        (T(1, dtype=xp.uint8), T(255, dtype=xp.uint8), {"rtol": 0, "atol": 3}, "255"),
        (T([True]), T([False]), {}, "got True"),
        (T(1j), T(0j), {}, "1j"),
        (xp.ones(2), 1.0, {}, r"shapes differ: \(2,\) and \(\)"),
        (xp.ones(2), np.ones(2, np.float32), {}, "float64 and float32"),
        (xp.ones(2), xp.ones(2, device="dask"), {}, "cpu and dask"),
        (xp.eye(2), xp.eye(2).T, {"check_stride": True}, "strides"),
        ({"w": [T(1), T(2)]}, {"w": [T(1), T(3)]}, {}, r"at \['w'\]\[1\]"),
        ({"w": 1}, {"v": 1}, {}, "'v', 'w'"),
        ([1], [1, 2], {}, "lengths"),
        (None, T(1), {}, "NoneType and Tensor"),
        (1, 2, {"msg": "mine"}, "^mine$"),
        (1, 2, {"msg": lambda text: f"mine: {text}"}, "^mine: The values"),
    ],
)
def test_what_is_not(actual, expected, options, message):
    with pytest.raises(AssertionError, match=message):
        assert_close(actual, expected, **options)


@pytest.mark.parametrize("options", [{"rtol": 1}, {"rtol": -1, "atol": 0}, {"rtol": nan, "atol": 0}])
def test_bad_tolerances(options):
    with pytest.raises(ValueError, match="rtol"):
        assert_close(1, 1, **options)


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "complex64", "int32"])
def test_the_default_tolerances_are_pytorchs(dtype):
    import torch

    def passes(library, compare, size, gap):
        pair = [
            library.asarray(value, dtype=library.float64).to(getattr(library, dtype)) for value in (size + gap, size)
        ]
        try:
            compare(*pair)
        except AssertionError:
            return False
        return True

    for size in (0.0, 1.0, 1000.0):
        for gap in 1.7 ** np.arange(-35.0, 8):
            assert passes(xp, assert_close, size, gap) == passes(torch, torch.testing.assert_close, size, gap)


class TestTheContractOnTheCpu(BackendContract):
    device = "cpu"


class TestTheContractOnDask(BackendContract):
    device = "dask"


@pytest.mark.usefixtures("two_gpus")
@pytest.mark.parametrize(
    ("method", "fault", "check"),
    [
        ("scatter_add", lambda backend: backend.write, "test_real_ops_and_their_gradients"),
        ("is_writable", lambda backend: lambda array: True, "test_a_bad_write_changes_nothing"),
        ("write", lambda backend: lambda *args: None, "test_writes"),
        ("offset", lambda backend: lambda *args: 0, "test_views_share_their_storage"),
        (
            "draw",
            lambda b: lambda name, at, key, n, dtype, *_: b.create("zeros", at, (n,), dtype),
            "test_random_numbers",
        ),
    ],
)
def test_the_contract_catches_a_faulty_backend(method, fault, check, monkeypatch):
    backend, contract = get_backend("cuda"), BackendContract()
    contract.device = "cuda:1"
    monkeypatch.setattr(backend, method, fault(backend))
    with pytest.raises(AssertionError):
        getattr(contract, check)()
