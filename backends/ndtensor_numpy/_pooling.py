"""Pooling, a few planes at a time on the pool, so that each tap finds its input in the cache."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Array, Slide
from ndtensor_numpy import _buffers, _threads

_TILE = 1 << 17


def _by_planes(function: Callable[..., object], sizes: Sequence[int], dtype: np.dtype[Any], *operands: Array) -> Array:
    """Fill an array with spatial ``sizes`` by ``function(out, *operands)``, with batch and channels as one axis."""
    out = _buffers.empty((*operands[0].shape[:2], *sizes), dtype)
    count = out.shape[0] * out.shape[1]
    flat = [x.reshape(count, *x.shape[2:]) for x in (out, *operands)]
    step = max(_TILE // max(*[math.prod(x.shape[1:]) for x in flat], 1), 1)
    _threads.run(lambda start: function(*[x[start : start + step] for x in flat]), range(0, count, step))
    return out


def _reduce_windows(ufunc: np.ufunc, identity: Any, x: Array, slides: Sequence[Slide]) -> Array:
    """One axis at a time, the slowest first: the strided passes along the fastest then have the least to read."""
    plans = []
    for axis, (slide, size) in enumerate(zip(slides, x.shape[2:]), 1):
        lead, everywhere = (slice(None),) * axis, slice(0, slide.length)
        taps = [(written != everywhere, (*lead, written), (*lead, read)) for _, written, read in slide.taps(size)]
        taps.sort(key=lambda tap: tap[0])
        plans.append((slide.length, len(taps) > 1 and not taps[1][0], taps))

    def fill(out: Array, part: Array) -> None:
        for axis, (length, paired, taps) in enumerate(plans, 1):
            shape = (*part.shape[:axis], length, *part.shape[axis + 1 :])
            total = out if axis == len(plans) else np.empty(shape, out.dtype)
            if paired:
                ufunc(part[taps[0][2]], part[taps[1][2]], out=total)
            else:
                total[...] = identity
            for _, written, read in taps[2 * paired :]:
                ufunc(total[written], part[read], out=total[written])
            part = total

    return _by_planes(fill, [slide.length for slide in slides], x.dtype, x)


def max_pool(x: Array, slides: Sequence[Slide]) -> Array:
    return _reduce_windows(np.maximum, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min, x, slides)


def sum_pool(x: Array, slides: Sequence[Slide]) -> Array:
    return _reduce_windows(np.add, 0, x, slides)


def max_pool_indices(x: Array, y: Array, slides: Sequence[Slide]) -> Array:
    """The first tap that equals the maximum is the one of highest rank, which needs no branch on the values."""
    steps = [math.prod(x.shape[axis + 1 :]) for axis in range(2, x.ndim)]
    taps = list(itertools.product(*[slide.taps(size) for slide, size in zip(slides, x.shape[2:])]))[::-1]
    shifts = np.array(
        [sum((k * s.dilation - s.before) * step for (k, _, _), s, step in zip(tap, slides, steps)) for tap in taps]
    )
    corners = functools.reduce(np.add.outer, [np.arange(s.length) * s.stride * step for s, step in zip(slides, steps)])
    keys = [[(slice(None), *[axis[at] for axis in tap]) for at in (1, 2)] for tap in taps]
    rank = np.min_scalar_type(len(taps)).type

    def fill(out: Array, part: Array, maxima: Array) -> None:
        best, flawed = np.zeros(out.shape, rank), np.isnan(maxima).any()
        for number, (written, read) in enumerate(keys[1:], 1):
            found = part[read] == maxima[written]
            if flawed:
                found |= np.isnan(part[read])
            np.maximum(best[written], found.view(np.uint8) * rank(number), out=best[written])
        np.add(shifts.take(best), corners, out=out)

    return _by_planes(fill, y.shape[2:], np.dtype(np.int64), x, y)


def unpool(values: Array, indices: Array, sizes: Sequence[int]) -> Array:
    """Zeros, plus each value at its index within its plane."""

    def fill(out: Array, part: Array, places: Array) -> None:
        starts = np.arange(len(out))[:, None] * math.prod(sizes)
        places = (places.reshape(len(out), -1) + starts).reshape(-1)
        out[...] = 0
        if out.dtype.kind == "b":
            out.reshape(-1)[places if part.all() else places[part.reshape(-1)]] = True
        else:
            np.add.at(out.reshape(-1), places, part.reshape(-1))

    return _by_planes(fill, sizes, values.dtype, values, indices)
