"""Blocks that overlap: each reaches into its neighbours, and what is computed for them adds up where they meet."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ndtensor.backend import Slide
from ndtensor.backend._tiling import Tiling
from ndtensor_dask import _chunks, _settings
from ndtensor_dask._blockwise import combining, tree
from ndtensor_dask._chunks import Ints, Solid
from ndtensor_dask._grid import Grid, build, constant, positions
from ndtensor_dask._layout import boxes, take_box
from ndtensor_dask._nodes import Block, BlockOp, DType, TaskNode


def _split(slide: Slide, lengths: Ints) -> tuple[list[range], list[Slide]]:
    """One part of the output for about each chunk of the input: the elements that it reads, and its own slide."""
    size, reach = sum(lengths), (slide.window - 1) * slide.dilation + 1
    cuts = [(edge + slide.before - reach // 2) // slide.stride for edge in _chunks.edges(lengths)[1:-1]]
    cuts = [at for at in cuts if 0 < at < slide.length and reach - slide.before <= at * slide.stride < size]
    reads, slides = [], []
    for part in _chunks.ranges(_chunks.between(cuts, slide.length)):
        first = part.start * slide.stride - slide.before
        own = slide._replace(before=max(-first, 0), length=len(part))
        reads.append(range(max(first, 0), min(first + own.extent, size)))
        slides.append(own)
    return (reads, slides) if len(reads) > 1 and all(reads) else ([range(size)], [slide])


class Sliding:
    """The ``blocks`` that a window reads, for an array of shape (batch, channels, ...), and the result's ``chunks``."""

    def __init__(self, x: Grid, chunks: Solid, slides: Sequence[Slide]) -> None:
        self._reads, self._slides = zip(*map(_split, slides, chunks[2:]))
        self.blocks = boxes(x, [*map(_chunks.ranges, chunks[:2]), *self._reads]).nodes
        self.chunks: Solid = (*chunks[:2], *[tuple([slide.length for slide in each]) for each in self._slides])

    def slides(self, index: Ints) -> tuple[Slide, ...]:
        return tuple([each[at] for each, at in zip(self._slides, index[2:])])

    def corner(self, index: Ints) -> Ints:
        return tuple([each[at].start for each, at in zip(self._reads, index[2:])])


def _added(shape: Ints, spots: Sequence[tuple[slice, ...]], *pieces: Block) -> Block:
    out = np.zeros(shape, pieces[0].dtype)
    for spot, piece in zip(spots, pieces):
        out[spot] += piece
    return out


def overlap_added(blocks: dict[Ints, TaskNode], tiling: Tiling, dtype: DType) -> Grid:
    """The sum of the blocks, each in its place."""
    if tiling.is_whole:
        return build(tiling.chunks, dtype, lambda *_: tree(combining(np.add), list(blocks.values())))
    bounds = list(map(_chunks.edges, tiling.chunks))
    parts: dict[Ints, list[tuple[tuple[slice, ...], TaskNode]]] = {index: [] for index in positions(tiling.chunks)}
    for index, node in blocks.items():
        box = tiling.box(index)
        alone = Grid(shape := tuple(map(len, box)), tuple(zip(shape)), dtype, {(0,) * len(box): node})
        for touched in itertools.product(*map(_chunks.overlaps, bounds, box)):
            target, spot, counts = zip(*touched)
            starts = [max(edges[at] - own.start, 0) for edges, at, own in zip(bounds, target, box)]
            (piece,) = take_box(alone, [range(at, at + n) for at, n in zip(starts, counts)]).nodes.values()
            parts[target].append((spot, piece))
    add = BlockOp("overlap_add", _added)

    def make(index: Ints, shape: Ints) -> TaskNode:
        spots, pieces = zip(*parts[index])
        return add(shape, spots, *pieces) if len(pieces) > 1 else pieces[0]

    return build(tiling.chunks, dtype, make)


