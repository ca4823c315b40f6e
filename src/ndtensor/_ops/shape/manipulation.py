"""Manipulation functions that copy. Those that give views are in ``views``."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from ndtensor._core import checks
from ndtensor._core.checks import Axes, Shape
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.joins import CONCAT, STACK
from ndtensor._core.dispatch.op import Op, moves
from ndtensor._core.memory.subscripts import as_index
from ndtensor._core.operands import COPY, INTEGERS, unify
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing.gather import take
from ndtensor._ops.shape.views import expanded, reshape, reshaped

_ROLL: Op = Op("roll", moves(lambda g, shift, axis: _ROLL(g, shift=tuple(-each for each in shift), axis=axis)))
_REPEAT_BY_COUNTS = Op("repeat")


def _repeat(x: Tensor, repeats: int, axis: int) -> Tensor:
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    broadcast = expanded(reshaped(x, (*before, length, 1, *after)), (*before, length, repeats, *after))
    return reshaped(COPY(broadcast), (*before, length * repeats, *after))


def _repeat_vjp(g: Tensor, x_shape: tuple[int, ...], repeats: int, axis: int) -> Tensor:
    return reshaped(g, (*x_shape[: axis + 1], repeats, *x_shape[axis + 1 :])).sum(axis=axis + 1)


def _interleaved(counts: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([n for pair in zip(counts, shape) for n in pair])


def _tile(x: Tensor, repetitions: tuple[int, ...]) -> Tensor:
    broadcast = expanded(reshaped(x, _interleaved((1,) * x.ndim, x.shape)), _interleaved(repetitions, x.shape))
    return reshaped(COPY(broadcast), tuple(map(operator.mul, repetitions, x.shape)))


def _tile_vjp(g: Tensor, x_shape: tuple[int, ...], repetitions: tuple[int, ...]) -> Tensor:
    return reshaped(g, _interleaved(repetitions, x_shape)).sum(axis=tuple(range(0, 2 * len(x_shape), 2)))


_REPEAT = Composite("repeat", _repeat, moves(_repeat_vjp), replaceable=True)
_TILE = Composite("tile", _tile, moves(_tile_vjp), replaceable=True)


def _promoted_tensors(name: str, arrays: Any) -> list[Tensor]:
    if type(arrays) is not list and not isinstance(arrays, Sequence | Tensor) and not hasattr(arrays, "shape"):
        raise TypeError(f"{name}: needs a list or tuple of tensors, got a {type(arrays).__name__}")
    tensors = [*arrays]
    if not tensors:
        raise ValueError(f"{name}: needs at least one tensor")
    for x in tensors:
        if not isinstance(x, Tensor) or x._kind is not tensors[0]._kind:
            return unify(name, [as_tensor(x, name) for x in tensors])
    return tensors


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Join tensors along an existing axis. With no axis, they are flattened first."""
    tensors = _promoted_tensors("concat", arrays)
    if axis is None:
        tensors, axis = [reshape(x, -1) for x in tensors], 0
    first, end = tensors[0].shape, 0
    parts: list[slice] = []
    axis = checks.axis_of("concat", axis, len(first))
    for x in tensors:
        shape = x.shape
        if shape != first and (len(shape), shape[:axis], shape[axis + 1 :]) != (
            len(first),
            first[:axis],
            first[axis + 1 :],
        ):
            raise ValueError(
                f"concat: shapes may differ only on axis {axis}, but item 0 is {first} and item {len(parts)} is {shape}"
            )
        parts.append(slice(end, end := end + shape[axis]))
    return CONCAT.join(tensors, axis, parts)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis, which is at position ``axis`` of the result."""
    tensors = _promoted_tensors("stack", arrays)
    first = tensors[0].shape
    for at, x in enumerate(tensors):
        if x.shape != first:
            raise ValueError(f"stack: the shapes must be equal, but item 0 is {first} and item {at} is {x.shape}")
    return STACK.join(tensors, checks.axis_of("stack", axis, len(first) + 1), range(len(tensors)))


def roll(x: Tensor, /, shift: int | Sequence[int], *, axis: Axes | None = None) -> Tensor:
    """Shift elements toward the end of axes, wrapping round. With no axis, shift the flattened tensor.

    ``shift`` is one number of places for all the axes, or one for each.
    """
    x = as_tensor(x, "roll")
    if axis is None:
        flat = reshaped(x, (element_count(x),))
        return reshaped(_ROLL(flat, shift=(checks.integer("roll", "the shift", shift),), axis=(0,)), x.shape)
    shifts, ndim = checks.integers("roll", "the shifts", shift), x.ndim
    axes = tuple([checks.axis_of("roll", each, ndim) for each in checks.integers("roll", "the axes", axis)])
    if len(shifts) not in (1, len(axes)):
        raise ValueError(f"roll: the shifts {shifts} and the axes {axes} differ in length")
    return _ROLL(x, shift=shifts * (len(axes) // len(shifts)), axis=axes) if axes else COPY(x)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeat each element along an axis, or of the flattened tensor, by one count or by its own."""
    x = as_tensor(x, "repeat")
    if axis is None:
        x, axis = reshape(x, -1), 0
    axis = checks.axis_of("repeat", axis, x.ndim)
    counts: Any = repeats if type(repeats) is int else as_tensor(as_index(repeats, "repeat"), "repeat", INTEGERS)
    if type(counts) is int or counts.shape in ((), (1,)):
        times = checks.count("repeat", "the count", counts if type(counts) is int else counts.item())
        return _REPEAT(x, repeats=times, axis=axis)
    if counts.shape != (length := x.shape[axis],):
        raise ValueError(f"repeat: needs one count or {length}, got shape {counts.shape}")
    positions = arange(length, device=counts.device)
    return take(x, _REPEAT_BY_COUNTS(positions, counts.to(positions.dtype)), axis=axis)


def tile(x: Tensor, repetitions: Shape, /) -> Tensor:
    """Repeat the whole tensor along each axis. The shorter of its shape and ``repetitions`` gets leading ones."""
    x = as_tensor(x, "tile")
    counts = checks.shape_of("tile", repetitions)
    if (missing := len(counts) - x.ndim) > 0:
        x = reshaped(x, (1,) * missing + x.shape)
    return _TILE(x, repetitions=(1,) * -missing + counts)
