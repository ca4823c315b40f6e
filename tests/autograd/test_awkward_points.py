"""Derivatives that exist, at points where the usual formula for them fails."""

from math import inf, nan

import numpy as np
import pytest

import ndtensor as xp
from tests.support import close, differences, host

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RANDOM = np.random.default_rng(0).normal(size=(4, 4))


@pytest.fixture
def at(device):
    return lambda data: xp.asarray(data, device=device)


def summed(function):
    return xp.grad(lambda x: xp.sum(function(x)))


def multilinear_slopes(function, point):
    """The exact Jacobian of a function that is linear in each element."""
    return differences(function, point, step=1.0)


@pytest.mark.parametrize("point", [[5.0, 0.0, 7.0], [0.0, 5.0, 0.0], [0.0, 0.0, 0.0]])
@pytest.mark.parametrize("name", ["prod", "cumulative_prod"])
def test_products_with_zeros_to_third_order(name, point, at, device):
    ours, exact = getattr(xp, name), getattr(np, name)
    for _ in range(3 if device == "cpu" else 2):  # the third takes thousands of passes
        ours, exact = xp.jacobian(ours), lambda x, lower=exact: multilinear_slopes(lower, x)
        close(ours(at(point)), exact(point))


def test_prod_over_some_axes_with_zeros(at):
    point = np.arange(12.0).reshape(2, 3, 2) % 5
    want = multilinear_slopes(lambda x: np.prod(x, axis=(0, 2)), point)
    close(xp.jacobian(lambda x: xp.prod(x, axis=(0, 2)))(at(point)), want)


@pytest.mark.parametrize(
    ("function", "point", "want"),
    [
        (xp.prod, [inf, 2.0, 3.0], [6, inf, inf]),
        (xp.prod, [1e-200, 1e-200, 1e200], [1, 1, 0]),
        (xp.cumulative_prod, [2.0, inf, 3.0], [inf, 8, inf]),
        (lambda x: x**0, [0.0, inf], [0, 0]),
        (lambda x: x**1, [0.0, inf], [1, 1]),
        (lambda x: x ** xp.arange(4.0, device=x.device), [0.0] * 4, [0, 1, 0, 0]),
        (xp.sqrt, [0.0, -0.0, inf], [inf, inf, 0]),
        (xp.exp, [-inf, inf], [0, inf]),
        (xp.tanh, [-inf, inf], [0, 0]),
        (xp.atan, [-inf, 1e200], [0, 0]),
        (xp.asinh, [-inf, 1e200], [0, 0]),
        (xp.asin, [-1.0, 1.0], [inf, inf]),
        (xp.abs, [-inf, inf], [-1, 1]),
        (xp.max, [-inf, -inf], [0.5, 0.5]),
        (lambda x: xp.logaddexp(x, 1.0), [-inf, inf, -1e4, 1e4], [0, 1, 0, 1]),
        (lambda x: xp.hypot(x, 4e200), [3e200, -inf], [0.6, -1]),
        (lambda x: xp.atan2(x, 1.0), [inf, 1e200], [0, 0]),
        (lambda x: xp.linalg.vector_norm(x) ** 2, [0.0, 0.0], [0, 0]),
        (lambda x: xp.linalg.vector_norm(x, ord=3), [0.0, 2.0], [0, 1]),
    ],
)
def test_zeros_and_infinities(function, point, want, at):
    close(summed(function)(at(point)), want)


def test_a_polynomial_at_zero_has_its_coefficients_as_derivatives(at):
    def derivative(x):
        return xp.sum(at([7.0, 5.0, 3.0, 2.0]) * x ** at([0.0, 1.0, 2.0, 3.0]))

    for want in (5, 6, 12, 0):
        derivative = xp.grad(derivative)
        close(derivative(at(0.0)), want)


@pytest.mark.parametrize("length", [xp.linalg.vector_norm, xp.std])
def test_the_convention_for_a_length_of_zero_does_not_pass_for_a_second_derivative(length, at):
    found = host(xp.hessian(lambda x: xp.sum(length(x, axis=1) ** 2))(at([[0.0, 0.0], [3.0, -4.0]])))
    assert np.isnan(found[0, :, 0]).all()
    close(found[1, :, 1], 2 * np.eye(2) if length is not xp.std else np.eye(2) - 0.5)
    assert not found[0, :, 1].any() and not found[1, :, 0].any()


