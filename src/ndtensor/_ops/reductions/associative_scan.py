"""The associative scan, and the cumulative ops built on it. Axes are checked and non-negative."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.along_axis import part, positions
from ndtensor._ops.reductions.standard import discounted_sums
from ndtensor._ops.shape.manipulation import concat


def scanned(combine: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """The running result of an associative ``combine(earlier, later)``, by doubling the span of each element."""
    out, span = x.clone(), 1
    while span < x.shape[axis]:
        merged = combine(part(out, axis, slice(-span)), part(out, axis, slice(span, None)))
        out, span = concat([part(out, axis, slice(span)), merged], axis=axis), 2 * span
    return out


def running_indices(extreme: Callable[[Tensor, Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Where the running ``Tensor.maximum`` or ``Tensor.minimum`` last occurred."""
    records = (x == scanned(extreme, x, axis)) | x.isnan()
    return scanned(Tensor.maximum, positions(x, axis).where(records, 0), axis)


_WITH_SLOPES = Composite("logcumsumexp", lambda source, value: value.clone(), moves(unchanged), None)
"""The value of its second operand, with the gradient of its first."""


def _gap(x1: Tensor, x2: Tensor) -> Tensor:
    """``x1 - x2``, where equal infinities are level."""
    with np.errstate(over="ignore", invalid="ignore"):
        return (x1 - x2).where(x1 != x2, 0.0)


def logcumsumexp(x: Tensor, axis: int) -> Tensor:
    """``log(cumsum(exp(x)))`` of float32 or float64, without overflow."""
    out = scanned(Tensor.logaddexp, x.detach(), axis)
    if is_recorded(x):
        # A slope is a share of the running total. The result is too coarse to give it, but is a good unit for it.
        with np.errstate(all="ignore"):
            terms = _WITH_SLOPES(x, _gap(x.detach(), out)).exp()
            factor = _gap(part(out, axis, slice(-1)), part(out, axis, slice(1, None))).exp()
            totals = discounted_sums(terms.flip(axis), factor.flip(axis), axis).flip(axis)
        out = _WITH_SLOPES(totals.log(), out)
    return out
