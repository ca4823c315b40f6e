"""Running a function on matching blocks of several grids, and combining blocks in a tree."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ndtensor.backend._kernels import KERNELS
from ndtensor_dask import _chunks, _settings
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build, positions
from ndtensor_dask._layout import regrid
from ndtensor_dask._nodes import Block, BlockOp, DType, TaskNode, cpu

Labels: TypeAlias = Sequence[Hashable]
_WIDEST = 16
_MOST_FRAGMENTS = 4


def trailing(ndim: int) -> range:
    """Labels that line axes up from the last, as broadcasting does."""
    return range(-ndim, 0)


def common_shape(*shapes: Ints) -> Ints:
    found = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for at in trailing(len(shape)):
            if found[at] == 1:
                found[at] = shape[at]
            elif shape[at] not in (1, found[at]):
                raise ValueError(f"operands could not be broadcast together with shapes {' '.join(map(str, shapes))}")
    return tuple(found)


def aligned(operands: Sequence[tuple[Grid, Labels]]) -> tuple[dict[Any, int], dict[Any, Ints | None]]:
    """The length of each label, and the finest chunks that an operand has for it, or those in which slices meet."""
    lengths: dict[Any, int] = {}
    chunks: dict[Any, Ints | None] = {}
    for grid, labels in operands:
        for label, length, own in zip(labels, grid.shape, grid.chunks):
            if lengths.get(label, 1) == 1 or (length != 1 and len(own or ()) > len(chunks[label] or ())):
                lengths[label], chunks[label] = length, own
    finest, own_labels = max(operands, key=lambda pair: len(pair[0].nodes))
    shared = {label: own for label, own in zip(own_labels, finest.chunks) if own and sum(own) == lengths[label]}
    if math.prod([len(chunks[label] or ()) for label in shared]) > _MOST_FRAGMENTS * len(finest.nodes):
        if all(set(labels) == set(shared) for x, labels in operands if len(x.nodes) > 1):  # such as rows and tiles
            chunks.update(shared)
    for grid, labels in operands:
        for label, centred in zip(labels, grid.centred or ()):
            if centred and abs(len(centred) - len(chunks[label] or ())) <= 1 and _differ(operands, label):
                chunks[label] = centred
    return lengths, chunks


def _differ(operands: Sequence[tuple[Grid, Labels]], label: Hashable) -> bool:
    return len({x.chunks[labels.index(label)] for x, labels in operands if label in labels} - {None, (1,)}) > 1


def blockwise(
    op: BlockOp,
    dtype: DType,
    out: Labels,
    *operands: tuple[Any, Labels],
    whole: Collection[Hashable] = (),
    collapsed: Collection[Hashable] = (),
    new: Mapping[Any, int] | None = None,
    broadcasts: bool = False,
) -> Grid:
    """``op`` on the blocks of operands whose axes are labelled; an operand that is not a grid is passed as it is.

    A ``whole`` label is brought into one block. In the result, each block has length 1 along a ``collapsed`` label,
    and ``new`` gives the lengths of labels that the operands lack. If ``op`` ``broadcasts``, spread axes stay so.
    """
    grids = [(x, labels) for x, labels in operands if type(x) is Grid]
    lengths, chunks = aligned(grids)
    whole, collapsed = list(whole), list(collapsed)
    for label, length in {**{label: lengths[label] for label in whole}, **(new or {})}.items():
        lengths[label], chunks[label] = length, (length,)
    if not broadcasts:
        for x, labels in sorted(grids, key=lambda pair: -pair[0].nbytes):
            if any(chunks[label] is None for label in labels):
                present = tuple([chunks[label] for label in labels])
                shape = tuple([lengths[label] for label in labels])
                chunks.update(zip(labels, _chunks.filled(shape, present, x.dtype.itemsize)))
    free = [label for label in out if label not in collapsed]
    size = _chunks.block_size([chunks[label] for label in free])
    if size > (largest := max([_chunks.block_size(x.chunks) for x, _ in grids])):  # as in an outer product
        fixed = [at for at, label in enumerate(free) if label in whole or label in (new or ())]
        limit = max(largest, _chunks.room(dtype.itemsize)) * (2 if fixed else 1)
        limit = min(limit, _settings.gather_limit() // dtype.itemsize) if fixed else limit
        chunks.update(zip(free, _chunks.bounded(tuple([chunks[label] for label in free]), limit, fixed)))
        _settings.check_gather(_chunks.block_size([chunks[label] for label in free]) * dtype.itemsize * bool(fixed))

    sources: list[tuple[Any, list[int] | None]] = []
    for x, labels in operands:
        if type(x) is not Grid:
            sources.append((x, None))
            continue
        own = [
            length != lengths[label] or (broadcasts and not each)
            for label, length, each in zip(labels, x.shape, x.chunks)
        ]
        x = regrid(x, tuple([each if keep else chunks[label] for label, each, keep in zip(labels, x.chunks, own)]))
        sources.append(
            (x.nodes, [-1 if keep or label in whole else out.index(label) for label, keep in zip(labels, own)])
        )

    def make(index: Ints, _: Ints) -> TaskNode:
        index = (*index, 0)
        return op(*[x if axes is None else x[tuple([index[at] for at in axes])] for x, axes in sources])

    shape = tuple([len(chunks[label] or ()) if label in collapsed else lengths[label] for label in out])
    found = tuple([(1,) * length if label in collapsed else chunks[label] for label, length in zip(out, shape)])
    return build(found, dtype, make, shape)


def elementwise(op: BlockOp, dtype: DType, *operands: Any) -> Grid:
    shape = common_shape(*[x.shape for x in operands if type(x) is Grid])
    labelled = [(x, trailing(x.ndim) if type(x) is Grid else ()) for x in operands]
    return blockwise(op, dtype, trailing(len(shape)), *labelled, broadcasts=True)


def cast(grid: Grid, dtype: DType) -> Grid:
    return (
        grid
        if grid.dtype == dtype
        else elementwise(BlockOp("astype", cpu("astype", grid.dtype, dtype=dtype)), dtype, grid)
    )


def tree(op: BlockOp, nodes: list[TaskNode]) -> TaskNode:
    """Combine nodes of one size in order, a few at a time."""
    size = nodes[0].nbytes
    width = min(max(_settings.chunk_size() // (size or 1), 2), _WIDEST) if len(nodes) > 2 else 2
    while len(nodes) > 1:
        groups = [nodes[at : at + width] for at in range(0, len(nodes), width)]
        nodes = [op(*group) if len(group) > 1 else group[0] for group in groups]
        for node in nodes:
            node.nbytes = size
    return nodes[0]


def fold(grid: Grid, axes: Ints, combine: BlockOp) -> Grid:
    """Combine the blocks along collapsed axes, which are dropped. The blocks must lack those axes already."""
    kept = [axis for axis in range(grid.ndim) if axis not in axes]
    chunks = tuple([grid.chunks[axis] for axis in kept])
    lanes: dict[Ints, list[TaskNode]] = {index: [] for index in positions(chunks)}
    for index, node in grid.nodes.items():
        lanes[tuple([index[axis] for axis in kept])].append(node)
    out = build(chunks, grid.dtype, lambda index, _: tree(combine, lanes[index]))
    return out.keep(for_good=True) if len(out.nodes) < len(grid.nodes) else out


def _accumulate(function: np.ufunc, first: Block, second: Block, *rest: Block) -> Block:
    total = np.asarray(function(first, second))
    for block in rest:
        function(total, block, out=total)
    return total


def combining(function: np.ufunc) -> BlockOp:
    """The op that combines any number of blocks by a binary ufunc."""
    return BlockOp(function.__name__, functools.partial(_accumulate, function), wide=True)


def part(results: Grid, number: int, dtype: DType, core: Ints = ()) -> Grid:
    """One result of an op whose blocks are tuples. It has the further axes ``core``, each in one block."""
    op, ndim = BlockOp("item", operator.getitem), results.ndim
    chunks = (*results.chunks, *[(length,) for length in core])
    return build(chunks, dtype, lambda index, _: op(results.nodes[index[:ndim]], number), results.shape + core)


def along(name: str, x: Grid, axis: int, **options: Any) -> Grid:
    """A kernel that keeps the shape, and works on each lane of one axis."""
    dtype, labels = KERNELS[name].dtype(x.dtype), range(x.ndim)
    return blockwise(BlockOp(name, cpu(name, x.dtype, axis=axis, **options)), dtype, labels, (x, labels), whole=[axis])


def axis_labels(name: str, count: int) -> list[Any]:
    return [(name, axis) for axis in range(count)]


def new_axes(lengths: Iterable[int]) -> dict[Any, int]:
    return {("new", axis): length for axis, length in enumerate(lengths)}
