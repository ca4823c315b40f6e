"""Matrix products, and the linear algebra that PyTorch has outside ``linalg``."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from ndtensor._core import checks
from ndtensor._core.autocast import call_as, in_float32, lowered, regions
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg import distances, lu, products
from ndtensor._ops.linalg import einsum as einsum_ops
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.torch._front import F, plain, store, unary, with_out

__all__ = [
    "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "cdist", "cholesky", "cholesky_inverse", "cholesky_solve",
    "cross", "det", "dot", "einsum", "ger", "inner", "inverse", "kron", "logdet", "lu_unpack", "matmul", "matrix_exp",
    "matrix_power", "mm", "mv", "outer", "pinverse", "qr", "renorm", "slogdet", "svd", "tensordot", "trace", "vdot",
]  # fmt: skip


def _also_sparse(front: F) -> F:
    """A product whose first operand may be a sparse matrix."""

    @functools.wraps(front)
    def product(input: Any, *args: Any, **options: Any) -> Any:
        if not isinstance(input, SparseTensor):
            return front(input, *args, **options)
        _, other, out = inspect.signature(front).bind(input, *args, **{"out": None} | options).arguments.values()
        return input @ other if out is None else store(front.__name__, input @ other, out)

    return cast(F, product)


addbmm = unary(Tensor.addbmm)
addmm = unary(Tensor.addmm)
addmv = unary(Tensor.addmv)
addr = unary(Tensor.addr)
baddbmm = unary(Tensor.baddbmm)
bmm = unary(Tensor.bmm)
cholesky_inverse = unary(Tensor.cholesky_inverse)
cholesky_solve = unary(Tensor.cholesky_solve)
cross = unary(Tensor.cross)
dot = unary(Tensor.dot)
inner = unary(Tensor.inner)
kron = unary(Tensor.kron)
mm = _also_sparse(unary(Tensor.mm))
mv = _also_sparse(unary(Tensor.mv))
outer = ger = unary(Tensor.outer)
renorm = unary(Tensor.renorm)
trace = plain(Tensor.trace)
vdot = unary(Tensor.vdot)
cholesky = unary(Tensor.cholesky, floats=True)
det = plain(Tensor.det, floats=True)
inverse = unary(Tensor.inverse, floats=True)
logdet = plain(Tensor.logdet, floats=True)
matrix_exp = plain(Tensor.matrix_exp, floats=True)
pinverse = plain(Tensor.pinverse, floats=True)
qr = unary(Tensor.qr, floats=True)
slogdet = unary(Tensor.slogdet, floats=True)
svd = unary(Tensor.svd, floats=True)
matmul = _also_sparse(unary(Tensor.matmul))
matrix_power = unary(Tensor.matrix_power)


def _contracts(equation: object) -> bool:
    """Whether an axis is summed between operands. An outer product, as of positions and frequencies, is not."""
    inputs, _, output = str(equation).partition("->")
    terms = inputs.split(",") if isinstance(equation, str) else []
    return any(sum([axis in term for term in terms]) > 1 for axis in set(inputs) - set(output) if axis.isalpha())


def einsum(*operands: Any) -> Tensor:
    """Sum products over named axes: ``einsum("ij,jk->ik", a, b)``. The tensors may also come as one list."""
    if len(operands) == 2 and isinstance(operands[0], str) and isinstance(operands[1], tuple | list):
        operands = operands[0], *operands[1]
    if regions.get() and operands and _contracts(operands[0]):
        return call_as(None, einsum_ops.einsum, *operands)
    return einsum_ops.einsum(*operands)


@with_out
@lowered
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] | Tensor = 2) -> Tensor:
    """Sum products over the last ``dims`` axes of ``a`` and the first of ``b``, or over two lists of axes."""
    axes: Any = dims.tolist() if isinstance(dims, Tensor) else dims
    return products.tensordot(a, b, axes=axes)


class _PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


@with_out
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> _PLU:
    """The result of ``linalg.lu`` from that of ``linalg.lu_factor``. What is not unpacked is empty."""
    return _PLU(
        lu.permutation("lu_unpack", LU_data, LU_pivots) if unpack_pivots else LU_data.new_empty(0),
        *(lu.triangles(LU_data) if unpack_data else (LU_data.new_empty(0), LU_data.new_empty(0))),
    )


_COMPUTE_MODES = ("use_mm_for_euclid_dist_if_necessary", "use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist")
_FEW_ROWS = 25


@in_float32
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _COMPUTE_MODES[0]) -> Tensor:
    """The ``p``-norm distance from each row of ``x1`` to each row of ``x2``.

    For many rows and ``p=2`` it uses a matrix product, in float64, unless ``compute_mode`` forbids that.
    """
    checks.choice("cdist", "compute_mode", compute_mode, _COMPUTE_MODES)
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise ValueError(f"cdist: needs rows of one length and p of at least 0, got {x1.shape}, {x2.shape} and {p}")
    few = max(x1.shape[-2], x2.shape[-2]) <= _FEW_ROWS
    return distances.cdist(x1, x2, p, by_product=(not few, True, False)[_COMPUTE_MODES.index(compute_mode)])
