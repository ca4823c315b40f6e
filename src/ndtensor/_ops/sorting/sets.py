"""Set functions. Each NaN is distinct, and the values come sorted."""

from __future__ import annotations

from typing import NamedTuple

from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.dispatch.op import Op
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import compared_tensors
from ndtensor._ops.indexing.gather import take

_ALL, _COUNTS, _INVERSE, _VALUES = (Op(f"unique_{what}") for what in ("all", "counts", "inverse", "values"))
_ISIN = Op("isin")


class UniqueAllResult(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Tensor, /) -> UniqueAllResult:
    """The distinct values, where each first occurs, the index of each element among them, and their counts."""
    x = as_tensor(x, "unique_all")
    found = UniqueAllResult(*_ALL.several(x))
    return found._replace(values=take(x, found.indices)) if is_recorded(x) else found


def unique_counts(x: Tensor, /) -> UniqueCountsResult:
    """The distinct values and how often each occurs."""
    x = as_tensor(x, "unique_counts")
    return UniqueCountsResult(*(unique_all(x)[::3] if is_recorded(x) else _COUNTS.several(x)))


def unique_inverse(x: Tensor, /) -> UniqueInverseResult:
    """The distinct values and the index of each element among them."""
    x = as_tensor(x, "unique_inverse")
    return UniqueInverseResult(*(unique_all(x)[::2] if is_recorded(x) else _INVERSE.several(x)))


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct values."""
    x = as_tensor(x, "unique_values")
    return unique_all(x).values if is_recorded(x) else _VALUES(x)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of ``x1`` is among those of ``x2``; or, with ``invert``, is not."""
    return _ISIN(*compared_tensors("isin", (x1, x2)), invert=invert)
