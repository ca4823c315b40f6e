"""The arguments of the matrix functions."""

from __future__ import annotations

from collections.abc import Callable

import ndtensor as xp
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg.matrices import adjoint, as_diagonal, square_matrices
from ndtensor.scipy._namesakes import ArrayLike, check_finite_input, floats


def operands(name: str, check_finite: bool, *arguments: ArrayLike) -> list[Tensor]:
    found = floats(name, *arguments)
    check_finite_input(name, check_finite, *found)
    return found


def square(name: str, x: Tensor) -> Tensor:
    return square_matrices(name, xp.atleast_2d(x))


def mirrored(x: Tensor, lower: bool, conjugate: bool = True) -> Tensor:
    """The Hermitian or symmetric matrix that one triangle of ``x`` stands for."""
    strict, diagonal = x.tril(-1) if lower else x.triu(1), xp.linalg.diagonal(x)
    if conjugate:
        return strict + adjoint(strict) + as_diagonal(diagonal.real)
    return strict + strict.mT + as_diagonal(diagonal)


def by_columns(name: str, length: int, b: Tensor, solve: Callable[[Tensor], Tensor]) -> Tensor:
    """Apply a solver for matrices to a right-hand side that may be a vector."""
    columns = b.reshape(-1, 1) if b.ndim < 2 else b
    if columns.shape[-2] != length:
        raise ValueError(f"{name}: the matrix has {length} rows, but the right-hand side has shape {b.shape}")
    return solve(columns)[..., 0] if b.ndim < 2 else solve(columns)
