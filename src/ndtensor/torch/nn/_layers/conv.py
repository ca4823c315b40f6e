"""Convolution layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ndtensor._core import checks
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.linear import Weighted
from ndtensor.torch.nn.functional._arguments import Sizes, batched, per_axis
from ndtensor.torch.nn.functional._convolution import margins

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _ConvNd(Weighted, shows="{in_channels}, {out_channels}, kernel_size={kernel_size}, stride={stride}"):
    _axes: ClassVar[int]

    def _set_up(
        self, inputs: int, outputs: int, groups: int, mode: str, made: tuple[Any, ...], transposed: bool, **sizes: Any
    ) -> None:
        name = type(self).__name__
        checks.choice(
            name, "padding_mode", mode, ("zeros", *(() if transposed else ("reflect", "replicate", "circular")))
        )
        if inputs % checks.count(name, "groups", groups, 1) or outputs % groups:
            raise ValueError(f"{name}: in_channels {inputs} and out_channels {outputs} must be divisible by {groups=}")
        self.in_channels, self.out_channels, self.groups = inputs, outputs, groups
        self.transposed, self.padding_mode = transposed, mode
        for what, value in sizes.items():
            is_word = isinstance(value, str) and what == "padding" and not transposed
            setattr(self, what, value if is_word else per_axis(name, what, value, self._axes))
        self._reversed_padding_repeated_twice = self._margins()
        first, second = (inputs, outputs) if transposed else (outputs, inputs)
        self._make_parameters((first, second // groups, *self.kernel_size), outputs, *made)

    def _margins(self) -> Sequence[int]:
        """The padding as ``F.pad`` takes it."""
        pairs = margins(type(self).__name__, self.padding, self.kernel_size, self.stride, self.dilation)
        return (list if isinstance(self.padding, str) else tuple)(side for pair in pairs[::-1] for side in pair)

    def extra_repr(self) -> str:
        zeros = (0,) * self._axes
        usual = {"padding": zeros, "dilation": (1,) * self._axes, "output_padding": zeros, "groups": 1}
        parts = self._unusual_options(usual) + ["bias=False"] * (self.bias is None)
        parts += self._unusual_options({"padding_mode": "zeros"})
        return ", ".join([super().extra_repr(), *parts])


class _Conv(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        sizes = {
            "kernel_size": kernel_size,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "output_padding": 0,
        }
        self._set_up(in_channels, out_channels, groups, padding_mode, (bias, device, dtype), False, **sizes)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        out: Tensor = type(self)._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)
        return out

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        sizes = {"kernel_size": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
        made = bias, device, dtype
        self._set_up(
            in_channels, out_channels, groups, padding_mode, made, True, **sizes, output_padding=output_padding
        )

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> list[int]:
        name = type(self).__name__
        settings = zip(
            batched(name, x, self._axes).shape[2:], self.kernel_size, self.stride, self.padding, self.dilation
        )
        least = [
            (size - 1) * step - 2 * margin + gap * (window - 1) + 1 for size, window, step, margin, gap in settings
        ]
        extra = [wanted - size for wanted, size in zip(output_size[-self._axes :], least)]
        if len(output_size) not in (self._axes, x.ndim) or not all(0 <= e < s for e, s in zip(extra, self.stride)):
            most = [size + step - 1 for size, step in zip(least, self.stride)]
            raise ValueError(f"{name}: output_size must be from {least} to {most} for this input, got {output_size}")
        return extra

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        out: Tensor = type(self)._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )
        return out


class Conv1d(_Conv, function=F.conv1d):
    """A convolution over one spatial axis."""

    _axes = 1


class Conv2d(_Conv, function=F.conv2d):
    """A convolution over two spatial axes."""

    _axes = 2


class Conv3d(_Conv, function=F.conv3d):
    """A convolution over three spatial axes."""

    _axes = 3


class ConvTranspose1d(_ConvTransposeNd, function=F.conv_transpose1d):
    """The adjoint of a convolution over one spatial axis."""

    _axes = 1


class ConvTranspose2d(_ConvTransposeNd, function=F.conv_transpose2d):
    """The adjoint of a convolution over two spatial axes."""

    _axes = 2


class ConvTranspose3d(_ConvTransposeNd, function=F.conv_transpose3d):
    """The adjoint of a convolution over three spatial axes."""

    _axes = 3
