"""Linear algebra, with PyTorch's arguments."""

from ndtensor.torch import _linalg, _linalg_ex
from ndtensor.torch import return_types as _return_types  # noqa: F401 (it names the result classes)
from ndtensor.torch._linalg import *  # noqa: F403
from ndtensor.torch._linalg_ex import *  # noqa: F403
from ndtensor.torch._offer import offer as _offer

__all__: list[str] = []
__all__ += _linalg.__all__
__all__ += _linalg_ex.__all__

_offer(globals())
