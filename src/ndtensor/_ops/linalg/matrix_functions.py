"""Functions of square matrices."""

from __future__ import annotations

import math

from ndtensor._core import dtypes
from ndtensor._core.dispatch.modes import pooled
from ndtensor._core.tensor import Tensor
from ndtensor._ops import creation
from ndtensor._ops.linalg.matrices import square_matrices
from ndtensor._ops.linalg.solvers import solve
from ndtensor._ops.reductions.standard import largest

_DEGREE = 13
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_LARGEST_NORM = 4.25
"""Up to this, the approximant's error is below the precision of float64 (Al-Mohy and Higham, 2009)."""


def _halvings(x: Tensor) -> Tensor:
    """From the growth of the powers of ``abs(x)``. The norm would ask for too many if ``x`` is far from normal."""
    sizes = x.detach().abs()
    norm = largest(sizes.sum(axis=-2), -1)[..., None, None]
    norm = norm.where(norm.isfinite() & (norm > 0), 1.0)
    sizes, sums, growth = sizes / norm, creation.ones_like(sizes[..., :1, :]), norm * 0
    for power in range(1, 7):
        sums = sums @ sizes
        if power in (4, 6):
            growth = growth.maximum(largest(sums, -1)[..., None] ** (1 / power))
    growth = growth.where(growth.isfinite(), 1.0).clip(min=2.0**-64)  # so that no power overflows
    return (norm * growth / _LARGEST_NORM).clip(1).log2().ceil()


def matrix_exp(x: Tensor, /) -> Tensor:
    """The matrix exponential: a Padé approximant of the matrix scaled down by a power of two, squared back."""
    x = square_matrices("matrix_exp", x)
    wide = x.to(dtypes.promote(x.dtype, dtypes.float64, "matrix_exp"))
    halvings = _halvings(wide)
    small = wide / 2**halvings
    powers = [creation.eye(x.shape[-1], dtype=wide.dtype, device=x.device), square := small @ small, square @ square]
    powers.append(powers[2] @ square)

    def series(terms: list[float]) -> Tensor:
        high = powers[1] * terms[4] + powers[2] * terms[5] + powers[3] * terms[6]
        return sum([power * term for power, term in zip(powers, terms)], powers[3] @ high)

    even, odd = series(_PADE[::2]), small @ series(_PADE[1::2])
    out = powers[0] + 2 * solve(even - odd, odd)  # exact at 0, and accurate near it
    for done in range(int(pooled(halvings.max(), "max")) if halvings.numel() else 0):
        more = halvings > done
        out = (out @ out.where(more, 0.0)).where(more, out)
    return out.to(x.dtype)
