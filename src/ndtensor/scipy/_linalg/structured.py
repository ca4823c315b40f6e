"""Matrices that are made from vectors."""

from __future__ import annotations

from typing import Any

import scipy.linalg

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.dispatch.host import raise_if
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg import special_matrices
from ndtensor._ops.linalg.matrices import as_diagonal, matrices
from ndtensor.scipy._linalg.operands import by_columns, operands
from ndtensor.scipy._namesakes import ArrayLike, namesake, place_of, refuse

_offered = namesake(scipy.linalg)


def _vectors(name: str, *arguments: ArrayLike) -> list[Tensor]:
    """With their batch axes broadcast."""
    found = [xp.atleast_1d(xp.asarray(x, device=place_of(name, *arguments).device)) for x in arguments]
    if not all(x.shape[-1] for x in found):
        refuse(name, "an empty vector")
    batch = checks.broadcast(name, *[x.shape[:-1] for x in found])
    return [x.expand(*batch, -1) for x in found]


def _hankel(head: Tensor, tail: Tensor, columns: int) -> Tensor:
    return xp.sliding_window_view(xp.concat([head, tail], axis=-1), columns, axis=-1)


def _toeplitz(column: Tensor, row: Tensor) -> Tensor:
    return xp.flip(_hankel(xp.flip(row[..., 1:], axis=-1), column, row.shape[-1]), axis=-1).clone()


@_offered
def toeplitz(c: ArrayLike, r: ArrayLike = None) -> Tensor:
    """The matrix with constant diagonals whose first column is ``c``. Its first row is ``r``, or ``c`` conjugated."""
    column, row = _vectors("toeplitz", c, c if r is None else r)
    return _toeplitz(column, row.conj() if r is None else row)


@_offered
def hankel(c: ArrayLike, r: ArrayLike = None) -> Tensor:
    """The matrix with constant antidiagonals whose first column is ``c``. Its last row is ``r``, or zeros."""
    column, row = _vectors("hankel", c, c if r is None else r)
    if column.ndim > 1:
        refuse("hankel", "a batch", "use vmap")
    return _hankel(column, (xp.zeros_like(row) if r is None else row)[..., 1:], row.shape[-1]).clone()


@_offered
def circulant(c: ArrayLike) -> Tensor:
    """The matrix whose columns are the rotations of ``c``."""
    (column,) = _vectors("circulant", c)
    return _toeplitz(column, xp.roll(xp.flip(column, axis=-1), 1, axis=-1))


@_offered
def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Tensor:
    """The matrix whose product with a vector of length ``n`` is the convolution with ``a``."""
    checks.choice("convolution_matrix", "mode", mode, ("full", "valid", "same"))
    (a,), n = _vectors("convolution_matrix", a), checks.count("convolution_matrix", "n", n, 1)
    full = _toeplitz(xp.pad(a, {-1: (0, n - 1)}), a.new_zeros((*a.shape[:-1], n)))
    short, long = sorted((n, a.shape[-1]))
    rows = {
        "full": slice(None),
        "same": slice((short - 1) // 2, (short - 1) // 2 + long),
        "valid": slice(short - 1, long),
    }
    return full[..., rows[mode], :]


def _below_first_row(first: Tensor, subdiagonal: Tensor) -> Tensor:
    return xp.concat([first[..., None, :], xp.pad(as_diagonal(subdiagonal), {-1: (0, 1)})], axis=-2)


@_offered
def companion(a: ArrayLike) -> Tensor:
    """The matrix whose eigenvalues are the roots of a polynomial."""
    (a,) = _vectors("companion", *operands("companion", False, a))
    checks.count("companion", "the number of coefficients", a.shape[-1], 2)
    raise_if(a[..., 0] == 0, ValueError, "companion: the first coefficient must not be zero")
    return _below_first_row(-a[..., 1:] / a[..., :1], xp.ones_like(a[..., 2:]))


@_offered
def leslie(f: ArrayLike, s: ArrayLike) -> Tensor:
    """The matrix of a population with the fecundities ``f`` and the survival rates ``s``."""
    f, s = _vectors("leslie", *operands("leslie", False, f, s))
    if f.shape[-1] != s.shape[-1] + 1:
        raise ValueError(f"leslie: f must have one more element than s, got shapes {f.shape} and {s.shape}")
    return _below_first_row(f, s)


@_offered
def fiedler(a: ArrayLike) -> Tensor:
    """The matrix of the distances between the elements of ``a``."""
    (a,) = _vectors("fiedler", a)
    return (a[..., :, None] - a[..., None, :]).abs()


@_offered
def block_diag(*arrs: ArrayLike) -> Tensor:
    """The matrix with the given blocks along its diagonal."""
    blocks = [xp.atleast_2d(xp.asarray(x, device=place_of("block_diag", arrs).device)) for x in arrs]
    batch = checks.broadcast("block_diag", *[x.shape[:-2] for x in blocks])
    function: Any = special_matrices.block_diag
    for _ in batch:
        function = xp.vmap(function)
    out: Tensor = function(*[x.expand(*batch, -1, -1) for x in blocks])
    return out


@_offered
def khatri_rao(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The Kronecker product of each pair of matching columns."""
    a, b = (matrices("khatri_rao", x) for x in operands("khatri_rao", False, a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"khatri_rao: the shapes {a.shape} and {b.shape} differ in their number of columns")
    return (a[..., :, None, :] * b[..., None, :, :]).flatten(-3, -2)


def _dense_toeplitz(name: str, c_or_cr: Any, x: ArrayLike, check_finite: bool) -> tuple[Tensor, Tensor]:
    x, *vectors = operands(name, check_finite, x, *(c_or_cr if isinstance(c_or_cr, tuple) else [c_or_cr]))
    return toeplitz(*vectors), x


@_offered
def solve_toeplitz(c_or_cr: Any, b: ArrayLike, check_finite: bool = True) -> Tensor:
    """``solve`` for ``toeplitz(c)`` or ``toeplitz(c, r)``, as a dense matrix."""
    matrix, b = _dense_toeplitz("solve_toeplitz", c_or_cr, b, check_finite)
    return by_columns("solve_toeplitz", matrix.shape[-1], b, lambda columns: xp.linalg.solve(matrix, columns))


@_offered
def matmul_toeplitz(c_or_cr: Any, x: ArrayLike, check_finite: bool = False, workers: int | None = None) -> Tensor:
    """The product with ``toeplitz(c)`` or ``toeplitz(c, r)``, as a dense matrix."""
    return xp.matmul(*_dense_toeplitz("matmul_toeplitz", c_or_cr, x, check_finite))
