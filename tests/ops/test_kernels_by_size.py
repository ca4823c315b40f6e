"""The CPU picks some kernels by size. Each must give NumPy's answer on both sides of every switch."""

import numpy as np
import pytest

import ndtensor as xp

MOVES = {
    "concat": lambda m, x: m.concat([x, x[:, :3], x], axis=1),
    "diagonal": lambda m, x: m.linalg.diagonal(x[1:], offset=-2),
    "full_like": lambda m, x: m.full_like(x, 2.5),
    "max": lambda m, x: m.max(x, axis=0),
    "meshgrid": lambda m, x: m.stack(m.meshgrid(x[0], x[:, 0])),
    "min": lambda m, x: m.min(x),
    "nonzero": lambda m, x: m.stack(m.nonzero(m.reshape(m.floor(x * 1.1), (2, -1, 3)))),
    "repeat rows": lambda m, x: m.repeat(x, 2, axis=0),
    "repeat columns": lambda m, x: m.repeat(x, 2, axis=1),
    "roll": lambda m, x: m.roll(x, (3, -1, 2000), axis=(0, 1, 0)),
    "roll flat": lambda m, x: m.roll(x, -7),
    "stack": lambda m, x: m.stack([x, x], axis=-1),
    "tile": lambda m, x: m.tile(x, (2, 1, 2)),
    "triu": lambda m, x: m.triu(x, k=-3),
}


@pytest.fixture(scope="module", params=[(6, 8), (36, 50), (540, 500), (1080, 1000)], ids=str)
def values(request):
    return np.random.default_rng(0).uniform(size=request.param)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", MOVES)
def test_moved_elements_are_numpys(name, transposed, values):
    array = values.T if transposed else values
    got, want = MOVES[name](xp, xp.asarray(array, device="cpu")).numpy(), MOVES[name](np, array)
    assert got.dtype == want.dtype and np.array_equal(got, want)


@pytest.mark.parametrize("axis", [0, 1])
def test_float32_totals_are_rounded_from_float64(axis, values):
    x = xp.asarray(values, dtype=xp.float32, device="cpu")
    exact = np.cumsum(x.numpy(), axis, np.float64)
    assert np.array_equal(xp.cumulative_sum(x, axis=axis).numpy(), exact.astype(np.float32))
    np.testing.assert_allclose(xp.sum(x, axis=axis).numpy(), exact.take(-1, axis), rtol=1e-6)


@pytest.mark.parametrize("name", ["all", "any", "max", "min"])
@pytest.mark.parametrize("vector", [[0.0, -0.0], [1.0, np.nan, -np.inf], [3, 0, -2], [True], [False, True], [2.0, 5.0]])
def test_short_vectors_reduce_as_in_numpy(name, vector):
    x = xp.asarray(vector, device="cpu")
    got = getattr(xp, name)(x)
    x.zero_()
    np.testing.assert_array_equal(got.numpy(), getattr(np, name)(vector), strict=True)


@pytest.mark.parametrize("endpoint", [False, True])
@pytest.mark.parametrize("bounds", [(0, 1), (0.1, -7.3), (2.0, 2.0), (0.0, 5e-324), (-(2**60), 2**60 + 1)])
def test_linspace_has_numpys_bits(bounds, endpoint):
    for num in (0, 1, 2, 77):
        got = xp.linspace(*bounds, num, endpoint=endpoint, device="cpu")
        assert np.array_equal(got.numpy(), np.linspace(*bounds, num, endpoint=endpoint))


def test_eye_on_every_diagonal():
    for rows, columns, k in np.ndindex(4, 4, 11):
        assert np.array_equal(xp.eye(rows, columns, k=k - 5, device="cpu").numpy(), np.eye(rows, columns, k - 5))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "complex64"])
@pytest.mark.parametrize("offset", [-(2**40), -1, 0, 2, 4])
def test_trace_is_the_sum_of_the_diagonal(dtype, offset, device):
    x = xp.asarray(np.arange(24).reshape(2, 3, 4).astype(dtype), device=device)
    got, want = xp.linalg.trace(x, offset=offset), xp.sum(xp.linalg.diagonal(x, offset=offset), axis=-1)
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())
