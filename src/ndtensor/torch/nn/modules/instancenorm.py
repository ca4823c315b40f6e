"""Instance norm."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.nn._layers.instancenorm import *  # noqa: F403
from ndtensor.torch.nn._layers.instancenorm import __all__ as __all__
from ndtensor.torch.nn._layers.instancenorm import _InstanceNorm as _InstanceNorm

_offer(globals())
