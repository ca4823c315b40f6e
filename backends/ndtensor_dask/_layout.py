"""Moving elements between blocks: new chunks, boxes, transposes, reshapes and broadcasts."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor.backend import get_backend
from ndtensor_dask import _chunks, _settings
from ndtensor_dask._chunks import Chunks, Ints, Solid
from ndtensor_dask._grid import Grid, build, constant
from ndtensor_dask._nodes import Block, BlockOp, TaskNode, empty, known

_ALL = slice(None)
_FEW_REPEATS = 256
_Key = tuple[slice, ...]


def _slice(block: Block, key: _Key) -> Block:
    part = block[key]
    return part.copy(order="K") if 2 * part.size <= block.size else part  # a view would keep all of the block


def _within(outer: slice, inner: slice) -> slice:
    if _ALL in (outer, inner):
        return inner if outer == _ALL else outer
    found = range(outer.stop)[outer][inner]
    return slice(found.start, found.stop, found.step)


def _piece(op: BlockOp, node: TaskNode, key: _Key) -> TaskNode:
    if key.count(_ALL) == len(key):
        return node
    if type(node.value) is np.ndarray:
        return known(node.value[key])
    if (task := node.task) is not None and task[0].function is _slice:
        node, key = task[1][0], tuple(map(_within, task[1][1], key))
    return op(node, key)


def _assemble(shape: Ints, keys: Sequence[_Key], *pieces: Block) -> Block:
    out = empty(shape, pieces[0].dtype)
    for key, piece in zip(keys, pieces):
        out[key] = piece
    return out


_Source = list[tuple[int, slice, slice, int]]
"""For a new block, along one axis: the old blocks that it takes from, what it takes, where that goes, and how much."""


def _sources(old: Ints | None, new: Sequence[range] | None) -> list[_Source]:
    if old is None or new is None:
        return [[(0, _ALL, _ALL, 1)]] * len(new or (1,))
    bounds, found = _chunks.edges(old), []
    for wanted in new:
        parts = _chunks.overlaps(bounds, wanted) or [(0, slice(0, 0), 0)]
        spots = _chunks.slices([count for _, _, count in parts])
        found.append([(block, part, spot, count) for (block, part, count), spot in zip(parts, spots)])
    return found


def boxes(grid: Grid, ranges: Sequence[Sequence[range] | None]) -> Grid:
    """A block for each combination of ranges, which may overlap. ``None`` leaves a spread axis so."""
    chunks = tuple([tuple(map(len, each)) if each else None for each in ranges])
    size, old_size = _chunks.block_size(chunks), _chunks.block_size(grid.chunks)
    if size > old_size:
        _settings.check_gather(size * grid.dtype.itemsize)
    sources = list(map(_sources, grid.chunks, ranges))
    spreads = any(old is None and new is not None for old, new in zip(grid.chunks, chunks))
    cut, repeat = BlockOp("slice", _slice), BlockOp("broadcast", np.broadcast_to)
    join = BlockOp("rechunk", _assemble, wide=2 * size >= 3 * old_size, allocates=True)  # a halo gathers nothing

    def make(index: Ints, shape: Ints) -> TaskNode:
        parts = [tuple(zip(*each)) for each in itertools.product(*[axis[at] for axis, at in zip(sources, index)])]
        pieces = [_piece(cut, grid.nodes[block], key) for block, key, _, _ in parts]
        for piece, (_, _, _, counts) in zip(pieces, parts):
            piece.nbytes = piece.nbytes or math.prod(counts) * grid.dtype.itemsize
        if len(pieces) > 1:
            return join(shape, tuple([spot for _, _, spot, _ in parts]), *pieces)
        if not spreads:
            return pieces[0]
        # A block that is at hand goes to a cluster in a pickle, which writes out every repeat.
        return (repeat.now_or_later if math.prod(shape) <= _FEW_REPEATS else repeat)(pieces[0], shape)

    shape = tuple([sum(lengths) if lengths else length for lengths, length in zip(chunks, grid.shape)])
    return build(chunks, grid.dtype, make, shape) if grid.ndim else grid


def regrid(grid: Grid, chunks: Chunks) -> Grid:
    """The same values in other chunks. Only a spread axis may stay spread."""
    if chunks == grid.chunks:
        return grid
    new = tuple([lengths or (1,) for lengths in chunks])
    if grid.remake is not None:
        if (size := _chunks.block_size(chunks)) > _chunks.block_size(grid.chunks):
            _settings.check_gather(size * grid.dtype.itemsize)
        return grid.remake(new)
    if None not in grid.chunks and (middle := _chunks.halfway(grid.solid_chunks(), new)):
        return regrid(regrid(grid, middle), chunks)
    return boxes(grid, [_chunks.ranges(lengths) if lengths else None for lengths in chunks])


def solid(grid: Grid) -> tuple[Grid, Solid]:
    """The grid with no spread axis, and its chunks."""
    chunks = grid.solid_chunks()
    return regrid(grid, chunks), chunks


def broadcast(grid: Grid, shape: Ints) -> Grid:
    if shape == grid.shape:
        return grid
    if grid.ndim > len(shape) or any(old not in (1, new) for old, new in zip(grid.shape[::-1], shape[::-1])):
        raise ValueError(f"could not broadcast shape {grid.shape} to shape {shape}")
    if 0 in shape:
        return constant(0, shape, grid.dtype)
    grid = reshape(grid, (1,) * (len(shape) - grid.ndim) + grid.shape)
    chunks = tuple([lengths if old == new else None for lengths, old, new in zip(grid.chunks, grid.shape, shape)])
    return Grid(shape, chunks, grid.dtype, grid.nodes)


def _touched(lengths: Ints | None, wanted: range) -> list[tuple[int, slice, int]]:
    return [(0, _ALL, 1)] if lengths is None else _chunks.overlaps(_chunks.edges(lengths), wanted)


def take_box(grid: Grid, ranges: Sequence[range]) -> Grid:
    """The elements in an ascending range of each axis."""
    shape = tuple(map(len, ranges))
    if shape == grid.shape:
        return grid
    if 0 in shape:
        return constant(0, shape, grid.dtype)
    touched, cut = list(map(_touched, grid.chunks, ranges)), BlockOp("slice", _slice)
    chunks = tuple(
        None if old is None and length > 1 else tuple([count for _, _, count in parts])
        for old, length, parts in zip(grid.chunks, shape, touched)
    )

    def make(index: Ints, _: Ints) -> TaskNode:
        block, key, _ = zip(*[axis[at] for axis, at in zip(touched, index)])
        return _piece(cut, grid.nodes[block], key)

    out = build(chunks, grid.dtype, make, shape)
    out.centred = tuple(map(_chunks.centred, grid.chunks, ranges))
    return out


def _patch_in_place(combine: str | None, block: Block, key: _Key, piece: Block) -> Block:
    if combine is None:
        get_backend("cpu").write(block, (*key, ...), piece)  # which may be a view of the block
    else:
        get_backend("cpu").update(combine, block[*key, ...], piece)
    return block


def _patch(combine: str | None, block: Block, key: _Key, piece: Block) -> Block:
    out = empty(block.shape, block.dtype)
    out[...] = block
    return _patch_in_place(combine, out, key, piece)


def _is_part(piece: TaskNode, block: TaskNode, key: _Key) -> bool:
    """As at the end of ``x[key] += y``, which assigns those elements to themselves."""
    return (task := piece.task) is not None and task[0].function is _slice and task[1] == (block, key)


def _chunks_for_write(grid: Grid, ranges: Sequence[range], value: Grid) -> Chunks:
    """A spread axis has no chunks of its own yet, so it follows the value's, unless those are coarse."""
    found: list[Ints | None] = list(grid.solid_chunks())
    for axis, (length, wanted, own) in enumerate(zip(grid.shape, ranges, value.chunks)):
        if grid.chunks[axis] is not None:
            continue
        if own is None:
            found[axis] = None if len(wanted) == length else found[axis]
        elif wanted.step == 1 and 2 * len(wanted) > length and len(own) >= len(found[axis] or ()):
            parts = _chunks.between([wanted[at] for at in _chunks.edges(own)[1:-1]], length)
            found[axis] = tuple(each for part in parts for each in _chunks.even(part, 2 * max(own)))
    return tuple(found)


