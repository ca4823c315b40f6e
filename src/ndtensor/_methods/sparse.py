"""The methods that turn a tensor into a sparse one."""

from __future__ import annotations

from ndtensor._core import checks, devices
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.tensor import SparseTensor, from_coordinates


def to_sparse(x: Tensor, /, sparse_dim: int | None = None, *, layout: devices.layout | None = None) -> SparseTensor:
    """The elements that are not zero, by default in the COO layout. The axes after ``sparse_dim`` stay dense."""
    count = x.ndim if sparse_dim is None else checks.count("to_sparse", "sparse_dim", sparse_dim)
    if not 0 < count <= x.ndim:
        raise ValueError(f"to_sparse: needs from 1 to {x.ndim} sparse axes for shape {x.shape}, got {count}")
    stored = x != 0 if count == x.ndim else (x != 0).flatten(count).any(-1)
    return from_coordinates(stored.nonzero().T, x[stored], x.shape, True).to_sparse(layout=layout)


def to_sparse_coo(x: Tensor, /) -> SparseTensor:
    """``to_sparse`` in the COO layout."""
    return to_sparse(x)


def to_sparse_csr(x: Tensor, /) -> SparseTensor:
    """``to_sparse`` in the CSR layout, for a matrix."""
    return to_sparse(x, layout=devices.layout.sparse_csr)


def to_dense(x: Tensor, /, dtype: DTypeLike | None = None) -> Tensor:
    """The tensor itself, which is dense already."""
    return x.to(dtype=dtype)
