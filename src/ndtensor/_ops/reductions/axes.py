"""What the reductions and their rules share. The axes have been checked and sorted."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_tensor, cast_real
from ndtensor._core.dispatch.host import Predicate, known_everywhere
from ndtensor._core.dispatch.op import Op, moves
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.operands import cast
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import sqrt
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.shape.views import expanded, reshaped
from ndtensor.backend import _scaled


def with_keepdims(reduced: Tensor, axis: tuple[int, ...], keepdims: bool) -> Tensor:
    """A reduction's result as it would be with ``keepdims``."""
    if keepdims or not (shape := [*reduced.shape]):
        return reduced
    for at in axis:
        shape.insert(at, 1)
    return reshaped(reduced, tuple(shape))


def spread(g: Tensor, x_shape: tuple[int, ...], axis: tuple[int, ...], keepdims: bool) -> Tensor:
    """The VJP of a sum."""
    broadcasts = keepdims or not axis or axis[-1] == len(axis) - 1  # leading axes come back by broadcasting
    return expanded(g if broadcasts else with_keepdims(g, axis, keepdims), x_shape)


SUM = Op("sum", moves(spread), is_linear=True)


def summed(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return SUM.run((x,), {"axis": axes, "keepdims": keepdims})


def count_of(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    count = 1
    for axis in axes:
        count *= shape[axis]
    return count


def namespace(x: Tensor) -> ModuleType:
    """The namespace in which the formulas of ``backend._scaled`` run on tensors."""
    return x.__array_namespace__()


def is_finite(out: Any) -> Any:
    return abs(out) < math.inf


@np.errstate(over="ignore", under="ignore", invalid="ignore")
def _try(plain: Callable[[], Tensor], is_valid: Predicate, others: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
    """The result, and where it is valid, or ``None`` if the CPU can tell at once that all of it is."""
    out = plain()
    if known_everywhere(is_valid, out, *others):
        return out, None
    return out, is_valid(out.detach(), *[x.detach() for x in others])


def try_on_cpu(
    operands: Sequence[Tensor], plain: Callable[[], Tensor], is_valid: Predicate = is_finite, *others: Tensor
) -> Tensor | None:
    """The ``plain`` result if all of it is valid, or else ``None``. On another device it is not even tried."""
    for x in operands:
        if not x._kind.place.is_cpu:
            return None
    out, valid = _try(plain, is_valid, others)
    return out if valid is None else None


def unless_out_of_range(
    plain: Callable[[], Tensor], rescaled: Callable[[], Tensor], is_valid: Predicate = is_finite, *others: Tensor
) -> Tensor:
    """The ``plain`` result where it is valid, for a ``rescaled`` formula that is not as exact everywhere."""
    out, valid = _try(plain, is_valid, others)
    return out if valid is None else where(valid, out, rescaled())


def binade(size: Tensor) -> Tensor:
    """A power of two near a size, which is a constant to autograd."""
    unit: Tensor = _scaled.binade(namespace(size), size.detach())
    return unit


def unit_of(x: Tensor, axis: Axes | None = None) -> Tensor:
    """A power of two near the largest absolute value of each lane, with the axes kept."""
    sizes = x.detach().abs()
    return binade(sizes.max(axis=axis, keepdims=True) if sizes.size else sizes.sum(axis=axis, keepdims=True))


def inverse_root(total: Tensor) -> Tensor:
    """``1 / sqrt(total)``, but 0 with no finite derivative at zero, which is the convention for norms and ``std``."""
    zero, roots = total == 0, sqrt(total)
    return where(zero, roots, 1.0 / where(zero, 1.0, roots))


def in_dtype(name: str, x: Tensor, dtype: DTypeLike, compute: Callable[[Tensor], Tensor]) -> Tensor:
    wanted = dtypes.as_dtype(dtype, name)
    return cast(compute(cast_real(name, as_tensor(x, name), wanted)), wanted)
