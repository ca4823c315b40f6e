"""Joining, rolling and repeating."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor_dask import _chunks, _settings
from ndtensor_dask._blockwise import aligned
from ndtensor_dask._chunks import Ints
from ndtensor_dask._compute import compute
from ndtensor_dask._grid import Grid, build, constant
from ndtensor_dask._layout import regrid, reshape, solid, take_box
from ndtensor_dask._nodes import Block, BlockOp, TaskNode

_FEW_PIECES = 8


def _side_by_side(grids: Sequence[Grid], axis: int) -> Grid:
    grids = [x for x in grids if x.shape[axis]] or grids[:1]
    found = aligned([(x, range(x.ndim)) for x in grids])[1]
    itemsize = grids[0].dtype.itemsize
    longest = max(grids, key=lambda x: x.shape[axis])
    shared = _chunks.filled(
        longest.shape, tuple([longest.chunks[at] if at == axis else found[at] for at in found]), itemsize
    )
    parts, lengths = list[tuple[dict[Ints, TaskNode], int]](), list[int]()
    for x in grids:
        chunks = _chunks.filled(x.shape, (*shared[:axis], x.chunks[axis], *shared[axis + 1 :]), itemsize)
        nodes = regrid(x, chunks).nodes
        parts += [(nodes, at) for at in range(len(chunks[axis]))]
        lengths += chunks[axis]

    def make(index: Ints, _: Ints) -> TaskNode:
        nodes, at = parts[index[axis]]
        return nodes[*index[:axis], at, *index[axis + 1 :]]

    return build((*shared[:axis], tuple(lengths), *shared[axis + 1 :]), grids[0].dtype, make)


def _with_chunks(x: Grid, axis: int, lengths: Ints) -> Grid:
    return regrid(x, (*x.chunks[:axis], lengths, *x.chunks[axis + 1 :]))


def concat(grids: Sequence[Grid], axis: int) -> Grid:
    """Small pieces are merged, or every later op would pay for each."""
    out = _side_by_side(grids, axis)
    lengths = out.solid_chunks()[axis]
    if len(lengths) > _FEW_PIECES and out.nbytes <= _settings.SMALL:
        own = _chunks.automatic(out.shape, out.dtype.itemsize)[axis]
        if len(own) < len(lengths):
            return _with_chunks(out, axis, own)
    return _with_chunks(out, axis, _chunks.without_slivers(lengths))


def stack(grids: Sequence[Grid], axis: int) -> Grid:
    return concat([reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in grids], axis)


def roll(x: Grid, shift: Ints, axis: Ints) -> Grid:
    for by, at in zip(shift, axis):
        if (lengths := x.chunks[at]) and (cut := -by % (x.shape[at] or 1)):
            whole = list(map(range, x.shape))
            halves = [take_box(x, [*whole[:at], part, *whole[at + 1 :]]) for part in (whole[at][cut:], whole[at][:cut])]
            x = _with_chunks(_side_by_side(halves, at), at, lengths)
    return x


def _total(counts: Block) -> Any:
    if counts.size and counts.min() < 0:
        raise ValueError("repeats may not contain negative values")
    return counts.sum()


def repeat(x: Grid, counts: Grid) -> Grid:
    """For a 1-D ``x``. The length of the result is computed at once."""
    counts, chunks = solid(counts)
    x, total, op = regrid(x, chunks), BlockOp("repeat", _total), BlockOp("repeat", np.repeat)
    totals = list(map(int, compute([total.now_or_later(node) for node in counts.nodes.values()])))
    if not any(totals):
        return constant(0, (0,), x.dtype)
    _settings.check_gather(max(totals) * x.dtype.itemsize)
    nodes = (op(x.nodes[at,], counts.nodes[at,]) for at, length in enumerate(totals) if length)
    return build((tuple(filter(None, totals)),), x.dtype, lambda *_: next(nodes))


BY_NAME = {"concat": concat, "repeat": repeat, "roll": roll, "stack": stack}
