"""Batches of sequences of different lengths."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn.utils._rnn import *  # noqa: F403
from ndtensor.torch.nn.utils._rnn import __all__ as __all__

_offer(globals())
