"""Sorting functions."""

from __future__ import annotations

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.op import Op
from ndtensor._core.operands import ORDERED
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.gather import take_along_axis

_SORT, _ARGSORT = Op("sort"), Op("argsort")


def _run_sort(op: Op, x: Tensor, axis: int, descending: bool, stable: bool) -> Tensor:
    return op(x, axis=checks.axis_of(op.name, axis, x.ndim), descending=descending, stable=stable).contiguous()


def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort ``x`` along an axis. NaN counts as the largest. If ``stable``, ties keep their order."""
    return _run_sort(_ARGSORT, as_tensor(x, "argsort", ORDERED), axis, descending, stable)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy that is sorted along an axis. NaN counts as the largest. If ``stable``, ties keep their order."""
    x = as_tensor(x, "sort", ORDERED)
    if not is_recorded(x):
        return _run_sort(_SORT, x, axis, descending, stable)
    axis = checks.axis_of("sort", axis, x.ndim)
    return take_along_axis(x, _run_sort(_ARGSORT, x, axis, descending, stable), axis=axis)
