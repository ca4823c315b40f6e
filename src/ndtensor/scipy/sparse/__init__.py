"""The constructors of ``scipy.sparse``, which give the sparse tensors of ``ndtensor.sparse``."""

from ndtensor.scipy._namesakes import offer as _offer
from ndtensor.sparse import (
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

__all__ = [
    "block_array", "block_diag", "bmat", "coo_array", "coo_matrix", "csc_array", "csc_matrix", "csr_array",
    "csr_matrix", "diags", "diags_array", "eye_array", "hstack", "issparse", "kron", "kronsum", "spdiags", "tril",
    "triu", "vstack",
]  # fmt: skip

__getattr__ = _offer(__name__)
