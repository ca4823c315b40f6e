"""``prod`` and ``cumprod`` where a partial product overflows or underflows, as a long one usually does."""

from __future__ import annotations

import contextlib

import numpy as np
from numpy import asarray, ndarray

from ndtensor.backend import Array, Kernel, _scaled

in_range = np.errstate(over="raise", under="raise")
"""A partial product that leaves the range sets a flag, whether or not the result shows it."""

_GROUP, _FEW = 64, 1024


def _group_products(lanes: Array) -> Array:
    return np.multiply.reduceat(lanes, np.arange(0, lanes.shape[-1], _GROUP), -1, np.float64)


_checked_groups = in_range(_group_products)
_checked_prod: Kernel = in_range(np.multiply.reduce)
_checked_cumprod: Kernel = in_range(ndarray.cumprod)


def scaled_prod(x: Array, axis: tuple[int, ...]) -> tuple[Array, Array]:
    """``_scaled.scaled_prod``, which for real numbers takes out an exponent only once for each group."""
    if x.dtype.kind == "c":
        return _scaled.scaled_prod(np, x, axis)
    kept = [at for at in range(x.ndim) if at not in axis]
    lanes, total = x.transpose(*kept, *axis).reshape(*[x.shape[at] for at in kept], -1), np.int64(0)
    with contextlib.suppress(FloatingPointError):
        lanes = _checked_groups(lanes)
    while True:
        lanes, exponents = np.frexp(lanes)
        total = total + np.add.reduce(exponents, -1, np.int64)
        if lanes.shape[-1] == 1:
            return lanes[..., 0], total
        lanes = _group_products(lanes)


def rescaled_prod(x: Array, axis: tuple[int, ...]) -> Array:
    if x.dtype.char == "f" and x.size <= _FEW:
        try:
            wide = _checked_prod(x, axis, np.float64)
        except FloatingPointError:
            pass
        else:
            return asarray(wide, x.dtype)
    mantissas, exponents = scaled_prod(x, axis)
    if x.dtype.kind == "c":
        return asarray(_scaled.times_power_of_two(np, mantissas, exponents))
    return asarray(np.ldexp(mantissas, exponents), x.dtype)


def cumulative_prod(array: Array, axis: int) -> Array:
    if array.dtype.kind not in "fc":
        return array.cumprod(axis)
    out = np.empty(array.shape, array.dtype)
    try:
        return _checked_cumprod(array, axis, None, out)
    except FloatingPointError:  # it is raised once `out` is full
        pass
    if array.dtype.kind == "f" and -1 <= array.min() <= array.max() <= 1:  # such a product never comes back
        return out
    if array.shape[axis] < _FEW // 2 or not np.isfinite(out).all():
        return _rescaled_cumprod(array, axis)
    lead, end = (slice(None),) * axis, _vanishes_at(array, axis)
    out[*lead, :end] = _rescaled_cumprod(array[*lead, :end], axis)
    out[*lead, end:] *= 0  # it may be stuck at a subnormal number
    return out


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def _vanishes_at(array: Array, axis: int) -> int:
    """A place from which the running product of every lane rounds to zero."""
    limits, logs = np.finfo(array.dtype), np.cumsum(np.log2(np.abs(array)), axis, np.float64)
    peaks = logs.max(tuple([at for at in range(array.ndim) if at != axis]))
    return int(np.flatnonzero(~(peaks < limits.minexp - limits.nmant - 8)).max(initial=0)) + 1


def _rescaled_cumprod(array: Array, axis: int) -> Array:
    if array.dtype.char in "fF":
        return cumulative_prod(array.astype(np.promote_types(array.dtype, np.float64)), axis).astype(array.dtype)
    return _scaled.times_power_of_two(np, *_scaled.scaled_cumprod(np, array, axis))
