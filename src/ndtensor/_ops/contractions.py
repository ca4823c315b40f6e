"""NumPy's products, norms and least squares, beyond the standard's."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor, as_tensors
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops import products
from ndtensor._ops.data_types import finfo
from ndtensor._ops.decompositions import pinv, svdvals
from ndtensor._ops.matrices import matrices
from ndtensor._ops.norms import matrix_norm, vector_norm
from ndtensor._ops.products import matmul, tensordot, vecdot
from ndtensor._ops.rearranging import ravel
from ndtensor._ops.statistical import squared_modulus, widened
from ndtensor._ops.views import expand_dims, moveaxis, reshape


def _over_last_axis(name: str, x1: Operand, x2: Operand, axis: int) -> Tensor:
    a, b = as_tensors(name, (x1, x2))
    if not (a.ndim and b.ndim):
        return a * b
    axis = max(axis, -b.ndim)
    if a.shape[-1] != b.shape[axis]:
        raise ValueError(f"{name}: the last axis of shape {a.shape} does not match axis {axis} of shape {b.shape}")
    return matmul(a, b) if axis == -b.ndim >= -2 else tensordot(a, b, axes=((-1,), (axis,)))


def dot(x1: Operand, x2: Operand, /) -> Tensor:
    """Sum products over the last axis of ``x1`` and the next to last, or only, of ``x2``. A scalar multiplies."""
    return _over_last_axis("dot", x1, x2, -2)


def inner(x1: Operand, x2: Operand, /) -> Tensor:
    """Sum products over the last axes, with no conjugate. A scalar multiplies."""
    return _over_last_axis("inner", x1, x2, -1)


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


def norm(x: Tensor, /, ord: Any = None, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """``vector_norm`` over one axis, or ``matrix_norm`` over two. By default, the 2-norm of all the elements."""
    x = as_tensor(x, "norm", FLOATING)
    axes = checks.axes_of("norm", axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"norm: ord={ord!r} needs one axis or two, got axes {axes} of shape {x.shape}")
    out = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(out, axes) if keepdims else out


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def lstsq(x1: Tensor, x2: Tensor, /, rcond: float | None = None) -> LstsqResult:
    """The shortest ``y`` that minimizes ``|x1 @ y - x2|``, for a matrix or a stack. ``x2`` is a vector only if 1-D.

    Singular values up to ``rcond`` times the largest count as zero; the default is ``max(M, N) * eps``. The sums of
    squared residuals are empty unless every matrix is tall and of full rank.
    """
    given = as_tensors("lstsq", (matrices("lstsq", x1), x2), FLOATING)
    a, b = map(widened, given)
    is_vector, (rows, columns) = b.ndim == 1, a.shape[-2:]
    b = b[:, None] if is_vector else b
    if b.shape[-2:-1] != (rows,):
        raise ValueError(f"lstsq: the shapes {a.shape} and {given[1].shape} differ in their number of rows")
    cut = max(rows, columns) * finfo(a).eps if rcond is None else finfo(a).eps if rcond < 0 else rcond
    inverse, values = pinv(a, rtol=None if rcond is None else cut), svdvals(a)
    y = inverse @ b
    y = y + inverse @ (b - a @ y)  # an explicit inverse alone loses digits that the data determine
    rank = (values > values[..., :1] * cut).sum(axis=-1)
    determined = rows > columns and bool((rank == columns).all())
    residuals = squared_modulus(b - a @ y).sum(axis=-2) if determined else values.new_zeros(0)
    real = finfo(given[0]).dtype
    return LstsqResult(
        cast(y[..., 0] if is_vector else y, given[0].dtype), cast(residuals, real), rank, cast(values, real)
    )
