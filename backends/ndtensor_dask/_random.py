"""Random draws, each block made on its own."""

from __future__ import annotations

from typing import Any

from ndtensor.backend import SEGMENT, Seed, draw_on_host
from ndtensor_dask import _chunks, _settings
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build
from ndtensor_dask._layout import regrid
from ndtensor_dask._nodes import BlockOp, DType, TaskNode, working


def draw(name: str, key: Seed, size: int, dtype: DType, *parameters: Any) -> Grid:
    """Each block knows its own streams, so it comes out the same whenever it is computed."""
    if name == "sample":
        _settings.check_gather(min(parameters[0], 50 * size) * dtype.itemsize)  # NumPy shuffles all but for a few
        lengths: Ints = (size,)
    else:
        lengths = _chunks.even(size, max(_chunks.room(working(dtype).itemsize) // SEGMENT, 1) * SEGMENT)
    starts, op = _chunks.edges(lengths), BlockOp(name, draw_on_host)
    given = [regrid(x, (lengths,)) if type(x) is Grid else x for x in parameters]

    def make(index: Ints, shape: Ints) -> TaskNode:
        return op(
            name, key, starts[index[0]], shape[0], dtype, *[x.nodes[index] if type(x) is Grid else x for x in given]
        )

    drawn = build((lengths,), dtype, make)
    return regrid(drawn, _chunks.automatic((size,), dtype.itemsize)) if len(lengths) == 1 else drawn
