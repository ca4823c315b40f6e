"""The tensors that a module owns."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._parameter import *  # noqa: F403
from ndtensor.torch.nn._parameter import __all__ as __all__
from ndtensor.torch.nn._parameter import _rebuild_parameter as _rebuild_parameter

_offer(globals())
