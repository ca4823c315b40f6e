"""Seeds and the state of the default generator, which serves every device."""

from ndtensor.torch._offer import offer as _offer
from ndtensor.torch._random import *  # noqa: F403
from ndtensor.torch._random import __all__ as __all__

_offer(globals())
