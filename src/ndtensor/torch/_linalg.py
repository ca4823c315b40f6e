"""Linear algebra, with PyTorch's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import checks
from ndtensor._core.autocast import in_float32
from ndtensor._core.checks import Axes
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._methods import algebra
from ndtensor._methods.reductions import cast_floating
from ndtensor._ops.linalg import (
    conditioning,
    decompositions,
    determinant,
    householder,
    least_squares,
    norms,
    products,
    solvers,
    triangular,
)
from ndtensor._ops.linalg import lu as lu_ops
from ndtensor._ops.linalg import multi_dot as multi_dot_ops
from ndtensor._ops.linalg.results import EigResult, QRResult, SVDResult
from ndtensor.torch import _algebra, _structure
from ndtensor.torch._front import F, described, unary, with_out

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "householder_product", "inv", "lstsq", "lu", "lu_factor", "lu_solve", "matmul", "matrix_exp", "matrix_norm",
    "matrix_power", "matrix_rank", "multi_dot", "norm", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd",
    "svdvals", "tensorinv", "tensorsolve", "vander", "vecdot", "vector_norm",
]  # fmt: skip

LinAlgError = np.linalg.LinAlgError


class _LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class _PackedLU(NamedTuple):
    LU: Tensor
    pivots: Tensor


def _matrix_function(function: F) -> F:
    """Wrap a function whose first argument PyTorch calls ``A``, or in places ``input``."""
    front = unary(in_float32(function), floats=True)

    def either(*args: Any, **options: Any) -> Any:
        return front(options.pop("A"), **options) if not args and "A" in options else front(*args, **options)

    return described(either, function, "A")  # type: ignore[no-any-return]


det, inv, slogdet = _matrix_function(determinant.det), _matrix_function(solvers.inv), _matrix_function(solvers.slogdet)
eig, eigvals = _matrix_function(decompositions.eig), _matrix_function(decompositions.eigvals)
cholesky, svdvals = _matrix_function(decompositions.cholesky), _matrix_function(decompositions.svdvals)
matrix_exp, matrix_norm = _matrix_function(algebra.matrix_exp), _matrix_function(algebra.matrix_norm)
vector_norm = with_out(algebra.vector_norm)
matmul, matrix_power = _algebra.matmul, unary(algebra.matrix_power)


def _as_lower_triangle(name: str, A: Tensor, UPLO: str) -> Tensor:
    checks.choice(name, "UPLO", UPLO, ("L", "U"))
    return A if UPLO == "L" else A.mH


@_matrix_function
def eigh(A: Tensor, UPLO: str = "L") -> EigResult:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, read from one triangle."""
    return decompositions.eigh(_as_lower_triangle("eigh", A, UPLO))


@_matrix_function
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of ``eigh``."""
    return decompositions.eigvalsh(_as_lower_triangle("eigvalsh", A, UPLO))


@_matrix_function
def qr(A: Tensor, mode: str = "reduced") -> QRResult:
    """``Q`` with orthonormal columns and upper triangular ``R``. Mode ``"r"`` leaves ``Q`` empty."""
    checks.choice("qr", "mode", mode, ("reduced", "complete", "r"))
    found = algebra.qr(A, mode != "complete")
    return found._replace(Q=A.new_empty(0)) if mode == "r" else found


@_matrix_function
def svd(A: Tensor, full_matrices: bool = True) -> SVDResult:
    """``U``, the descending singular values ``S``, and ``Vh``. ``full_matrices`` makes ``U`` and ``Vh`` square."""
    return decompositions.svd(A, full_matrices=full_matrices)


def _are_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or B.shape == A.shape[:-1]


@_matrix_function
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """``X`` with ``A @ X = B``, or with ``X @ A = B`` if ``left`` is false. ``B`` may be a stack of vectors."""
    if not left:
        return solvers.solve(A.mT, B.mT).mT
    return solvers.solve(A, B[..., None])[..., 0] if _are_vectors(A, B) else solvers.solve(A, B)


@_matrix_function
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, reading one triangle of ``A``. ``unitriangular`` takes its diagonal as ones."""
    return triangular.solve_triangular(A, B, upper=upper, left=left, unitriangular=unitriangular)


