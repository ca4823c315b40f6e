"""Searching functions."""

from __future__ import annotations

from typing import Any, Literal

from ndtensor._core import checks
from ndtensor._core.checks import Axes
from ndtensor._core.convert import Operand, as_tensor, gathered
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.elementwise import selects
from ndtensor._core.dispatch.op import Op, unchanged
from ndtensor._core.dtypes import bool_
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import ORDERED, cast, common_dtype, common_place, unify
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import as_float32, compared_tensors, would_round
from ndtensor._ops.indexing.gather import take
from ndtensor._ops.shape.views import reshape

_WHERE = Op("where", None, selects(unchanged, lambda x1: x1), selects(unchanged, lambda x1: ~x1))
_COUNT = Composite("count_nonzero", lambda x: x.to(bool_).sum(), replaceable=True)
_ARGMAX, _ARGMIN, _NONZERO, _SEARCHSORTED = map(Op, ("argmax", "argmin", "nonzero", "searchsorted"))


def where(condition: Tensor, x1: Operand, x2: Operand, /) -> Tensor:
    """``x1`` where the condition holds and ``x2`` elsewhere. The other branch gets a gradient of zero."""
    if not isinstance(condition, Tensor) or condition._kind.dtype is not bool_:
        condition = cast(as_tensor(condition, "where"), bool_)
    one, other = (x2, x1) if type(x1) is float else (x1, x2)
    kind: Any = getattr(one, "_kind", None)
    if kind is None or not (kind.floating if type(other) is float else getattr(other, "_kind", None) is kind):
        found = gathered("where", (x1, x2))
        if would_round(found, dtype := common_dtype("where", found)):  # only a selected element may overflow
            return cast(where(condition, *as_float32(found)), dtype)
        x1, x2 = unify("where", found)
        kind = (x1 if isinstance(x1, Tensor) else x2)._kind
    if condition._kind.place is not kind.place:
        condition, x1, x2 = _on_common_device((condition, x1, x2))
        kind = condition._kind.place.of(kind.dtype)
    return _WHERE.select(kind, condition, x1, x2)


def _on_common_device(operands: tuple[Any, ...]) -> list[Any]:
    place = common_place("where", [x for x in operands if isinstance(x, Tensor)])
    return [transfer(x, place) if isinstance(x, Tensor) else x for x in operands]


def _arg_extreme(op: Op, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x, op.name, ORDERED)
    along = None if axis is None else checks.axis_of(op.name, axis, x.ndim)
    return op.run((x,), {"axis": along, "keepdims": keepdims})


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first largest element along an axis, or in the flattened tensor."""
    return _arg_extreme(_ARGMAX, x, axis, keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element along an axis, or in the flattened tensor."""
    return _arg_extreme(_ARGMIN, x, axis, keepdims)


def count_nonzero(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """The number of elements that are not zero, over axes or over all."""
    x = as_tensor(x, "count_nonzero")
    if axis is None and not keepdims:
        return _COUNT(x)
    return cast(x, bool_).sum(axis=checks.axes_of("count_nonzero", axis, x.ndim), keepdims=keepdims)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero, one tensor for each axis."""
    x = as_tensor(x, "nonzero")
    checks.at_least_dims("nonzero", x.shape, 1)
    return tuple(index.contiguous() for index in _NONZERO.several(x))


def searchsorted(
    x1: Tensor, x2: Operand, /, *, side: Literal["left", "right"] = "left", sorter: Tensor | None = None
) -> Tensor:
    """Where each of ``x2`` would go in the sorted 1-D ``x1``. ``sorter`` gives the order of an unsorted one.

    With ``side="left"`` a value goes before those that equal it, and with ``"right"`` after them.
    """
    checks.choice("searchsorted", "side", side, ("left", "right"))
    sorted_values, queries = compared_tensors("searchsorted", (x1, x2), ORDERED)
    if sorted_values.ndim != 1:
        raise ValueError(f"searchsorted: the sorted tensor must be 1-D, got shape {sorted_values.shape}")
    if sorter is not None:
        if (shape := as_tensor(sorter, "searchsorted").shape) != sorted_values.shape:
            raise ValueError(f"searchsorted: the sorter has shape {shape}, but the tensor has {sorted_values.shape}")
        sorted_values = take(sorted_values, sorter)
    return reshape(_SEARCHSORTED(sorted_values, reshape(queries, -1), side=side), queries.shape)
