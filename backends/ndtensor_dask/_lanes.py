"""Ops that need whole axes. Those axes alone are brought into one block."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from ndtensor_dask._blockwise import blockwise
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, build
from ndtensor_dask._nodes import DType, Op, cpu, run_kernel


def part(results: Grid, number: int, dtype: DType, core: Ints = ()) -> Grid:
    """One result of an op whose blocks are tuples. It has the further axes ``core``, each in one block."""
    op, ndim = Op("item", operator.getitem), results.ndim
    chunks = (*results.chunks, *[(length,) for length in core])
    return build(chunks, dtype, lambda index, _: op(results.nodes[index[:ndim]], number), results.shape + core)


def along(name: str, x: Grid, axis: int, **options: Any) -> Grid:
    """A kernel that keeps the shape, and works on each lane of one axis."""
    dtype, labels = run_kernel(name, x.dtype, np.ones(1, x.dtype), axis=0, **options).dtype, range(x.ndim)
    return blockwise(Op(name, cpu(name, x.dtype, axis=axis, **options)), dtype, labels, (x, labels), whole=[axis])


def _fourier(name: str, x: Grid, s: Ints, axes: Ints, norm: str) -> Grid:
    dtype = run_kernel(name, x.dtype, np.ones(2, x.dtype), s=(2,), axes=(0,), norm=norm).dtype
    lengths = (*s[:-1], s[-1] // 2 + 1) if name == "fft.rfftn" else s
    out = [("new", axis) if axis in axes else axis for axis in range(x.ndim)]
    op, new = Op(name, cpu(name, x.dtype, s=s, axes=axes, norm=norm)), zip([("new", axis) for axis in axes], lengths)
    return blockwise(op, dtype, out, (x, range(x.ndim)), whole=axes, new=dict(new))


KERNELS = {
    **{name: functools.partial(along, name) for name in ("argsort", "cumulative_prod", "sort")},
    **{f"fft.{name}": functools.partial(_fourier, f"fft.{name}") for name in ("fftn", "ifftn", "irfftn", "rfftn")},
}
