"""PyTorch's constructors and functions for ``ndtensor.sparse``'s tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike, Scalar
from ndtensor._core.tensor import Tensor
from ndtensor._ops.sparse.tensor import SparseTensor, from_coordinates
from ndtensor.torch import _algebra
from ndtensor.torch._creation import as_tensor

__all__ = ["sparse_coo_tensor", "sparse_csr_tensor", "spmm"]

Matrix = Tensor | SparseTensor


def _indices(name: str, given: Any, beside: Tensor) -> Tensor:
    found = as_tensor(given, device=beside.device)
    if found.numel() and found._kind.category != dtypes.INTEGER and not isinstance(given, Tensor):
        raise TypeError(f"{name}: the indices must be integers, got {found.dtype}")
    return found.detach().long()


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    """A sparse tensor with ``values`` at the columns of ``indices``, which are checked. A size alone is empty."""
    name = "sparse_coo_tensor"
    if values is None:
        size = checks.shape_of(name, indices if size is None else size)
        indices, values = [[]] * len(size), []
    values = as_tensor(values, dtype, device)
    indices = _indices(name, indices, values)
    if indices.ndim != 2:
        raise ValueError(f"{name}: the indices need a row for each sparse axis, got shape {indices.shape}")
    if size is None:
        size = (*((indices.amax(1) + 1).tolist() if indices.numel() else [0] * len(indices)), *values.shape[1:])
    out = from_coordinates(indices, values, checks.shape_of(name, size), bool(is_coalesced))
    return out.copy().requires_grad_() if requires_grad and not out.requires_grad else out


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """A sparse matrix from the start of each row, and the column of each value."""
    values = as_tensor(values, dtype, device)
    starts, columns = (_indices("sparse_csr_tensor", each, values) for each in (crow_indices, col_indices))
    size = (len(starts) - 1, int(columns.max()) + 1 if columns.numel() else 0) if size is None else size
    out = SparseTensor(devices.layout.sparse_csr, (starts, columns, values), size)
    out._own = out._entries()
    return out.copy().requires_grad_() if requires_grad and not out.requires_grad else out


def mm(sparse: Matrix, dense: Matrix) -> Any:
    """The product of two matrices, of which either or both may be sparse."""
    if (sparse.ndim, dense.ndim) != (2, 2):
        raise ValueError(f"mm: needs two matrices, got shapes {sparse.shape} and {dense.shape}")
    return _algebra.mm(sparse, dense)  # type: ignore[arg-type]


def spmm(input: Matrix, mat2: Matrix) -> Any:
    """The older name of ``sparse.mm``."""
    return mm(input, mat2)


def addmm(mat: Tensor, mat1: Matrix, mat2: Tensor, *, beta: Scalar = 1.0, alpha: Scalar = 1.0) -> Tensor:
    """``beta * mat + alpha * mm(mat1, mat2)``."""
    return mat.addmm(mat1, mat2, beta=beta, alpha=alpha)


def sum(input: SparseTensor, dim: Axes | None = None, dtype: DTypeLike | None = None) -> Any:
    """The sum over some axes, which is sparse, or over all the sparse ones, which is dense."""
    x = input.to(dtype=dtype).to_sparse()
    axes, count = checks.axes_of("sum", dim, x.ndim), len(x.indices())
    kept, inner = [at for at in range(count) if at not in axes], [at - count + 1 for at in axes if at >= count]
    values = x.values().sum(inner) if inner else x.values()
    if not kept:
        return values.sum(0)
    shape = tuple([length for at, length in enumerate(x.shape) if at not in axes])
    return from_coordinates(x.indices()[kept], values, shape, False).coalesce()


def FloatTensor(indices: Any, values: Any = None, size: Sequence[int] | None = None) -> SparseTensor:
    """The old spelling of ``sparse_coo_tensor`` with float32."""
    return sparse_coo_tensor(indices, values, size, dtype=dtypes.float32)
