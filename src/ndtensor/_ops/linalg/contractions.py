"""NumPy's products and trace, where the array API standard lacks them or defines them differently."""

from __future__ import annotations

import itertools

from ndtensor._core import checks
from ndtensor._core.convert import Operand, as_tensor, as_tensors
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg import products
from ndtensor._ops.linalg.products import matmul, tensordot, vecdot
from ndtensor._ops.shape.rearranging import ravel
from ndtensor._ops.shape.views import moveaxis, reshape


def _contract_last_axis(name: str, x1: Operand, x2: Operand, axis: int) -> Tensor:
    a, b = as_tensors(name, (x1, x2))
    if not (a.ndim and b.ndim):
        return a * b
    axis = max(axis, -b.ndim)
    if a.shape[-1] != b.shape[axis]:
        raise ValueError(f"{name}: the last axis of shape {a.shape} does not match axis {axis} of shape {b.shape}")
    return matmul(a, b) if axis == -b.ndim >= -2 else tensordot(a, b, axes=((-1,), (axis,)))


def dot(x1: Operand, x2: Operand, /) -> Tensor:
    """Sum products over the last axis of ``x1`` and the next to last, or only, of ``x2``. A scalar multiplies."""
    return _contract_last_axis("dot", x1, x2, -2)


def inner(x1: Operand, x2: Operand, /) -> Tensor:
    """Sum products over the last axes, with no conjugate. A scalar multiplies."""
    return _contract_last_axis("inner", x1, x2, -1)


def vdot(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The dot product of the flattened tensors, with ``x1`` conjugated."""
    a, b = as_tensors("vdot", (x1, x2))
    if a.size != b.size:
        raise ValueError(f"vdot: the shapes {a.shape} and {b.shape} differ in their number of elements")
    return vecdot(ravel(a), ravel(b))


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The outer product of the flattened tensors."""
    a, b = as_tensors("outer", (x1, x2))
    return ravel(a)[:, None] * ravel(b)


def kron(x1: Operand, x2: Operand, /) -> Tensor:
    """The Kronecker product: a block of ``x2`` for each element of ``x1``."""
    a, b = as_tensors("kron", (x1, x2))
    pairs = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    blocks = reshape(a, [n for m, _ in pairs for n in (m, 1)]) * reshape(b, [n for _, m in pairs for n in (1, m)])
    return reshape(blocks, [m * n for m, n in pairs])


def trace(x: Tensor, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal of two axes, by default the first two."""
    x, offset = as_tensor(x, "trace"), checks.integer("trace", "the offset", offset)
    checks.at_least_dims("trace", x.shape, 2)
    last_two = moveaxis(x, checks.axes_of("trace", (axis1, axis2), x.ndim), (-2, -1))
    return products.trace(last_two, offset=offset, dtype=dtype)
