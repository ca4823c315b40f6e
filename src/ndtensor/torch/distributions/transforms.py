"""Invertible maps with the logarithms of their Jacobian determinants."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.distributions._transforms import *  # noqa: F403
from ndtensor.torch.distributions._transforms import __all__ as __all__
from ndtensor.torch.distributions._transforms import _Inverse as _Inverse

_offer(globals())
