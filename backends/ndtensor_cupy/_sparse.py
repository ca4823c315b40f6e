"""Products with a compressed sparse matrix, which are cuSPARSE's."""

from __future__ import annotations

from typing import Any

from ndtensor_cupy._library import sparse


def sparse_matmul(values: Any, indices: Any, starts: Any, x: Any, *, rows: int, by_columns: bool) -> Any:
    """CuPy sorts and merges the entries in place unless they are in order, and the core passes none that are not."""
    compressed = sparse.csc_matrix if by_columns else sparse.csr_matrix
    matrix = compressed((values, indices, starts), shape=(rows, x.shape[0]))
    matrix.has_canonical_format = True
    return matrix @ x
