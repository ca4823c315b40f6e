"""Factorizations that report a failure in ``info``, as LAPACK does. The result for such a matrix is NaN."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.tensor import Tensor
from ndtensor._ops.linalg import decompositions, lu
from ndtensor._ops.linalg.matrices import on_diagonal, square_matrices
from ndtensor.torch import _linalg
from ndtensor.torch._front import floating, with_out

__all__ = ["cholesky_ex", "inv_ex", "lu_factor_ex", "solve_ex"]


class _Cholesky(NamedTuple):
    L: Tensor
    info: Tensor


class _Inverse(NamedTuple):
    inverse: Tensor
    info: Tensor


class _Solution(NamedTuple):
    result: Tensor
    info: Tensor


class _PackedLU(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


def _first_zero_pivot(packed: Tensor) -> Tensor:
    is_zero = packed.detach().diagonal(0, -2, -1) == 0
    return (((~is_zero).cumprod(-1).sum(-1) + 1) * is_zero.any(-1)).to(dtypes.int32)


def _singular_pivots(A: Tensor) -> Tensor:
    return _first_zero_pivot(lu.lu_factor("lu_factor_ex", A.detach(), True)[0])


def _is_indefinite(matrix: Tensor) -> bool:
    try:
        return not decompositions.cholesky(matrix).isfinite().all()
    except np.linalg.LinAlgError:
        return True


def _first_bad_minor(matrix: Tensor) -> int:
    if not _is_indefinite(matrix):
        return 0
    return bisect.bisect(range(1, len(matrix)), False, key=lambda k: _is_indefinite(matrix[:k, :k])) + 1


def _first_bad_minors(A: Tensor) -> Tensor:
    stack = A.detach().cpu().reshape(math.prod(A.shape[:-2]), *A.shape[-2:])
    return A.new_tensor(list(map(_first_bad_minor, stack)), dtype=dtypes.int32).reshape(A.shape[:-2])


def _attempt(
    function: Callable[[Tensor], Tensor], A: Tensor, diagnose: Callable[[Tensor], Tensor], check_errors: bool
) -> tuple[Tensor, Tensor]:
    """If the function fails, it gets the identity in the place of each bad matrix."""
    if check_errors or not A._kind.backend.lazy:  # a lazy one would raise later
        try:
            return function(A), A.new_zeros(A.shape[:-2], dtype=dtypes.int32)
        except np.linalg.LinAlgError:
            if check_errors:
                raise
    info = diagnose(A)
    is_good = (info == 0)[..., None, None]
    return function(A.where(is_good, on_diagonal(A))), info


def _blanked(x: Tensor, info: Tensor, axes: int = 2) -> Tensor:
    return x.where((info == 0)[..., *[None] * axes], math.nan)


@with_out
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> _Cholesky:
    """``cholesky``, and for each matrix 0 or the order of its first leading minor that is not positive definite."""
    A = square_matrices("cholesky_ex", floating(input, "cholesky_ex"))
    factor, info = _attempt(decompositions.cholesky, A.mT if upper else A, _first_bad_minors, check_errors)
    if not check_errors and not (is_finite := factor.isfinite().all((-2, -1))).all():  # some LAPACKs pass NaN
        info = info.where(is_finite, _first_bad_minors(A.mT if upper else A))
    return _Cholesky(_blanked(factor.mT if upper else factor, info), info)


@with_out
def inv_ex(A: Tensor, *, check_errors: bool = False) -> _Inverse:
    """``inv``, and for each matrix 0 or the number of its first pivot that is zero."""
    inverse, info = _attempt(
        _linalg.inv, square_matrices("inv_ex", floating(A, "inv_ex")), _singular_pivots, check_errors
    )
    return _Inverse(_blanked(inverse, info), info)


@with_out
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> _Solution:
    """``solve``, and the ``info`` of ``inv_ex``."""
    A = square_matrices("solve_ex", floating(A, "solve_ex"))
    result, info = _attempt(lambda A: _linalg.solve(A, B, left=left), A, _singular_pivots, check_errors)
    return _Solution(_blanked(result, info, 1 if left and _linalg._are_vectors(A, B) else 2), info)


@with_out
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> _PackedLU:
    """``lu_factor``, which is right for a singular matrix too, and the ``info`` of ``inv_ex``."""
    A = floating(A, "lu_factor_ex")
    packed, pivots = _linalg.lu_factor(A, pivot=pivot) if check_errors else lu.lu_factor("lu_factor_ex", A, pivot)
    return _PackedLU(packed, pivots, _first_zero_pivot(packed))
