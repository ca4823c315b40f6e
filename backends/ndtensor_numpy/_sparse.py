"""Products with a compressed sparse matrix, which are SciPy's."""

from __future__ import annotations

import numpy as np

from ndtensor.backend import Array


def sparse_matmul(values: Array, indices: Array, starts: Array, x: Array, *, rows: int, by_columns: bool) -> Array:
    from scipy import sparse  # slow to import

    matrix = (sparse.csc_array if by_columns else sparse.csr_array)((values, indices, starts), shape=(rows, len(x)))
    return np.ascontiguousarray(matrix @ x)
