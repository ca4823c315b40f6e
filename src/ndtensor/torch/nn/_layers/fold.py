"""Layers that cut an image into blocks, and put it together again."""

from __future__ import annotations

from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.layer import Layer
from ndtensor.torch.nn.functional._arguments import Sizes

__all__ = ["Fold", "Unfold"]

_WINDOW = "kernel_size={kernel_size}, dilation={dilation}, padding={padding}, stride={stride}"


class Unfold(Layer, function=F.unfold, shows=_WINDOW):
    """The blocks under a sliding window."""

    def __init__(self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(Layer, function=F.fold, shows="output_size={output_size}, " + _WINDOW):
    """Adds blocks back into an image."""

    def __init__(
        self, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(
            output_size=output_size, kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride
        )
