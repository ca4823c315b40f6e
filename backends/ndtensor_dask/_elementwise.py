"""Elementwise kernels, block by block."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndtensor.backend import get_backend
from ndtensor_dask import _compute, _reductions
from ndtensor_dask._blockwise import elementwise
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import Block, BlockOp, DType, cpu, run_kernel

ARITHMETIC = {"add": (0, 1), "divide": (0,), "multiply": (0, 1), "subtract": (0,)}
"""With the operands that the result may replace."""


def _in_place(name: str, dtype: DType, at: int, *operands: Any) -> Block:
    target, other = operands[at], operands[1 - at]
    if target.dtype != dtype or target.shape != np.broadcast_shapes(target.shape, np.shape(other)):
        return run_kernel(name, dtype, *operands)
    get_backend("cpu").update(name, target, other)
    return target


def run(name: str, dtype: DType, *operands: Any) -> Grid:
    function = cpu(name, dtype)
    trial = function(*[np.ones(0, x.dtype) if type(x) is Grid else x for x in operands])  # refuses a bad scalar now
    if name == "pow" and dtype.kind == "i":  # the one elementwise op that fails on values, which `**=` must not keep
        exponent = operands[1]
        if type(exponent) is Grid and 0 not in exponent.shape:
            exponent = _compute.to_host([_reductions.BY_NAME["min"](exponent, tuple(range(exponent.ndim)), False)])[0]
        function(np.ones(1, dtype), np.ones(1, dtype) if type(exponent) is Grid else exponent)
    places = ARITHMETIC.get(name, ()) if trial.dtype == dtype else ()
    reusing = {at: functools.partial(_in_place, name, dtype, at) for at in places}
    op = BlockOp(name, function, allocates=True, reusing=reusing)
    return elementwise(op, trial.dtype, *operands)
