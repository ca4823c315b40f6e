"""Functions of square matrices."""

from __future__ import annotations

import functools
import math
import operator

from ndtensor._core import dtypes
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.tensor import Tensor
from ndtensor._ops import creation
from ndtensor._ops.linalg.matrices import square_matrices
from ndtensor._ops.reductions.standard import largest

_TERMS = [1 / math.factorial(k) for k in range(20)]
_BLOCK = 4


def _halvings(x: Tensor) -> Tensor:
    """From the growth of the powers of ``abs(x)``. The norm would ask for too many if ``x`` is far from normal."""
    sizes = x.detach().abs()
    norm = largest(sizes.sum(axis=-2), -1)[..., None, None]
    norm = norm.where(norm.isfinite() & (norm > 0), 1.0)
    sizes, sums, growth = sizes / norm, creation.ones_like(sizes[..., :1, :]), norm * 0
    for power in range(1, 6):
        sums = sums @ sizes
        if power >= 4:
            growth = growth.maximum(largest(sums, -1)[..., None] ** (1 / power))
    growth = growth.where(growth.isfinite(), 1.0).clip(min=2.0**-64)  # so that no power overflows
    return (norm * growth).clip(1).log2().ceil()


def matrix_exp(x: Tensor, /) -> Tensor:
    """The matrix exponential: a Taylor polynomial of the matrix scaled down by a power of two, squared back."""
    x = square_matrices("matrix_exp", x)
    wide = x.to(dtypes.promote(x.dtype, dtypes.float64, "matrix_exp"))
    halvings = _halvings(wide)
    small = wide / 2**halvings
    powers = [creation.eye(x.shape[-1], dtype=wide.dtype, device=x.device), small, square := small @ small]
    powers, fourth = [*powers, square @ small], square @ square
    # Paterson and Stockmeyer's scheme. Padé's would need a solve, whose pivoting spoils the zeros of a triangle.
    blocks: list[Tensor] = [
        functools.reduce(operator.add, map(operator.mul, powers[::-1], _TERMS[at : at + _BLOCK][::-1]))
        for at in range(0, len(_TERMS), _BLOCK)
    ]
    out = blocks.pop()
    for block in reversed(blocks):
        out = fourth @ out + block
    for done in range(int(pooled(halvings.max(), "max")) if halvings.numel() else 0):
        more = halvings > done
        out = (out @ out.where(more, 0.0)).where(more, out)
    return out.to(x.dtype)
