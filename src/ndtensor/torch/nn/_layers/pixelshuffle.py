"""Layers that trade channels for pixels."""

from __future__ import annotations

from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.layer import Layer

__all__ = ["PixelShuffle", "PixelUnshuffle"]


class PixelShuffle(Layer, function=F.pixel_shuffle, shows="upscale_factor={upscale_factor}"):
    """Turns groups of channels into squares of pixels."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)


class PixelUnshuffle(Layer, function=F.pixel_unshuffle, shows="downscale_factor={downscale_factor}"):
    """Turns squares of pixels into groups of channels."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)
