"""Recurrent layers and their cells."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.rnn import *  # noqa: F403
from ndtensor.torch.nn._layers.rnn import __all__ as __all__

_offer(globals())