def test_ties_over_several_axes_share_their_own_gradient(at):
    point = [[[4.0, 4.0], [1.0, 0.0]], [[4.0, 2.0], [1.0, 1.0]]]
    found = summed(lambda x: xp.max(x, axis=(0, 2)) * at([3.0, 30.0]))(at(point))
    close(found, [[[1, 1], [10, 0]], [[1, 0], [10, 10]]])
    close(summed(lambda x: xp.maximum(x, x))(at([1.0])), [1])


@pytest.mark.parametrize("gather", [lambda x, index: x[index], xp.take, xp.take_along_axis])
def test_repeated_reads_add_up(gather, at):
    def loss(x):
        return xp.sum(gather(x, at([2, 0, -1, 2])) ** 2 * at([1.0, 10.0, 100.0, 1000.0])) / 2

    close(xp.grad(loss)(at([1.0, 1.0, 1.0])), [10, 0, 1101])
    close(xp.hessian(loss)(at([1.0, 1.0, 1.0])), np.diag([10, 0, 1101]))


def test_repeated_writes_credit_the_value_that_stayed(at):
    def scatter(values):
        out = xp.zeros((2, 2), device=values.device)
        out[at([1, 0, -1]), at([0, 1, 0])] = values
        return out

    values = at([10.0, 20.0, 30.0])
    close(xp.jacobian(scatter)(values), host(scatter(values))[..., None] == host(values))


@pytest.mark.parametrize(
    "function", [xp.sum, xp.prod, xp.mean, xp.std, xp.cumulative_prod, xp.sort, xp.linalg.vector_norm]
)
@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_reducing_empty_tensors(function, shape, at):
    assert summed(lambda x: function(x, axis=0))(at(np.ones(shape))).shape == shape


def test_an_operand_that_meets_an_empty_axis_gets_zeros(at):
    close(summed(lambda x: x * at(np.ones((0, 2))))(at([[1.0, 2.0]])), [[0, 0]])
    close(summed(lambda x: x * at(np.ones((2, 0))))(at([[1.0], [2.0]])), [[0], [0]])
    close(summed(lambda x: at(np.ones((0, 2))) @ x)(at([1.0, 2.0])), [0, 0])
    close(summed(lambda x: xp.sqrt(x)[x > 5])(at([0.0, 1.0])), [0, 0])


@pytest.mark.parametrize("name", ["det", "inv", "cholesky", "pinv", "eigvalsh", "svdvals"])
@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2)])
def test_empty_matrices(name, shape, at):
    assert summed(getattr(xp.linalg, name))(at(np.ones(shape))).shape == shape


@pytest.mark.parametrize("rank", range(4))
def test_det_at_every_rank_to_second_order(rank, at):
    point = RANDOM[:3, :rank] @ RANDOM[:rank, 1:]
    close(xp.grad(xp.linalg.det)(at(point)), multilinear_slopes(np.linalg.det, point))
    want = multilinear_slopes(lambda x: multilinear_slopes(np.linalg.det, x), point)
    close(xp.hessian(xp.linalg.det)(at(point)), want)


def test_det_of_a_stack_of_mixed_ranks_and_of_a_singular_complex_matrix(at):
    stack = [[[2.0, 6.0], [1.0, 3.0]], [[1.0, 2.0], [3.0, 4.0]], [[0.0, 0.0], [0.0, 0.0]]]
    close(summed(xp.linalg.det)(at(stack)), [[[3, -1], [-6, 2]], [[4, -3], [-2, 1]], [[0, 0], [0, 0]]])
    close(xp.grad(lambda x: xp.linalg.det(x).real)(at([[1j, 2], [1, -2j]])), [[2j, -1], [-2, -1j]])


@pytest.mark.parametrize("create_graph", [False, True])
def test_det_of_a_singular_matrix_with_a_wide_range_of_scales(create_graph, at):
    x = at(np.diag([1e10, 1.0, 0.0])).requires_grad_()
    close(xp.autograd.grad(xp.linalg.det(x), x, create_graph=create_graph)[0], np.diag([0, 0, 1e10]))


def test_det_that_underflows_and_det_of_nan(at):
    found = summed(xp.linalg.det)(at([np.diag([1e-200, 2e-200]), np.diag([nan, 1.0])]))
    close(found * 1e200, [np.diag([2, 1]), np.full((2, 2), nan)])


