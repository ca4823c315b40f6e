"""Padding layers. The padding is one number, or (before, after) for each axis from the last backward."""

from __future__ import annotations

from typing import ClassVar

from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn import functional as F
from ndtensor.torch.nn._layers.layer import Layer
from ndtensor.torch.nn._layers.utils import _ntuple
from ndtensor.torch.nn.functional._arguments import Sizes

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip


class _PadNd(Layer, shows="{padding}"):
    _axes: ClassVar[int]
    _mode = "constant"

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding=_ntuple(2 * self._axes)(padding))
        if self._mode == "constant":
            self.value = 0.0

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, getattr(self, "value", 0.0))


class _ConstantPadNd(_PadNd, shows="padding={padding}, value={value}"):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ConstantPad1d(_ConstantPadNd):
    """Pads one spatial axis with a value."""

    _axes = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads two spatial axes with a value."""

    _axes = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads three spatial axes with a value."""

    _axes = 3


class ZeroPad1d(_PadNd):
    """Pads one spatial axis with zeros."""

    _axes = 1


class ZeroPad2d(_PadNd):
    """Pads two spatial axes with zeros."""

    _axes = 2


class ZeroPad3d(_PadNd):
    """Pads three spatial axes with zeros."""

    _axes = 3


class ReflectionPad1d(_PadNd):
    """Pads one spatial axis with a mirror image."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads two spatial axes with a mirror image."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads three spatial axes with a mirror image."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads one spatial axis with copies of the edge."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads two spatial axes with copies of the edge."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads three spatial axes with copies of the edge."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads one spatial axis from the opposite side."""

    _axes, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads two spatial axes from the opposite side."""

    _axes, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads three spatial axes from the opposite side."""

    _axes, _mode = 3, "circular"
