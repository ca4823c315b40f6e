"""Maxima and means over windows, of a given size or of the size that gives a wanted output."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import checks
from ndtensor._core.convert import from_host
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.gather import take_along_axis
from ndtensor._ops.nn.pooling import max_pool, max_pool_indices, sum_pool
from ndtensor._ops.reductions import standard
from ndtensor.backend._scaled import headroom
from ndtensor.torch.nn.functional._arguments import Sizes, along, batched, for_axes, per_axis, real, taken, unbatched

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

Ints = tuple[int, ...]
OutputSize = int | Sequence[int | None] | None


class _Windows(NamedTuple):
    window: Ints
    stride: Ints
    padding: tuple[tuple[int, int], ...]
    dilation: Ints


def _windows(
    name: str, x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> _Windows:
    """With ``ceil_mode`` the padding at the end grows to take a last window, if that starts within the input."""
    axes = x._data.ndim - 2
    window = per_axis(name, "kernel_size", kernel_size, axes)
    steps = window if stride is None or stride in ((), []) else per_axis(name, "stride", stride, axes)
    gaps, pairs = per_axis(name, "dilation", dilation, axes), []
    if min(*window, *steps, *gaps) < 1:
        raise ValueError(f"{name}: kernel_size {window}, stride {steps} and dilation {gaps} must be at least 1")
    for size, length, step, gap, margin in zip(
        x.shape[2:], window, steps, gaps, per_axis(name, "padding", padding, axes)
    ):
        if not 0 <= margin <= length // 2:
            raise ValueError(f"{name}: padding must be from 0 to half of the kernel size {window}, got {padding}")
        room = size + 2 * margin - gap * (length - 1) - 1
        extra = -room % step if ceil_mode else 0
        pairs.append((margin, margin + (extra if room + extra < size + margin else 0)))
    return _Windows(window, steps, tuple(pairs), gaps)


def _maxima(x: Tensor, like: Tensor, windows: _Windows, return_indices: bool) -> Any:
    out = unbatched(max_pool(x, *windows), like)
    return (out, unbatched(max_pool_indices(x, *windows), like)) if return_indices else out


def _max_pool(
    name: str,
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and with ``return_indices`` where it lies in the flattened spatial axes."""
    x = batched(name, input, axes)
    return _maxima(x, input, _windows(name, x, kernel_size, stride, padding, dilation, ceil_mode), return_indices)


def _counts(sizes: Ints, results: Ints, windows: _Windows, with_padding: bool) -> np.ndarray[Any, Any]:
    """How many elements each window holds. What ``ceil_mode`` added never counts."""
    counts = []
    for size, result, length, step, (margin, _) in zip(sizes, results, *windows[:3]):
        starts, border = np.arange(result) * step - margin, margin if with_padding else 0
        counts.append(np.minimum(starts + length, size + border) - np.maximum(starts, -border))
    return functools.reduce(np.multiply.outer, counts)


def _window_means(x: Tensor, windows: _Windows, divisors: Callable[[Tensor], Tensor | int]) -> Tensor:
    """The sum of each window, over what ``divisors`` gives for those sums. It fits even if the sum does not."""
    if x._kind.place.is_cpu:
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise"):
            return (sums := sum_pool(x, *windows[:3])) / divisors(sums)
    shrink = headroom(math.prod(windows.window))
    return (sums := sum_pool(x * shrink, *windows[:3])) / (divisors(sums) * shrink)


