"""PyTorch's spelling of ``ndtensor.autograd.checkpoint``."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils._checkpoint import *  # noqa: F403
from ndtensor.torch.utils._checkpoint import __all__ as __all__

_offer(globals())
