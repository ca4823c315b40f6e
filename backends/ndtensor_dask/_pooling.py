"""Pooling, chunk by chunk over the batch and the channels. Each plane is brought into one block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ndtensor.backend import Slide
from ndtensor.backend._kernels import KERNELS
from ndtensor_dask._blockwise import axis_labels, blockwise, new_axes
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import BlockOp, DType, cpu


def _by_plane(op: BlockOp, dtype: DType, lengths: Iterable[int], operands: Sequence[Grid]) -> Grid:
    planes, new = [axis_labels(str(at), x.ndim - 2) for at, x in enumerate(operands)], new_axes(lengths)
    labelled = [(x, ["n", "c", *plane]) for x, plane in zip(operands, planes)]
    whole = [label for plane in planes for label in plane]
    return blockwise(op, dtype, ["n", "c", *new], *labelled, whole=whole, new=new)


def pool(name: str, *operands: Grid, slides: Sequence[Slide]) -> Grid:
    dtype = KERNELS[name].dtype(operands[0].dtype)
    op = BlockOp(name, cpu(name, operands[0].dtype, slides=slides))
    return _by_plane(op, dtype, [slide.length for slide in slides], operands)


def unpool(values: Grid, indices: Grid, sizes: Sequence[int]) -> Grid:
    return _by_plane(
        BlockOp("unpool", cpu("unpool", values.dtype, sizes=sizes)), values.dtype, sizes, (values, indices)
    )
