"""Sharing memory by DLPack capsules."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch.utils._dlpack import *  # noqa: F403
from ndtensor.torch.utils._dlpack import __all__ as __all__

_offer(globals())
