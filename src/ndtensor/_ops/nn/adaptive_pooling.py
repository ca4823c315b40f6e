"""Pooling of (batch, channels, ...) to a given output size, with windows that may differ in length and overlap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.along_axis import along, taken
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.nn.average_pooling import PoolGeometry, window_means
from ndtensor._ops.nn.pooling import max_pool, max_pool_indices
from ndtensor._ops.nn.windows import Ints
from ndtensor._ops.reductions import standard


def _even(x: Tensor, wanted: Ints) -> PoolGeometry | None:
    """The windows, if they all have one size."""
    if any(size % count for size, count in zip(x.shape[2:], wanted)):
        return None
    window = tuple(size // count for size, count in zip(x.shape[2:], wanted))
    return PoolGeometry(window, window, ((0, 0),) * len(window), (1,) * len(window))


def _spans(size: int, count: int) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """The indices in each window, where a short one repeats its last, and which of them are not repeats."""
    starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    places = starts[:, None] + np.arange((stops - starts).max())
    return np.minimum(places, stops[:, None] - 1), places < stops[:, None]


def adaptive_avg_pool(x: Tensor, wanted: Ints) -> Tensor:
    """The mean of each window, for float32 or float64 input."""
    if max(wanted) == 1:
        x = standard.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)
    elif windows := _even(x, wanted):
        x = window_means(x, windows, lambda _: math.prod(windows.window))
    else:
        for axis, count in enumerate(wanted, 2):
            places, counted = _spans(x.shape[axis], count)
            x = taken(x, places, axis)
            shares = along(counted / counted.sum(axis=1, keepdims=True), axis, x)
            x = (x.where(shares != 0, 0.0) * shares).sum(axis=axis + 1)
    return x.contiguous()


def adaptive_max_pool(x: Tensor, wanted: Ints, with_indices: bool) -> tuple[Tensor, Any]:
    """The maximum of each window, and if asked its index in the flattened spatial axes."""
    if max(wanted) > 1 and (windows := _even(x, wanted)):
        return max_pool(x, *windows), max_pool_indices(x, *windows) if with_indices else None
    places = np.zeros((1, 1), np.int64)  # for each window, the flat indices of its elements
    for size, count in zip(x.shape[2:], wanted):
        grid = places[:, None, :, None] * size + _spans(size, count)[0][None, :, None, :]
        places = grid.reshape(len(places) * count, -1)
    flat = widened(x).flatten(2)  # windows may share an element, whose gradient is then a sum
    best = taken(flat.detach(), places, 2).argmax(axis=3, keepdims=True)
    indices = take_along_axis(from_host(places[None, None], x._kind.place), best)[..., 0]
    shape = *x.shape[:2], *wanted
    return cast(take_along_axis(flat, indices), x.dtype).reshape(shape), indices.reshape(
        shape
    ) if with_indices else None
