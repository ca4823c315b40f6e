"""The base class of layers and models."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.module import *  # noqa: F403
from ndtensor.torch.nn._layers.module import __all__ as __all__

_offer(globals())
