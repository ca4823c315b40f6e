"""Resampling layers."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.upsampling import *  # noqa: F403
from ndtensor.torch.nn._layers.upsampling import __all__ as __all__

_offer(globals())
