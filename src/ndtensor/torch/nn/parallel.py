"""The wrapper that many scripts and checkpoints expect round a model."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.parallel import *  # noqa: F403
from ndtensor.torch.nn._layers.parallel import __all__ as __all__

_offer(globals())
