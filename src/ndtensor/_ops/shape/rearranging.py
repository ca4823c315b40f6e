"""NumPy's functions to reshape, join, split and select that are not in the array API standard."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, overload

from ndtensor._core import checks
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.checks import Axes, Shape
from ndtensor._core.convert import Operand, as_operand, as_tensor
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import moves, unchanged
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.regions import restride, set_node, write
from ndtensor._core.memory.storage import geometry_of
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing.gather import key_along_axis
from ndtensor._ops.indexing.searching import nonzero, where
from ndtensor._ops.shape import views
from ndtensor._ops.shape.manipulation import concat, stack
from ndtensor._ops.shape.views import moveaxis, permute, permute_dims, reshape


def copy(x: Tensor, /) -> Tensor:
    """A copy, which stays in the graph."""
    return COPY(as_tensor(x, "copy"))


def ravel(x: Tensor, /) -> Tensor:
    """The elements in one dimension, in C order: a view if the strides allow it."""
    return reshape(as_tensor(x, "ravel"), -1)


def transpose(x: Tensor, /, axes: Sequence[int] | None = None) -> Tensor:
    """``permute_dims``; with no axes, a view with all of them reversed."""
    x = as_tensor(x, "transpose")
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


def swapaxes(x: Tensor, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes swapped."""
    x = as_tensor(x, "swapaxes")
    a, b = (checks.axis_of("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    return permute(x, tuple(b if at == a else a if at == b else at for at in range(x.ndim)))


def _at_least(name: str, ndim: int, arrays: Sequence[Any]) -> list[Tensor]:
    tensors = []
    for given in arrays:
        x = as_tensor(given, name)
        lengths = (*[1] * (min(ndim, 2) - x.ndim), *x.shape, *[1] * (ndim == 3))
        tensors.append(x if x.ndim >= ndim else reshape(x, lengths))
    return tensors


def _single_or_tuple(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


@overload
def atleast_1d(x: Operand, /) -> Tensor: ...
@overload
def atleast_1d(x: Operand, y: Operand, /, *more: Operand) -> tuple[Tensor, ...]: ...
def atleast_1d(*arrays: Operand) -> Any:
    """Each tensor, with a 0-d one as shape ``(1,)``."""
    return _single_or_tuple(_at_least("atleast_1d", 1, arrays))


@overload
def atleast_2d(x: Operand, /) -> Tensor: ...
@overload
def atleast_2d(x: Operand, y: Operand, /, *more: Operand) -> tuple[Tensor, ...]: ...
def atleast_2d(*arrays: Operand) -> Any:
    """Each tensor, with a vector as one row."""
    return _single_or_tuple(_at_least("atleast_2d", 2, arrays))


@overload
def atleast_3d(x: Operand, /) -> Tensor: ...
@overload
def atleast_3d(x: Operand, y: Operand, /, *more: Operand) -> tuple[Tensor, ...]: ...
def atleast_3d(*arrays: Operand) -> Any:
    """Each tensor, with a vector as shape ``(1, n, 1)`` and a matrix as ``(m, n, 1)``."""
    return _single_or_tuple(_at_least("atleast_3d", 3, arrays))


def hstack(arrays: Sequence[Operand], /) -> Tensor:
    """Join along axis 1, or end to end for vectors."""
    tensors = _at_least("hstack", 1, arrays)
    return concat(tensors, axis=int(any(x.ndim > 1 for x in tensors)))


def vstack(arrays: Sequence[Operand], /) -> Tensor:
    """Join along axis 0, with vectors as rows."""
    return concat(_at_least("vstack", 2, arrays))


def dstack(arrays: Sequence[Operand], /) -> Tensor:
    """Join along axis 2, after ``atleast_3d``."""
    return concat(_at_least("dstack", 3, arrays), axis=2)


def column_stack(arrays: Sequence[Operand], /) -> Tensor:
    """Join along axis 1, with vectors as columns."""
    return concat([x[:, None] if x.ndim == 1 else x for x in _at_least("column_stack", 1, arrays)], axis=1)


def append(x: Tensor, /, values: Operand, axis: int | None = None) -> Tensor:
    """``x`` followed by ``values`` along an axis. With no axis, both are flattened."""
    return concat([x, as_tensor(values, "append")], axis=axis)


def _split(name: str, x: Tensor, sections: Any, axis: int) -> list[Tensor]:
    x = as_tensor(x, name)
    axis = checks.axis_of(name, axis, x.ndim)
    if isinstance(sections, Sequence) or getattr(sections, "ndim", 0) > 0:
        cuts = list(checks.integers(name, "the indices", sections))
    else:
        count = checks.count(name, "the number of sections", sections, 1)
        size, extra = divmod(x.shape[axis], count)
        if extra and name == "split":
            raise ValueError(f"split: {x.shape[axis]} elements do not make {count} equal sections; use array_split")
        cuts = [at * size + min(at, extra) for at in range(1, count)]
    return [x[*[slice(None)] * axis, start:stop] for start, stop in itertools.pairwise([None, *cuts, None])]


def split(x: Tensor, /, indices_or_sections: int | Sequence[int] | Tensor, axis: int = 0) -> list[Tensor]:
    """Views of a number of equal sections, or of the pieces between indices."""
    return _split("split", x, indices_or_sections, axis)


def array_split(x: Tensor, /, indices_or_sections: int | Sequence[int] | Tensor, axis: int = 0) -> list[Tensor]:
    """``split``, where the first sections may be one longer than the rest."""
    return _split("array_split", x, indices_or_sections, axis)


def rot90(x: Tensor, /, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Tensor:
    """A view turned ``k`` quarter turns, from the first of ``axes`` toward the second."""
    x = as_tensor(x, "rot90")
    plane, k = checks.axes_of("rot90", axes, x.ndim), checks.integer("rot90", "k", k) % 4
    if len(plane) != 2:
        raise ValueError(f"rot90: needs two axes, got {axes}")
    out = views.flip(x, axis=((), plane[1], plane, plane[0])[k])
    return swapaxes(out, *plane) if k % 2 else out


def diagonal(x: Tensor, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A view of a diagonal of two axes, by default the first two, as the last axis.

    A positive ``offset`` is above the main diagonal. ``linalg.diagonal`` takes the last two axes instead.
    """
    x = as_tensor(x, "diagonal")
    return views.diagonal(moveaxis(x, checks.axes_of("diagonal", (axis1, axis2), x.ndim), (-2, -1)), offset=offset)


def diag(x: Tensor, /, k: int = 0) -> Tensor:
    """The matrix with a vector on diagonal ``k``; or, of a matrix, a copy of that diagonal."""
    x, k = as_tensor(x, "diag"), checks.integer("diag", "k", k)
    if x.ndim == 2:
        return COPY(views.diagonal(x, offset=k))
    if x.ndim != 1:
        raise ValueError(f"diag: needs a vector or a matrix, got shape {x.shape}")
    out = x.new_zeros((len(x) + abs(k),) * 2)
    views.diagonal(out, offset=k)[...] = x
    return out


def _overlap_added(g: Tensor, axes: Sequence[int]) -> Tensor:
    dtype, g = g.dtype, widened(g)
    for axis in reversed(axes):
        length, width = g.shape[axis], g.shape[-1]
        total = g.new_zeros((*g.shape[:axis], length + width - 1, *g.shape[axis + 1 : -1]))
        for at in range(width):
            write(total, (*[slice(None)] * axis, slice(at, at + length), ...), False, g[..., at], accumulate=True)
        g = total
    return g.to(dtype)


_WINDOWS = Composite("sliding_window_view", unchanged, moves(_overlap_added))


def sliding_window_view(x: Tensor, /, window_shape: Shape, axis: Axes | None = None) -> Tensor:
    """A view of every window along the given axes, or all. The axes within a window come last."""
    name = "sliding_window_view"
    x, window = as_tensor(x, name), checks.shape_of(name, window_shape)
    axes = checks.integers(name, "the axes", range(x.ndim) if axis is None else axis)
    if len(axes) != len(window):
        raise ValueError(f"{name}: needs one window length for each of the axes {axes}, got {window}")
    dtype, shape, strides, offset = geometry_of(x)
    lengths = list(shape)
    for at, length in zip(axes, window):
        lengths[checks.axis_of(name, at, x.ndim)] -= length - 1
        if length < 1 or lengths[at] < 1:
            raise ValueError(f"{name}: a window of {window} along axes {axes} does not fit in shape {shape}")
    geometry = Geometry(dtype, (*lengths, *window), (*strides, *(strides[at] for at in axes)), offset)
    if not (x._kind.backend.lazy and is_recorded(x)):
        return restride(x, geometry)
    out = call_in(False, restride, x, geometry)  # its own gradient would list the place of every element
    return set_node(out, _WINDOWS.record((x,), {"axes": [at % x.ndim for at in axes]}, out))


def put_along_axis(x: Tensor, /, indices: Tensor, values: Operand, axis: int) -> None:
    """Write ``values`` into ``x``, at the elements that ``take_along_axis`` would read."""
    if not isinstance(x, Tensor):
        raise TypeError(f"put_along_axis: writes into a tensor, got a {type(x).__name__}")
    x[key_along_axis("put_along_axis", x, indices, axis)] = values


def select(condlist: Sequence[Tensor], choicelist: Sequence[Operand], default: Operand = 0) -> Tensor:
    """For each element, the choice of the first condition that holds, or ``default``."""
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError(f"select: needs one choice for each condition, got {len(choicelist)} for {len(condlist)}")
    out = as_operand(default, "select")
    for condition, choice in reversed(list(zip(condlist, choicelist))):
        out = where(condition, choice, out)
    return as_tensor(out, "select")


def argwhere(x: Tensor, /) -> Tensor:
    """The indices of the elements that are not zero, one row for each."""
    x = as_tensor(x, "argwhere")
    return stack(nonzero(atleast_1d(x)), axis=1)[:, : x.ndim]


def flatnonzero(x: Tensor, /) -> Tensor:
    """The indices in the flattened tensor of the elements that are not zero."""
    return nonzero(ravel(as_tensor(x, "flatnonzero")))[0]
