"""The base class of optimizers: parameter groups, state, hooks and state dicts."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.optim._optimizer import *  # noqa: F403
from ndtensor.torch.optim._optimizer import __all__ as __all__

_offer(globals())
