"""The QR decomposition of a tall matrix, a block of rows at a time (TSQR)."""

from __future__ import annotations

import numpy as np

from ndtensor_dask import _chunks
from ndtensor_dask._blockwise import cast, elementwise
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build, mapped
from ndtensor_dask._layout import regrid, reshape, take_box, transpose
from ndtensor_dask._nodes import Block, BlockOp, TaskNode, empty, working

_FEWEST_MERGED = 8
_SLAB = 1 << 17


def suits(x: Grid) -> bool:
    return x.ndim == 2 and x.shape[0] >= 2 * x.shape[1] > 0 and len(x.solid_chunks()[0]) > 1


def adjoint(x: Grid) -> Grid:
    return transpose(mapped(x, BlockOp("conj", np.conj)) if x.dtype.kind == "c" else x, (1, 0))


def _slabs(block: Block) -> list[Block]:
    """Rows that fit in the cache. LAPACK passes over a narrow matrix once for each column."""
    height = max(_SLAB // block.shape[1], _FEWEST_MERGED * block.shape[1])
    return np.array_split(block, max(len(block) // height, 1))


def _r(block: Block) -> Block:
    triangles = [np.linalg.qr(slab, mode="r") for slab in _slabs(block)]
    return np.linalg.qr(np.concatenate(triangles), mode="r") if len(triangles) > 1 else triangles[0]


def _q(block: Block, inner: Block | None = None, rows: slice | None = None) -> Block:
    """The ``Q`` that goes with ``_r``, times some rows of ``inner``."""
    factors = [np.linalg.qr(slab) for slab in _slabs(block)]
    if len(factors) == 1:
        return factors[0].Q if inner is None else factors[0].Q @ inner[rows]
    joint = np.linalg.qr(np.concatenate([each.R for each in factors])).Q
    joint = joint if inner is None else joint @ inner[rows]
    out = empty((len(block), joint.shape[1]), block.dtype)
    for each, part, slab in zip(factors, np.split(joint, len(factors)), np.array_split(out, len(factors))):
        np.matmul(each.Q, part, out=slab)
    return out


def _factors(x: Grid, rows: Ints) -> tuple[Grid, Grid]:
    """The triangles of the blocks are stacked and decomposed in turn."""
    width, triangle = x.shape[1], BlockOp("qr", _r)
    x, heights = regrid(x, (rows, (width,))), [min(height, width) for height in rows]
    stacked = build((tuple(heights), (width,)), x.dtype, lambda index, _: triangle(x.nodes[index]))
    if len(rows) == 1:
        return mapped(x, BlockOp("qr", _q)), stacked.keep(for_good=True)
    stacked.keep(for_good=True, limit=x.nbytes // 64)  # or `Q` would take a pass to find them again
    count = max(_chunks.room(x.dtype.itemsize) // width**2, _FEWEST_MERGED)
    groups = [heights[at : at + count] for at in range(0, len(heights), count)]
    merged = tuple(map(sum, groups))
    if len(merged) > 1 and min(merged) < width:  # so that each block of the next Q has all its columns
        groups = [heights] if min(merged[:-1]) < width else [*groups[:-2], groups[-2] + groups[-1]]
    inner, r = _factors(stacked, tuple(map(sum, groups)))
    spots = [(number, part) for number, group in enumerate(groups) for part in _chunks.slices(group)]
    op = BlockOp("qr", _q)

    def make(index: Ints, _: Ints) -> TaskNode:
        number, part = spots[index[0]]
        return op(x.nodes[index], inner.nodes[number, 0], part)

    return build(x.chunks, x.dtype, make), r


def _householder_signs(top: Block) -> Block:
    """The signs that turn any ``Q`` into LAPACK's, from an LU decomposition of its top square."""
    rest, signs = top.copy(), np.empty(len(top), top.dtype)
    for at in range(len(top)):
        signs[at] = 1 if rest[at, at].real < 0 else -1
        column = rest[at + 1 :, at] / (rest[at, at] - signs[at])
        rest[at + 1 :, at + 1 :] -= np.outer(column, rest[at, at + 1 :])
    return signs


def qr(x: Grid) -> tuple[Grid, Grid]:
    """``Q`` and ``R`` in the working dtype, with the signs that the CPU gives."""
    x, width = cast(x, working(x.dtype)), x.shape[1]
    q, r = _factors(x, x.solid_chunks()[0])
    top = regrid(take_box(q, [range(width)] * 2), ((width,), (width,)))
    signs = build(((width,),), x.dtype, lambda *_: BlockOp("qr", _householder_signs)(top.nodes[0, 0])).keep(
        for_good=True
    )
    times = BlockOp("qr", np.multiply)
    return elementwise(times, x.dtype, q, signs), elementwise(
        BlockOp("qr", _upper), x.dtype, r, reshape(signs, (width, 1))
    )


def _upper(r: Block, signs: Block) -> Block:
    return np.triu(r * signs)
