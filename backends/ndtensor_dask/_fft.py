"""Fourier transforms. The transformed axes alone are brought into one block."""

from __future__ import annotations

import functools
from typing import Any

from ndtensor.backend._kernels import KERNELS, KernelClass
from ndtensor_dask._blockwise import blockwise
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import BlockOp, cpu


def _fourier(name: str, x: Grid, s: Ints, axes: Ints, norm: str) -> Grid:
    spec, op = KERNELS[name], BlockOp(name, cpu(name, x.dtype, s=s, axes=axes, norm=norm))
    shape = spec.shape(x, s=s, axes=axes, norm=norm)
    out = [("new", axis) if axis in axes else axis for axis in range(x.ndim)]
    new: dict[Any, int] = {("new", axis): shape[axis] for axis in axes}
    return blockwise(op, spec.dtype(x.dtype), out, (x, range(x.ndim)), whole=axes, new=new)


BY_NAME = {name: functools.partial(_fourier, name) for name, spec in KERNELS.items() if spec.kind is KernelClass.FFT}
