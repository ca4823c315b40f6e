"""PyTorch's methods for shapes and views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._core import checks
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.checks import Axes, Shape
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.layout import make_read_only
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape import views


def sizes(name: str, given: Sequence[Any], by_keyword: Any = None) -> Any:
    """Lengths or axes that were passed one by one, as one sequence, or by keyword."""
    if bool(given) == (by_keyword is not None):
        raise TypeError(f"{name}: needs its lengths or axes once, by position or by keyword; () stands for none")
    if not given:
        return by_keyword
    return given[0] if len(given) == 1 else tuple(given)


def dim(x: Tensor, /) -> int:
    """The number of axes."""
    return x.ndim


def numel(x: Tensor, /) -> int:
    """The number of elements."""
    return math.prod(x.shape)


def view(x: Tensor, /, *shape: Shape | DTypeLike, size: Shape | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """The same memory in another shape, or read as another dtype. It never copies.

    An integer view of a tensor in a graph is read-only, because a write to it would leave the gradient wrong.
    """
    if dtype is not None and (shape or size is not None):
        raise TypeError(f"view: takes a shape or a dtype, got {shape or size} and {dtype}")
    wanted = sizes("view", shape, size) if dtype is None else dtype
    if isinstance(wanted, np.dtype | type | str):
        bits = views.view_as_dtype(x, wanted)
        if not bits._kind.floating and is_recorded(x):
            make_read_only(bits)
        return bits
    lengths = views.resolve_shape("view", x, wanted)
    out = views.try_view(x, lengths)
    if out is None:
        raise RuntimeError(
            f"view: shape {x.shape} with strides {x.stride()} has no view of shape {lengths}; "
            "use reshape, which copies when it must"
        )
    return out


def view_as(x: Tensor, /, other: Tensor) -> Tensor:
    """``view`` with the shape of ``other``."""
    return view(x, other.shape)


def reshape(x: Tensor, /, *lengths: Shape, shape: Shape | None = None) -> Tensor:
    """The same elements in another shape: a view if the strides allow it, else a copy."""
    return views.reshape(x, sizes("reshape", lengths, shape))


def reshape_as(x: Tensor, /, other: Tensor) -> Tensor:
    """``reshape`` with the shape of ``other``."""
    return views.reshape(x, other.shape)


def flatten(x: Tensor, /, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge consecutive axes, by default all, into one."""
    shape = x.shape or (1,)
    first, last = (checks.axis_of("flatten", axis, len(shape)) for axis in (start_dim, end_dim))
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    return views.reshape(x, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def expand(x: Tensor, /, *shape: Shape, size: Shape | None = None) -> Tensor:
    """A view that repeats axes of length 1. A length of -1 keeps an axis as it is."""
    lengths = checks.integers("expand", "the shape", sizes("expand", shape, size))
    added = len(lengths) - x.ndim
    if added >= 0 and -1 in lengths:
        lengths = (
            *lengths[:added],
            *(old if new == -1 else new for old, new in zip(x.shape, lengths[added:])),
        )
    checks.fits("expand", x.shape, checks.shape_of("expand", lengths))
    return views.expanded(x, lengths)


def expand_as(x: Tensor, /, other: Tensor) -> Tensor:
    """``expand`` with the shape of ``other``."""
    return expand(x, other.shape)


def permute(x: Tensor, /, *axes: Axes, dims: Axes | None = None) -> Tensor:
    """A view with the axes in the given order."""
    return views.permute_dims(x, sizes("permute", axes, dims))


def transpose(x: Tensor, /, dim0: int, dim1: int) -> Tensor:
    """A view with two axes swapped."""
    order = list(range(x.ndim or 1))
    first, second = (checks.axis_of("transpose", axis, len(order)) for axis in (dim0, dim1))
    order[first], order[second] = second, first
    return views.permute(x, tuple(order[: x.ndim]))


def t(x: Tensor, /) -> Tensor:
    """The transpose of a matrix. Below two dimensions it changes nothing."""
    if x.ndim > 2:
        raise ValueError(f"T: needs at most 2 dimensions, got shape {x.shape}; use mT or permute")
    return views.permute(x, tuple(reversed(range(x.ndim))))


def squeeze(x: Tensor, /, dim: Axes | None = None, *, axis: Axes | None = None) -> Tensor:
    """A view without axes of length 1. For an axis of another length, ``dim`` skips it and ``axis`` raises."""
    if dim is None:
        return views.squeeze(x, axis)
    if axis is not None:
        raise TypeError("squeeze: give dim or axis, not both")
    return views.squeeze(x, [at for at in checks.axes_of("squeeze", dim, x.ndim or 1) if x.shape[at : at + 1] == (1,)])


def unsqueeze(x: Tensor, /, dim: int) -> Tensor:
    """A view with a new axis of length 1."""
    return views.expand_dims(x, checks.axis_of("unsqueeze", dim, x.ndim + 1))


def diagonal(x: Tensor, /, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, as a new last axis."""
    pair = checks.axes_of("diagonal", (dim1, dim2), x.ndim)
    return views.diagonal(views.moveaxis(x, pair, (-2, -1)), offset=offset)


def unflatten(x: Tensor, /, dim: int, sizes: Shape) -> Tensor:
    """A view with one axis split into several. One length may be -1."""
    axis = checks.axis_of("unflatten", dim, x.ndim)
    dummy = x.new_empty(()).expand(x.shape[axis])
    return views.reshape(x, (*x.shape[:axis], *views.resolve_shape("unflatten", dummy, sizes), *x.shape[axis + 1 :]))


def ravel(x: Tensor, /) -> Tensor:
    """All elements in one contiguous axis."""
    return views.reshape(x.contiguous(), -1)


def movedim(x: Tensor, /, source: Axes, destination: Axes) -> Tensor:
    """A view with the ``source`` axes at the ``destination`` positions."""
    return views.moveaxis(x, source, destination)


def swapaxes(x: Tensor, /, axis0: int, axis1: int) -> Tensor:
    """``transpose``, under NumPy's name."""
    return transpose(x, axis0, axis1)


def adjoint(x: Tensor, /) -> Tensor:
    """The conjugate, with the last two axes swapped. For real input it is a view."""
    return views.matrix_transpose(x.conj() if x._kind.is_complex else x)


def conjugate_transpose(x: Tensor, /) -> Tensor:
    """The conjugate transpose of a matrix."""
    return t(x.conj() if x._kind.is_complex else x)


def broadcast_to(x: Tensor, /, *shape: Shape, size: Shape | None = None) -> Tensor:
    """``expand``, under NumPy's name."""
    return expand(x, sizes("broadcast_to", shape, size))


def sum_to_size(x: Tensor, /, *shape: Shape, size: Shape | None = None) -> Tensor:
    """The sum over the axes that broadcasting from a shape would add or stretch."""
    lengths = checks.shape_of("sum_to_size", sizes("sum_to_size", shape, size))
    checks.fits("sum_to_size", lengths, x.shape)
    padded = (1,) * (x.ndim - len(lengths)) + lengths
    return views.reshape(x.sum(axis=[at for at, length in enumerate(padded) if length != x.shape[at]]), lengths)


def is_same_size(x: Tensor, /, other: Tensor) -> bool:
    """Whether the shapes are equal."""
    return x.shape == other.shape
