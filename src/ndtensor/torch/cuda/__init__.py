"""``ndtensor.cuda``, with the rest of what PyTorch programs ask of ``torch.cuda``."""

from ndtensor.torch._cuda import *  # noqa: F403
from ndtensor.torch._cuda import __all__ as __all__
from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.cuda import amp as amp

_offer(globals())
