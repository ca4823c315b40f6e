"""Elementwise functions for which NumPy departs from the standard at infinities, NaNs or signed zeros.

Each runs NumPy's own loop on ordinary input, and repairs only when it finds such a value.
"""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Array


def floor_divide(x1: Array, x2: Array, out: Array = None) -> Array:
    """NumPy follows Python at infinities (``inf // 2`` is NaN); the standard follows IEEE division."""
    infinite = np.isinf(x1) | np.isinf(x2)
    if not infinite.any():
        return np.floor_divide(x1, x2, out=out)
    if out is None:
        out = np.empty(infinite.shape, np.result_type(x1, x2))
    np.floor_divide(x1, x2, out=out, where=~infinite)
    return np.divide(x1, x2, out=out, where=infinite)


def power(x1: Array, x2: Array, out: Array = None) -> Array:
    """NumPy takes a square root for a lone exponent of 0.5, which differs at -0 and -inf."""
    lone = x2 if isinstance(x2, float | int) else x2.flat[0] if x2.size and not any(x2.strides) else None
    if lone is None and x2.size == 1:
        lone = x2.item()
    if lone == 0.5 and np.signbit(x1).any():
        x1 = np.asarray(np.where((x1 == 0) | np.isinf(x1), np.abs(x1), x1), np.result_type(x1, x2))
    return np.power(x1, x2, out=out)


def complex_expm1(x: Array, out: Array = None) -> Array:
    odd = ~np.isfinite(x) | (x == 0)
    if not odd.any():
        return np.expm1(x, out=out)
    out = np.expm1(x, out=np.empty_like(x) if out is None else out, where=~odd)
    out[odd] = np.exp(x[odd]) - 1
    return out


def complex_tanh(x: Array, out: Array = None) -> Array:
    out = np.asarray(np.tanh(x, out=out))
    if not np.isfinite(x).all():
        out.imag[np.isinf(x.real) & np.isfinite(x.imag) & (x.imag > 0)] = 0.0
        out.imag[np.isinf(x.real) & np.isfinite(x.imag) & (x.imag < 0)] = -0.0
        axis = (x.real == 0) & ~np.isfinite(x.imag)
        out.real[axis] = x.real[axis]
    return out
