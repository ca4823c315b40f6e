"""Layers that trade channels for pixels."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.pixelshuffle import *  # noqa: F403
from ndtensor.torch.nn._layers.pixelshuffle import __all__ as __all__

_offer(globals())
