"""Elementwise functions in which NumPy overflows or cancels on the way to a result that fits."""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Array

# A difference of the operands may overflow, but the result never does.
logaddexp = np.errstate(over="ignore")(lambda x1, x2, out=None: np.logaddexp(x1, x2, out=out))
logaddexp2 = np.errstate(over="ignore")(lambda x1, x2, out=None: np.logaddexp2(x1, x2, out=out))


def _scaled(x: Array, exponent: Array, out: Array = None) -> Array:
    """``x * 2 ** exponent`` by parts, since a complex product would turn an infinity into NaN."""
    out = np.empty(np.broadcast(x, exponent).shape, x.dtype) if out is None else out
    out.real, out.imag = np.ldexp(x.real, exponent), np.ldexp(x.imag, exponent)
    return out


def _split(x: Array) -> tuple[Array, Array]:
    """``frexp`` of complex numbers, by their larger part."""
    exponent = np.frexp(np.maximum(abs(x.real), abs(x.imag)))[1]
    with np.errstate(under="ignore"):
        return _scaled(x, -exponent), exponent


def complex_divide(x1: Array, x2: Array, out: Array = None) -> Array:
    try:
        with np.errstate(over="raise"):
            return np.divide(x1, x2, out=out)
    except FloatingPointError:
        dtype = np.result_type(x1, x2)
    (top, up), (bottom, down) = _split(np.asarray(x1, dtype)), _split(np.asarray(x2, dtype))
    return _scaled(np.divide(top, bottom), up - down, out)


def complex_reciprocal(x: Array, out: Array = None) -> Array:
    try:
        with np.errstate(over="raise"):
            return np.reciprocal(x, out=out)
    except FloatingPointError:
        fraction, exponent = _split(x)
    return _scaled(np.reciprocal(fraction), -exponent, out)


def complex_sign(x: Array, out: Array = None) -> Array:
    """The modulus may overflow, or have too few digits. The standard wants NaN in both parts if it is in one."""
    with np.errstate(over="ignore"):
        size = abs(x)
    odd = ~((size >= np.finfo(x.dtype).tiny) & (size < np.inf)) & (x != 0)
    if not odd.any():
        return np.sign(x, out=out)
    out = np.asarray(np.sign(np.where(odd, _split(x)[0], x), out=out))
    out[np.isnan(x)] = complex(np.nan, np.nan)
    return out


def complex_log1p(x: Array, out: Array = None) -> Array:
    """NumPy's rounds ``1 + x``, which loses a small real part, and its modulus may overflow."""
    near = (abs(x.real) < 0.5) & (abs(x.imag) < 0.5)
    shifted = x.copy()
    shifted.real += 1  # a complex sum would lose the sign of a zero imaginary part
    out, a, b = np.asarray(np.log(shifted, out=out)), x.real[near], x.imag[near]
    out.real[near] = np.log1p(a * (2 + a) + b * b) / 2
    return out