def put_box(grid: Grid, ranges: Sequence[range], value: Grid, combine: str | None = None) -> Grid:
    """``grid`` with ``value`` in a box, or the binary kernel ``combine`` of both. Other blocks stay as they are."""
    if value.shape == grid.shape:
        chunks = tuple([old or new for old, new in zip(grid.chunks, value.chunks)])
        if combine is None:
            return regrid(value, chunks)
        grid = regrid(grid, chunks)
    elif None in grid.chunks:
        grid = regrid(grid, _chunks_for_write(grid, ranges, value))
    touched, reusing = list(map(_touched, grid.chunks, ranges)), {0: functools.partial(_patch_in_place, combine)}
    patch = BlockOp("setitem", functools.partial(_patch, combine), allocates=True, reusing=reusing)
    counts = [lengths and tuple([count for _, _, count in parts]) for lengths, parts in zip(grid.chunks, touched)]
    nodes = grid.nodes.copy()
    for parts, piece in zip(itertools.product(*touched), regrid(value, tuple(counts)).nodes.values()):
        block, key = tuple([part[0] for part in parts]), tuple([part[1] for part in parts])
        if combine is None and key.count(_ALL) == len(key):
            nodes[block] = piece
        elif combine is not None or not _is_part(piece, nodes[block], key):
            size, nodes[block] = nodes[block].nbytes, patch(nodes[block], key, piece)
            nodes[block].nbytes = size
    return Grid(grid.shape, grid.chunks, grid.dtype, nodes)


