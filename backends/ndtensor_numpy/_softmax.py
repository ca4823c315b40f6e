"""What softmax and cross-entropy share, a few rows at a time, so that each row is read from memory once."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndtensor.backend import Array, Key
from ndtensor_numpy import _buffers, _reductions, _tiles

_LONGEST_ROW = 1 << 12
"""Up to this length, the vector sums of ``einsum`` are as accurate as pairwise ones."""

_DOMINANT = 15 / 16


def _is_whole(x: Array, axis: tuple[int, ...]) -> bool:
    return x.size < _tiles.LARGE // 2 or not axis or axis[0] == 0


def _by_lanes(fill: Callable[[Key], None], x: Array, axis: tuple[int, ...]) -> None:
    """Call ``fill`` on the pool, with keys that cover ``x`` and cut no lane."""
    lanes = x.shape[: axis[0]]
    keys = _tiles.cut(lanes, x.size // math.prod(lanes), min(x.size // 2, _tiles.LARGE))
    _tiles.run(fill, keys, [np.broadcast_to(0, x.shape)])


def _lane_sums(x: Array, axis: tuple[int, ...]) -> Array:
    if axis == (x.ndim - 1,) and x.shape[-1] <= _LONGEST_ROW <= x.size:
        return np.einsum("...i->...", x)[..., None]
    return _reductions.kernel("sum", x.dtype)(x, axis, True)


def _lane_dots(x1: Array, x2: Array, axis: tuple[int, ...]) -> Array:
    if axis == (x1.ndim - 1,) and x1.shape[-1] <= _LONGEST_ROW:
        return (np.vecdot(x1, x2) if x1.size < _LONGEST_ROW else np.einsum("...i,...i->...", x1, x2))[..., None]
    return _lane_sums(np.asarray(x1 * x2), axis)


@np.errstate(over="ignore")  # a difference that overflows has the power 0 all the same
def _exponentials(x: Array, axis: tuple[int, ...], left_out: Array = None) -> tuple[Array, Array, Array]:
    """``left_out`` names an element in each row of a matrix, whose power is set to 0."""
    peak, powers = _reductions.kernel("max", x.dtype), _buffers.empty(x.shape, x.dtype)

    def of_part(part: Array, out: Array, columns: Array) -> tuple[Array, Array]:
        peaks = peak(part, axis, True)
        np.exp(np.subtract(part, peaks, out=out), out=out)
        if columns is not None:
            out[np.arange(len(out)), columns] = 0
        return peaks, _lane_sums(out, axis)

    if _is_whole(x, axis):
        return powers, *of_part(x, powers, left_out)
    peaks, totals = (np.empty(_reductions.reduced_shape(x.shape, axis, True), x.dtype) for _ in range(2))

    def fill(key: Key) -> None:
        peaks[key], totals[key] = of_part(x[key], powers[key], None if left_out is None else left_out[key])

    _by_lanes(fill, x, axis)
    return powers, peaks, totals


def exponentials(x: Array, axis: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """``exp(x - peaks)``, the maxima over the axes, and the sums of the first over them."""
    return _exponentials(x, axis)


def cross_entropy_terms(scores: Array, classes: Array) -> tuple[Array, Array, Array]:
    """The loss of each row, and its slopes as a matrix and a column to divide it by.

    The wrong classes are summed apart, since beside a confident right one they would be lost.
    """
    key = np.arange(len(scores)), classes
    picked = scores[key]
    powers, peaks, others = _exponentials(scores, (1,), classes)
    gaps, rest = picked - peaks[:, 0], others[:, 0]
    powers[key] = -rest
    return np.log1p(rest + np.expm1(gaps)) - gaps, powers, others + np.exp(gaps)[:, None]


def softmax_vjp(g: Array, y: Array, axis: tuple[int, ...], is_log: bool) -> Array:
    """The gradient for the input of a softmax, or of its logarithm, whose result is ``y``."""
    found = _buffers.empty(y.shape, y.dtype)

    def of_softmax(key: Key) -> None:
        out, shares = found[key], y[key]
        np.subtract(g[key], _lane_dots(g[key], shares, axis), out=out)
        out -= _lane_dots(out, shares, axis)  # what rounding left, which is all there is beside a share near 1
        out *= shares

    def of_logarithm(key: Key) -> None:
        out, shares = found[key], np.asarray(np.exp(y[key]))
        np.subtract(g[key], np.multiply(shares, _lane_sums(g[key], axis), out=out), out=out)
        if not shares.item(shares.argmax()) < _DOMINANT:
            out -= np.multiply(shares, _lane_sums(out, axis), out=shares)

    fill = of_logarithm if is_log else of_softmax
    if _is_whole(y, axis):
        fill((...,))
    else:
        _by_lanes(fill, y, axis)
    return found
