"""Simpson's rule on samples."""

from __future__ import annotations

import scipy.integrate

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, floats, namesake


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """0 for an interval of no width."""
    return (numerator / denominator.where(denominator != 0, 1.0)).where(denominator != 0, 0.0)


@namesake(scipy.integrate)
def simpson(y: ArrayLike, x: ArrayLike = None, *, dx: ArrayLike = 1.0, axis: int = -1) -> Tensor:
    """The integral of the parabolas through the samples, which are at ``x`` or else ``dx`` apart."""
    y, spacing = floats("simpson", y, dx if x is None else x)
    y, n = y.movedim(axis, -1), checks.count("simpson", "the number of samples", y.shape[axis], 1)
    if x is None:
        h = spacing.expand(n - 1)
    elif spacing.ndim not in (1, y.ndim) or spacing.shape[axis if spacing.ndim > 1 else 0] != n:
        raise ValueError(
            f"simpson: x must be a vector or have the axes of y, with {n} samples; got shape {spacing.shape}"
        )
    else:
        h = xp.diff(spacing.movedim(axis, -1) if spacing.ndim > 1 else spacing)
    if n == 2:
        return h[..., 0] * y.mean(axis=-1)
    end = n - 1 + n % 2
    first, middle, last = y[..., : end - 2 : 2], y[..., 1 : end - 1 : 2], y[..., 2:end:2]
    if x is None:
        out = (first.sum(axis=-1) + 4 * middle.sum(axis=-1) + last.sum(axis=-1)) * (spacing / 3)
    else:
        left, right = h[..., : end - 1 : 2], h[..., 1 : end - 1 : 2]
        both, p, q = left + right, _ratio(right, left), _ratio(left, right)
        out = (both * (first * (2 - p) + middle * (p + q + 2 * (p != 0)) + last * (2 - q))).sum(axis=-1) / 6
    if n % 2:
        return out
    left, right = h[..., -2], h[..., -1]  # the last interval, under the parabola through the last three samples
    weights = (
        -_ratio(right * right, left * (left + right)),
        _ratio(right + 3 * left, left),
        _ratio(2 * right + 3 * left, left + right),
    )
    return out + right / 6 * sum(weight * y[..., at - 3] for at, weight in enumerate(weights))