def map_tiles(
    function: Callable[..., Sequence[Block]],
    counts: Ints,
    operands: Sequence[tuple[Grid, Tiling]],
    results: Sequence[tuple[DType, Tiling]],
) -> list[Grid]:
    cut = [(boxes(x, tiling.ranges).nodes, tiling) for x, tiling in operands]
    call, calls = BlockOp("map_blocks", function), {}
    for index in itertools.product(*map(range, counts)):
        calls[index] = call(index, *[nodes[tiling.position(index)] for nodes, tiling in cut])
        calls[index].nbytes = sum([tiling.size(index) * dtype.itemsize for dtype, tiling in results])
    found, item = [], BlockOp("item", operator.getitem)
    for number, (dtype, tiling) in enumerate(results):
        blocks = {index: item(node, number) for index, node in calls.items()}
        for index, node in blocks.items():
            node.nbytes = tiling.size(index) * dtype.itemsize
        found.append(constant(0, tiling.shape, dtype) if 0 in tiling.shape else overlap_added(blocks, tiling, dtype))
    return found


def _strided(axes: Ints, steps: Ints, block: Block, shape: Ints) -> Block:
    strides = [block.strides[axis] * step for axis, step in zip(axes, steps)]
    return np.lib.stride_tricks.as_strided(block, shape, strides, writeable=False)


class _Run(NamedTuple):
    """The axes of a view that run along one axis of its base."""

    first: int
    main: int | None  # the longest of them, which is cut into chunks. The others are a window
    step: int  # of that one
    window: int  # the elements that the others cover

    def reads(self, chunks: Solid) -> list[range]:
        parts = [range(1)] if self.main is None else _chunks.ranges(chunks[self.main])
        return [
            range(self.first + part[0] * self.step, self.first + part[-1] * self.step + self.window) for part in parts
        ]


def _window_chunks(base: Grid, shape: Ints, runs: Sequence[_Run]) -> Solid:
    """Those of the base, cut further so that a block with its windows written out is no larger."""
    chunks: list[Ints] = [(length,) for length in shape]
    for run, lengths in zip(runs, base.solid_chunks()):
        if run.main is not None:
            cuts, length = [(edge - run.first) // run.step for edge in _chunks.edges(lengths)], shape[run.main]
            chunks[run.main] = _chunks.without_slivers(_chunks.between([n for n in cuts if 0 < n < length], length))
    limit = max(_chunks.block_size(base.chunks), _chunks.room(base.dtype.itemsize))
    fixed = set(range(len(shape))) - {run.main for run in runs}
    found = tuple([each or () for each in _chunks.bounded(tuple(chunks), limit + limit // 4, fixed)])
    _settings.check_gather(_chunks.block_size(found) * base.dtype.itemsize)
    return found


def windows(base: Grid, shape: Ints, steps: Ints, start: int) -> Grid | None:
    """A view with positive ``steps`` in C order, if each of its axes runs along one of the base, as windows do."""
    units = [math.prod(base.shape[axis + 1 :]) for axis in range(base.ndim)]
    axes = tuple([next(at for at, unit in enumerate(units) if unit <= step and base.shape[at] > 1) for step in steps])
    if any(step % units[axis] for axis, step in zip(axes, steps)):
        return None
    steps, runs = tuple([step // units[axis] for axis, step in zip(axes, steps)]), []
    for axis, (unit, length) in enumerate(zip(units, base.shape)):
        spans = {at: (shape[at] - 1) * steps[at] for at, own in enumerate(axes) if own == axis}
        if (first := start // unit % length) + sum(spans.values()) >= length:
            return None
        main = max(spans, key=shape.__getitem__, default=None)
        window = 1 + sum([span for at, span in spans.items() if at != main])
        runs.append(_Run(first, main, 0 if main is None else steps[main], window))
    chunks, op = _window_chunks(base, shape, runs), BlockOp("windows", functools.partial(_strided, axes, steps))
    blocks = boxes(base, [run.reads(chunks) for run in runs]).nodes

    def make(index: Ints, lengths: Ints) -> TaskNode:
        return op(blocks[tuple([0 if run.main is None else index[run.main] for run in runs])], lengths)

    return build(chunks, base.dtype, make)
