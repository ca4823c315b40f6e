"""Products with SciPy's sparse matrices, against NumPy's with dense ones."""

import numpy as np
import pytest
from scipy import sparse

import ndtensor as xp
from tests.support import close, leaf

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(4, 3)) * (RNG.random((4, 3)) < 0.5)
on_every_device = pytest.mark.parametrize("device", ["cpu", "dask", "cuda"], indirect=True)


@on_every_device
@pytest.mark.parametrize("shape", [(4,), (2, 4), (0, 4), (2, 5, 4)])
@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dia_array"])
def test_values_and_gradients_in_either_order(kind, shape, device):
    matrix, array = getattr(sparse, kind)(DENSE), RNG.normal(size=shape)
    x = xp.asarray(array, device=device, requires_grad=True)
    product = x @ matrix
    assert product.device == x.device
    close(product, array @ DENSE)
    close(xp.autograd.grad(xp.sum(product**2), x)[0], 2 * array @ DENSE @ DENSE.T)
    close(xp.matmul(matrix.T, x.mT if x.ndim > 1 else x), DENSE.T @ (array.mT if x.ndim > 1 else array))


@on_every_device
def test_a_sparse_vector_and_an_empty_matrix(device):
    x, vector = xp.ones((4, 4), device=device), sparse.coo_array(DENSE[:, 0])
    close(x @ vector, np.full(4, DENSE[:, 0].sum()))
    close(xp.matmul(vector, x), np.full(4, DENSE[:, 0].sum()))
    close(x @ sparse.csr_array((4, 2)), np.zeros((4, 2)))


@pytest.mark.parametrize("theirs", [np.bool_, np.int64, np.float32, np.complex128])
@pytest.mark.parametrize("ours", [xp.int32, xp.float16, xp.float32])
def test_dtypes_promote_as_for_a_dense_operand(ours, theirs, device):
    dense, x = (DENSE * 4).round().astype(theirs), xp.ones((2, 4), dtype=ours, device=device)
    got, want = x @ sparse.csr_array(dense), x @ dense
    assert got.dtype == want.dtype
    assert got.tolist() == want.tolist()


def test_complex_and_second_derivatives():
    matrix = sparse.csr_array(DENSE * (1 + 2j))
    z = leaf(RNG.normal(size=(2, 4)) + 1j)
    assert xp.autograd.gradcheck(lambda z: z @ matrix, [z])
    assert xp.autograd.gradgradcheck(lambda z: (z @ matrix) ** 2, [z])


def test_the_gradient_ignores_later_changes_and_unused_infinities():
    matrix, x = sparse.csr_array([[2.0, 0.0], [3.0, 5.0]]), leaf([1.0, 1.0])
    first = (x @ matrix)[0]
    matrix.data[-1] = np.inf
    close(xp.autograd.grad(first, x)[0], [2.0, 3.0])
    close(xp.autograd.grad((x @ matrix)[0], x)[0], [2.0, 3.0])


def test_shapes_that_do_not_line_up():
    with pytest.raises(ValueError, match=r"\(2, 3\) and \(4, 3\) do not line up"):
        xp.ones((2, 3)) @ sparse.csr_array(DENSE)
