"""Triangular solves, LU and ``matrix_exp`` at sizes that reach LAPACK, against SciPy and finite differences."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.linalg

import ndtensor as xp
from ndtensor.torch import linalg
from tests.jit.support import agree, check
from tests.support import close

N = 40


def random(*shape, seed=0, is_complex=False):
    parts = np.random.default_rng(seed).normal(size=(2, *shape))
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def derivatives_agree(function, *arrays):
    def loss(*given):
        return xp.sum(xp.sin(xp.real(function(*given) * (1 + 2j))))

    point, every = tuple(map(xp.asarray, arrays)), tuple(range(len(arrays)))
    steps = tuple([xp.asarray(random(*x.shape, seed=9, is_complex=x.dtype.kind == "c")) for x in arrays])

    def difference(f):
        high, low = (f(*[x + h * v for x, v in zip(point, steps)]) for h in (1e-6, -1e-6))
        return [(a - b) / 2e-6 for a, b in zip(high, low)]

    agree([xp.jvp(loss, point, steps)[1]], difference(lambda *given: [loss(*given)]), 1e-5)
    agree(xp.hvp(loss, point, steps), difference(xp.grad(loss, every)), 1e-5)


@pytest.mark.parametrize(("upper", "left", "unit", "is_complex"), list(itertools.product((False, True), repeat=4)))
def test_solve_triangular(upper, left, unit, is_complex):
    a = random(2, N, N, is_complex=is_complex) / 8 + 2 * np.eye(N)
    b = random(*((N, 3) if left else (3, N)), seed=1, is_complex=is_complex)
    used = np.triu(np.ones((N, N), bool), unit) if upper else np.tril(np.ones((N, N), bool), -unit)

    def solve(a, b):
        return linalg.solve_triangular(a, b, upper=upper, left=left, unitriangular=unit)

    options = {"lower": not upper, "trans": int(not left), "unit_diagonal": unit}
    want = np.stack([scipy.linalg.solve_triangular(each, b if left else b.T, **options) for each in a])
    spoilt = np.where(used, a, np.nan)
    for layout in (spoilt, spoilt.mT.copy().mT, np.repeat(spoilt, 2, -1)[..., ::2]):
        close(solve(xp.asarray(layout), xp.asarray(b)), want if left else want.mT)
    derivatives_agree(solve, a, b)


def test_a_singular_triangle_raises_under_jit_too():
    solve, b = xp.jit(lambda a, b: linalg.solve_triangular(a, b, upper=True)), xp.ones((N, 1))
    solve(xp.eye(N), b)
    with pytest.raises(np.linalg.LinAlgError, match="ingular"):
        solve(xp.zeros((N, N)), b)


@pytest.mark.parametrize("shape", [(N, N), (2, N, N), (N, N + 3), (N + 3, N)])
@pytest.mark.parametrize("is_complex", [False, True])
def test_lu(shape, is_complex):
    a = random(*shape, is_complex=is_complex)
    for requires_grad in (False, True):
        for got, want in zip(linalg.lu(xp.asarray(a, requires_grad=requires_grad)), scipy.linalg.lu(a)):
            close(got, want)
    derivatives_agree(lambda a: linalg.lu_factor(a)[0] / 9, a)


@pytest.mark.parametrize(("left", "adjoint"), list(itertools.product((False, True), repeat=2)))
@pytest.mark.parametrize("size", [3, N])
def test_lu_solve(left, adjoint, size, device):
    a, b = random(2, size, size, is_complex=True), random(size, size, seed=1, is_complex=True)
    factors = [x.to(device) for x in linalg.lu_factor(xp.asarray(a))]
    inverse = np.linalg.inv(a.conj().mT if adjoint else a)
    got = linalg.lu_solve(*factors, xp.asarray(b, device=device), left=left, adjoint=adjoint)
    close(got, inverse @ b if left else b @ inverse)


def test_a_gaussian_process_under_the_transforms():
    def loss(a, y):
        factor = xp.linalg.cholesky(a @ a.T + xp.eye(N))
        return (y * y.cholesky_solve(factor)).sum() + xp.linalg.qr(a + factor).R.abs().sum()

    a, y = random(N, N) / 4, random(2, N, 1, seed=1)
    derivatives_agree(lambda a, y: loss(a, y) / 99, a, y[0])
    slope, a, y = xp.grad(loss), xp.asarray(a), xp.asarray(y)
    check(slope, (a, y[0]), (a * 2, y[1]))
    agree(xp.vmap(slope, (None, 0))(a, y), xp.stack([slope(a, each) for each in y]))


@pytest.mark.parametrize(
    "matrix",
    [
        [[1, 1e12], [0, -1]],
        [[-49, 24], [-64, 31]],
        [[0, 1e-20], [0, 0]],
        [[-700, 1], [0, -2]],
        [[0, 99], [-99, 0]],
        np.diag([-1.0, -2, -3, -4]) + np.diag([1e8] * 3, -1),
    ],
)
def test_matrix_exp_against_mpmath(matrix):
    with mpmath.workdps(80):
        want = np.array(mpmath.expm(mpmath.matrix(np.asarray(matrix, float).tolist())).tolist(), float)
    np.testing.assert_allclose(
        linalg.matrix_exp(xp.asarray(matrix, dtype=xp.float64)), want, 1e-12 if len(want) == 2 else 1e-10
    )


def test_subnormal_pivots():
    matrix = np.eye(40, dtype=np.float32) + np.float32(0.1)
    tiny = xp.asarray(matrix * np.float32(1e-39))
    np.testing.assert_allclose(
        np.tril(linalg.lu_factor(tiny)[0], -1), np.tril(scipy.linalg.lu_factor(matrix)[0], -1), 1e-3
    )
    np.testing.assert_allclose(linalg.solve_triangular(tiny, xp.triu(tiny), upper=True), np.eye(40), atol=1e-6)


@pytest.mark.parametrize("is_complex", [False, True])
def test_two_derivatives_of_a_cholesky_factor_that_is_taken_by_blocks(is_complex):
    root, weights, step = (random(2, 301, 301, seed=seed, is_complex=is_complex) for seed in range(3))
    a, step = root @ root.conj().mT / 301 + np.eye(301), (step + step.conj().mT) / 301
    along = [np.sum(np.linalg.cholesky(a + t * step) * weights).real for t in (-1e-3, 0, 1e-3)]

    def loss(t):
        return xp.sum(xp.linalg.cholesky(xp.asarray(a) + t * xp.asarray(step)) * xp.asarray(weights)).real

    close(xp.grad(loss)(0.0), (along[2] - along[0]) / 2e-3, 1e-6)
    close(xp.grad(xp.grad(loss))(0.0), np.diff(along, 2)[0] / 1e-6, 1e-4)
