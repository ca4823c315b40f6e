"""What softmax and cross-entropy share, a few rows at a time, so that each row is read from memory once."""

from __future__ import annotations

import math

import numpy as np

from ndtensor.backend import Array, Key
from ndtensor_numpy import _buffers, _reductions, _tiles

_LONGEST_ROW = 1 << 12
"""Up to this length, the vector sums of ``einsum`` are as accurate as pairwise ones."""


def exponentials(x: Array, axis: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """``exp(x - peaks)``, the maxima over the axes, and the sums of the first over them."""
    total, peak = _reductions.kernel("sum", x.dtype), _reductions.kernel("max", x.dtype)
    powers = _buffers.empty(x.shape, x.dtype)
    along_rows = axis == (x.ndim - 1,) and x.shape[-1] <= _LONGEST_ROW and x.size >= _LONGEST_ROW

    def of_part(part: Array, out: Array) -> tuple[Array, Array]:
        peaks = peak(part, axis, True)
        np.exp(np.subtract(part, peaks, out=out), out=out)
        return peaks, np.einsum("...i->...", out)[..., None] if along_rows else total(out, axis, True)

    if x.size < _tiles.LARGE // 2 or not axis or axis[0] == 0:
        return powers, *of_part(x, powers)
    peaks, totals = (np.empty(_reductions.reduced_shape(x.shape, axis, True), x.dtype) for _ in range(2))

    def fill(key: Key) -> None:
        peaks[key], totals[key] = of_part(x[key], powers[key])

    lanes = x.shape[: axis[0]]
    keys = _tiles.cut(lanes, x.size // math.prod(lanes), min(x.size // 2, _tiles.LARGE))
    _tiles.run(fill, keys, [np.broadcast_to(peaks, x.shape)])
    return powers, peaks, totals


def cross_entropy_terms(scores: Array, classes: Array) -> tuple[Array, Array, Array]:
    """The loss of each row, and its slopes as a matrix and a column to divide it by."""
    key = np.arange(len(scores)), classes
    picked = scores[key]
    powers, peaks, totals = exponentials(scores, (1,))
    powers[key] -= totals[:, 0]
    return np.log(totals[:, 0]) + (peaks[:, 0] - picked), powers, totals