def transpose(grid: Grid, axes: Sequence[int]) -> Grid:
    if list(axes) == sorted(axes):
        return grid
    order, back, op = tuple(axes), inverse(axes), BlockOp("transpose", np.transpose)

    def make(index: Ints, _: Ints) -> TaskNode:
        node = grid.nodes[tuple([index[at] for at in back])]
        task = node.task
        if task is not None and task[0].function is np.transpose and task[1][1] == back:
            original: TaskNode = task[1][0]
            return original
        return op.now_or_later(node, order)

    return build(tuple([grid.chunks[at] for at in order]), grid.dtype, make, tuple([grid.shape[at] for at in order]))


def inverse(axes: Sequence[int]) -> Ints:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def flip(grid: Grid, axes: Ints) -> Grid:
    if not axes:
        return grid
    op = BlockOp("flip", np.flip)
    chunks = tuple([lengths[::-1] if lengths and at in axes else lengths for at, lengths in enumerate(grid.chunks)])
    last = [len(lengths or (1,)) - 1 for lengths in chunks]

    def make(index: Ints, _: Ints) -> TaskNode:
        source = tuple([last[axis] - at if axis in axes else at for axis, at in enumerate(index)])
        return op.now_or_later(grid.nodes[source], axes)

    return build(chunks, grid.dtype, make, grid.shape)


def _groups(old: Ints, new: Ints) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that hold the same elements. Axes of length 1 are left out."""
    left = [[axis for axis in reversed(range(len(shape))) if shape[axis] > 1] for shape in (old, new)]
    found = []
    while left[0]:
        group = [left[0].pop()], [left[1].pop()]
        while gap := math.prod([old[at] for at in group[0]]) - math.prod([new[at] for at in group[1]]):
            group[gap > 0].append(left[gap > 0].pop())
        found.append(group)
    return found


def _reshaped(block: Block, old: Ints, new: Ints) -> Block:
    return block.reshape(new)


def _reblock(grid: Grid, shape: Ints, chunks: Chunks) -> Grid:
    """Reshape each block, where the blocks of both grids come in the same order."""
    if shape == grid.shape:
        return grid
    op = BlockOp("reshape", _reshaped)
    blocks = zip(grid.nodes.values(), itertools.product(*[lengths or (1,) for lengths in grid.chunks]))

    def make(index: Ints, new: Ints) -> TaskNode:
        node, old = next(blocks)
        if (task := node.task) is not None and task[0].function is _reshaped:
            node, old, _ = task[1]
        return node if old == new else op.now_or_later(node, old, new)

    return build(chunks, grid.dtype, make, shape)


def _flat(chunks: Sequence[Any]) -> Ints | None:
    return chunks[0] and tuple(map(math.prod, itertools.product(*chunks)))


def reshape(grid: Grid, shape: Ints) -> Grid:
    """Each run of axes is merged into one, and that is split."""
    if shape == grid.shape:
        return grid
    if 0 in shape:
        return constant(0, shape, grid.dtype)
    groups = _groups(grid.shape, shape)
    before: list[Ints | None] = list(grid.chunks)
    after: list[Ints | None] = [(1,)] * len(shape)
    for old, new in groups:
        merged: Sequence[Ints | None] = [grid.chunks[at] for at in old]
        split: Sequence[Ints | None] = [merged[0]] * len(new)
        if any(merged) and len(old) + len(new) > 2:
            own = [grid.solid_chunks()[at] for at in old]
            others = [each for at, each in enumerate(before) if at not in old]
            size = max(_chunks.block_size(own), _chunks.room(grid.dtype.itemsize, others))
            merged = _chunks.in_c_order(tuple([grid.shape[at] for at in old]), tuple(own), size)
            first, *rest = lengths = tuple([shape[at] for at in new])
            inner = math.prod(rest)
            rows = _chunks.between([edge // inner for edge in _chunks.edges(_flat(merged) or ())], first)
            split = _chunks.in_c_order(lengths, (rows, *[(length,) for length in rest]), size)
        for chunks, axes, found in ((before, old, merged), (after, new, split)):
            for axis, each in zip(axes, found):
                chunks[axis] = each
    grid = regrid(grid, tuple(before))
    arrived = tuple([_flat([before[at] for at in old]) for old, _ in groups])
    needed = tuple([_flat([after[at] for at in new]) for _, new in groups])
    if arrived != needed:
        flat = tuple([math.prod([shape[at] for at in new]) for _, new in groups])
        grid = regrid(_reblock(grid, flat, arrived), needed)
    return _reblock(grid, shape, tuple(after))
