"""Maxima and means over windows, of a given size or of the size that gives a wanted output."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.nn import adaptive_pooling, average_pooling
from ndtensor._ops.nn.average_pooling import PoolGeometry
from ndtensor._ops.nn.pooling import max_pool, max_pool_indices
from ndtensor._ops.nn.windows import Ints
from ndtensor.torch.nn.functional._arguments import Sizes, batched, for_axes, per_axis, real, unbatched

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d", "adaptive_max_pool2d",
    "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d", "max_pool1d", "max_pool2d", "max_pool3d",
]  # fmt: skip

OutputSize = int | Sequence[int | None] | None


def _geometry(
    name: str, x: Tensor, kernel_size: Sizes, stride: Sizes | None, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> PoolGeometry:
    """With ``ceil_mode`` the padding at the end grows to take a last window, if that starts within the input."""
    axes = x.ndim - 2
    window = per_axis(name, "kernel_size", kernel_size, axes)
    steps = window if stride is None or stride in ((), []) else per_axis(name, "stride", stride, axes)
    dilations, pairs = per_axis(name, "dilation", dilation, axes), []
    if min(*window, *steps, *dilations) < 1:
        raise ValueError(f"{name}: kernel_size {window}, stride {steps} and dilation {dilations} must be at least 1")
    for size, length, step, spacing, margin in zip(
        x.shape[2:], window, steps, dilations, per_axis(name, "padding", padding, axes)
    ):
        if not 0 <= margin <= length // 2:
            raise ValueError(f"{name}: padding must be from 0 to half of the kernel size {window}, got {padding}")
        room = size + 2 * margin - spacing * (length - 1) - 1
        extra = -room % step if ceil_mode else 0
        pairs.append((margin, margin + (extra if room + extra < size + margin else 0)))
    return PoolGeometry(window, steps, tuple(pairs), dilations)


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
    windows = _geometry(name, x, kernel_size, stride, padding, dilation, ceil_mode)
    out = unbatched(max_pool(x, *windows), input)
    return (out, unbatched(max_pool_indices(x, *windows), input)) if return_indices else out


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
    windows = _geometry(name, x, kernel_size, stride, padding, 1, ceil_mode)
    out = average_pooling.avg_pool(x, windows, ceil_mode, count_include_pad, divisor_override)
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


def _output_size(name: str, x: Tensor, output_size: OutputSize) -> Ints:
    sizes = x.shape[2:]
    given = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    if len(given) != len(sizes) or 0 in sizes:
        raise ValueError(f"{name}: cannot pool input of shape {x.shape} to size {output_size}")
    return tuple(
        size if each is None else checks.count(name, "output_size", each, 1) for size, each in zip(sizes, given)
    )


def adaptive_avg_pool(name: str, axes: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """The means of the windows that give ``output_size``. ``None`` keeps the size of an axis."""
    x = widened(batched(name, real(name, input), axes))
    out = adaptive_pooling.adaptive_avg_pool(x, _output_size(name, x, output_size))
    return unbatched(cast(out, input.dtype), input)


def _adaptive_max_pool(
    name: str, axes: int, input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maxima of the windows that give ``output_size``. ``None`` keeps the size of an axis."""
    x = batched(name, input, axes)
    sizes_out = _output_size(name, x, output_size)
    out, indices = adaptive_pooling.adaptive_max_pool(x, sizes_out, return_indices)
    return (unbatched(out, input), unbatched(indices, input)) if return_indices else unbatched(out, input)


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
