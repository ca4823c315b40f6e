"""Orders in which to read a dataset. The attributes have PyTorch's names, so that its pickles open."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils.data._sampler import *  # noqa: F403
from ndtensor.torch.utils.data._sampler import __all__ as __all__

_offer(globals())
