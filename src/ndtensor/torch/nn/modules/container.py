"""Modules that hold others, or parameters, as a list or a dict does."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.container import *  # noqa: F403
from ndtensor.torch.nn._layers.container import __all__ as __all__

_offer(globals())
