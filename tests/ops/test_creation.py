import numpy as np
import pytest

import ndtensor as xp
from tests.support import close


@pytest.mark.parametrize(
    ("bounds", "dtype"),
    [((0, 10**18 + 1, 10**18), "int64"), ((0, -(2**62) - 1, -(2**61)), "int64"), ((1, 2**63 + 5, 2**62), "uint64")],
)
def test_an_integer_arange_is_pythons_range(bounds, dtype, device):
    assert xp.arange(*bounds, dtype=dtype, device=device).tolist() == list(range(*bounds))


def test_an_integer_linspace_may_reach_the_limits_of_its_dtype(device):
    for stop, endpoint in ((255, True), (256, False)):
        got = xp.linspace(0, stop, 256, dtype=xp.uint8, endpoint=endpoint, device=device)
        assert got.tolist() == list(range(256))


@pytest.mark.parametrize("value", [np.float32(0.1), np.uint64(2**63), np.int8(-1)], ids=repr)
def test_full_takes_the_dtype_of_a_numpy_scalar(value, device):
    got, want = xp.full(2, value, device=device), np.full(2, value)
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


@pytest.mark.parametrize("k", [1 - 2**63, -3, -2, 2, 3, 2**70])
def test_triangles_at_far_diagonals(k, device):
    x, below = xp.ones((2, 3), device=device), np.array([[j - i <= k for j in range(3)] for i in range(2)])
    close(xp.tril(x, k=k), below)
    close(xp.triu(x, k=k + 1), ~below)


@pytest.mark.parametrize("rows", [2, 200_000])
def test_joins_are_contiguous_at_any_size(rows, device):
    x = xp.zeros((rows, 3), device=device).T
    assert xp.concat([x, x]).is_contiguous()
    assert xp.stack([x, x]).is_contiguous()
