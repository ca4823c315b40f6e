"""Boolean masks. The number of true elements is computed at once, so that every shape is known."""

from __future__ import annotations

import math

import numpy as np

from ndtensor_dask import _chunks
from ndtensor_dask._blockwise import elementwise
from ndtensor_dask._chunks import Ints, Solid
from ndtensor_dask._compute import compute
from ndtensor_dask._grid import Grid, build, constant
from ndtensor_dask._layout import regrid, reshape, solid
from ndtensor_dask._nodes import Block, BlockOp, TaskNode, cpu

_INDEX = np.dtype(np.int64)


def _count(mask: Block) -> Block:
    return np.asarray(np.count_nonzero(mask))  # before 2.3, NumPy gives a Python int


class _Lanes:
    """A mask flattened, and cut like the matching axes of a tensor if one is given."""

    def __init__(self, mask: Grid, x: Grid | None = None) -> None:
        size = math.prod(mask.shape)
        flat = solid(reshape(mask, (size,)))[0]
        source = flat if x is None else reshape(x, (size, *x.shape[mask.ndim :]))
        own, *rest = source.solid_chunks()
        lengths = max(flat.solid_chunks()[0], own, key=len)
        self.chunks: Solid = (lengths, *rest)
        self.source = regrid(source, self.chunks)
        self.masks = list(regrid(flat, (lengths,)).nodes.values())
        if lengths not in mask.notes:
            count = BlockOp("count", _count)
            mask.notes[lengths] = list(map(int, compute([count.now_or_later(node) for node in self.masks])))
        self.used = [at for at, count in enumerate(mask.notes[lengths]) if count]
        self.counts: Ints = tuple(filter(None, mask.notes[lengths]))


def _compress(block: Block, mask: Block) -> Block:
    return block[mask]


def select(x: Grid, mask: Grid) -> Grid:
    """``x[mask]``."""
    lanes, op = _Lanes(mask, x), BlockOp("select", _compress)
    if not lanes.counts:
        return constant(0, (0, *x.shape[mask.ndim :]), x.dtype)

    def make(index: Ints, _: Ints) -> TaskNode:
        at = lanes.used[index[0]]
        return op(lanes.source.nodes[at, *index[1:]], lanes.masks[at])

    return build((lanes.counts, *lanes.chunks[1:]), x.dtype, make)


def count(mask: Grid, x: Grid) -> int:
    return sum(_Lanes(mask, x).counts)


def _place(accumulate: bool, block: Block, mask: Block, values: Block) -> Block:
    out = block.copy()
    out[mask] = block[mask] + values if accumulate else values
    return out


def place(x: Grid, mask: Grid, value: Grid, accumulate: bool) -> Grid:
    """``x`` after ``x[mask] = value``, or ``+=``. ``value`` has the shape of the selection."""
    lanes, op = _Lanes(mask, x), BlockOp("setitem", _place)
    if not lanes.counts:
        return x
    nodes = lanes.source.nodes.copy()
    for (number, *rest), values in regrid(value, (lanes.counts, *lanes.chunks[1:])).nodes.items():
        index = (lanes.used[number], *rest)
        size, nodes[index] = nodes[index].nbytes, op(accumulate, nodes[index], lanes.masks[index[0]], values)
        nodes[index].nbytes = size
    return reshape(Grid(lanes.source.shape, lanes.chunks, x.dtype, nodes), x.shape)


def fill(x: Grid, mask: Grid, value: Grid, accumulate: bool) -> Grid:
    """``place`` for one value of the shape ``x.shape[mask.ndim:]``, which needs no count."""
    if accumulate:
        value = elementwise(BlockOp("add", cpu("add", x.dtype)), x.dtype, x, value)
    mask = reshape(mask, mask.shape + (1,) * (x.ndim - mask.ndim))
    return elementwise(BlockOp("where", cpu("where", x.dtype)), x.dtype, mask, value, x)


def _coordinate(start: int, step: int, length: int, mask: Block) -> Block:
    return (np.flatnonzero(mask) + start) // step % length


def nonzero(mask: Grid) -> tuple[Grid, ...]:
    lanes, op = _Lanes(mask), BlockOp("nonzero", _coordinate)
    if not lanes.counts:
        return (constant(0, (0,), _INDEX),) * mask.ndim
    starts = _chunks.edges(lanes.chunks[0])

    def along(axis: int) -> Grid:
        step, length = math.prod(mask.shape[axis + 1 :]), mask.shape[axis]
        nodes = (op(starts[at], step, length, lanes.masks[at]) for at in lanes.used)
        return build((lanes.counts,), _INDEX, lambda *_: next(nodes))

    return tuple(map(along, range(mask.ndim)))
