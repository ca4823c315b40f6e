"""The gradients of products. The CPU's kernels choose a formula for each block, so nothing is computed early."""

from __future__ import annotations

import numpy as np

from ndtensor_dask._blockwise import blockwise, elementwise, part
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import Block, BlockOp, cpu
from ndtensor_dask._reductions import finished, folded, join_prods


def _join_summaries(mantissas: Block, exponents: Block, *counts: Block) -> tuple[Block, ...]:
    return *join_prods(mantissas, exponents), *[each.sum(0) for each in counts]


def prod_vjp(g: Grid, x: Grid, y: Grid, axis: Ints, tiny: float) -> Grid:
    """One reduction and one elementwise pass. The core's formula would bring the axes into one block."""
    summary = folded(x, axis, BlockOp("prod_vjp", cpu("_prod_summary", x.dtype, axis=axis)), _join_summaries)
    dtypes = np.promote_types(x.dtype, np.float64), np.dtype(np.float64), *[np.dtype(np.int64)] * 3
    parts = [finished(part(summary, at, dtype), x, axis, True) for at, dtype in enumerate(dtypes)]
    return elementwise(BlockOp("prod_vjp", cpu("_prod_vjp_from_summary", x.dtype)), x.dtype, g, x, *parts)


def cumulative_prod_vjp(g: Grid, x: Grid, *others: Grid, axis: int, tiny: float) -> Grid:
    name, labels = "cumulative_prod_vjp", range(x.ndim)
    op = BlockOp(name, cpu(name, x.dtype, axis=axis, tiny=tiny))
    return blockwise(op, x.dtype, labels, *[(grid, labels) for grid in (g, x, *others)], whole=[axis])
