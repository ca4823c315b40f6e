"""Reductions and running totals on CuPy's arrays, with the standard's arguments."""

from __future__ import annotations

import functools
import math

import numpy as np

from ndtensor.backend import Kernel, _scaled
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native

_RUN = 1 << 12
"""One GPU thread may add a whole column by itself. Past this many terms, a float32 total would drift."""


def _reduce(name: str, x: Native, axis: tuple[int, ...], keepdims: bool) -> Native:
    if not axis:  # spares CuPy's accelerated reductions a case that they need not expect
        return x.astype(getattr(np, name)(np.ones(1, x.dtype)).dtype, order="C")
    return getattr(cupy, name)(x, axis=axis, keepdims=keepdims)


def _sum(x: Native, axis: tuple[int, ...], keepdims: bool) -> Native:
    terms = math.prod([x.shape[each] for each in axis])
    if x.dtype.char in "fF" and terms > _RUN and not (x.flags.c_contiguous and axis[0] == x.ndim - len(axis)):
        return cupy.sum(x, axis=axis, dtype=np.promote_types(x.dtype, np.float64), keepdims=keepdims).astype(x.dtype)
    return _reduce("sum", x, axis, keepdims)


def _prod(x: Native, axis: tuple[int, ...], keepdims: bool) -> Native:
    """No flag says whether a partial product left the range. So it has double precision, or its exponent apart."""
    if x.dtype.kind not in "fc" or not axis:
        return _reduce("prod", x, axis, keepdims)
    if x.dtype.char in "fF":
        return cupy.prod(x, axis=axis, dtype=np.promote_types(x.dtype, np.float64), keepdims=keepdims).astype(x.dtype)
    out = _scaled.times_power_of_two(cupy, *_scaled.scaled_prod(cupy, x, axis))
    return out.reshape([1 if at in axis else length for at, length in enumerate(x.shape)]) if keepdims else out


def _cumulative_prod(x: Native, axis: int) -> Native:
    if x.dtype.kind not in "fc":
        return cupy.cumprod(x, axis=axis)
    if x.dtype.char in "fF":
        return cupy.cumprod(x, axis=axis, dtype=np.promote_types(x.dtype, np.float64)).astype(x.dtype)
    return _scaled.times_power_of_two(cupy, *_scaled.scaled_cumprod(cupy, x, axis))


def _position(name: str, x: Native, axis: int | None, keepdims: bool) -> Native:
    """CuPy gives C's ``long long``, which NumPy may count as another scalar type than ``int64``."""
    return getattr(cupy, name)(x, axis=axis, keepdims=keepdims).view(np.int64)


def _cumulative_sum(x: Native, axis: int) -> Native:
    if x.dtype.char in "fF" and x.shape[axis] > _RUN:
        return cupy.cumsum(x, axis=axis, dtype=np.promote_types(x.dtype, np.float64)).astype(x.dtype)
    return cupy.cumsum(x, axis=axis)


BY_NAME: dict[str, Kernel] = {
    **{name: functools.partial(_reduce, name) for name in ("all", "any", "max", "min")},
    "prod": _prod,
    "sum": _sum,
    **{name: functools.partial(_position, name) for name in ("argmax", "argmin")},
    "cumulative_sum": _cumulative_sum,
    "cumulative_prod": _cumulative_prod,
}
