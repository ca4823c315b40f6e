"""Elementwise functions for which NumPy's own loop is several times slower than a few of its others."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Kernel
from ndtensor_numpy import _special_cases

WORTHWHILE = 1 << 11
_ROW = 1 << 20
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


@functools.cache
def _zeros(dtype: np.dtype[Any]) -> Array:
    return np.zeros(_ROW, dtype)  # never written, so every page is the system's one page of zeros


def against_zero(ufunc: np.ufunc) -> Kernel:
    """``maximum`` and ``minimum`` use vector instructions only between two arrays."""

    def function(x1: Array, x2: Array, out: Array = None) -> Array:
        if type(x1) is ndarray and WORTHWHILE <= x1.size <= _ROW and not getattr(x2, "ndim", 0):
            if x2 == 0 and not np.signbit(x2) and x1.flags.c_contiguous:
                x2 = _zeros(x1.dtype)[: x1.size].reshape(x1.shape)
        return ufunc(x1, x2, out=out)

    return function
