"""The base class of layers and models."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.hooks import RemovableHandle as _RemovableHandle  # noqa: F401
from ndtensor.torch.nn._layers.module import *  # noqa: F403
from ndtensor.torch.nn._layers.module import __all__ as __all__
from ndtensor.torch.nn._layers.placement import StrayLayerError as _StrayLayerError  # noqa: F401
from ndtensor.torch.nn._layers.state import _IncompatibleKeys as _IncompatibleKeys

_offer(globals())