def _avg_pool(
    name: str,
    axes: int,
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window, or its sum over ``divisor_override``."""
    x = widened(batched(name, real(name, input), axes))
    if divisor_override == 0:
        raise ValueError(f"{name}: divisor_override cannot be 0")
    windows = _windows(name, x, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override or not (ceil_mode or (not count_include_pad and any(map(any, windows.padding)))):
        out = _window_means(x, windows, lambda _: divisor_override or math.prod(windows.window))
    else:
        out = _window_means(
            x, windows, lambda y: along(_counts(x.shape[2:], y.shape[2:], windows, count_include_pad), 2, y)
        )
    return unbatched(cast(out, input.dtype), input)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window."""
    return _avg_pool("avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def _wanted(name: str, x: Tensor, output_size: OutputSize) -> Ints:
    sizes = x.shape[2:]
    given = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    if len(given) != len(sizes) or 0 in sizes:
        raise ValueError(f"{name}: cannot pool input of shape {x.shape} to size {output_size}")
    return tuple(
        size if each is None else checks.count(name, "output_size", each, 1) for size, each in zip(sizes, given)
    )


def _even(x: Tensor, wanted: Ints) -> _Windows | None:
    """The windows, if they all have one size."""
    if any(size % count for size, count in zip(x.shape[2:], wanted)):
        return None
    window = tuple(size // count for size, count in zip(x.shape[2:], wanted))
    return _Windows(window, window, ((0, 0),) * len(window), (1,) * len(window))


def _spans(size: int, count: int) -> tuple[np.ndarray[Any, Any], np.ndarray[Any, Any]]:
    """The indices in each window, where a short one repeats its last, and which of them are not repeats."""
    starts, stops = np.arange(count) * size // count, -(-np.arange(1, count + 1) * size // count)
    places = starts[:, None] + np.arange((stops - starts).max())
    return np.minimum(places, stops[:, None] - 1), places < stops[:, None]


def adaptive_avg_pool(name: str, axes: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of the windows that give ``output_size``. ``None`` keeps the size of an axis."""
    x = widened(batched(name, real(name, input), axes))
    wanted = _wanted(name, x, output_size)
    if max(wanted) == 1:
        x = standard.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)
    elif windows := _even(x, wanted):
        x = _window_means(x, windows, lambda _: math.prod(windows.window))
    else:
        for axis, count in enumerate(wanted, 2):
            places, counted = _spans(x.shape[axis], count)
            x = taken(x, places, axis)
            shares = along(counted / counted.sum(axis=1, keepdims=True), axis, x)
            x = (x.where(shares != 0, 0.0) * shares).sum(axis=axis + 1)
    return unbatched(cast(x.contiguous(), input.dtype), input)


def _adaptive_max_pool(
    name: str, axes: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maxima of the windows that give ``output_size``. ``None`` keeps the size of an axis."""
    x = batched(name, input, axes)
    wanted = _wanted(name, x, output_size)
    if max(wanted) > 1 and (windows := _even(x, wanted)):
        return _maxima(x, input, windows, return_indices)
    places = np.zeros((1, 1), np.int64)  # for each window, the flat indices of its elements
    for size, count in zip(x.shape[2:], wanted):
        grid = places[:, None, :, None] * size + _spans(size, count)[0][None, :, None, :]
        places = grid.reshape(len(places) * count, -1)
    flat = widened(x).flatten(2)  # windows may share an element, whose gradient is then a sum
    best = taken(flat.detach(), places, 2).argmax(axis=3, keepdims=True)
    indices = take_along_axis(from_host(places[None, None], x._kind.place), best)[..., 0]
    found = [
        unbatched(each.reshape(*x.shape[:2], *wanted), input)
        for each in (cast(take_along_axis(flat, indices), x.dtype), indices)
    ]
    return tuple(found) if return_indices else found[0]


max_pool1d = for_axes(_max_pool, 1)
max_pool2d = for_axes(_max_pool, 2)
max_pool3d = for_axes(_max_pool, 3)
avg_pool2d = for_axes(_avg_pool, 2)
avg_pool3d = for_axes(_avg_pool, 3)
adaptive_avg_pool1d = for_axes(adaptive_avg_pool, 1)
adaptive_avg_pool2d = for_axes(adaptive_avg_pool, 2)
adaptive_avg_pool3d = for_axes(adaptive_avg_pool, 3)
adaptive_max_pool1d = for_axes(_adaptive_max_pool, 1)
adaptive_max_pool2d = for_axes(_adaptive_max_pool, 2)
adaptive_max_pool3d = for_axes(_adaptive_max_pool, 3)
