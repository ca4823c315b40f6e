"""Polynomial evaluation and Vandermonde matrices."""

from __future__ import annotations

import functools

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_tensor, as_tensors
from ndtensor._core.operands import NUMERIC, cast
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import rounded_once
from ndtensor._ops.creation import ones_like, zeros_like
from ndtensor._ops.shape.manipulation import stack


@rounded_once
def polyval(p: Operand, x: Operand, /) -> Tensor:
    """The polynomial with coefficients ``p``, from the highest power down, at ``x``."""
    coefficients, at = as_tensors("polyval", (p, x), NUMERIC)
    checks.at_least_dims("polyval", coefficients.shape, 1)
    if not len(coefficients):
        return zeros_like(at)
    return functools.reduce(lambda total, each: total * at + each, coefficients[1:], zeros_like(at) + coefficients[0])


@rounded_once
def vander(x: Tensor, /, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose ``N`` columns are powers of the vector ``x``: down to 0, or up from it if ``increasing``."""
    x = as_tensor(x, "vander", NUMERIC)
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, got shape {x.shape}")
    x = x if x._kind.floating else cast(x, dtypes.int64)
    count, powers = len(x) if N is None else checks.count("vander", "N", N), [ones_like(x)]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], axis=1)[:, :count]
