"""What a distribution of your own may use."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.distributions._utils import *  # noqa: F403
from ndtensor.torch.distributions._utils import __all__ as __all__

_offer(globals())
