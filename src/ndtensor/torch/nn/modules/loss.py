"""Losses as modules. Each calls its function in ``nn.functional``."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.loss import *  # noqa: F403
from ndtensor.torch.nn._layers.loss import __all__ as __all__
from ndtensor.torch.nn._layers.loss import _Loss as _Loss
from ndtensor.torch.nn._layers.loss import _WeightedLoss as _WeightedLoss

_offer(globals())
