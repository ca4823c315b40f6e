"""Batch norm, and what instance norm shares with it."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.batchnorm import *  # noqa: F403
from ndtensor.torch.nn._layers.batchnorm import __all__ as __all__
from ndtensor.torch.nn._layers.batchnorm import _BatchNorm as _BatchNorm
from ndtensor.torch.nn._layers.batchnorm import _NormBase as _NormBase

_offer(globals())
