"""Special functions, under PyTorch's names. Those beyond the elementary ones need the ``special`` extra."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch._special import *  # noqa: F403
from ndtensor.torch._special import __all__ as __all__

_offer(globals())
