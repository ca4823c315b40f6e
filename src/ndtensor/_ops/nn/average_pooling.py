"""Means over windows, for float32 or float64 input of shape (batch, channels, ...)."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.along_axis import constant_along
from ndtensor._ops.nn.pooling import sum_pool
from ndtensor._ops.nn.windows import Ints
from ndtensor.backend._scaled import headroom


class PoolGeometry(NamedTuple):
    window: Ints
    stride: Ints
    padding: tuple[tuple[int, int], ...]
    dilation: Ints


def _window_sizes(sizes: Ints, results: Ints, windows: PoolGeometry, with_padding: bool) -> np.ndarray[Any, Any]:
    """How many elements each window holds. What ``ceil_mode`` added never counts."""
    counts = []
    for size, result, length, step, (before, _) in zip(sizes, results, *windows[:3]):
        starts, border = np.arange(result) * step - before, before if with_padding else 0
        counts.append(np.minimum(starts + length, size + border) - np.maximum(starts, -border))
    return functools.reduce(np.multiply.outer, counts)


def window_means(x: Tensor, windows: PoolGeometry, divisors: Callable[[Tensor], Tensor | int]) -> Tensor:
    """The window sums over ``divisors(sums)``, rescaled if the sums would overflow."""
    if x._kind.place.is_cpu:
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
            return (sums := sum_pool(x, *windows[:3])) / divisors(sums)
    scale = headroom(math.prod(windows.window))
    return (sums := sum_pool(x * scale, *windows[:3])) / (divisors(sums) * scale)


def avg_pool(
    x: Tensor, windows: PoolGeometry, ceil_mode: bool, count_include_pad: bool, divisor_override: int | None
) -> Tensor:
    """The mean of each window, or its sum over ``divisor_override``."""
    if divisor_override or not (ceil_mode or (not count_include_pad and any(map(any, windows.padding)))):
        return window_means(x, windows, lambda _: divisor_override or math.prod(windows.window))
    return window_means(
        x, windows, lambda y: constant_along(_window_sizes(x.shape[2:], y.shape[2:], windows, count_include_pad), 2, y)
    )
