"""Sorting many rows or long ones. NumPy's stable sorts are several times slower than its vector quicksort."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor.backend import Array, Kernel, Key
from ndtensor_numpy import _buffers, _threads, _tiles

_FEWEST, _SHORTEST = 1 << 11, 16
_TILE = 1 << 15


def _ordered_bits(x: Array) -> Array:
    """int32 in the order of ``x``, where the zeros are equal, and so are all NaNs."""
    if x.dtype.kind != "f":
        return x.view(np.int32) ^ np.int32(-(1 << 31)) if x.dtype.kind == "u" else x
    bits = x.view(np.int32)
    signs, magnitudes = bits >> 31, bits & 0x7FFFFFFF
    ordered = (magnitudes ^ signs) - signs
    ordered[magnitudes > 0x7F800000] = 0x7FFFFFFF
    return ordered


def _packed_argsort(x: Array, out: Array, descending: bool) -> None:
    """With its index in its low half, each key is distinct, so that any sort is stable."""
    keys = _ordered_bits(x)
    out[...] = ~keys if descending else keys
    out <<= 32
    out |= np.arange(x.shape[-1])
    out.sort()
    out &= 0xFFFFFFFF


def by_rows(name: str, plain: Kernel, dtype: np.dtype[Any]) -> Kernel:
    """``plain``, which is ``sort`` or ``argsort``, shared out over the other axes."""
    packs = name == "argsort" and dtype.itemsize == 4

    def kernel(x: Array, axis: int, descending: bool, stable: bool) -> Array:
        if x.size < _FEWEST or not _SHORTEST <= x.shape[axis] < 1 << 32:
            return plain(x, axis=axis, descending=descending, stable=stable)
        rows = np.atleast_2d(np.moveaxis(x, axis, -1))
        out = _buffers.empty(rows.shape, dtype if name == "sort" else np.dtype(np.int64))

        def fill(key: Key) -> None:
            if packs:
                _packed_argsort(rows[key], out[key], descending)
            else:
                out[key] = plain(rows[key], axis=-1, descending=descending, stable=stable)

        _threads.run(fill, _tiles.cut(rows.shape[:-1], rows.shape[-1], _TILE))
        return np.moveaxis(out, -1, axis) if x.ndim > 1 else out[0]

    return kernel
