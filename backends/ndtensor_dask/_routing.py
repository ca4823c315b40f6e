"""Reading and writing at integer indices, which address the leading axes of a grid.

Each block of indices is sorted once by the block that it points into. Only the blocks that it may touch are read.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ndtensor.backend import get_backend
from ndtensor_dask import _chunks, _settings
from ndtensor_dask._blockwise import aligned, cast, combining, common_shape, trailing, tree
from ndtensor_dask._chunks import Ints, Solid
from ndtensor_dask._compute import compute
from ndtensor_dask._grid import Grid, build, constant, positions
from ndtensor_dask._layout import broadcast, regrid, solid
from ndtensor_dask._nodes import Block, BlockOp, TaskNode, cpu, working

_Route: TypeAlias = dict[Ints, tuple[Block | slice, tuple[Block, ...]]]
"""For each block pointed into: which of the flattened indices do so, and their positions in it."""

_Part: TypeAlias = tuple[tuple[Block, ...], Block]
_INDEX = np.dtype(np.int64)
_PARTS_AT_ONCE = 8


def _checked(length: int, index: Block) -> Block:
    if not index.size:
        return index.astype(_INDEX)
    low, high = int(index.min()), int(index.max())
    if low < -length or high >= length:
        raise IndexError(f"index {low if low < -length else high} is out of bounds for an axis of size {length}")
    index = index.astype(_INDEX, copy=False)
    return np.where(index < 0, index + length, index) if low < 0 else index


def _owners(bounds: Sequence[Ints], indices: Sequence[Block]) -> Block:
    """The flat number of the block that each index points into."""
    number = np.zeros(indices[0].size, _INDEX)
    for edges, index in zip(bounds, indices):
        if len(edges) > 2:
            number = number * (len(edges) - 1) + np.searchsorted(edges[1:-1], index.ravel(), side="right")
    return number


def _touched(bounds: Sequence[Ints], *indices: Block) -> Block:
    return np.flatnonzero(np.bincount(_owners(bounds, indices)))


def _route(bounds: Sequence[Ints], *indices: Block) -> _Route:
    owners, counts = _owners(bounds, indices), [len(edges) - 1 for edges in bounds]
    sizes = np.bincount(owners)
    numbers = np.flatnonzero(sizes)
    groups = np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes[numbers])[:-1]) if len(numbers) > 1 else None
    flat, route = [index.ravel() for index in indices], _Route()
    for at, number in enumerate(numbers):
        block, which = tuple(map(int, np.unravel_index(number, counts))), groups[at] if groups else slice(None)
        route[block] = which, tuple([index[which] - edges[n] for index, edges, n in zip(flat, bounds, block)])
    return route


def _whole_lanes(x: Grid, indices: Sequence[Grid]) -> Solid | None:
    """The chunks of an index that permutes whole lanes, as a sort's does. In those, no element changes its block."""
    full = [axis for axis, index in enumerate(indices) if index.shape == x.shape and len(indices) == x.ndim]
    if len(full) == 1 and indices[full[0]].chunks[full[0]] == (x.shape[full[0]],) and indices[full[0]].remake is None:
        return indices[full[0]].solid_chunks()
    return None


