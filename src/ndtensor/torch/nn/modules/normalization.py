"""Norm layers that keep no statistics."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.normalization import *  # noqa: F403
from ndtensor.torch.nn._layers.normalization import __all__ as __all__

_offer(globals())
