"""Jacobians, Hessians and their products with vectors, with PyTorch's arguments."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.autograd._functional import *  # noqa: F403
from ndtensor.torch.autograd._functional import __all__ as __all__

_offer(globals())
