"""``save`` and ``load``, and the choice of what a file may call."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch._serialization import *  # noqa: F403
from ndtensor.torch._serialization import __all__ as __all__

_offer(globals())
