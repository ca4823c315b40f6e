"""Ops with a derivative of your own."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.autograd._function import *  # noqa: F403
from ndtensor.torch.autograd._function import __all__ as __all__

_offer(globals())
