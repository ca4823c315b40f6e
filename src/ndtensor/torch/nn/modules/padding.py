"""Padding layers. The padding is one number, or (before, after) for each axis from the last backward."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.padding import *  # noqa: F403
from ndtensor.torch.nn._layers.padding import __all__ as __all__
from ndtensor.torch.nn._layers.padding import _ConstantPadNd as _ConstantPadNd

_offer(globals())
