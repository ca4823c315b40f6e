"""TorchScript's questions and annotations. There is no TorchScript, so all code is ordinary Python."""

from ndtensor.torch._jit import *  # noqa: F403
from ndtensor.torch._jit import __all__ as __all__
from ndtensor.torch._offer import offer as _offer

_offer(globals())
