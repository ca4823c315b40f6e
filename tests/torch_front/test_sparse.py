"""Sparse tensors in PyTorch's spelling."""

import io

import numpy as np
import pytest

import ndtensor.torch as T

INDICES = [[2, 0, 2, 1], [1, 0, 1, 2]]
CALLS = {
    "spmm": lambda t, a, x: t.spmm(a, x),
    "mm": lambda t, a, x: t.mm(a, mat2=x),
    "dense first": lambda t, a, x: t.matmul(x, a),
    "transposed": lambda t, a, x: t.sparse.mm(a.t(), x) + a.transpose(0, 1).mm(x),
    "both sparse": lambda t, a, x: t.sparse.mm(a, a).coalesce().values(),
    "sum of two": lambda t, a, x: (a + a.t()).coalesce().indices(),
    "with dense": lambda t, a, x: x + a,
    "scaled": lambda t, a, x: (a * 2).to_dense(),
    "addmm": lambda t, a, x: t.sparse.addmm(x, a, x, beta=2.0),
    "linear": lambda t, a, x: t.nn.functional.linear(a, x, x[0]),
    "method sums": lambda t, a, x: a.detach().sum(dim=1).to_dense(),
    "total": lambda t, a, x: t.sparse.sum(a),
    "row sums": lambda t, a, x: t.sparse.sum(a, 1).to_dense(),
    "csr": lambda t, a, x: a.detach().to_sparse_csr().crow_indices(),
    "from dense": lambda t, a, x: x.tril().to_dense().to_sparse_coo().values(),
    "hybrid": lambda t, a, x: x.tril(-1)[None].to_sparse(2).coalesce().values(),
    "made as csr": lambda t, a, x: t.sparse_csr_tensor([0, 1, 1, 2], [2, 0], x[0, :2].detach()) @ x,
    "queries": lambda t, a, x: t.tensor([*a.size(), a.size(1), a._nnz(), a.dim(), a.numel(), t.is_tensor(a)]),
    "empty": lambda t, a, x: t.sparse_coo_tensor(size=(2, 3)).to_dense(),
}


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients_are_pytorchs(name):
    import torch

    found = []
    for t in (T, torch):
        values, x = t.tensor([1.0, 2.0, 3.0, -4.0], requires_grad=True), t.arange(1.0, 10).view(3, 3).requires_grad_()
        y = CALLS[name](t, t.sparse_coo_tensor(INDICES, values), x)
        gradients = t.autograd.grad(y.square().sum(), (values, x), materialize_grads=True) if y.requires_grad else ()
        found.append([y.detach(), *gradients])
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), strict=True)


def test_a_sparse_leaf_collects_a_sparse_gradient():
    a = T.sparse_coo_tensor(INDICES, T.ones(4), requires_grad=True)
    T.sparse.mm(a, T.tensor([[1.0], [2.0], [3.0]])).sum().backward()
    assert a.grad.to_dense().tolist() == [[1, 0, 0], [0, 0, 3], [0, 2, 0]]


def test_a_sparse_buffer_moves_saves_and_loads():
    def module(matrix):
        out = T.nn.Module()
        out.register_buffer("adjacency", matrix.to_sparse())
        return out

    first, second, file = module(T.eye(2)).double(), module(T.ones(2, 2)), io.BytesIO()
    T.save(first.state_dict(), file)
    second.load_state_dict(T.load(io.BytesIO(file.getvalue())))
    assert (first.adjacency.dtype, second.adjacency.dtype) == (T.float64, T.float32)
    assert second.adjacency.to_dense().tolist() == [[1, 0], [0, 1]]


def test_an_index_outside_the_shape_is_refused():
    with pytest.raises(ValueError, match="outside the shape"):
        T.sparse_coo_tensor(INDICES, T.ones(4), (2, 3))
