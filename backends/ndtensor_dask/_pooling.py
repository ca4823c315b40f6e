"""Pooling, chunk by chunk with halos."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from ndtensor.backend import Slide
from ndtensor_dask import _chunks, _routing, _settings
from ndtensor_dask._blockwise import axis_labels, blockwise, new_axes
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build, constant, from_host, mapped
from ndtensor_dask._halos import Sliding
from ndtensor_dask._layout import regrid, reshape
from ndtensor_dask._nodes import Block, BlockOp, cpu, run_sliding

_INDEX = np.dtype(np.int64)


def pool(name: str, x: Grid, *, slides: Sequence[Slide]) -> Grid:
    op, sliding = BlockOp(name, functools.partial(run_sliding, name)), Sliding(x, x.solid_chunks(), slides)
    return build(sliding.chunks, x.dtype, lambda index, _: op(sliding.slides(index), sliding.blocks[index]))


def _indices_in_plane(sizes: Ints, corner: Ints, slides: Sequence[Slide], x: Block, y: Block) -> Block:
    found = run_sliding("max_pool_indices", slides, x, y)
    if x.shape[2:] == sizes:
        return found
    own = np.unravel_index(found, x.shape[2:])
    return np.ravel_multi_index([at + start for at, start in zip(own, corner)], sizes).astype(_INDEX, copy=False)


def max_pool_indices(x: Grid, y: Grid, *, slides: Sequence[Slide]) -> Grid:
    op = BlockOp("max_pool_indices", functools.partial(_indices_in_plane, x.shape[2:]))
    sliding = Sliding(x, x.solid_chunks(), slides)
    maxima = regrid(y, sliding.chunks).nodes
    return build(
        sliding.chunks, _INDEX, lambda at, _: op(sliding.corner(at), sliding.slides(at), sliding.blocks[at], maxima[at])
    )


def _coordinate(unit: int, length: int, flat: Block) -> Block:
    return flat // unit % length


def unpool(values: Grid, indices: Grid, sizes: Sequence[int]) -> Grid:
    """An index may point anywhere in its plane. So a plane of many chunks is written to like any other tensor."""
    if math.prod(sizes) * values.dtype.itemsize <= _settings.chunk_size() or 0 in values.shape:
        planes, new = axis_labels("plane", values.ndim - 2), new_axes(sizes)
        op, labelled = BlockOp("unpool", cpu("unpool", values.dtype, sizes=sizes)), ["n", "c", *planes]
        operands = (values, labelled), (indices, labelled)
        return blockwise(op, values.dtype, ["n", "c", *new], *operands, whole=planes, new=new)
    shape, found = (*values.shape[:2], *sizes), indices.solid_chunks()
    key = [reshape(from_host(np.arange(n)), (n, *[1] * (len(shape) - 1 - at))) for at, n in enumerate(shape[:2])]
    for axis, length in enumerate(sizes):
        op = BlockOp("unpool", functools.partial(_coordinate, math.prod(sizes[axis + 1 :]), length))
        key.append(mapped(indices, op))
    scaled = [
        _chunks.between([edge * new // old for edge in _chunks.edges(lengths)], new)
        for lengths, old, new in zip(found, values.shape, shape)
    ]
    chunks = _chunks.bounded(tuple(scaled), 2 * _chunks.room(values.dtype.itemsize))
    return _routing.scatter(regrid(constant(0, shape, values.dtype), chunks), key, values, accumulate=True)
