"""Dropout layers, which act only in training."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.dropout import *  # noqa: F403
from ndtensor.torch.nn._layers.dropout import __all__ as __all__
from ndtensor.torch.nn._layers.dropout import _DropoutNd as _DropoutNd

_offer(globals())
