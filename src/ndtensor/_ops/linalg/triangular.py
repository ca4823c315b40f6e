"""Linear systems given by triangular factors."""

from __future__ import annotations

from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops import creation
from ndtensor._ops.linalg import lu as lu_ops
from ndtensor._ops.linalg import solvers
from ndtensor._ops.linalg.matrices import matrices, square_matrices


@rounded_once
def cholesky_solve(x: Tensor, factor: Tensor, upper: bool) -> Tensor:
    """The solution for right-hand sides ``x``, given a matrix's Cholesky factor."""
    lower = creation.triu(factor).adjoint() if upper else creation.tril(factor)
    return solvers.solve(lower.adjoint(), solvers.solve(lower, x))


def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, reading one triangle of ``A``. ``unitriangular`` takes its diagonal as ones."""
    A, B = square_matrices("solve_triangular", A), matrices("solve_triangular", B)
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    if unitriangular:
        triangle = triangle + creation.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    return solvers.solve(triangle, B) if left else solvers.solve(triangle.mT, B.mT).mT


@rounded_once
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, given ``lu_factor(A)``. With ``adjoint``, for the adjoint of ``A``."""
    lower, upper = lu_ops.triangles(square_matrices("lu_solve", LU))
    A, B = lu_ops.permutation("lu_solve", LU, pivots) @ lower @ upper, matrices("lu_solve", B)
    A = A.mH if adjoint else A
    return solvers.solve(A, B) if left else solvers.solve(A.mT, B.mT).mT
