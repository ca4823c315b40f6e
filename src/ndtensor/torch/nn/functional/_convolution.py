"""Convolutions, and the sliding blocks that they are made of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.autocast import lowered
from ndtensor._core.dtypes import DType
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.nn import im2col
from ndtensor._ops.nn.convolution import convolution, transposed_convolution
from ndtensor._ops.nn.windows import Ints
from ndtensor.torch.nn.functional._arguments import Sizes, batched, for_axes, per_axis, tensor, unbatched, with_weights

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "fold", "unfold"]


def margins(name: str, padding: Sizes | str, window: Ints, stride: Ints, dilation: Ints) -> tuple[tuple[int, int], ...]:
    """What goes before and after each spatial axis."""
    if not isinstance(padding, str):
        sizes = per_axis(name, "padding", padding, len(window))
        if min(sizes) < 0:
            raise ValueError(f"{name}: padding cannot be negative, got {padding}")
        return tuple(zip(sizes, sizes))
    checks.choice(name, "padding as a string", padding, ("same", "valid"))
    if padding == "valid":
        return ((0, 0),) * len(window)
    if max(stride) > 1:
        raise ValueError(f"{name}: padding='same' needs a stride of 1, got {stride}; give the padding as numbers")
    reaches = [step * (length - 1) for length, step in zip(window, dilation)]
    return tuple((reach // 2, reach - reach // 2) for reach in reaches)


def _operands(name: str, axes: int, x: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[DType, Sequence[Any]]:
    if tensor(name, weight, "the weight").ndim != axes + 2:
        raise ValueError(f"{name}: the weight must have {axes + 2} axes, got shape {weight.shape}")
    return with_weights(name, batched(name, x, axes), weight, bias)


@lowered
def _conv(
    name: str,
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation with a weight of shape (outputs, inputs / groups, ...). Padding may be "same"."""
    dtype, (x, weight, bias) = _operands(name, axes, input, weight, bias)
    strides, dilations = per_axis(name, "stride", stride, axes), per_axis(name, "dilation", dilation, axes)
    pairs = margins(name, padding, weight.shape[2:], strides, dilations)
    return unbatched(cast(convolution(x, weight, bias, strides, pairs, dilations, groups), dtype), input)


@lowered
def _conv_transpose(
    name: str,
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of a convolution, with a weight of shape (inputs, outputs / groups, ...)."""
    dtype, (x, weight, bias) = _operands(name, axes, input, weight, bias)
    given = {"stride": stride, "padding": padding, "output_padding": output_padding, "dilation": dilation}
    settings = {what: per_axis(name, what, value, axes) for what, value in given.items()}
    return unbatched(cast(transposed_convolution(x, weight, bias, groups=groups, **settings), dtype), input)


conv1d = for_axes(_conv, 1)
conv2d = for_axes(_conv, 2)
conv3d = for_axes(_conv, 3)
conv_transpose1d = for_axes(_conv_transpose, 1)
conv_transpose2d = for_axes(_conv_transpose, 2)
conv_transpose3d = for_axes(_conv_transpose, 3)


def _geometry(name: str, **given: Sizes) -> tuple[Ints, Ints, Ints, Ints]:
    window, dilation, padding, stride = (per_axis(name, what, value, 2) for what, value in given.items())
    if min(*window, *dilation, *stride) < 1 or min(padding) < 0:
        raise ValueError(f"{name}: padding must be at least 0 and the other sizes at least 1, got {given}")
    return window, dilation, padding, stride


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """The blocks under a sliding window, with shape (batch, channels times taps, positions)."""
    x = batched("unfold", input, 2)
    blocks = im2col.unfold(
        x, *_geometry("unfold", kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
    )
    return blocks if input.ndim == 4 else blocks[0]


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The adjoint of ``unfold``: the blocks added back into an image."""
    x, size = batched("fold", input, 1), per_axis("fold", "output_size", output_size, 2)
    out = im2col.fold(
        x, size, *_geometry("fold", kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)
    )
    return out if input.ndim == 3 else out[0]
