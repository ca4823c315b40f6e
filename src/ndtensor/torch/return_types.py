"""The named tuples of PyTorch's linear algebra. Those shared with ``ndtensor`` are in ``ndtensor.return_types``."""

from ndtensor.torch._algebra import _PLU as linalg_lu
from ndtensor.torch._linalg import _LeastSquares as linalg_lstsq
from ndtensor.torch._linalg import _PackedLU as linalg_lu_factor
from ndtensor.torch._offer import offer as _offer

__all__ = ["linalg_lstsq", "linalg_lu", "linalg_lu_factor"]

_offer(globals())