class _Routing:
    """Indices in common chunks, and the blocks of ``source`` that each of their blocks may touch."""

    def __init__(self, x: Grid, indices: Sequence[Grid], ordered: bool = False) -> None:
        try:
            self.shape = shape = common_shape(*[index.shape for index in indices])
        except ValueError:
            shapes = " ".join(str(index.shape) for index in indices)
            raise IndexError(f"indexing arrays could not be broadcast together with shapes {shapes}") from None
        self.source, chunks = solid(x)
        lanes = None if ordered else _whole_lanes(x, indices)
        if lanes is not None:
            self.source, chunks = regrid(x, lanes), lanes
        self.leading, self.rest = chunks[: len(indices)], chunks[len(indices) :]
        self.bounds = [_chunks.edges(lengths) for lengths in self.leading]
        self.indices = [self._in_range(index, length) for index, length in zip(indices, x.shape)]
        # An index as long as its axis usually runs along it, so the chunks of that axis are a candidate too.
        hints = [
            (Grid((length,), (lengths,), _INDEX, {}), [index.shape.index(length) - index.ndim])
            for index, length, lengths in zip(indices, x.shape, self.leading)
            if length in index.shape and length == math.prod(index.shape)
        ]
        found = aligned([*[(index, trailing(index.ndim)) for index in indices], *hints])[1]
        size = max(_chunks.block_size(self.leading), _chunks.room(max(x.dtype.itemsize, 8), self.rest))
        own = _chunks.bounded(_chunks.filled(shape, tuple(map(found.get, trailing(len(shape)))), 8), size)
        self.chunks = lanes or tuple([lengths or () for lengths in own])
        if ordered:
            self.chunks = _chunks.in_c_order(shape, self.chunks, size)
        self.blocks = [regrid(broadcast(index, shape), self.chunks).nodes for index in self.indices]

    @staticmethod
    def _in_range(index: Grid, length: int) -> Grid:
        check = BlockOp("index", _checked)
        return build(index.chunks, _INDEX, lambda at, _: check.now_or_later(length, index.nodes[at]), index.shape)

    def check_now(self) -> None:
        size = BlockOp("index", np.size)
        compute([size(node) for index in self.indices for node in index.nodes.values() if node.task is not None])

    def routes(self) -> dict[Ints, TaskNode]:
        op, found = BlockOp("route", _route), {}
        for at in positions(self.chunks):
            found[at] = op(self.bounds, *[blocks[at] for blocks in self.blocks])
            found[at].nbytes = self.blocks[0][at].nbytes * (len(self.blocks) + 1)
        return found

    def candidates(self) -> dict[Ints, list[Ints]]:
        """Lazy indices into a large tensor are computed now, which spares reading every block for each of theirs."""
        every, op = list(positions(self.leading)), BlockOp("route", _touched)
        cut = [axis for axis, lengths in enumerate(self.leading) if len(lengths) > 1]
        if not cut:
            return dict.fromkeys(positions(self.chunks), every)
        bounds = [self.bounds[axis] for axis in cut]
        probes = {at: op.now_or_later(bounds, *[self.blocks[axis][at] for axis in cut]) for at in self.blocks[0]}
        if self.source.nbytes <= _settings.chunk_size() and min(len(every), len(probes)) <= _PARTS_AT_ONCE:
            return {at: every if x.task else [every[n] for n in x.value] for at, x in probes.items()}
        return {at: [every[n] for n in numbers] for at, numbers in zip(probes, compute(list(probes.values())))}


def _take(block: Block, corner: Ints, *indices: Block) -> Block:
    key = tuple([index - start if start else index for index, start in zip(indices, corner)])
    return np.asarray(block[key]) if indices[0].ndim else block[*map(int, key), ...].copy()


def _pick(block: Block, route: _Route, at: Ints) -> Block | None:
    return block[route[at][1]] if at in route else None


def _merge(shape: Ints, route: _Route, blocks: Sequence[Ints], *picked: Block | None) -> Block:
    parts = [(route[at][0], part) for at, part in zip(blocks, picked) if part is not None]
    out = np.empty((sum([len(part) for _, part in parts]), *parts[0][1].shape[1:]), parts[0][1].dtype)
    for which, part in parts:
        out[which] = part
    return out.reshape(shape)


