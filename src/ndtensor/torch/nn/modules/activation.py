"""Activations as modules. Each calls the function of the same name."""

from ndtensor.torch._offer import offer_in_parts as _offer_in_parts
from ndtensor.torch.nn._layers.activation import *  # noqa: F403
from ndtensor.torch.nn._layers.activation import MultiheadAttention
from ndtensor.torch.nn._layers.activation import __all__ as __all__

_offer_in_parts(globals(), {"attention": [MultiheadAttention]})  # whose source is in another file
