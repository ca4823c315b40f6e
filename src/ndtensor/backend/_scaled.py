"""Sums of powers and products whose terms may overflow or underflow, although the result does not.

Each formula takes the namespace of its arrays, and has no branch on their values. So it serves as the slow path of a
CPU kernel, to join the results of chunks, and on tensors whose backend has no such kernel. The dtypes have 32 bits or
more, and reductions keep their axes.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ndtensor.backend._contract import Array

Axes = tuple[int, ...]


@functools.cache
def safe_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """The sizes whose squares are normal numbers."""
    info = np.finfo(dtype)
    return math.sqrt(info.smallest_normal), math.sqrt(info.max)


def _widest_exponent(x: Array) -> float:
    """The largest power of two that is a normal number both ways up."""
    return -float(np.finfo(x.dtype).minexp)


def binade(xp: Any, size: Array) -> Array:
    """A power of two near ``size``, to divide by without rounding. It is 1 for zero and NaN."""
    limit = _widest_exponent(size)
    return 2.0 ** xp.clip(xp.floor(xp.log2(xp.where(size > 0, size, 1.0))), -limit, limit)


def headroom(count: float) -> float:
    """A power of two by which to shrink ``count`` finite terms, so that their sum is finite."""
    return 0.5 ** (int(count).bit_length() + 1)


def squared(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def is_scaled(ord: float) -> bool:
    """Small powers stay in range by themselves, whereas a term would still count after its quotient underflowed."""
    return not -0.5 < ord < 1


def as_divisor(xp: Any, size: Array) -> Array:
    return xp.where(size > 0, xp.minimum(size, float(np.finfo(size.dtype).max)), 1.0)


def _peak(xp: Any, sizes: Array, axis: Axes, ord: float) -> Array:
    """The size whose power is the largest."""
    return as_divisor(xp, (xp.max if ord > 0 else xp.min)(sizes, axis=axis, keepdims=True))


@np.errstate(divide="ignore", over="ignore", under="ignore")
def power_sum(xp: Any, x: Array, axis: Axes, ord: float) -> tuple[Array, Array]:
    """``scale`` and ``total``, such that ``sum(abs(x) ** ord)`` is ``scale ** ord * total``."""
    sizes = xp.abs(x)
    if not is_scaled(ord):
        total = xp.sum(sizes**ord, axis=axis, keepdims=True)
        return xp.ones_like(total), total
    scale = _peak(xp, sizes, axis, ord)
    if ord == 2:
        scale = binade(xp, scale)
        return scale, xp.sum(squared(sizes / scale), axis=axis, keepdims=True)
    return scale, xp.sum((sizes / scale) ** ord, axis=axis, keepdims=True)


def norm_from(xp: Any, scale: Array, total: Array, ord: float) -> Array:
    if ord == 2:
        return scale * xp.sqrt(total)
    with np.errstate(divide="ignore"):
        return scale * total ** (1 / ord)


@np.errstate(over="ignore", under="ignore")
def central_sums(xp: Any, x: Array, centre: Array, axis: Axes) -> tuple[Array, Array, Array]:
    """``scale``, and in that unit the sums of the squares of ``x - centre`` and of the differences themselves."""
    scale = binade(xp, xp.maximum(xp.max(xp.abs(x), axis=axis, keepdims=True), xp.abs(centre)))
    gaps = x / scale - centre / scale
    return scale, xp.sum(squared(gaps), axis=axis, keepdims=True), xp.sum(gaps, axis=axis, keepdims=True)


def about_mean(xp: Any, total: Array, drift: Array, count: int) -> tuple[Array, Array]:
    """The corrected two-pass algorithm: the sum of squares about the exact mean, and how far off the centre was."""
    offset = drift / count
    excess = drift * offset if drift.dtype.kind != "c" else (drift * xp.conj(offset)).real
    return xp.maximum(total - excess, 0.0), offset


def spread_from(xp: Any, scale: Array, total: Array, freedom: Array | float, root: bool) -> Array:
    """The variance, or its ``root``."""
    return xp.sqrt(total / freedom) * scale if root else total / freedom * scale * scale


@np.errstate(over="ignore", under="ignore")
def joined(xp: Any, ord: float, scales: Array, totals: Array, *drifts: Array) -> tuple[Array, ...]:
    """One result of ``power_sum`` or ``central_sums`` from those of its parts, which are stacked on the first axis."""
    counts = xp.isfinite(totals) & (totals > 0)  # any other total is the same in every unit
    scale = _peak(xp, xp.where(counts, scales, 0.0 if ord > 0 else math.inf), (0,), ord)[0, ...]
    scale = xp.where(xp.any(counts, axis=0), scale, xp.max(scales, axis=0))
    ratios = xp.where(counts, scales / scale, 1.0)
    return scale, xp.sum(totals * ratios**ord, axis=0), *[xp.sum(each * ratios, axis=0) for each in drifts]


def times_power_of_two(xp: Any, x: Array, exponent: Array) -> Array:
    """``ldexp`` for whole floating-point exponents of any size. Three factors span the whole range of a dtype."""
    limit = _widest_exponent(exponent)
    for _ in range(3):
        step = xp.clip(exponent, -limit, limit)
        x, exponent = x * 2.0**step, exponent - step
    return x


def logarithms(xp: Any, x: Array) -> Array:
    """Roughly ``log2(abs(x))``, but 0 where that is not finite."""
    sizes = xp.abs(x * 0.5) if x.dtype.kind == "c" else xp.abs(x)
    return xp.log2(xp.where(xp.isfinite(sizes) & (sizes > 0), sizes, 1.0)) + (x.dtype.kind == "c")


def balanced(xp: Any, x: Array, logs: Array, axis: int) -> tuple[Array, Array, Array]:
    """Factors whose running product stays near 1, the exponents that were taken out, and their running sum."""
    exponents = xp.round(xp.cumsum(logs, axis=axis))
    own = xp.diff(exponents, axis=axis, prepend=xp.zeros_like(logs[*[slice(None)] * axis, :1]))
    return times_power_of_two(xp, x, -own), own, exponents


def scaled_cumprod(xp: Any, x: Array, axis: int) -> tuple[Array, Array]:
    """The running product as mantissas and exponents."""
    factors, _, exponents = balanced(xp, x, logarithms(xp, x), axis)
    return xp.cumprod(factors, axis=axis), exponents


def scaled_prod(xp: Any, x: Array, axis: Axes) -> tuple[Array, Array]:
    """The product of an array that is not empty as mantissas and exponents, which lack the reduced axes."""
    moved = xp.moveaxis(x, axis, tuple(range(x.ndim - len(axis), x.ndim)))
    lanes = moved.reshape((*moved.shape[: x.ndim - len(axis)], -1))
    mantissas, exponents = scaled_cumprod(xp, lanes, lanes.ndim - 1)
    last = *[slice(None)] * (lanes.ndim - 1), -1
    return mantissas[last], exponents[last]
