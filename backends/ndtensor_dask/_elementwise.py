"""Elementwise kernels, block by block."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor_dask import (
    _compute,
    _reductions,
)
from ndtensor_dask._blockwise import elementwise
from ndtensor_dask._grid import Grid
from ndtensor_dask._layout import regrid
from ndtensor_dask._nodes import BlockOp, DType, cpu


def run(name: str, dtype: DType, *operands: Any) -> Grid:
    function = cpu(name, dtype)
    trial = function(*[np.ones(0, x.dtype) if type(x) is Grid else x for x in operands])  # refuses a bad scalar now
    if name == "pow" and dtype.kind == "i":  # the one elementwise op that fails on values, which `**=` must not keep
        exponent = operands[1]
        if type(exponent) is Grid and 0 not in exponent.shape:
            exponent = _compute.to_host([_reductions.BY_NAME["min"](exponent, tuple(range(exponent.ndim)), False)])[0]
        function(np.ones(1, dtype), np.ones(1, dtype) if type(exponent) is Grid else exponent)
    return elementwise(BlockOp(name, function), trial.dtype, *operands)


def _in_chunks_of(target: Grid, x: Any) -> Any:
    if type(x) is not Grid or x.shape != target.shape:
        return x
    pairs = zip(target.chunks, x.chunks)
    return regrid(x, tuple([new if new and old and len(new) + 1 >= len(old) else old for new, old in pairs]))


def updated(name: str, target: Grid, *operands: Any) -> Grid:
    """``run`` for a result that replaces its first operand, whose chunks therefore stay where they are."""
    return run(name, target.dtype, *[_in_chunks_of(target, x) for x in (target, *operands)])
