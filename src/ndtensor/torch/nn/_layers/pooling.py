"""Pooling layers."""

from __future__ import annotations

from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.layer import Layer
from ndtensor.torch.nn._layers.utils import _single
from ndtensor.torch.nn.functional._arguments import Sizes
from ndtensor.torch.nn.functional._pooling import OutputSize

__all__ = [
    "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d", "AdaptiveMaxPool1d", "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d", "AvgPool1d", "AvgPool2d", "AvgPool3d", "MaxPool1d", "MaxPool2d", "MaxPool3d",
]  # fmt: skip

_WINDOW = "kernel_size={kernel_size}, stride={stride}, padding={padding}"


class _MaxPoolNd(Layer, shows=_WINDOW + ", dilation={dilation}, ceil_mode={ceil_mode}"):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride, padding=padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode


class _AvgPoolNd(Layer, shows=_WINDOW):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size=kernel_size, stride=kernel_size if stride is None else stride, padding=padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = ceil_mode, count_include_pad, divisor_override


class _AdaptiveAvgPoolNd(Layer, shows="output_size={output_size}"):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__(output_size=output_size)


class _AdaptiveMaxPoolNd(Layer, shows="output_size={output_size}"):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size=output_size, return_indices=return_indices)


class MaxPool1d(_MaxPoolNd, function=F.max_pool1d):
    """The maximum of each window over one spatial axis."""


class MaxPool2d(_MaxPoolNd, function=F.max_pool2d):
    """The maximum of each window over two spatial axes."""


class MaxPool3d(_MaxPoolNd, function=F.max_pool3d):
    """The maximum of each window over three spatial axes."""


class AvgPool1d(_AvgPoolNd, function=F.avg_pool1d):
    """The mean of each window over one spatial axis."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        window, steps, margins = map(_single, (kernel_size, kernel_size if stride is None else stride, padding))
        super().__init__(window, steps, margins, ceil_mode, count_include_pad)
        del self.divisor_override


class AvgPool2d(_AvgPoolNd, function=F.avg_pool2d):
    """The mean of each window over two spatial axes."""


class AvgPool3d(_AvgPoolNd, function=F.avg_pool3d):
    """The mean of each window over three spatial axes."""


class AdaptiveAvgPool1d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool1d):
    """The means that bring one spatial axis to ``output_size``."""


class AdaptiveAvgPool2d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool2d):
    """The means that bring two spatial axes to ``output_size``."""


class AdaptiveAvgPool3d(_AdaptiveAvgPoolNd, function=F.adaptive_avg_pool3d):
    """The means that bring three spatial axes to ``output_size``."""


class AdaptiveMaxPool1d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool1d):
    """The maxima that bring one spatial axis to ``output_size``."""


class AdaptiveMaxPool2d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool2d):
    """The maxima that bring two spatial axes to ``output_size``."""


class AdaptiveMaxPool3d(_AdaptiveMaxPoolNd, function=F.adaptive_max_pool3d):
    """The maxima that bring three spatial axes to ``output_size``."""
