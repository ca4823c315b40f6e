"""Creation functions, each block made on its own."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ndtensor.backend import Kernel
from ndtensor.backend._kernels import KERNELS
from ndtensor_dask._chunks import Ints
from ndtensor_dask._grid import Grid, constant, generated
from ndtensor_dask._nodes import Block, BlockOp, DType

_Key = tuple[slice, ...]


def _made(name: str, shape: Ints, dtype: DType, function: Kernel, *given: Any) -> Grid:
    return generated(shape, dtype, BlockOp(name, functools.partial(function, dtype, *given)))


def _whole_numbers(dtype: DType, numbers: range, key: _Key) -> Block:
    part = numbers[key[0]]
    # Arithmetic that wraps round is exact here, since every value fits.
    return (
        np.arange(len(part), dtype=np.uint64) * np.uint64(part.step % 2**64) + np.uint64(part.start % 2**64)
    ).astype(dtype)


def _steps(dtype: DType, start: float, step: float, key: _Key) -> Block:
    counts = np.arange(key[0].start, key[0].stop, dtype=dtype)
    return np.where(counts == 0, start, start + counts * ((start + step) - start))


def _arange(*bounds: Any, dtype: DType) -> Grid:
    start, stop, step = bounds if len(bounds) == 3 else (0, *bounds, 1)
    if dtype.kind in "biu":
        numbers = range(start, stop, step)
        np.arange(*(numbers[:3].start, numbers[:3].stop, step), dtype=dtype)  # raises as the CPU would
        return _made("arange", (len(numbers),), dtype, _whole_numbers, numbers)
    if not (stop - start) / step < 2**63:
        raise ValueError("the range has too many elements")
    shape = KERNELS["arange"].shape(*bounds, dtype=dtype)
    return _made("arange", shape, dtype, _steps, float(start), float(step))


def _points(dtype: DType, start: Any, stop: Any, num: int, endpoint: bool, key: _Key) -> Block:
    (part,), parts = key, num - endpoint
    if part.stop - part.start == num:
        return np.linspace(start, stop, num, endpoint=endpoint, dtype=dtype)
    wide = np.result_type(start, stop, float(num))
    span, counts = np.subtract(stop, start, dtype=wide), np.arange(part.start, part.stop, dtype=wide)
    values = (counts * (span / parts) if span / parts else counts / parts * span) + start
    if endpoint and part.stop == num:
        values[-1] = stop
    return np.asarray(np.floor(values) if dtype.kind in "iu" else values).astype(dtype)


def _diagonal(dtype: DType, k: int, key: _Key) -> Block:
    rows, columns = key
    return np.eye(rows.stop - rows.start, columns.stop - columns.start, k + rows.start - columns.start, dtype)


BY_NAME: dict[str, Kernel] = {
    "arange": _arange,
    "empty": lambda shape, dtype: constant(0, shape, dtype),
    "eye": lambda rows, columns, k, dtype: _made("eye", (rows, columns), dtype, _diagonal, k),
    "full": lambda shape, value, dtype: constant(value, shape, dtype),
    "linspace": lambda a, b, num, endpoint, dtype: _made("linspace", (num,), dtype, _points, a, b, num, endpoint),
    "ones": lambda shape, dtype: constant(1, shape, dtype),
    "zeros": lambda shape, dtype: constant(0, shape, dtype),
}
