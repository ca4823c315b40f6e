"""The associative scan, and the cumulative ops built on it. Axes are checked and non-negative."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.composite import Composite, OptionalKernel
from ndtensor._core.dispatch.op import moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import maximum, minimum
from ndtensor._ops.indexing.along_axis import positions_along, slice_axis
from ndtensor._ops.reductions.prod_vjps import discounted_sums
from ndtensor._ops.shape.manipulation import concat


def associative_scan(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """The running result of an associative ``combine(earlier, later)``, in log2(n) steps (Hillis-Steele)."""
    out, offset = x.clone(), 1
    while offset < x.shape[axis]:
        merged = combine(slice_axis(out, axis, slice(-offset)), slice_axis(out, axis, slice(offset, None)))
        out, offset = concat([slice_axis(out, axis, slice(offset)), merged], axis=axis), 2 * offset
    return out


CUMULATIVE_MAX = OptionalKernel("cumulative_max", lambda x, axis: associative_scan(maximum, x, axis))
CUMULATIVE_MIN = OptionalKernel("cumulative_min", lambda x, axis: associative_scan(minimum, x, axis))


def running_indices(extreme: OptionalKernel, x: Tensor, axis: int) -> Tensor:
    """Where the running extreme last occurred."""
    is_extreme = (x == extreme(x, axis=axis)) | x.isnan()
    found: Tensor = CUMULATIVE_MAX(positions_along(x, axis).where(is_extreme, 0), axis=axis)
    return found


_STRAIGHT_THROUGH = Composite("logcumsumexp", lambda source, value: value.clone(), moves(unchanged), None)
"""The value of its second operand, with the gradient of its first."""


def _difference(x1: Tensor, x2: Tensor) -> Tensor:
    """``x1 - x2``, or 0 for equal infinities."""
    with np.errstate(over="ignore", invalid="ignore"):
        return (x1 - x2).where(x1 != x2, 0.0)


def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    """``log(cumsum(exp(x)))`` of float32 or float64, without overflow."""
    out = associative_scan(Tensor.logaddexp, x.detach(), axis)
    if is_recorded(x):
        # exp(x - out) would be an imprecise gradient where `out` is large. So differentiate the log of the running
        # sum of exp(x), rescaled by exp(-out) at each step.
        with np.errstate(all="ignore"):
            terms = _STRAIGHT_THROUGH(x, _difference(x.detach(), out)).exp()
            factor = _difference(slice_axis(out, axis, slice(-1)), slice_axis(out, axis, slice(1, None))).exp()
            totals = discounted_sums(terms.flip(axis), factor.flip(axis), axis).flip(axis)
        out = _STRAIGHT_THROUGH(totals.log(), out)
    return out
