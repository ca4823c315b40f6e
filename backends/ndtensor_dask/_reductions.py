"""Reductions and running totals."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ndtensor.backend import Kernel, _scaled
from ndtensor_dask import _blockwise, _chunks
from ndtensor_dask._blockwise import blockwise, cast, combining, elementwise, fold
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build
from ndtensor_dask._layout import regrid, reshape, solid
from ndtensor_dask._nodes import Block, BlockOp, DType, TaskNode, cpu, run_kernel, working

_COMBINE = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "all": np.logical_and,
    "any": np.logical_or,
}
_Best = tuple[Block, Block]


def _tried(name: str, x: Grid, **options: Any) -> DType:
    """The dtype of the result. What the CPU refuses of this shape is refused now."""
    dtype: DType = run_kernel(name, x.dtype, np.ones([min(n, 1) for n in x.shape], x.dtype), **options).dtype
    return dtype


def finished(found: Grid, x: Grid, axes: Ints, keepdims: bool) -> Grid:
    return reshape(found, tuple([1 if at in axes else n for at, n in enumerate(x.shape)])) if keepdims else found


def _reduce(name: str, x: Grid, axis: Ints, keepdims: bool) -> Grid:
    dtype, x = _tried(name, x, axis=axis, keepdims=keepdims), cast(x, working(x.dtype))
    op, labels = BlockOp(name, cpu(name, x.dtype, axis=axis, keepdims=False)), range(x.ndim)
    partial = blockwise(op, working(dtype), labels, (x, labels), collapsed=axis)
    return finished(cast(fold(partial, axis, combining(_COMBINE[name])), dtype), x, axis, keepdims)


def folded(x: Grid, axes: Ints, each: BlockOp, join: Kernel, *others: Grid) -> Grid:
    """A reduction whose partial results are tuples. ``join`` gets each of their members stacked on a first axis."""
    labels = range(x.ndim)
    partial = blockwise(each, working(x.dtype), labels, *[(grid, labels) for grid in (x, *others)], collapsed=axes)
    return fold(partial, axes, BlockOp(each.name, functools.partial(_stacked, join), wide=True))


def _stacked(join: Kernel, *parts: tuple[Block, ...]) -> tuple[Block, ...]:
    return tuple(map(np.asarray, join(*map(np.stack, zip(*parts)))))


def _split_prod(axis: Ints, block: Block) -> tuple[Block, Block]:
    """The product of a block as mantissas and exponents, since it may be out of range where the whole is not."""
    with np.errstate(over="raise", under="raise"):
        try:
            found = run_kernel("prod", block.dtype, block, axis=axis, keepdims=False)
            return found, np.zeros(found.shape)
        except FloatingPointError:
            pass
    mantissas, exponents = run_kernel("_scaled_prod", block.dtype, block, axis=axis)
    return mantissas, exponents.astype(np.float64)


def join_prods(mantissas: Block, exponents: Block) -> tuple[Block, Block]:
    found, shortfall = run_kernel("_scaled_prod", mantissas.dtype, mantissas, axis=(0,))
    return found, exponents.sum(0) + shortfall


def _whole_prod(dtype: DType, part: tuple[Block, Block]) -> Block:
    return np.asarray(_scaled.times_power_of_two(np, *part)).astype(dtype)


def _prod(x: Grid, axis: Ints, keepdims: bool) -> Grid:
    if x.dtype.kind in "biu" or 0 in x.shape:
        return _reduce("prod", x, axis, keepdims)
    parts = folded(cast(x, working(x.dtype)), axis, BlockOp("prod", functools.partial(_split_prod, axis)), join_prods)
    return finished(
        elementwise(BlockOp("prod", functools.partial(_whole_prod, x.dtype)), x.dtype, parts), x, axis, keepdims
    )


def _best_in_block(name: str, axis: int | None, shape: Ints, corner: Ints, block: Block) -> _Best:
    find = getattr(np, name)
    if axis is None:
        local = np.unravel_index(find(block), block.shape)
        flat = sum([(int(at) + start) * math.prod(shape[n + 1 :]) for n, (at, start) in enumerate(zip(local, corner))])
        return np.asarray(block[local]), np.asarray(flat, np.int64)
    where = find(block, axis=axis, keepdims=True)
    return np.take_along_axis(block, where, axis).squeeze(axis), (where + corner[axis]).squeeze(axis)


def _best_of(name: str, *candidates: _Best) -> _Best:
    values, places = (np.stack(each) for each in zip(*candidates))
    order = np.argsort(places, axis=0)  # so that the first of equals wins
    values, places = (np.take_along_axis(each, order, 0) for each in (values, places))
    winner = getattr(np, name)(values, axis=0, keepdims=True)
    return np.take_along_axis(values, winner, 0)[0, ...], np.take_along_axis(places, winner, 0)[0, ...]


def _position(name: str, x: Grid, axis: int | None, keepdims: bool) -> Grid:
    dtype = _tried(name, x, axis=axis, keepdims=keepdims)
    x, chunks = solid(cast(x, working(x.dtype)))
    axes, bounds = tuple(range(x.ndim)) if axis is None else (axis,), list(map(_chunks.edges, chunks))
    op = BlockOp(name, functools.partial(_best_in_block, name, axis, x.shape))
    partial = build(
        tuple([(1,) * len(lengths) if at in axes else lengths for at, lengths in enumerate(chunks)]),
        dtype,
        lambda index, _: op(tuple([edges[at] for edges, at in zip(bounds, index)]), x.nodes[index]),
    )
    best = fold(partial, axes, BlockOp(name, functools.partial(_best_of, name), wide=True))
    return finished(_blockwise.part(best, 1, dtype), x, axes, keepdims)


def _block_total(function: np.ufunc, axis: int, dtype: DType, block: Block) -> Block:
    return np.asarray(function.reduce(block, axis, dtype, keepdims=True))


def _continued(function: np.ufunc, axis: int, dtype: DType, block: Block, totals: Block, number: int) -> Block:
    running = function.accumulate(block, axis, totals.dtype)
    if number:
        function(running, totals.take([number - 1], axis), out=running)
    return running.astype(dtype, copy=False)


def running(name: str, x: Grid, axis: int) -> Grid:
    """Each block continues from the total of those before it."""
    scan, function = f"cumulative_{name}", _COMBINE[name]
    dtype, (x, chunks), labels = _tried(scan, x, axis=axis), solid(x), range(x.ndim)
    if len(chunks[axis]) == 1:
        return _blockwise.along(scan, x, axis)
    wide = np.promote_types(working(dtype), np.float64) if name == "sum" and dtype.kind not in "iu" else working(dtype)
    total = BlockOp(name, functools.partial(_block_total, function, axis, wide))
    totals = blockwise(total, wide, labels, (x, labels), collapsed=[axis])
    totals = regrid(totals, (*chunks[:axis], totals.shape[axis : axis + 1], *chunks[axis + 1 :]))
    totals = _blockwise.along(scan, totals, axis).keep(for_good=True)
    op = BlockOp(scan, functools.partial(_continued, function, axis, dtype))

    def make(index: Ints, _: Ints) -> TaskNode:
        before = totals.nodes[*index[:axis], 0, *index[axis + 1 :]]
        return op(x.nodes[index], before, index[axis])

    return build(chunks, dtype, make)


BY_NAME: dict[str, Any] = {
    **{name: functools.partial(_reduce, name) for name in _COMBINE},
    **{name: functools.partial(_position, name) for name in ("argmax", "argmin")},
    "cumulative_prod": functools.partial(_blockwise.along, "cumulative_prod"),
    "cumulative_sum": functools.partial(running, "sum"),
    "prod": _prod,
}
