"""Cumulative sums and products, and differences."""

from __future__ import annotations

from typing import Any

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_tensor, as_tensors
from ndtensor._core.dispatch.op import Op, Rule, moves
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.regions import read
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor
from ndtensor._ops.reductions.axes import in_dtype
from ndtensor._ops.reductions.prod_vjps import cumulative_prod_rule
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.shape.views import broadcast_to, flip, reshape


def _suffix_sums(g: Tensor, axis: int) -> Tensor:
    return flip(cumulative_sum(flip(g, axis=axis), axis=axis), axis=axis)


_LATER, _EARLIER = slice(1, None), slice(None, -1)
_CUMULATIVE_SUM = Op("cumulative_sum", moves(_suffix_sums), is_linear=True)
_CUMULATIVE_PROD = Op("cumulative_prod", Rule(cumulative_prod_rule, reach=_suffix_sums), holomorphic=True)


def _scan(op: Op, x: Tensor, axis: int | None, dtype: DTypeLike | None, initial: int | None) -> Tensor:
    x = as_tensor(x, op.name)
    if dtype is not None:
        return in_dtype(op.name, x, dtype, lambda x: _scan(op, x, axis, None, initial))
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"{op.name}: needs an axis for shape {x.shape}")
        x, axis = reshape(x, -1), 0
    axis = checks.axis_of(op.name, axis, x.ndim)
    out = op.run((x,), {"axis": axis})
    if initial is None:
        return out
    return concat([out.new_full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), initial), out], axis=axis)


def cumulative_sum(
    x: Tensor, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sum along an axis, which starts with 0 if ``include_initial`` is true.

    Only a vector may leave ``axis`` out. ``dtype`` is as in ``sum``.
    """
    return _scan(_CUMULATIVE_SUM, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Tensor, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running product along an axis, which starts with 1 if ``include_initial`` is true.

    Only a vector may leave ``axis`` out. ``dtype`` is as in ``prod``.
    """
    return _scan(_CUMULATIVE_PROD, x, axis, dtype, 1 if include_initial else None)


def diff(
    x: Tensor, /, n: int = 1, axis: int = -1, *, prepend: Operand | None = None, append: Operand | None = None
) -> Tensor:
    """The ``n``-th difference along an axis, after joining ``prepend`` and ``append`` to its ends.

    A first difference is each element minus the one before it, or for booleans whether the two differ.
    """
    x = as_tensor(x, "diff")
    axis, n = checks.axis_of("diff", axis, x.ndim), checks.count("diff", "n", n)
    lead, out = (slice(None),) * axis, x
    if prepend is not None or append is not None:
        edge = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        given: list[Any] = [part for part in (prepend, x, append) if part is not None]
        out = concat([part if part.ndim else broadcast_to(part, edge) for part in as_tensors("diff", given)], axis=axis)
    for _ in range(n):
        later, earlier = read(out, (*lead, _LATER, ...), False), read(out, (*lead, _EARLIER, ...), False)
        out = later != earlier if out._kind.dtype is dtypes.bool_ else later - earlier
    return COPY(x) if out is x else out
