"""Layers that cut an image into blocks, and put it together again."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.fold import *  # noqa: F403
from ndtensor.torch.nn._layers.fold import __all__ as __all__

_offer(globals())
