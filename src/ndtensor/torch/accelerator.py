"""The GPU, whatever its make. Here it can only be ``cuda``."""

from ndtensor.torch._accelerator import *  # noqa: F403
from ndtensor.torch._accelerator import __all__ as __all__
from ndtensor.torch._offer import offer as _offer

_offer(globals())
