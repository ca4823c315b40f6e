"""To and from ``dask.array``."""

from __future__ import annotations

import functools
import math
import sys
import uuid
from typing import Any

import numpy as np

from ndtensor.backend import Window
from ndtensor_dask import _compute, _plan, _views
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build, constant
from ndtensor_dask._layout import solid
from ndtensor_dask._nodes import Block, BlockOp, Borrowed, DType, Foreign, TaskNode, known

_ORIGIN = "dask.array"


def _as_promised(shape: Ints, dtype: DType, block: Any) -> Block:
    if isinstance(block, np.ma.MaskedArray):
        raise TypeError("a chunk of the Dask array is masked, and would lose its mask; use dask.array.ma.filled")
    found = np.asarray(block)
    if not np.can_cast(found.dtype, dtype, "equiv"):
        raise TypeError(
            f"a chunk of the Dask array has dtype {found.dtype}, but the array promises {dtype}; "
            "declare the right dtype where it is made, as in map_blocks(..., dtype=...)"
        )
    if found.shape != shape:
        raise ValueError(f"a chunk of the Dask array has shape {found.shape}, but its chunks promise {shape}")
    return found.astype(dtype, copy=False)


def _futures(array: Any) -> dict[Any, Any]:
    """What has been persisted on a cluster. Dask's optimizer drops these keys."""
    layers = [layer for layer in array.__dask_graph__().layers.values() if layer.is_materialized()]
    future = getattr(sys.modules.get("distributed"), "Future", None)
    return {key: x for layer in layers for key, x in layer.items() if isinstance(x, future)} if future else {}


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
    futures = _futures(array)
    client = next((x.client for x in futures.values()), None)
    graph = functools.cache(
        lambda: {**array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()), **futures}
    )
    used, op = (
        [[at for at, length in enumerate(lengths) if length] for lengths in array.chunks],
        BlockOp("read", _as_promised),
    )

    def make(index: Ints, lengths: Ints) -> TaskNode:
        source = known(Foreign(graph, (array.name, *[each[at] for each, at in zip(used, index)]), client))
        source.nbytes = math.prod(lengths) * dtype.itemsize
        return op(lengths, dtype, source)

    grid = build(tuple([tuple([int(n) for n in lengths if n]) for lengths in array.chunks]), dtype, make)
    if dtype == array.dtype:
        grid.notes[_ORIGIN] = array
    return grid


class _Copy:
    """The task that reads a borrowed block. In a pickle it takes only that block along."""

    def __init__(self, part: Borrowed) -> None:
        self._part = part

    def __call__(self) -> Block:
        return _compute.compute([known(self._part)])[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (np.asarray, self())


def to_dask(grid: Grid) -> Any:
    return grid.notes[_ORIGIN].copy() if _ORIGIN in grid.notes else _new_array(grid)


def _new_array(grid: Grid) -> Any:
    import dask.array

    grid, chunks = solid(grid)
    nodes, name = list(grid.nodes.values()), f"ndtensor-{uuid.uuid4().hex}"
    trace = _plan.Trace(nodes, {})
    copies = {(f"borrowed-{name}", at): (_Copy(part),) for at, part in enumerate(trace.borrowed.values())}
    trace.values.update(zip(trace.borrowed, map(functools.partial(Foreign, copies.copy), copies)))
    graph, keys, *_ = _plan.graph_of(trace, nodes)
    graph.update({(name, *index): (np.array, key) for index, key in zip(grid.nodes, keys)})
    return dask.array.Array(graph, name, chunks, meta=np.empty((0,) * grid.ndim, grid.dtype))


def collection(window: Window) -> Any:
    """A ``dask.array`` that has the same keys for as long as the storage is not written to."""
    import dask.array

    base = window.buffer.value
    if type(base) is not Grid:  # other code may write to it, so the values themselves give the name
        return dask.array.from_array(_views.share(window).copy(), _views.chunks(window))
    key = "collection", window.dtype, window.shape, window.strides, window.offset
    return base.notes[key] if key in base.notes else base.notes.setdefault(key, _new_array(_views.read(window)))
