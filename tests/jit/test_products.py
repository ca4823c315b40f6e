"""Generated matrix products and small solves against NumPy."""

import numpy as np
import pytest

import ndtensor as xp
from tests.jit.support import check, normal

SHAPES = [
    ((3, 3), (3, 2)), ((5,), (5, 40)), ((70, 33), (33,)), ((7, 9), (9, 11)), ((2, 50), (50, 7)), ((61, 5), (5, 2)),
    ((49, 130), (130, 67)), ((3, 13, 21), (21, 35)), ((2, 1, 17, 6), (3, 6, 33)), ((100, 700), (700, 300)),
    ((3, 2100), (2100, 3)),
]  # fmt: skip
LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT if x.ndim > 1 else x[::-1],
    lambda x: xp.stack([x, x], axis=-1)[..., 0],
]


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", [xp.float32, xp.float64], ids=str)
def test_every_layout_stays_in_bounds(shapes, dtype, guard_pages):
    def function(firsts, seconds):
        return [a @ b for a, b in zip(firsts, seconds[1:] + seconds[:1])] + [firsts[0] @ seconds[0]]

    calls = [[[lay(normal(*shape, seed=seed).to(dtype)) for lay in LAYOUTS] for shape in shapes] for seed in (0, 1)]
    check(function, *calls)


@pytest.mark.parametrize("size", [3, 40])
def test_an_unused_row_cancels_an_infinite_factor(size, engine):
    def function(w, x):
        with np.errstate(invalid="ignore"):
            return xp.sum(xp.where(x[:, :1] < 9, x @ w, 0.0))

    flawed = normal(size, size)
    flawed[1, 0] = np.inf
    jitted = check(xp.grad(function), (normal(size, size), normal(size, size)), (normal(size, size), flawed))
    assert xp.isfinite(jitted(normal(size, size), flawed)).all()


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_small_solves_pivot(size, native):
    def function(a, b):
        return (
            xp.linalg.solve(a, b),
            xp.linalg.inv(a),
            xp.linalg.det(a),
            xp.linalg.slogdet(a),
            xp.linalg.cholesky(a @ a.T),
        )

    exchange = xp.flip(xp.eye(size), axis=0).clone()
    jitted = check(
        function, *[(a, normal(size, 2)) for a in (normal(size, size), exchange, normal(size, size, seed=1))]
    )
    assert "ordinary kernels" not in jitted.explain()


@pytest.mark.parametrize("dtype", [xp.int8, xp.uint8, xp.int16, xp.int32, xp.int64])
@pytest.mark.parametrize("shapes", [((7, 7), (7, 7)), ((50, 40), (40,)), ((3, 3), (3, 3))], ids=str)
def test_integer_products_wrap_round_in_their_own_dtype(dtype, shapes, guard_pages):
    operands = [abs(normal(*shape) * 30).to(dtype) for shape in shapes]
    check(lambda a, b: (a @ b, xp.vecdot(a, a)), operands, operands)
