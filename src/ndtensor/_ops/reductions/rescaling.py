"""Formulas that keep their intermediate values in range, and the test that lets ordinary input skip them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.dispatch.op import moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.reductions import standard

_HEADROOM = 2.0**32


def known_moderate(x: Tensor, floor: float = 0.0) -> bool:
    """``known_within`` for positive values, at least ``floor``, whose squares fit their dtype."""
    limit = 1e150 if x._kind.dtype is dtypes.float64 else 1e18
    return known_within(x, max(floor, 1 / limit), limit)


def as_unit(sizes: Tensor, floor: float = 0.0) -> Tensor:
    """Sizes as constants to divide by: at least ``floor``, and neither zero nor infinite."""
    limits = np.finfo(sizes.dtype)
    return sizes.detach().clip(max(floor, float(limits.smallest_normal)), float(limits.max))


def lane_unit(x: Tensor, axis: tuple[int, ...], floor: float = 0.0) -> Tensor:
    """The divisor that brings the largest absolute value in each lane to 1."""
    return as_unit(standard.largest(x.detach().abs(), axis, True), floor)


_FINITE_OR = Composite("finite_or", lambda x, other: where(x.isfinite(), x, other), moves(unchanged), None)


def reduced_squares(reduce: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """``reduce(x**2)`` for a linear ``reduce``, such as a weighted mean, which may fit although a square does not."""
    with np.errstate(over="ignore", invalid="ignore"):
        out = reduce(x.square())
    if known_within(out):
        return out
    return _FINITE_OR(out, call_in(False, lambda: reduce((x / _HEADROOM).square()) * _HEADROOM**2))


def eps_in(unit: Tensor, eps: float) -> Tensor:
    """What is added to a mean square, for values that were divided by ``unit``."""
    return (math.sqrt(abs(eps)) / unit).square() * math.copysign(1.0, eps)
