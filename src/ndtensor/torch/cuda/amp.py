"""The older spellings of mixed precision, for the GPU alone."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.cuda._amp import *  # noqa: F403
from ndtensor.torch.cuda._amp import __all__ as __all__

_offer(globals())
