"""Convolution and pooling, chunk by chunk over the batch. Each sample's spatial axes are brought into one block."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Slide
from ndtensor_dask._blockwise import blockwise, cast, combining, fold
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import DType, Op, cpu, working


def _axes(name: str, count: int) -> list[Any]:
    return [(name, axis) for axis in range(count)]


def _new(lengths: Iterable[int]) -> dict[Any, int]:
    return {("new", axis): length for axis, length in enumerate(lengths)}


def convolution(x: Grid, weight: Grid, *bias: Grid, slides: Sequence[Slide], groups: int) -> Grid:
    op = Op("convolution", cpu("convolution", x.dtype, slides=slides, groups=groups))
    sample, filters, new = _axes("x", x.ndim - 1), _axes("w", weight.ndim), _new(s.length for s in slides)
    operands = [(x, ["n", *sample]), (weight, filters), *[(each, filters[:1]) for each in bias]]
    return blockwise(op, x.dtype, ["n", filters[0], *new], *operands, whole=sample + filters, new=new)


def weight_gradient(x: Grid, g: Grid, slides: Sequence[Slide], groups: int) -> Grid:
    wide = working(x.dtype)
    op = Op("convolution_weight", cpu("convolution_weight", wide, slides=slides, groups=groups))
    inputs, outputs = _axes("x", x.ndim - 1), _axes("g", g.ndim - 1)
    new = _new([g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides]])
    operands = (cast(x, wide), ["n", *inputs]), (cast(g, wide), ["n", *outputs])
    partial = blockwise(op, wide, [*new, "n"], *operands, whole=inputs + outputs, collapsed=["n"], new=new)
    return cast(fold(partial, (len(new),), combining(np.add)), x.dtype)


def _by_plane(op: Op, dtype: DType, lengths: Iterable[int], operands: Sequence[Grid]) -> Grid:
    planes, new = [_axes(str(at), x.ndim - 2) for at, x in enumerate(operands)], _new(lengths)
    labelled = [(x, ["n", "c", *plane]) for x, plane in zip(operands, planes)]
    whole = [label for plane in planes for label in plane]
    return blockwise(op, dtype, ["n", "c", *new], *labelled, whole=whole, new=new)


def pool(name: str, *operands: Grid, slides: Sequence[Slide]) -> Grid:
    dtype = np.dtype(np.int64) if name == "max_pool_indices" else operands[0].dtype
    op = Op(name, cpu(name, operands[0].dtype, slides=slides))
    return _by_plane(op, dtype, [slide.length for slide in slides], operands)


def unpool(values: Grid, indices: Grid, sizes: Sequence[int]) -> Grid:
    return _by_plane(Op("unpool", cpu("unpool", values.dtype, sizes=sizes)), values.dtype, sizes, (values, indices))
