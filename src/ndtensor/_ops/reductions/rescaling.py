"""Formulas that keep their intermediate values in range, and the test that lets ordinary input skip them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.reductions import standard

_LARGEST = float(np.finfo(np.float64).max)
_HEADROOM = 2.0**32


def known_within(x: Tensor, low: float = -_LARGEST, high: float = _LARGEST) -> bool:
    """Whether a real ``x`` is on the CPU and lies in a range, by default the finite numbers.

    Elsewhere, to ask would be to wait for the device. A false answer must lead to a formula that is always right.
    """
    if not x._kind.place.is_cpu:
        return False
    data = x._data
    if data.size < 2:
        return not data.size or bool(low <= data.item() <= high)
    return bool(low <= data.item(data.argmin()) and (high == math.inf or data.item(data.argmax()) <= high))


def known_moderate(x: Tensor, floor: float = 0.0) -> bool:
    """The same for positive values, at least ``floor``, so far from both ends of their dtype that their squares fit."""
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
