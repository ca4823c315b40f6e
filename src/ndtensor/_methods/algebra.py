"""PyTorch's matrix products, norms and the older spellings of its linear algebra."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dtypes import DTypeLike, Scalar
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._methods.adapters import factor_first
from ndtensor._methods.reductions import cast_floating
from ndtensor._methods.shapes import adjoint
from ndtensor._ops import creation
from ndtensor._ops.linalg import decompositions, matrix_functions, normalize, norms, products, solvers, triangular
from ndtensor._ops.linalg.results import QRResult


class OldSVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


def _strict_matmul(name: str, x1: Tensor, x2: Tensor, dims: tuple[int, int]) -> Tensor:
    if (x1.ndim, x2.ndim) != dims or x1.shape[:-2] != x2.shape[:-2]:
        raise ValueError(
            f"{name}: needs {dims[0]} and {dims[1]} dimensions and does not broadcast, got shapes {x1.shape} and "
            f"{x2.shape}; use matmul"
        )
    return products.matmul(x1, x2)


def mm(x: Tensor, /, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    return _strict_matmul("mm", x, mat2, (2, 2))


def bmm(x: Tensor, /, mat2: Tensor) -> Tensor:
    """The products of two equally long stacks of matrices."""
    return _strict_matmul("bmm", x, mat2, (3, 3))


def mv(x: Tensor, /, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return _strict_matmul("mv", x, vec, (2, 1))


def dot(x: Tensor, /, tensor: Tensor) -> Tensor:
    """The dot product of two vectors."""
    return _strict_matmul("dot", x, tensor, (1, 1))


def vdot(x: Tensor, /, other: Tensor) -> Tensor:
    """The dot product of two vectors, the first of them conjugated."""
    return _strict_matmul("vdot", x.conj(), other, (1, 1))


def outer(x: Tensor, /, vec2: Tensor) -> Tensor:
    """The outer product of two vectors."""
    return products.outer(x, vec2)


def _scale_and_add(name: str, x: Tensor, product: Tensor, beta: Scalar, alpha: Scalar) -> Tensor:
    checks.fits(name, x.shape, product.shape)
    out = product if alpha == 1 else product * alpha
    if beta == 0:  # x is ignored, even where it is NaN
        return out + x.where(x.new_zeros((), dtype=bool), 0)
    return out + (x if beta == 1 else x * beta)


@rounded_once
def addmm(x: Tensor, /, mat1: Any, mat2: Any, *old: Tensor, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """``beta * x + alpha * mm(mat1, mat2)``. Old code may give ``beta``, or it and ``alpha``, before the matrices."""
    if old:
        beta, *rest = factor_first("addmm", (mat1, mat2, *old), min(len(old), 2) + 1, beta)
        alpha, mat1, mat2 = factor_first("addmm", tuple(rest), 2, alpha) if len(rest) > 2 else (alpha, *rest)
    return _scale_and_add("addmm", x, _strict_matmul("addmm", mat1, mat2, (2, 2)), beta, alpha)


@rounded_once
def addmv(x: Tensor, /, mat: Tensor, vec: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """``beta * x + alpha * mv(mat, vec)``."""
    return _scale_and_add("addmv", x, _strict_matmul("addmv", mat, vec, (2, 1)), beta, alpha)


@rounded_once
def addr(x: Tensor, /, vec1: Tensor, vec2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """``beta * x + alpha * outer(vec1, vec2)``."""
    return _scale_and_add("addr", x, products.outer(vec1, vec2), beta, alpha)


@rounded_once
def baddbmm(x: Tensor, /, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """``beta * x + alpha * bmm(batch1, batch2)``."""
    return _scale_and_add("baddbmm", x, _strict_matmul("baddbmm", batch1, batch2, (3, 3)), beta, alpha)


@rounded_once
def addbmm(x: Tensor, /, batch1: Tensor, batch2: Tensor, *, beta: Scalar = 1, alpha: Scalar = 1) -> Tensor:
    """``beta * x + alpha * bmm(batch1, batch2).sum(0)``."""
    each = _strict_matmul("addbmm", batch1, batch2, (3, 3))
    return _scale_and_add("addbmm", x, each.sum(0, dtype=each.dtype), beta, alpha)


def cross(x: Tensor, /, other: Tensor, dim: int | None = None) -> Tensor:
    """The cross product along an axis, by default the first of length 3."""
    axis = (
        x.shape.index(3)
        if dim is None and 3 in x.shape
        else checks.axis_of("cross", -1 if dim is None else dim, x.ndim)
    )
    return products.cross(x, other, axis=axis - x.ndim)


def trace(x: Tensor, /) -> Tensor:
    """The sum of a matrix's diagonal."""
    if x.ndim != 2:
        raise ValueError(f"trace: needs a matrix, got shape {x.shape}; use diagonal(dim1=-2, dim2=-1).sum(-1)")
    return x.diagonal().sum()


