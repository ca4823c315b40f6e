"""PyTorch's spellings of the function transforms."""

from ndtensor.torch._func import *  # noqa: F403
from ndtensor.torch._func import __all__ as __all__
from ndtensor.torch._offer import offer as _offer

_offer(globals())
