"""Linear least squares."""

from __future__ import annotations

from ndtensor._core.convert import as_tensors
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.operands import FLOATING, cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.data_types import finfo
from ndtensor._ops.linalg.decompositions import pinv, svdvals
from ndtensor._ops.linalg.matrices import matrices
from ndtensor._ops.linalg.products import matmul
from ndtensor._ops.linalg.results import LstsqResult
from ndtensor._ops.reductions.standard import squared_modulus, widened


def refined_solution(a: Tensor, inverse: Tensor, b: Tensor) -> Tensor:
    """``inverse @ b`` after one step of iterative refinement: an explicit inverse alone loses accuracy."""
    first = matmul(inverse, b)
    return first + matmul(inverse, b - matmul(a, first))


def lstsq(x1: Tensor, x2: Tensor, /, rcond: float | None = None) -> LstsqResult:
    """The minimum-norm ``y`` that minimizes ``|x1 @ y - x2|``, for a matrix or a batch.

    Singular values up to ``rcond`` times the largest count as zero; the default is ``max(M, N) * eps``. The sums of
    squared residuals are empty unless every matrix is tall and of full rank. ``x2`` is a vector only if 1-D.
    """
    given = as_tensors("lstsq", (matrices("lstsq", x1), x2), FLOATING)
    a, b = map(widened, given)
    is_vector, (rows, columns) = b.ndim == 1, a.shape[-2:]
    b = b[:, None] if is_vector else b
    if b.shape[-2:-1] != (rows,):
        raise ValueError(f"lstsq: the shapes {a.shape} and {given[1].shape} differ in their number of rows")
    cutoff = max(rows, columns) * finfo(a).eps if rcond is None else finfo(a).eps if rcond < 0 else rcond
    inverse, singular_values = pinv(a, rtol=None if rcond is None else cutoff), svdvals(a)
    y = refined_solution(a, inverse, b)
    rank = (singular_values > singular_values[..., :1] * cutoff).sum(axis=-1)
    overdetermined = rows > columns and not anywhere(rank != columns)
    residuals = squared_modulus(b - matmul(a, y)).sum(axis=-2) if overdetermined else singular_values.new_zeros(0)
    real = finfo(given[0]).dtype
    return LstsqResult(
        cast(y[..., 0] if is_vector else y, given[0].dtype), cast(residuals, real), rank, cast(singular_values, real)
    )
