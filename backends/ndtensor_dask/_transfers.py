"""To and from ``dask.array``."""

from __future__ import annotations

import functools
import math
import uuid
from typing import Any

import numpy as np

from ndtensor_dask import _plan
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build, constant
from ndtensor_dask._layout import solid
from ndtensor_dask._nodes import Block, BlockOp, DType, Foreign, TaskNode, known

_ORIGIN = "dask.array"


def _as_promised(shape: Ints, dtype: DType, block: Any) -> Block:
    if isinstance(block, np.ma.MaskedArray):
        raise TypeError("a chunk of the Dask array is masked, and would lose its mask; use dask.array.ma.filled")
    found = np.asarray(block, dtype)
    if found.shape != shape:
        raise ValueError(f"a chunk of the Dask array has shape {found.shape}, but its chunks promise {shape}")
    return found


def from_dask(array: Any) -> Grid:
    array = array.copy()  # item assignment changes a dask.array in place
    if type(array._meta) not in (np.ndarray, np.memmap) and not isinstance(array._meta, np.generic):
        raise TypeError(
            f"asarray: the chunks of this Dask array are of type {type(array._meta).__name__}; "
            "turn them into NumPy arrays with map_blocks"
        )
    if any(map(math.isnan, array.shape)):
        array.compute_chunk_sizes()
    dtype, shape = (
        array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype,
        tuple(map(int, array.shape)),
    )
    if 0 in shape:
        return constant(0, shape, dtype)
    graph = functools.cache(lambda: dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__())))
    used, op = (
        [[at for at, length in enumerate(lengths) if length] for lengths in array.chunks],
        BlockOp("read", _as_promised),
    )

    def make(index: Ints, lengths: Ints) -> TaskNode:
        source = known(Foreign(graph, (array.name, *[each[at] for each, at in zip(used, index)])))
        source.nbytes = math.prod(lengths) * dtype.itemsize
        return op(lengths, dtype, source)

    grid = build(tuple([tuple([int(n) for n in lengths if n]) for lengths in array.chunks]), dtype, make)
    if dtype == array.dtype:
        grid.notes[_ORIGIN] = array
    return grid


@_plan.retrying
def to_dask(grid: Grid) -> Any:
    import dask.array

    if _ORIGIN in grid.notes:
        return grid.notes[_ORIGIN].copy()
    grid, chunks = solid(grid)
    nodes, name = list(grid.nodes.values()), f"ndtensor-{uuid.uuid4().hex}"
    trace = _plan.Trace(nodes, {})
    trace.values = {node: trace.owned(value) for node, value in trace.values.items()}
    trace.check_loans()
    graph, keys, *_ = _plan.graph_of(trace, nodes)
    graph.update({(name, *index): (np.array, key) for index, key in zip(grid.nodes, keys)})
    return dask.array.Array(graph, name, chunks, meta=np.empty((0,) * grid.ndim, grid.dtype))
