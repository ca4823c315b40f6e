"""Elementwise functions for which NumPy's own loop is several times slower than a few of its others."""

from __future__ import annotations

import functools
import math

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array
from ndtensor_numpy import _special_cases

WORTHWHILE = 1 << 11
_ERF_STEPS = 4 * 2048
_ERF_ROUNDER = np.float32(1.5 * 2**12)


def where(condition: Array, x1: Array, x2: Array, out: Array = None) -> Array:
    """Selects among the bits, because NumPy's branch on each element is mispredicted half the time."""
    if out is None or out.size < WORTHWHILE or out.itemsize > 8:
        result = np.where(condition, x1, x2)
        if out is None:
            return result
        out[...] = result
        return out
    bits = np.dtype(f"u{out.itemsize}")
    first, second, target = x1.view(bits), x2.view(bits), out.view(bits)
    if not (second.ndim or second):
        np.multiply(first, condition, out=target)
    elif not (first.ndim or first):
        np.multiply(second, ~condition, out=target)
    else:
        np.bitwise_xor(first, second, out=target)
        np.multiply(target, condition, out=target)
        np.bitwise_xor(target, second, out=target)
    return out


def power(x1: Array, x2: Array, out: Array = None) -> Array:
    """Squares and cubes are products."""
    exponent = x2 if not getattr(x2, "ndim", 0) and type(x1) is ndarray else None
    if exponent == 2:
        return np.square(x1, out=out)
    if exponent == 3 and x1.size >= WORTHWHILE:
        return np.multiply(out := np.square(x1, out=out), x1, out=out)
    return _special_cases.power(x1, x2, out)


def expit(x: Array, out: Array = None) -> Array:
    out = np.asarray(np.negative(x, out=out))
    with np.errstate(over="ignore"):
        np.exp(out, out=out)
    return np.divide(1, np.add(out, 1, out=out), out=out)


@functools.cache
def _erf_table() -> Array:
    """The value and the slope at each multiple of 2**-11 from -4 to 4, side by side as one complex number."""
    points = np.arange(-_ERF_STEPS, _ERF_STEPS + 1) / 2048
    table = np.empty(len(points), np.complex64)
    table.real, table.imag = list(map(math.erf, points.tolist())), np.exp(-(points**2)) * 2 / math.sqrt(math.pi)
    table.real[_ERF_STEPS] = -0.0  # adding it keeps the sign of a zero
    return table


def erf32(x: Array, out: Array = None) -> Array:
    """The tangent at the nearest point of a table, which is within 3 units in the last place of float32."""
    out = np.asarray(x.clip(np.float32(-4), np.float32(4), out=out))
    nearest = out + _ERF_ROUNDER  # its last bits are now the place in the table
    places = np.subtract(nearest.view(np.int32), _ERF_ROUNDER.view(np.int32) - _ERF_STEPS).astype(np.intp)
    found = _erf_table().take(places, mode="clip")
    nearest -= _ERF_ROUNDER
    with np.errstate(under="ignore"):
        out -= nearest
        out *= found.imag
    return np.add(out, found.real, out=out)


def _is_one_bound(x1: Array, x2: Array) -> bool:
    """``maximum`` and ``minimum`` use vector instructions only between two arrays; ``clip`` does for scalars."""
    return type(x1) is ndarray and x1.size >= 4 * WORTHWHILE and not getattr(x2, "ndim", 0)


def maximum(x1: Array, x2: Array, out: Array = None) -> Array:
    return x1.clip(x2, math.inf, out) if _is_one_bound(x1, x2) else np.maximum(x1, x2, out=out)


def minimum(x1: Array, x2: Array, out: Array = None) -> Array:
    return x1.clip(-math.inf, x2, out) if _is_one_bound(x1, x2) else np.minimum(x1, x2, out=out)


IN_PLACE = (maximum, minimum)
"""Like ufuncs, these read each element before they write it. They cannot fail."""
