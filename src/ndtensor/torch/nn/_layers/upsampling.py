"""Resampling layers."""

from __future__ import annotations

from collections.abc import Sequence

from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.layer import Layer
from ndtensor.torch.nn.functional._arguments import Sizes

__all__ = ["Upsample", "UpsamplingBilinear2d", "UpsamplingNearest2d"]

_Factor = float | Sequence[float] | None


class Upsample(Layer, function=F.interpolate):
    """Resamples the spatial axes to a size or by a factor."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: _Factor = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        if scale_factor is not None:
            scale_factor = (
                tuple(map(float, scale_factor)) if isinstance(scale_factor, Sequence) else float(scale_factor)
            )
        super().__init__(name=type(self).__name__, size=size, scale_factor=scale_factor, mode=mode)
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def extra_repr(self) -> str:
        target = f"size={self.size!r}" if self.scale_factor is None else f"scale_factor={self.scale_factor!r}"
        return f"{target}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """``Upsample`` that repeats the nearest pixel."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Factor = None) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Bilinear ``Upsample`` with aligned corners."""

    def __init__(self, size: Sizes | None = None, scale_factor: _Factor = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)
