"""The named tuples of PyTorch's linear algebra. Those shared with ``ndtensor`` are in ``ndtensor.return_types``."""

from ndtensor.torch._algebra import _PLU as linalg_lu
from ndtensor.torch._linalg import _LeastSquares as linalg_lstsq
from ndtensor.torch._linalg import _PackedLU as linalg_lu_factor
from ndtensor.torch._linalg_ex import _Cholesky as linalg_cholesky_ex
from ndtensor.torch._linalg_ex import _Inverse as linalg_inv_ex
from ndtensor.torch._linalg_ex import _PackedLU as linalg_lu_factor_ex
from ndtensor.torch._linalg_ex import _Solution as linalg_solve_ex
from ndtensor.torch._offer import offer as _offer

__all__ = [
    "linalg_cholesky_ex",
    "linalg_inv_ex",
    "linalg_lstsq",
    "linalg_lu",
    "linalg_lu_factor",
    "linalg_lu_factor_ex",
    "linalg_solve_ex",
]

_offer(globals())