def matrix_exp(x: Tensor, /) -> Tensor:
    """The matrix exponential: a Taylor series of the matrix scaled to a norm below 1, squared back."""
    return matrix_functions.matrix_exp(x)


def logdet(x: Tensor, /) -> Tensor:
    """The logarithm of the determinant, which is NaN if a real one is negative."""
    sign, size = solvers.slogdet(x)
    return size + sign.log() if x._kind.is_complex else size.where(sign >= 0, math.nan)


def pinverse(x: Tensor, /, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse. Singular values up to ``rcond`` times the largest count as zero."""
    return decompositions.pinv(x, rtol=rcond)


def matrix_power(x: Tensor, /, n: int) -> Tensor:
    """A matrix multiplied by itself ``n`` times, or its inverse if ``n`` is negative."""
    return solvers.matrix_power(x, n)


def cholesky(x: Tensor, /, upper: bool = False) -> Tensor:
    """The lower or upper Cholesky factor of a positive definite matrix."""
    return decompositions.cholesky(x, upper=upper)


def cholesky_solve(x: Tensor, /, input2: Tensor, upper: bool = False) -> Tensor:
    """The solution for right-hand sides ``x``, given a matrix's Cholesky factor."""
    return triangular.cholesky_solve(x, input2, upper)


def cholesky_inverse(x: Tensor, /, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    return cholesky_solve(creation.eye(x.shape[-1], dtype=x.dtype, device=x.device), x, upper)


def qr(x: Tensor, /, some: bool = True) -> QRResult:
    """``linalg.qr``, reduced if ``some`` is true."""
    return decompositions.qr(x, mode="reduced" if some else "complete")


def svd(x: Tensor, /, some: bool = True, compute_uv: bool = True) -> OldSVDResult:
    """``linalg.svd`` with ``V`` in place of ``Vh``. Without ``compute_uv`` the vectors are zeros."""
    if not compute_uv:
        left, right = (x.new_zeros((*x.shape[:-2], side, side)) for side in x.shape[-2:])
        return OldSVDResult(left, decompositions.svdvals(x), right)
    u, s, vh = decompositions.svd(x, full_matrices=not some)
    return OldSVDResult(u, s, adjoint(vh))


def vector_norm(
    x: Tensor, ord: float = 2, dim: Axes | None = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The ``ord``-norm over axes, or over all."""
    axes = None if dim is None else checks.integers("vector_norm", "dim", dim) or None
    if axes and not x.ndim:  # PyTorch accepts dim=0 for a 0-d tensor
        checks.axes_of("vector_norm", axes, 1)
        axes = None
    return norms.vector_norm(cast_floating("vector_norm", x, dtype), axis=axes, keepdims=keepdim, ord=ord)


def matrix_norm(
    A: Tensor, ord: float | str = "fro", dim: Axes = (-2, -1), keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """A norm of the matrices in two axes: ``"fro"``, ``"nuc"``, or the one that plus or minus 1, 2 or inf induces."""
    axes = checks.axes_of("matrix_norm", dim, A.ndim)
    if len(axes) != 2:
        raise ValueError(f"matrix_norm: needs two axes, got {dim} for shape {A.shape}")
    out = norms.matrix_norm(cast_floating("matrix_norm", A, dtype).movedim(axes, (-2, -1)), keepdims=keepdim, ord=ord)  # type: ignore[arg-type]
    return out.movedim((-2, -1), axes) if keepdim else out


def norm(
    x: Tensor,
    /,
    p: float | str | None = "fro",
    dim: Axes | None = None,
    keepdim: bool = False,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The ``p``-norm over axes, or over all; ``"fro"`` is 2. ``"nuc"`` adds up a matrix's singular values."""
    if p == "nuc":
        return matrix_norm(x, p, range(x.ndim) if dim is None else dim, keepdim, dtype=dtype)
    return vector_norm(x, 2 if p in ("fro", None) else float(p), dim, keepdim, dtype=dtype)


@rounded_once
def dist(x: Tensor, /, other: Tensor, p: float = 2) -> Tensor:
    """The ``p``-norm of the difference."""
    other = as_tensor(other, "dist")
    if p < 0:  # a difference that overflows may still affect the norm
        return vector_norm(x / 2 - other / 2, p) * 2
    return vector_norm(x - other, p)


def renorm(x: Tensor, /, p: float, dim: int, maxnorm: float) -> Tensor:
    """A copy in which each slice along an axis is scaled down to a ``p``-norm of at most ``maxnorm``."""
    return normalize.renorm(x, p, dim, maxnorm)
