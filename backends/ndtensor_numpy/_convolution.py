"""Convolution as matrix products. Each thread lays out the windows of a tile as columns, and multiplies at once."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Key, Slide, one_blas_thread
from ndtensor_numpy import _buffers, _threads, _tiles

_COLUMNS = 1 << 18
"""The elements that a tile aims for."""

_FEWEST_POSITIONS = 256
"""BLAS repacks the weights for every product, which this many columns repay."""

_SHARED_WORK = 1 << 23
"""The multiplications from which a second thread pays."""

_LANES = 8


def _windows(x: Array, slides: Sequence[Slide], groups: int) -> Array:
    """A view of ``x``, padded, with shape (groups, channels, *taps, batch, *positions)."""
    target, source = zip(*[slide.inside(size) for slide, size in zip(slides, x.shape[2:])])
    extents = [slide.extent for slide in slides]
    x = x[:, :, *source]
    if list(x.shape[2:]) != extents:
        padded = _buffers.empty((*x.shape[:2], *extents), x.dtype)

        def fill(key: Key) -> None:
            padded[key] = 0
            padded[key][:, :, *target] = x[key]

        _threads.run(fill, _tiles.tiles(x.shape[:2], math.prod(extents)))
        x = padded
    (batch, channels), (per_sample, per_channel, *steps) = x.shape[:2], x.strides
    shape = (groups, channels // groups, *[s.window for s in slides], batch, *[s.length for s in slides])
    strides = [per_channel * shape[1], per_channel, *[s.dilation * step for s, step in zip(slides, steps)]]
    strides += [per_sample, *[s.stride * step for s, step in zip(slides, steps)]]
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def _cuts(length: int, pieces: int) -> list[slice]:
    pieces = max(min(pieces, length), 1)
    return [slice(length * at // pieces, length * (at + 1) // pieces) for at in range(pieces)]


class _Tiling:
    """Tiles of groups, samples and rows. They follow from the shapes alone, and so do the bits of the result."""

    def __init__(self, x: Array, slides: Sequence[Slide], groups: int, outputs: int) -> None:
        self.windows = _windows(x, slides, groups)
        self.taps = (slice(None),) * (len(slides) + 1)
        self.depth = x.shape[1] // groups * math.prod([slide.window for slide in slides])
        batch, plane = x.shape[0], math.prod([slide.length for slide in slides])
        positions = max(_COLUMNS // self.depth, _FEWEST_POSITIONS)
        work = batch * plane * self.depth * outputs
        if plane * 2 > positions or (batch == 1 and plane >= 2 * _FEWEST_POSITIONS and work >= _SHARED_WORK):
            pieces = -(-plane // positions)
            samples, rows = _cuts(batch, batch), _cuts(slides[0].length, pieces + (batch * pieces) % 2)
        else:
            pieces = -(-batch * plane // positions)
            samples, rows = _cuts(batch, pieces + pieces % 2 * (work >= _SHARED_WORK)), [slice(None)]
        each = batch * plane // (len(samples) * len(rows)) * self.depth
        self.groups, self.places = _cuts(groups, each * groups // _COLUMNS), list(itertools.product(samples, rows))
        count = len(self.groups) * len(self.places)
        self.outputs = _cuts(outputs // groups, 2 if count == 1 and work >= _SHARED_WORK else 1)

    def columns(self, groups: slice, samples: slice, rows: slice) -> Array:
        """The windows of a tile, with shape (groups, depth, positions)."""
        part = self.windows[groups, *self.taps, samples, rows]
        try:
            columns = part.reshape(len(part), self.depth, -1, copy=False)
            if columns.strides[2] == columns.itemsize and columns.strides[1] >= columns[0, 0].nbytes:
                return columns
        except ValueError:
            pass
        columns = _buffers.empty(part.shape, part.dtype)
        columns[...] = part
        return columns.reshape(len(part), self.depth, -1)


def _by_group(y: Array, groups: int) -> Array:
    """A view with shape (groups, channels, batch, *positions)."""
    return y.reshape(len(y), groups, -1, *y.shape[2:]).transpose(1, 2, 0, *range(3, y.ndim + 1))


def convolution(x: Array, weight: Array, bias: Array = None, *, slides: Sequence[Slide], groups: int) -> Array:
    out = _buffers.empty((len(x), len(weight), *[slide.length for slide in slides]), x.dtype)
    if not (out.size and weight.size):
        out[...] = 0 if bias is None else bias.reshape(-1, *[1] * len(slides))
        return out
    tiling, grouped = _Tiling(x, slides, groups, len(weight)), _by_group(out, groups)
    filters: ndarray = np.ascontiguousarray(weight).reshape(groups, -1, tiling.depth)
    bias = None if bias is None else bias.reshape(groups, -1, 1)

    def fill(tile: tuple[slice, slice, tuple[slice, slice]]) -> None:
        some, outputs, place = tile
        target = grouped[some, outputs, *place]
        direct = target.reshape(*target.shape[:2], -1) if target.shape[2] == 1 else None
        product = np.matmul(filters[some, outputs], tiling.columns(some, *place), out=direct)
        if bias is not None:
            product += bias[some, outputs]
        if direct is None:
            target[...] = product.reshape(target.shape)

    one_blas_thread.run(_threads.run, fill, list(itertools.product(tiling.groups, tiling.outputs, tiling.places)))
    return out


def weight_gradient(x: Array, g: Array, *, slides: Sequence[Slide], groups: int) -> Array:
    shape = (g.shape[1], x.shape[1] // groups, *[slide.window for slide in slides])
    if not (g.size and math.prod(shape)):
        return np.zeros(shape, x.dtype)
    tiling, grouped = _Tiling(x, slides, groups, g.shape[1]), _by_group(g, groups)
    lanes = _cuts(len(tiling.places), max(min(_LANES, 4 * _COLUMNS // math.prod(shape)), 2))
    totals = _buffers.empty((len(lanes), groups, g.shape[1] // groups, tiling.depth), x.dtype)

    def fill(tile: tuple[slice, slice, int]) -> None:
        some, outputs, lane = tile
        total = totals[lane, some, outputs]
        for number, place in enumerate(tiling.places[lanes[lane]]):
            rows = grouped[some, outputs, *place].reshape(*total.shape[:2], -1)
            rows = rows if rows.strides[2] == rows.itemsize and rows.strides[1] > 0 else np.ascontiguousarray(rows)
            product = np.matmul(rows, tiling.columns(some, *place).mT, out=None if number else total)
            if number:
                total += product

    one_blas_thread.run(_threads.run, fill, list(itertools.product(tiling.groups, tiling.outputs, range(len(lanes)))))
    return (totals[0] if len(lanes) == 1 else totals.sum(0, x.dtype)).reshape(shape)
