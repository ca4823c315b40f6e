"""A formula as one task for each chunk."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndtensor.backend import Formula, Output, get_backend
from ndtensor_dask import _blockwise, _reductions
from ndtensor_dask._blockwise import blockwise, common_shape, trailing
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import Block, BlockOp


def _on_blocks(formula: Formula, *blocks: Any) -> Block:
    results = get_backend("cpu").fused(formula, *blocks)
    return results[0] if len(results) == 1 else results


def fused(formula: Formula, *inputs: Any) -> tuple[Grid, ...]:
    """Reductions are left to their own kernels, whose first step joins the task."""
    values = list(dict.fromkeys([(output.value, output.dtype) for output in formula.outputs]))
    stored = formula._replace(outputs=tuple([Output(*value) for value in values]))
    labelled = [(x, trailing(x.ndim) if type(x) is Grid else ()) for x in inputs]
    labels = trailing(len(common_shape(*[x.shape for x in inputs if type(x) is Grid])))
    widest = max([dtype for _, dtype in values], key=lambda dtype: np.dtype(dtype).itemsize)
    grid = blockwise(
        BlockOp("fused", functools.partial(_on_blocks, stored)), widest, labels, *labelled, broadcasts=True
    )
    parts = [grid] if len(values) == 1 else [_blockwise.part(grid, at, dtype) for at, (_, dtype) in enumerate(values)]
    found = [(parts[values.index(output[:2])], output) for output in formula.outputs]
    reductions: dict[str, Any] = _reductions.BY_NAME
    return tuple([reductions[o.reduction](x, o.axis, o.keepdims) if o.reduction else x for x, o in found])
