"""Layers that compare two batches of vectors."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.distance import *  # noqa: F403
from ndtensor.torch.nn._layers.distance import __all__ as __all__

_offer(globals())
