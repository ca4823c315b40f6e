"""Layers that merge or split axes."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.flatten import *  # noqa: F403
from ndtensor.torch.nn._layers.flatten import __all__ as __all__

_offer(globals())