def gather(x: Grid, indices: Sequence[Grid]) -> Grid:
    """``x[*indices]``."""
    routing = _Routing(x, indices)
    shape, ndim = routing.shape + x.shape[len(indices) :], len(routing.shape)
    if 0 in shape or 0 in x.shape:
        if 0 not in routing.shape:
            routing.check_now()
        return constant(0, shape, x.dtype)
    candidates, routes, blocks = routing.candidates(), routing.routes(), routing.source.nodes
    take, pick, merge = BlockOp("take", _take), BlockOp("take", _pick), BlockOp("take", _merge, wide=True)

    def make(index: Ints, lengths: Ints) -> TaskNode:
        at, rest = index[:ndim], index[ndim:]
        if len(sources := candidates[at]) > 1:
            picked = [pick(blocks[source + rest], routes[at], source) for source in sources]
            for node in picked:
                node.nbytes = math.prod(lengths) * x.dtype.itemsize // len(sources)
            return merge(lengths, routes[at], sources, *picked)
        corner = tuple([edges[n] for edges, n in zip(routing.bounds, sources[0])])
        return take(blocks[sources[0] + rest], corner, *[each[at] for each in routing.blocks])

    return build(routing.chunks + routing.rest, x.dtype, make)


def _extract(ndim: int, values: Block, route: _Route, at: Ints) -> _Part | None:
    if at not in route:
        return None
    which, key = route[at]
    return key, values.reshape(-1, *values.shape[ndim:])[which]


def _apply(accumulate: bool, block: Block, *parts: _Part | None) -> Block:
    backend, out = get_backend("cpu"), block.copy()
    for key, values in filter(None, parts):
        (backend.scatter_add if accumulate else backend.write)(out, key, values)
    return out


def scatter(x: Grid, indices: Sequence[Grid], value: Grid, accumulate: bool) -> Grid:
    """``x`` after ``x[*indices] = value``, or ``+=``. ``value`` has the shape of the selection."""
    is_uniform = all(lengths in (None, (1,)) for lengths in value.chunks)  # then no write's turn matters
    routing = _Routing(x, indices, ordered=not (accumulate or is_uniform))
    if not accumulate and 0 not in routing.shape:
        routing.check_now()  # or a bad index would spoil the tensor
    if 0 in value.shape:
        return x
    sources: dict[Ints, list[Ints]] = {}
    for at, targets in routing.candidates().items():
        for target in targets:
            sources.setdefault(target, []).append(at)
    wide = working(x.dtype) if accumulate else x.dtype  # a sum is rounded once, after its last part
    values, routes = regrid(cast(value, wide), routing.chunks + routing.rest).nodes, routing.routes()
    extract = BlockOp("put", functools.partial(_extract, len(routing.shape)))
    apply, blank = BlockOp("put", functools.partial(_apply, accumulate), wide=True), BlockOp("put", np.zeros)
    widen, narrow = (
        BlockOp("put", cpu("astype", x.dtype, dtype=wide)),
        BlockOp("put", cpu("astype", wide, dtype=x.dtype)),
    )
    add, nodes = combining(np.add), routing.source.nodes.copy()
    for index, node in nodes.items():
        target, rest, size = index[: len(indices)], index[len(indices) :], node.nbytes
        parts = [extract(values[at + rest], routes[at], target) for at in sources.get(target, ())]
        if parts and wide != x.dtype:
            node = widen(node)
            node.nbytes = size
        if accumulate and len(sources) == 1 and len(parts) > _PARTS_AT_ONCE:  # partial sums can run side by side
            shape = tuple([lengths[n] for lengths, n in zip(routing.leading + routing.rest, index)])
            sums = [apply(blank(shape, wide), part) for part in parts]
            for each in sums:
                each.nbytes = size
            node = tree(add, [node, *sums])
        else:
            for start in range(0, len(parts), _PARTS_AT_ONCE):
                node = apply(node, *parts[start : start + _PARTS_AT_ONCE])
                node.nbytes = size
        if parts and wide != x.dtype:
            node = narrow(node)
            node.nbytes = size
        nodes[index] = node
    return Grid(x.shape, routing.source.chunks, x.dtype, nodes)