def test_pinv_along_a_path_of_constant_low_rank(at):
    right = RANDOM[:2, :3]
    want = differences(lambda left: np.linalg.pinv(left @ right), RANDOM[:, 2:])
    close(xp.jacobian(lambda left: xp.linalg.pinv(left @ at(right)))(at(RANDOM[:, 2:])), want, 1e-5)


def top_eigenvector(m, x):
    return m.linalg.eigh(x + x.T)[1][:, -1] ** 2


def top_singular_pair(m, x):
    u, _, vh = m.linalg.svd(x)
    return u[:, :1] * vh[:1]


@pytest.mark.parametrize("values", [[7.0, 2.0, 2.0, 2.0], [7.0, 0.0, 0.0, 0.0]], ids=["repeated", "rank one"])
@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        top_eigenvector,
        top_singular_pair,
        lambda m, x: m.sum(m.linalg.eigvalsh(x + x.T) ** 3),
        lambda m, x: m.sum(m.linalg.svdvals(x) ** 4),
        lambda m, x: m.sum(m.linalg.svdvals(x[:, :3]) ** 2),
    ],
)
def test_what_is_smooth_beside_repeated_values(function, rotated, values, at):
    basis = np.linalg.qr(RANDOM).Q if rotated else np.eye(4)
    point = basis * values @ basis.T
    close(xp.jacobian(lambda x: function(xp, x))(at(point)), differences(lambda x: function(np, x), point), 1e-5)


@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_rebuilding_a_matrix_from_tied_eigenpairs_is_right_or_nan(scale, at):
    def corner(x):
        values, vectors = xp.linalg.eigh(x)
        return (vectors * values @ vectors.T)[0, 1]

    found = host(xp.grad(corner)(at(scale * np.eye(2))))
    assert np.isnan(found).any() or np.allclose(found, [[0, 0.5], [0.5, 0]])


def test_one_singular_matrix_spoils_no_other_in_its_stack(at):
    found = summed(lambda x: xp.linalg.slogdet(x).logabsdet)(at([np.zeros((2, 2)), np.diag([2.0, 4.0])]))
    close(found, [np.full((2, 2), nan), np.diag([0.5, 0.25])])


@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 8, 9])
@pytest.mark.parametrize("name", ["rfft", "irfft", "hfft", "ihfft"])
def test_real_transforms_of_any_length(name, n, at):
    def transform(m, x):
        y = getattr(m.fft, name)(x[0] if name in ("rfft", "ihfft") else x[0] + 1j * x[1], n=n)
        return m.real(y) + 2 * m.imag(y)

    point = RANDOM.reshape(2, 8)[:, :5]
    close(xp.jacobian(lambda x: transform(xp, x))(at(point)), multilinear_slopes(lambda x: transform(np, x), point))


@pytest.mark.parametrize("transform", [xp.fft.irfft, xp.fft.hfft, lambda x, n: xp.fft.irfftn(x, s=(2, n))])
def test_an_empty_spectrum_is_padded_with_zeros(transform, at):
    x = at(np.zeros((2, 0)))
    for n in range(1, 9):
        np.full(n, 7.0 + 7j)  # leaves something in freed memory
        np.testing.assert_array_equal(host(transform(x, n=n)), np.zeros((2, n)), strict=True)


@pytest.mark.parametrize("function", [xp.sqrt, xp.log, xp.asin, xp.acos, xp.acosh, xp.atanh])
@pytest.mark.parametrize("side", [1, -1])
def test_a_branch_cut_has_the_slope_of_the_side_that_the_zero_names(function, side, at):
    slope = summed(lambda z: function(z).real + 2 * function(z).imag)
    close(slope(at([complex(-2, side * 0.0)])), host(slope(at([complex(-2, side * 1e-10)]))), 1e-8)


def test_a_real_operand_of_a_complex_op_gets_a_real_gradient(at):
    found = summed(lambda x: xp.imag(x * at([2 + 5j])))(at([3.0]))
    assert found.dtype == xp.float64
    close(found, [5])


def test_a_long_float32_broadcast_is_summed_accurately(device):
    x = xp.full((1_000_000, 2), 0.1, dtype=xp.float32, device=device)
    close(summed(lambda gain: x * gain)(xp.ones(2, dtype=xp.float32, device=device)), [1e5, 1e5], 1e-5)
