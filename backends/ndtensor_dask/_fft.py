"""Fourier transforms. The transformed axes alone are brought into one block."""

from __future__ import annotations

import functools

import numpy as np

from ndtensor_dask._blockwise import blockwise
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid
from ndtensor_dask._nodes import BlockOp, cpu, run_kernel


def _fourier(name: str, x: Grid, s: Ints, axes: Ints, norm: str) -> Grid:
    dtype = run_kernel(name, x.dtype, np.ones(2, x.dtype), s=(2,), axes=(0,), norm=norm).dtype
    lengths = (*s[:-1], s[-1] // 2 + 1) if name == "fft.rfftn" else s
    out = [("new", axis) if axis in axes else axis for axis in range(x.ndim)]
    op, new = (
        BlockOp(name, cpu(name, x.dtype, s=s, axes=axes, norm=norm)),
        zip([("new", axis) for axis in axes], lengths),
    )
    return blockwise(op, dtype, out, (x, range(x.ndim)), whole=axes, new=dict(new))


KERNELS = {f"fft.{name}": functools.partial(_fourier, f"fft.{name}") for name in ("fftn", "ifftn", "irfftn", "rfftn")}
