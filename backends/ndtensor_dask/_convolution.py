"""Convolution, chunk by chunk over the batch. Each sample's spatial axes are brought into one block."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ndtensor.backend import Slide
from ndtensor_dask._blockwise import axis_labels, blockwise, cast, combining, fold, new_axes
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import BlockOp, cpu, working


def convolution(x: Grid, weight: Grid, *bias: Grid, slides: Sequence[Slide], groups: int) -> Grid:
    op = BlockOp("convolution", cpu("convolution", x.dtype, slides=slides, groups=groups))
    sample, filters = axis_labels("x", x.ndim - 1), axis_labels("w", weight.ndim)
    new = new_axes(slide.length for slide in slides)
    operands = [(x, ["n", *sample]), (weight, filters), *[(each, filters[:1]) for each in bias]]
    return blockwise(op, x.dtype, ["n", filters[0], *new], *operands, whole=sample + filters, new=new)


def weight_gradient(x: Grid, g: Grid, slides: Sequence[Slide], groups: int) -> Grid:
    wide = working(x.dtype)
    op = BlockOp("convolution_weight", cpu("convolution_weight", wide, slides=slides, groups=groups))
    inputs, outputs = axis_labels("x", x.ndim - 1), axis_labels("g", g.ndim - 1)
    new = new_axes([g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides]])
    operands = (cast(x, wide), ["n", *inputs]), (cast(g, wide), ["n", *outputs])
    partial = blockwise(op, wide, [*new, "n"], *operands, whole=inputs + outputs, collapsed=["n"], new=new)
    return cast(fold(partial, (len(new),), combining(np.add)), x.dtype)
