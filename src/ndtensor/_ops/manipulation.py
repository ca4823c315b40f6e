"""Manipulation functions that copy. Those that give views are in ``views``."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.checks import Axes, Shape
from ndtensor._core.convert import as_tensor
from ndtensor._core.op import Op, moves
from ndtensor._core.operands import COPY, INTEGERS, join, unify
from ndtensor._core.tensor import Tensor
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing import as_index, take
from ndtensor._ops.views import broadcast_to, reshape, reshaped

_ROLL: Op = Op("roll", moves(lambda g, shift, axis: _ROLL(g, shift=tuple(-each for each in shift), axis=axis)))
_REPEAT = Op("repeat")


def _members(name: str, arrays: Any) -> list[Tensor]:
    if type(arrays) is not list and not isinstance(arrays, Sequence | Tensor) and not hasattr(arrays, "shape"):
        raise TypeError(f"{name}: needs a list or tuple of tensors, got a {type(arrays).__name__}")
    tensors = [x if isinstance(x, Tensor) else as_tensor(x, name) for x in arrays]
    if not tensors:
        raise ValueError(f"{name}: needs at least one tensor")
    return unify(name, tensors)


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis. With no axis, they are flattened first."""
    tensors = _members("concat", arrays)
    if axis is None:
        tensors, axis = [reshape(x, -1) for x in tensors], 0
    first, end = tensors[0].shape, 0
    parts: list[slice] = []
    axis = checks.axis_of("concat", axis, len(first))
    for x in tensors:
        shape = x._data.shape
        if shape != first and (len(shape), shape[:axis], shape[axis + 1 :]) != (
            len(first),
            first[:axis],
            first[axis + 1 :],
        ):
            raise ValueError(
                f"concat: shapes may differ only on axis {axis}, but item 0 is {first} and item {len(parts)} is {shape}"
            )
        parts.append(slice(end, end := end + shape[axis]))
    return join("concat", tensors, axis, parts)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    tensors = _members("stack", arrays)
    first = tensors[0].shape
    for at, x in enumerate(tensors):
        if x.shape != first:
            raise ValueError(f"stack: the shapes must be equal, but item 0 is {first} and item {at} is {x.shape}")
    return join("stack", tensors, checks.axis_of("stack", axis, len(first) + 1), range(len(tensors)))


def roll(x: Tensor, /, shift: int | Sequence[int], *, axis: Axes | None = None) -> Tensor:
    """Shift elements along axes, wrapping round. With no axis, shift the flattened tensor."""
    x = as_tensor(x, "roll")
    if axis is None:
        return reshape(roll(reshape(x, -1), checks.integer("roll", "the shift", shift), axis=0), x.shape)
    shifts = checks.integers("roll", "the shifts", shift)
    axes = tuple(checks.axis_of("roll", each, x.ndim) for each in checks.integers("roll", "the axes", axis))
    if len(shifts) not in (1, len(axes)):
        raise ValueError(f"roll: the shifts {shifts} and the axes {axes} differ in length")
    return _ROLL(x, shift=shifts * (len(axes) // len(shifts)), axis=axes) if axes else COPY(x)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, or of the flattened tensor, by one count or by its own."""
    x = as_tensor(x, "repeat")
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = checks.axis_of("repeat", axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    counts: Any = repeats if type(repeats) is int else as_tensor(as_index(repeats, "repeat"), "repeat", INTEGERS)
    if type(counts) is int or counts.shape in ((), (1,)):
        times = checks.count("repeat", "the count", counts if type(counts) is int else counts.item())
        wide = broadcast_to(reshaped(x, (*before, length, 1, *after)), (*before, length, times, *after))
        return reshaped(COPY(wide), (*before, length * times, *after))
    if counts.shape != (length,):
        raise ValueError(f"repeat: needs one count or {length}, got shape {counts.shape}")
    positions = arange(length, device=counts.device)
    return take(x, _REPEAT(positions, counts.to(positions.dtype)), axis=axis)


def tile(x: Tensor, repetitions: Shape, /) -> Tensor:
    """Repeat the whole tensor along each axis."""
    x = as_tensor(x, "tile")
    counts = checks.shape_of("tile", repetitions)
    pairs = list(itertools.zip_longest(counts[::-1], x.shape[::-1], fillvalue=1))[::-1]
    spaced = reshaped(x, tuple([n for _, length in pairs for n in (1, length)]))
    wide = broadcast_to(spaced, tuple([n for pair in pairs for n in pair]))
    return reshaped(COPY(wide), tuple([count * length for count, length in pairs]))
