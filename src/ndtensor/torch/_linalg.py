"""Linear algebra, with PyTorch's arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once, widened
from ndtensor._methods import algebra
from ndtensor._methods.reductions import cast_floating
from ndtensor._ops import creation
from ndtensor._ops.data_types import finfo
from ndtensor._ops.linalg import decompositions, least_squares, norms, products, solvers
from ndtensor._ops.linalg import lu as lu_ops
from ndtensor._ops.linalg.matrices import matrices, square_matrices
from ndtensor._ops.linalg.results import EigResult, QRResult, SVDResult
from ndtensor._ops.reductions.axes import unit_of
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


def _of_matrices(function: F) -> F:
    """The front of a function whose first argument PyTorch calls ``A``, or in places ``input``."""
    front = unary(function, floats=True)

    def either(*args: Any, **options: Any) -> Any:
        return front(options.pop("A"), **options) if not args and "A" in options else front(*args, **options)

    return described(either, function, "A")  # type: ignore[no-any-return]


det, inv, slogdet = _of_matrices(solvers.det), _of_matrices(solvers.inv), _of_matrices(solvers.slogdet)
eig, eigvals = _of_matrices(decompositions.eig), _of_matrices(decompositions.eigvals)
cholesky, svdvals = _of_matrices(decompositions.cholesky), _of_matrices(decompositions.svdvals)
matrix_exp, matrix_norm = _of_matrices(algebra.matrix_exp), _of_matrices(algebra.matrix_norm)
vector_norm = with_out(algebra.vector_norm)
matmul, matrix_power = _algebra.matmul, unary(algebra.matrix_power)


def _lower(name: str, A: Tensor, UPLO: str) -> Tensor:
    checks.choice(name, "UPLO", UPLO, ("L", "U"))
    return A if UPLO == "L" else A.mH


@_of_matrices
def eigh(A: Tensor, UPLO: str = "L") -> EigResult:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, read from one triangle."""
    return decompositions.eigh(_lower("eigh", A, UPLO))


@_of_matrices
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of ``eigh``."""
    return decompositions.eigvalsh(_lower("eigvalsh", A, UPLO))


@_of_matrices
def qr(A: Tensor, mode: str = "reduced") -> QRResult:
    """``Q`` with orthonormal columns and upper triangular ``R``. Mode ``"r"`` leaves ``Q`` empty."""
    checks.choice("qr", "mode", mode, ("reduced", "complete", "r"))
    found = algebra.qr(A, mode != "complete")
    return found._replace(Q=A.new_empty(0)) if mode == "r" else found


@_of_matrices
def svd(A: Tensor, full_matrices: bool = True) -> SVDResult:
    """``U``, the descending singular values ``S``, and ``Vh``. ``full_matrices`` makes ``U`` and ``Vh`` square."""
    return decompositions.svd(A, full_matrices=full_matrices)


def _are_vectors(A: Tensor, B: Tensor) -> bool:
    return B.ndim == 1 or B.shape == A.shape[:-1]


@_of_matrices
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """``X`` with ``A @ X = B``, or with ``X @ A = B`` if ``left`` is false. ``B`` may be a stack of vectors."""
    if not left:
        return solvers.solve(A.mT, B.mT).mT
    return solvers.solve(A, B[..., None])[..., 0] if _are_vectors(A, B) else solvers.solve(A, B)


@_of_matrices
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, reading one triangle of ``A``. ``unitriangular`` takes its diagonal as ones."""
    A, B = square_matrices("solve_triangular", A), matrices("solve_triangular", B)
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    if unitriangular:
        triangle = triangle + creation.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    return solvers.solve(triangle, B) if left else solvers.solve(triangle.mT, B.mT).mT


@_of_matrices
def lu_factor(A: Tensor, *, pivot: bool = True) -> _PackedLU:
    """The factors of ``lu`` in one matrix, and the row swaps. It is far slower than ``solve``, which uses LAPACK."""
    packed, swaps = lu_ops.lu_factor("lu_factor", A, pivot)
    if (packed.diagonal(0, -2, -1) == 0).any():
        raise LinAlgError("lu_factor: the matrix is singular, so lu_solve would divide by zero; use lu for its factors")
    return _PackedLU(packed, swaps)


@_of_matrices
def lu(A: Tensor, *, pivot: bool = True) -> Any:
    """A permutation and two triangular matrices with ``A = P @ L @ U``. Without pivoting ``P`` is empty."""
    return _algebra.lu_unpack(*lu_ops.lu_factor("lu", A, pivot), unpack_pivots=pivot)


@with_out
@rounded_once
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """``solve`` for matrices ``B``, given ``lu_factor(A)``. With ``adjoint``, for the adjoint of ``A``."""
    lower, upper = lu_ops.triangles(square_matrices("lu_solve", LU))
    A, B = lu_ops.permutation("lu_solve", LU, pivots) @ lower @ upper, matrices("lu_solve", B)
    A = A.mH if adjoint else A
    return solvers.solve(A, B) if left else solvers.solve(A.mT, B.mT).mT


