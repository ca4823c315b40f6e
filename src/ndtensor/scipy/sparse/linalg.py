"""``scipy.sparse.linalg`` with gradients in the stored values and in the right-hand side."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.scipy._solvers.krylov import bicgstab, cg, gmres
from ndtensor.scipy._solvers.sparse import factorized, splu, spsolve

__all__ = [
    "bicgstab", "cg", "factorized", "gmres", "splu", "spsolve",
]  # fmt: skip

__getattr__ = _offer(__name__)
