"""Activations as modules. Each calls the function of the same name."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.activation import *  # noqa: F403
from ndtensor.torch.nn._layers.activation import __all__ as __all__

_offer(globals())
