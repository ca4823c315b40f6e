"""``torch.compile``, over ``ndtensor.jit``."""

from ndtensor.torch._compiler import *  # noqa: F403
from ndtensor.torch._compiler import OptimizedModule as _OptimizedModule  # noqa: F401
from ndtensor.torch._compiler import __all__ as __all__
from ndtensor.torch._offer import offer as _offer

_offer(globals())
