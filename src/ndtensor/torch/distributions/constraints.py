"""The sets that parameters and values must lie in."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.distributions._constraints import *  # noqa: F403
from ndtensor.torch.distributions._constraints import __all__ as __all__

_offer(globals())
