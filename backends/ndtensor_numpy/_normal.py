"""The distribution function of the standard normal, which GELU needs quickly and far into its left tail."""

from __future__ import annotations

import functools
import math

import numpy as np

from ndtensor.backend import Array
from ndtensor_numpy import _shortcuts, _special, _tiles

_PER_UNIT = 2048
_LOWEST, _HIGHEST = -15, 6  # beyond these, it is 0 or 1 in float32
_ROUNDER = np.float32(1.5 * 2**23 / _PER_UNIT)
_erfc = functools.cache(functools.partial(_special.kernel, "special.erfc"))


@functools.cache
def _table() -> Array:
    """The value and the slope at evenly spaced points, side by side as one complex number."""
    points = np.arange(_LOWEST * _PER_UNIT, _HIGHEST * _PER_UNIT + 1) / _PER_UNIT
    values = np.array(list(map(math.erfc, (points * -math.sqrt(0.5)).tolist()))) / 2  # quicker than importing SciPy
    return (values + 1j * np.exp(points**2 / -2) / math.sqrt(2 * math.pi)).astype(np.complex64)


def _from_erfc(x: Array) -> Array:
    return np.asarray(_erfc(x.dtype)(np.asarray(x * -math.sqrt(0.5))) * 0.5)


@np.errstate(under="ignore")
def _from_table(x: Array, out: Array = None) -> Array:
    """The tangent at the nearest point. Its relative error is below what rounding ``x`` to float32 causes."""
    out = x.clip(np.float32(_LOWEST), np.float32(_HIGHEST), out=out)
    points = out + _ROUNDER  # its last bits now count the steps from zero
    entries = _table().take(points.view(np.int32) - (_ROUNDER.view(np.int32) + _LOWEST * _PER_UNIT), mode="clip")
    points -= _ROUNDER
    out -= points
    out *= entries.imag
    return np.add(out, entries.real, out=out)


def normal_cdf(x: Array) -> Array:
    if x.dtype != np.float32 or x.size < _shortcuts.WORTHWHILE:
        return _from_erfc(x)
    return _from_table(x) if x.size < _tiles.LARGE else _tiles.apply(_from_table, x.dtype, x)
