"""Sparse matrices whose stored values have gradients, with the constructors of ``scipy.sparse``.

The solvers are in ``ndtensor.scipy.sparse.linalg``.
"""

from ndtensor._ops.sparse.construction import (
    block_array,
    block_diag,
    bmat,
    coo_array,
    coo_matrix,
    csc_array,
    csc_matrix,
    csr_array,
    csr_matrix,
    diags,
    diags_array,
    eye_array,
    hstack,
    issparse,
    kron,
    kronsum,
    spdiags,
    tril,
    triu,
    vstack,
)
from ndtensor._ops.sparse.tensor import SparseTensor

__all__ = [
    "SparseTensor", "block_array", "block_diag", "bmat", "coo_array", "coo_matrix", "csc_array", "csc_matrix",
    "csr_array", "csr_matrix", "diags", "diags_array", "eye_array", "hstack", "issparse", "kron", "kronsum", "spdiags",
    "tril", "triu", "vstack",
]  # fmt: skip
