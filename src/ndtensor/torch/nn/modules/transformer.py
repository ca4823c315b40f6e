"""The transformer and its parts."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.transformer import *  # noqa: F403
from ndtensor.torch.nn._layers.transformer import __all__ as __all__
from ndtensor.torch.nn._layers.transformer import _get_activation_fn as _get_activation_fn

_offer(globals())