@_of_matrices
@rounded_once
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose vectors lie below the diagonal of ``A``."""
    m, n = matrices("householder_product", A).shape[-2:]
    if tau.shape[:-1] != A.shape[:-2] or not tau.ndim or not m >= n >= tau.shape[-1]:
        raise ValueError(
            f"householder_product: needs tall matrices and a tau per column, got {A.shape} and {tau.shape}"
        )
    vectors, out = (
        lu_ops.triangles(A)[0],
        creation.eye(m, n, dtype=A.dtype, device=A.device).expand(A.shape).clone(),
    )
    for at in reversed(range(tau.shape[-1])):
        v = vectors[..., at, None]
        out = out - tau[..., at, None, None] * v * (v.mH @ out)
    return out


@_of_matrices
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


def _cut_off(name: str, A: Tensor, atol: Any, rtol: Any, hermitian: bool) -> tuple[Tensor, Any]:
    """The matrices that are meant, and the one relative tolerance that both tolerances come to."""
    A = matrices(name, A)
    if hermitian:
        mirrored = A.detach().tril(-1) + A.detach().tril(-1).mH + A.detach().real.diagonal(0, -2, -1).diag_embed()
        A = mirrored + (A - A.detach()) if A.requires_grad else mirrored
    if atol is None or not A.numel():
        return A, rtol
    largest = decompositions.svdvals(widened(A.detach()))[..., 0]
    limit = atol + largest * 0
    default = (largest * 0 + max(A.shape[-2:]) * finfo(A).eps).where(limit <= 0, 0.0)
    return A, (limit / largest.where(largest > 0, 1.0)).maximum(default if rtol is None else rtol)


@_of_matrices
def pinv(A: Tensor, rcond: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values up to ``atol``, or ``rtol`` times the largest, count as zero."""
    if rcond is not None and rtol is not None:
        raise TypeError("pinv: give rtol or rcond, not both")
    A, tolerance = _cut_off("pinv", A, atol, rcond if rtol is None else rtol, hermitian)
    return decompositions.pinv(A, rtol=tolerance)


@_of_matrices
def matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None) -> Tensor:
    """How many singular values exceed both ``atol`` (or ``tol``) and ``rtol`` times the largest."""
    if tol is not None and atol is not None:
        raise TypeError("matrix_rank: give atol or tol, not both")
    A, tolerance = _cut_off("matrix_rank", A, tol if atol is None else atol, rtol, hermitian)
    return decompositions.matrix_rank(A, rtol=tolerance)


@_of_matrices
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


@_of_matrices
@rounded_once
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The condition number in a matrix norm, by default the 2-norm."""
    A = matrices("cond", A) / unit_of(A, (-2, -1))  # the inverse of a tiny matrix would overflow
    if p is None or p in (2, -2):
        values = decompositions.svdvals(A)
        return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    identity = creation.eye(A.shape[-1], dtype=A.dtype, device=A.device)
    singular = solvers.slogdet(A.detach()).sign == 0
    inverse = solvers.inv(identity.where(singular[..., None, None], A))
    return (algebra.matrix_norm(A, p) * algebra.matrix_norm(inverse, p)).where(~singular, math.inf)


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
    if len(tensors) < 2 or any(x.ndim != 2 for x in tensors[1:-1]) or {tensors[0].ndim, tensors[-1].ndim} - {1, 2}:
        raise ValueError(f"multi_dot: needs two or more matrices, got shapes {[x.shape for x in tensors]}")
    return _chained(*tensors)


@rounded_once
def _chained(*tensors: Tensor) -> Tensor:
    chain = [tensors[0] if tensors[0].ndim == 2 else tensors[0][None], *tensors[1:]]
    chain[-1] = chain[-1] if chain[-1].ndim == 2 else chain[-1][:, None]
    while len(chain) > 1:  # take out the longest shared axis first
        at = max(range(len(chain) - 1), key=lambda at: chain[at].shape[1])
        chain[at : at + 2] = [chain[at] @ chain[at + 1]]
    return chain[0].reshape(tensors[0].shape[:-1] + tensors[-1].shape[1:])


def vander(x: Tensor, N: int | None = None) -> Tensor:
    """For each vector, the matrix whose ``N`` columns are its powers from 0 up."""
    x = x if x.ndim else x[None]
    columns = _structure.vander(x.flatten(), x.shape[-1] if N is None else N, True)
    return columns.view(*x.shape, columns.shape[-1])


@_of_matrices
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse for ``tensordot`` over ``ind`` axes."""
    first, rest = A.shape[: checks.count("tensorinv", "ind", ind, 1)], A.shape[ind:]
    return solvers.inv(A.reshape(math.prod(first), math.prod(rest))).reshape(rest + first)


@_of_matrices
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """``X`` with ``tensordot(A, X, X.ndim) = B``, after moving the axes ``dims`` of ``A`` to its end."""
    if dims is not None:
        A = A.movedim(dims, range(-len(dims), 0))
    shape = A.shape[B.ndim :]
    return solvers.solve(A.reshape(B.numel(), math.prod(shape)), B.flatten()).reshape(shape)
