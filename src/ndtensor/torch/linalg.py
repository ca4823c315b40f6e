"""Linear algebra, with PyTorch's arguments."""

from ndtensor.torch import return_types as _return_types  # noqa: F401 (it names the result classes)
from ndtensor.torch._linalg import *  # noqa: F403
from ndtensor.torch._linalg import __all__ as __all__
from ndtensor.torch._offer import offer as _offer

_offer(globals())
