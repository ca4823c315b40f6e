"""Convolution, chunk by chunk with halos. The channels and the filters are each brought into one block."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ndtensor.backend import Slide
from ndtensor_dask import _chunks
from ndtensor_dask._blockwise import cast, combining, tree
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build, positions
from ndtensor_dask._halos import Sliding
from ndtensor_dask._layout import regrid
from ndtensor_dask._nodes import BlockOp, TaskNode, run_sliding, working


def _whole(x: Grid) -> TaskNode:
    (node,) = regrid(x, tuple(zip(x.shape))).nodes.values()
    return node


def _sliding(x: Grid, outputs: int, slides: Sequence[Slide]) -> Sliding:
    """Chunks are cut further if the result, or all the channels together, would make them much larger."""
    batch, _, *spatial = chunks = x.solid_chunks()
    limit = max(_chunks.block_size(chunks), _chunks.room(x.dtype.itemsize))
    widest = (max(x.shape[1], outputs // math.prod([slide.stride for slide in slides])),)
    batch, _, *spatial = [each or () for each in _chunks.bounded((batch, widest, *spatial), 2 * limit, [1])]
    return Sliding(x, (batch, x.shape[1:2], *spatial), slides)


def convolution(x: Grid, weight: Grid, *bias: Grid, slides: Sequence[Slide], groups: int) -> Grid:
    op = BlockOp("convolution", functools.partial(run_sliding, "convolution", groups=groups))
    sliding, filters = _sliding(x, weight.shape[0], slides), list(map(_whole, (weight, *bias)))
    chunks = sliding.chunks[0], weight.shape[:1], *sliding.chunks[2:]
    return build(chunks, x.dtype, lambda index, _: op(sliding.slides(index), sliding.blocks[index], *filters))


def weight_gradient(x: Grid, g: Grid, slides: Sequence[Slide], groups: int) -> Grid:
    op = BlockOp("convolution_weight", functools.partial(run_sliding, "convolution_weight", groups=groups))
    wide = working(x.dtype)
    sliding = _sliding(cast(x, wide), g.shape[1], slides)
    cotangents = regrid(cast(g, wide), (sliding.chunks[0], g.shape[1:2], *sliding.chunks[2:])).nodes

    def total(_: Ints, shape: Ints) -> TaskNode:
        parts = [op(sliding.slides(at), sliding.blocks[at], cotangents[at]) for at in positions(sliding.chunks)]
        for part in parts:
            part.nbytes = math.prod(shape) * wide.itemsize
        return tree(combining(np.add), parts)

    shape = g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides]
    return cast(build(tuple(zip(shape)), wide, total).keep(for_good=True), x.dtype)
