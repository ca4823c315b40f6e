"""An immutable chunked array: a table from each block to its node."""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ndtensor_dask import _chunks
from ndtensor_dask._chunks import Chunks, Ints, Solid
from ndtensor_dask._nodes import Block, BlockOp, Borrowed, DType, TaskNode, known
from ndtensor_dask._settings import SMALL


class Grid:
    __slots__ = ("__weakref__", "centred", "chunks", "dtype", "nodes", "notes", "remake", "shape")

    def __init__(self, shape: Ints, chunks: Chunks, dtype: DType, nodes: dict[Ints, TaskNode]) -> None:
        self.shape, self.chunks, self.dtype = shape, chunks, dtype
        self.nodes = nodes  # in C order
        self.centred: Chunks | None = None  # of a slice: see `_chunks.centred`
        self.remake: Callable[[Solid], Grid] | None = None  # the same values in any chunks, at no cost
        self.notes: dict[Any, Any] = {}  # what has been found out about the values

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def solid_chunks(self) -> Solid:
        return _chunks.filled(self.shape, self.chunks, self.dtype.itemsize)

    def keep(self, *, for_good: bool = False, limit: int = 0) -> Grid:
        """If it is small, have its blocks keep their values: while this grid lives, or while they do."""
        if math.prod([sum(lengths) for lengths in self.chunks if lengths]) * self.dtype.itemsize <= max(SMALL, limit):
            holder = _always if for_good else weakref.ref(self)
            for node in self.nodes.values():
                if node.holder is not _always:
                    node.holder = holder
        return self


def _always() -> bool:
    return True


def positions(chunks: Chunks) -> itertools.product[Ints]:
    """The index of each block, in C order."""
    return itertools.product(*[range(len(lengths)) if lengths else (0,) for lengths in chunks])


def build(chunks: Chunks, dtype: DType, make: Callable[[Ints, Ints], TaskNode], shape: Ints | None = None) -> Grid:
    """The grid of ``make(index, block shape)``. ``shape`` is needed if an axis is spread."""
    nodes, itemsize = {}, dtype.itemsize
    for index, lengths in zip(positions(chunks), itertools.product(*[each or (1,) for each in chunks])):
        node = nodes[index] = make(index, lengths)
        node.nbytes = node.nbytes or math.prod(lengths) * itemsize
    return Grid(tuple([sum(each or ()) for each in chunks]) if shape is None else shape, chunks, dtype, nodes)


def mapped(grid: Grid, op: BlockOp, dtype: DType | None = None) -> Grid:
    """A function of each block that keeps its shape."""
    return build(grid.chunks, dtype or grid.dtype, lambda index, _: op(grid.nodes[index]), grid.shape)


def generated(shape: Ints, dtype: DType, make: Callable[[tuple[slice, ...]], TaskNode]) -> Grid:
    """A grid of which any part can be made directly."""

    def cut(chunks: Solid) -> Grid:
        parts = [_chunks.slices(lengths) for lengths in chunks]
        return build(chunks, dtype, lambda index, _: make(tuple([each[at] for each, at in zip(parts, index)])))

    grid = cut(_chunks.automatic(shape, dtype.itemsize))
    grid.remake = cut
    return grid


def from_host(host: Block) -> Grid:
    host = host.view()
    host.flags.writeable = False
    return generated(host.shape, host.dtype, lambda key: known(host[*key, ...]))


def borrowed(read: Callable[[], Block]) -> Grid:
    return generated(read().shape, read().dtype, lambda key: known(Borrowed(read, (*key, ...))))


def constant(value: Any, shape: Ints, dtype: DType) -> Grid:
    """One value everywhere, stored once."""
    chunks = tuple([None if length > 1 else (length,) for length in shape])
    element = np.asarray(value, dtype)
    return build(chunks, dtype, lambda _, lengths: known(np.full(lengths, element)), shape)
