"""Linear algebra: the standard's ``linalg`` extension, and NumPy's ``lstsq`` and ``norm``."""

from numpy.linalg import LinAlgError

from ndtensor._ops.linalg.decompositions import (
    cholesky,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    matrix_rank,
    pinv,
    qr,
    svd,
    svdvals,
)
from ndtensor._ops.linalg.determinant import det
from ndtensor._ops.linalg.least_squares import lstsq
from ndtensor._ops.linalg.norms import matrix_norm, norm, vector_norm
from ndtensor._ops.linalg.products import cross, matmul, outer, tensordot, trace, vecdot
from ndtensor._ops.linalg.solvers import inv, matrix_power, slogdet, solve
from ndtensor._ops.shape.views import diagonal, matrix_transpose

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