@_matrix_function
def lu_factor(A: Tensor, *, pivot: bool = True) -> _PackedLU:
    """The factors of ``lu`` in one matrix, and the row swaps."""
    packed, swaps = lu_ops.lu_factor("lu_factor", A, pivot)
    if anywhere(packed.diagonal(0, -2, -1) == 0):
        raise LinAlgError("lu_factor: the matrix is singular, so lu_solve would divide by zero; use lu for its factors")
    return _PackedLU(packed, swaps)


@_matrix_function
def lu(A: Tensor, *, pivot: bool = True) -> Any:
    """A permutation and two triangular matrices with ``A = P @ L @ U``. Without pivoting ``P`` is empty."""
    return _algebra.lu_unpack(*lu_ops.lu_factor("lu", A, pivot), unpack_pivots=pivot)


@with_out
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, given ``lu_factor(A)``. With ``adjoint``, for the adjoint of ``A``."""
    return lu_ops.lu_solve(LU, pivots, B, left=left, adjoint=adjoint)


@_matrix_function
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose vectors lie below the diagonal of ``A``."""
    return householder.householder_product(A, tau)


@_matrix_function
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> _LeastSquares:
    """The shortest ``X`` that minimizes ``|A @ X - B|``. The driver says only which other results are filled."""
    checks.choice("lstsq", "driver", driver, (None, "gels", "gelsy", "gelsd", "gelss"))
    vectors = _are_vectors(A, B)
    solution, residuals, rank, values = least_squares.lstsq(A, B[..., None] if vectors else B, rcond)
    return _LeastSquares(
        solution[..., 0] if vectors else solution,
        values.new_empty(0) if driver in (None, "gelsy") else residuals,
        rank.new_empty(0) if driver == "gels" else rank,
        values.detach() if driver in ("gelsd", "gelss") else values.new_empty(0),
    )


@_matrix_function
def pinv(A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values up to ``atol``, or ``rtol`` times the largest, count as zero."""
    if rcond is not None and rtol is not None:
        raise TypeError("pinv: give rtol or rcond, not both")
    A, tolerance = conditioning.rank_tolerance("pinv", A, atol, rcond if rtol is None else rtol, hermitian)
    return decompositions.pinv(A, rtol=tolerance)


@_matrix_function
def matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """How many singular values exceed both ``atol`` (or ``tol``) and ``rtol`` times the largest."""
    if tol is not None and atol is not None:
        raise TypeError("matrix_rank: give atol or tol, not both")
    A, tolerance = conditioning.rank_tolerance("matrix_rank", A, tol if atol is None else atol, rtol, hermitian)
    return decompositions.matrix_rank(A, rtol=tolerance)


@_matrix_function
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Axes | None = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """``vector_norm`` over one axis, or ``matrix_norm`` over two. By default, the 2-norm of all the elements."""
    return norms.norm(cast_floating("norm", A, dtype), ord, dim, keepdim)


@_matrix_function
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number in a matrix norm, by default the 2-norm."""
    return conditioning.cond(A, p)


@unary
def cross(x: Tensor, /, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross product along an axis."""
    return algebra.cross(x, other, dim)


@with_out
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot product along an axis of the broadcast tensors, with ``x`` conjugated."""
    x, y = _structure.broadcast_tensors(x, y)
    return products.vecdot(x, y, axis=checks.axis_of("vecdot", dim, x.ndim) - x.ndim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """A view of a diagonal, by default of the last two axes."""
    return A.diagonal(offset, dim1, dim2)


@with_out
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of two or more matrices, in a cheap order. The first and the last may be vectors."""
    return multi_dot_ops.multi_dot(tensors)


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """For each vector, the matrix whose ``N`` columns are its powers from 0 up."""
    x = x if x.ndim else x[None]
    columns = _structure.vander(x.flatten(), x.shape[-1] if N is None else N, True)
    return columns.view(*x.shape, columns.shape[-1])


@_matrix_function
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse for ``tensordot`` over ``ind`` axes."""
    first, rest = A.shape[: checks.count("tensorinv", "ind", ind, 1)], A.shape[ind:]
    return solvers.inv(A.reshape(math.prod(first), math.prod(rest))).reshape(rest + first)


@_matrix_function
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """``X`` with ``tensordot(A, X, X.ndim) = B``, after moving the axes ``dims`` of ``A`` to its end."""
    if dims is not None:
        A = A.movedim(dims, range(-len(dims), 0))
    shape = A.shape[B.ndim :]
    return solvers.solve(A.reshape(B.numel(), math.prod(shape)), B.flatten()).reshape(shape)
