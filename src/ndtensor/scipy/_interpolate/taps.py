"""The value of a tensor-product basis: a weighted sum of the coefficients near each point."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import ndtensor as xp
from ndtensor._core.tensor import Tensor


def per_row(x: Tensor, like: Tensor) -> Tensor:
    """A vector, shaped to broadcast along the first axis of ``like``."""
    return x if like.ndim == 1 else x.reshape(-1, *[1] * (like.ndim - 1))


def weighted_taps(coefficients: Tensor, taps: Sequence[tuple[Tensor, Sequence[Tensor]]]) -> Tensor:
    """For each leading axis, ``taps`` has each point's first index, and the weights of that and the next ones."""
    shape, count = coefficients.shape, len(taps)
    strides = [math.prod(shape[axis + 1 : count]) for axis in range(count)]
    corner = functools.reduce(
        operator.add, [first * step if step > 1 else first for (first, _), step in zip(taps, strides)]
    )
    flat = coefficients.reshape(math.prod(shape[:count]), *shape[count:])

    def total(axis: int, offset: int) -> Tensor:
        if axis == count:
            return xp.take(flat[offset:], corner, axis=0)
        terms = (total(axis + 1, offset + j * strides[axis]) * per_row(w, flat) for j, w in enumerate(taps[axis][1]))
        return functools.reduce(operator.add, terms)

    return total(0, 0)
