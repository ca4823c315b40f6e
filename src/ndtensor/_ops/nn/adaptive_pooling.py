"""Pooling of (batch, channels, ...) to a given output size, with windows that may differ in length and overlap."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor._core.convert import from_host
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.along_axis import constant_along, take_host_indices
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.nn.average_pooling import PoolGeometry, window_means
from ndtensor._ops.nn.pooling import max_pool, max_pool_indices
from ndtensor._ops.nn.windows import Ints
from ndtensor._ops.reductions import standard


def _uniform_windows(x: Tensor, output_size: Ints) -> PoolGeometry | None:
    """The windows, if they all have one size."""
    if any(size % count for size, count in zip(x.shape[2:], output_size)):
        return None
    window = tuple(size // count for size, count in zip(x.shape[2:], output_size))
    return PoolGeometry(window, window, ((0, 0),) * len(window), (1,) * len(window))


def _window_indices(size: int, count: int) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """The indices in each window, where a short one repeats its last, and which of them are not repeats."""
    starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    members = starts[:, None] + np.arange((stops - starts).max())
    return np.minimum(members, stops[:, None] - 1), members < stops[:, None]


def adaptive_avg_pool(x: Tensor, output_size: Ints) -> Tensor:
    """The mean of each window, for float32 or float64 input."""
    if max(output_size) == 1:
        x = standard.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)
    elif windows := _uniform_windows(x, output_size):
        x = window_means(x, windows, lambda _: math.prod(windows.window))
    else:
        for axis, count in enumerate(output_size, 2):
            members, is_distinct = _window_indices(x.shape[axis], count)
            x = take_host_indices(x, members, axis)
            weights = constant_along(is_distinct / is_distinct.sum(axis=1, keepdims=True), axis, x)
            x = (x.where(weights != 0, 0.0) * weights).sum(axis=axis + 1)
    return x.contiguous()


def adaptive_max_pool(x: Tensor, output_size: Ints, with_indices: bool) -> tuple[Tensor, Any]:
    """The maximum of each window, and if asked its index in the flattened spatial axes."""
    if max(output_size) > 1 and (windows := _uniform_windows(x, output_size)):
        return max_pool(x, *windows), max_pool_indices(x, *windows) if with_indices else None
    members = np.zeros((1, 1), np.int64)  # for each window, the flat indices of its elements
    for size, count in zip(x.shape[2:], output_size):
        grid = members[:, None, :, None] * size + _window_indices(size, count)[0][None, :, None, :]
        members = grid.reshape(len(members) * count, -1)
    flat = widened(x).flatten(2)  # windows may share an element, whose gradient is then a sum
    best = take_host_indices(flat.detach(), members, 2).argmax(axis=3, keepdims=True)
    indices = take_along_axis(from_host(members[None, None], x._kind.place), best)[..., 0]
    shape = *x.shape[:2], *output_size
    out = cast(take_along_axis(flat, indices), x.dtype).reshape(shape)
    return out, indices.reshape(shape) if with_indices else None
