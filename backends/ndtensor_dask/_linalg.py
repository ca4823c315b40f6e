"""Products block by block, and decompositions matrix by matrix."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndtensor.backend._kernels import KERNELS, AbstractArray, KernelClass
from ndtensor_dask import _blockwise, _chunks, _settings, _tsqr
from ndtensor_dask._blockwise import blockwise, cast, combining, fold, trailing
from ndtensor_dask._grid import Grid
from ndtensor_dask._layout import reshape
from ndtensor_dask._nodes import Block, BlockOp, cpu, run_kernel, working


def _summed(op: BlockOp, out: list[Any], *operands: tuple[Grid, list[Any]]) -> Grid:
    """Partial products for each block of the label ``k``, added up."""
    dtype = operands[0][0].dtype
    wide = [(cast(x, working(x.dtype)), labels) for x, labels in operands]
    partial = blockwise(op, working(dtype), [*out, "k"], *wide, collapsed=["k"])
    return cast(fold(partial, (len(out),), combining(np.add)), dtype)


def _for_blas(name: str, *blocks: Block) -> Block:
    dense = [np.ascontiguousarray(x) if 0 in x.strides else x for x in blocks[:2]]
    result: Block = run_kernel(name, blocks[0].dtype, *dense, *blocks[2:])
    return result


def _labels(x: Grid, matrix: str, vector: str = "k") -> list[Any]:
    return [*trailing(x.ndim - 2), *matrix] if x.ndim > 1 else [vector]


def _matmul_reached(x1: Grid, x2: Grid, reached: Grid) -> Grid:
    op = BlockOp("matmul", functools.partial(_for_blas, "matmul_reached"))
    out = [*trailing(max(x1.ndim, x2.ndim) - 2), "i", "j"]
    return _summed(op, out, (x1, _labels(x1, "ik")), (x2, _labels(x2, "kj")), (reached, _labels(reached, "ik")))


def matmul(x1: Grid, x2: Grid) -> Grid:
    out = [*trailing(max(x1.ndim, x2.ndim) - 2), *"i" * (x1.ndim > 1), *"j" * (x2.ndim > 1)]
    op = BlockOp("matmul", functools.partial(_for_blas, "matmul"))
    return _summed(op, out, (x1, _labels(x1, "ik")), (x2, _labels(x2, "kj")))


def vecdot(x1: Grid, x2: Grid) -> Grid:
    operands = [(x, [*trailing(x.ndim - 1), "k"]) for x in (x1, x2)]
    return _summed(
        BlockOp("vecdot", cpu("vecdot", working(x1.dtype))), [*trailing(max(x1.ndim, x2.ndim) - 1)], *operands
    )


def _solve(x1: Grid, x2: Grid) -> Grid:
    op, out = BlockOp("solve", cpu("linalg.solve", x1.dtype)), [*trailing(max(x1.ndim, x2.ndim) - 2), "i", "j"]
    return blockwise(op, x1.dtype, out, (x1, _labels(x1, "ik")), (x2, _labels(x2, "ij")), whole="ik")


def _pinv_of_block(block: Block, rtol: Block) -> Block:
    result: Block = run_kernel("linalg.pinv", block.dtype, block, rtol=rtol)
    return result


def _pinv(x: Grid, rtol: Grid) -> Grid:
    if _tsqr.suits(x) and not rtol.ndim:
        q, r = _tsqr.qr(x)
        return cast(matmul(_pinv(r, rtol), _tsqr.adjoint(q)), x.dtype)
    batch = trailing(max(x.ndim - 2, rtol.ndim))
    x = reshape(x, (1,) * (len(batch) + 2 - x.ndim) + x.shape)
    operands = (x, _labels(x, "ij")), (rtol, trailing(rtol.ndim))
    return blockwise(BlockOp("pinv", _pinv_of_block), x.dtype, [*batch, "j", "i"], *operands, whole="ij")


def _in_a_tuple(name: str, options: dict[str, Any], block: Block) -> tuple[Block, ...]:
    result = run_kernel(name, block.dtype, block, **options)
    return tuple(result) if isinstance(result, tuple) else (result,)


def _each_matrix(name: str, x: Grid, **options: Any) -> Any:
    found: Any = KERNELS[name].infer(x.dtype, AbstractArray(x.shape[-2:], x.dtype), **options)
    shapes, dtypes = zip(*[(each.shape, each.dtype) for each in (found if isinstance(found, tuple) else (found,))])
    op = BlockOp(name.removeprefix("linalg."), functools.partial(_in_a_tuple, name, options))
    results = blockwise(op, x.dtype, trailing(x.ndim - 2), (x, _labels(x, "ij")), whole="ij")
    size = _chunks.block_size(results.chunks) * max(_chunks.block_size([(n,) for n in shape]) for shape in shapes)
    if size > _chunks.block_size(x.chunks):
        _settings.check_gather(size * x.dtype.itemsize)
    parts = [_blockwise.part(results, at, dtype, shape) for at, (dtype, shape) in enumerate(zip(dtypes, shapes))]
    return tuple(parts) if len(parts) > 1 else parts[0]


def cofactors(x: Grid) -> Any:
    return _each_matrix("cofactors", x)


def _qr(x: Grid, mode: str) -> Any:
    if mode == "reduced" and _tsqr.suits(x):
        return tuple([cast(each, x.dtype) for each in _tsqr.qr(x)])
    return _each_matrix("linalg.qr", x, mode=mode)


def _svd(x: Grid, full_matrices: bool) -> Any:
    if not full_matrices and _tsqr.suits(x):
        q, r = _tsqr.qr(x)
        u, s, vh = _svd(r, False)
        parts = matmul(q, u), s, vh
    elif not full_matrices and x.ndim == 2 and _tsqr.suits(other := _tsqr.adjoint(x)):
        q, r = _tsqr.qr(other)
        u, s, vh = _svd(_tsqr.adjoint(r), False)
        parts = u, s, matmul(vh, _tsqr.adjoint(q))
    else:
        return _each_matrix("linalg.svd", x, full_matrices=full_matrices)
    return parts if working(x.dtype) == x.dtype else tuple([cast(each, x.dtype) for each in parts])


def _svdvals(x: Grid) -> Any:
    for side in (x, _tsqr.adjoint(x)) if x.ndim == 2 else ():
        if _tsqr.suits(side):
            values = _svdvals(_tsqr.qr(side)[1])
            return values if working(x.dtype) == x.dtype else cast(values, x.dtype)
    return _each_matrix("linalg.svdvals", x)


BY_NAME = {
    **{
        name: functools.partial(_each_matrix, name)
        for name, spec in KERNELS.items()
        if spec.kind is KernelClass.LINALG and spec.is_required
    },
    "linalg.pinv": _pinv,
    "linalg.qr": _qr,
    "linalg.solve": _solve,
    "linalg.svd": _svd,
    "linalg.svdvals": _svdvals,
    "matmul": matmul,
    "matmul_reached": _matmul_reached,
    "vecdot": vecdot,
}
