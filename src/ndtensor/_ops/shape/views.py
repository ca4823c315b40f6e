"""Ops whose result shares the memory of their input."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import methodcaller

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.checks import Axes, Shape
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.op import BufferView, Rule, moves, unchanged
from ndtensor._core.dispatch.view_op import ViewOp
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.layout import make_read_only, storage_bytes
from ndtensor._core.memory.regions import ALL, base_of, read, read_each, restride, set_node
from ndtensor._core.memory.storage import alias, geometry_of
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor, element_count


def _inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


_UNFLIPPED, _FLIPPED = slice(None, None, 1), slice(None, None, -1)
_PERMUTE: ViewOp = ViewOp(
    "permute_dims",
    moves(lambda g, axes: _PERMUTE.view(g, _inverse_permutation(axes))),
    "axes",
    retrace=lambda node: BufferView(functools.partial(_PERMUTE.view, argument=(node.saved or {})["axes"])),
)
_RESHAPE: ViewOp = ViewOp(
    "reshape",
    moves(lambda g, x_shape: reshaped(g, x_shape)),
    "shape",
    kernel="view",
    retrace=lambda node: BufferView(functools.partial(_RESHAPE.view, argument=node.shape), methodcaller("contiguous")),
)
_BROADCAST = ViewOp("broadcast_to", moves(unchanged), "shape")
_REAL = ViewOp("real", moves(unchanged))
_IMAG = ViewOp("imag", Rule(lambda g: g * 1j, reach=unchanged))

permute: Callable[[Tensor, tuple[int, ...]], Tensor] = _PERMUTE.view
"""``permute_dims`` for checked axes."""

try_view: Callable[[Tensor, tuple[int, ...]], Tensor | None] = _RESHAPE.view
"""A view in a checked shape, or ``None`` if the strides allow none."""


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in the given order: its axis ``i`` is axis ``axes[i]`` of ``x``."""
    x = as_tensor(x, "permute_dims")
    ndim = x.ndim
    if axes is None or len(order := checks.axes_of("permute_dims", axes, ndim)) != ndim:
        raise ValueError(f"permute_dims: the axes {axes} must name each axis of shape {x.shape} once")
    return permute(x, order)


def matrix_transpose(x: Tensor, /) -> Tensor:
    """A view with the last two axes swapped."""
    x = as_tensor(x, "matrix_transpose")
    last = x.ndim - 1
    if last == 1:
        return permute(x, (1, 0))
    checks.at_least_dims("matrix_transpose", x.shape, 2)
    return permute(x, (*range(last - 1), last, last - 1))


def moveaxis(x: Tensor, source: Axes, destination: Axes, /) -> Tensor:
    """A view with the ``source`` axes at the ``destination`` positions."""
    x = as_tensor(x, "moveaxis")
    ndim = x.ndim
    sources, destinations = checks.axes_of("moveaxis", source, ndim), checks.axes_of("moveaxis", destination, ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: the source {source} and the destination {destination} differ in length")
    order = [axis for axis in range(ndim) if axis not in sources]
    for position, axis in sorted(zip(destinations, sources)):
        order.insert(position, axis)
    return permute(x, tuple(order))


def resolve_shape(name: str, x: Tensor, shape: Shape) -> tuple[int, ...]:
    """``shape`` with its -1 inferred."""
    lengths, size = checks.integers(name, "the shape", shape), element_count(x)
    if lengths == (-1,):
        return (size,)
    known = math.prod(lengths)
    if lengths and min(lengths) < 0:
        if sum(length < 0 for length in lengths) > 1 or min(lengths) < -1:
            raise ValueError(f"{name}: the shape {lengths} may hold one -1 and no other negative length")
        if known and size % known == 0:
            return tuple([size // -known if length == -1 else length for length in lengths])
    elif known == size:
        return lengths
    raise ValueError(f"{name}: cannot turn shape {x.shape}, which has {size} elements, into shape {lengths}")


def reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """``reshape`` for a checked shape."""
    out = try_view(x, shape)
    return reshape(x, shape, copy=True) if out is None else out


def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements, in C order, in another shape. One length may be -1, and is then inferred.

    The result is a view if the strides allow it. ``copy=True`` always copies, and ``copy=False`` raises instead.
    """
    x = as_tensor(x, "reshape")
    lengths = resolve_shape("reshape", x, shape)
    out = None if copy else try_view(x, lengths)
    if out is None and copy is not False:
        out = try_view(COPY(x), lengths)
    if out is None:
        raise ValueError(f"reshape: copy=False, but shape {x.shape} with strides {x.stride()} has no view {lengths}")
    return out


def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    """A view with new axes of length 1 at the given positions of the result."""
    x = as_tensor(x, "expand_dims")
    given, shape = checks.integers("expand_dims", "the axes", axis), [*x.shape]
    for at in sorted(checks.axes_of("expand_dims", given, len(shape) + len(given))):
        shape.insert(at, 1)
    return reshaped(x, tuple(shape))


def squeeze(x: Tensor, /, axis: Axes | None = None) -> Tensor:
    """A view without the given axes, which must have length 1. ``None`` means all such axes."""
    x = as_tensor(x, "squeeze")
    shape = [*x.shape]
    if axis is None:
        return reshaped(x, tuple([length for length in shape if length != 1]))
    axes = checks.axes_of("squeeze", axis, len(shape))
    for at in axes if len(axes) < 2 else sorted(axes, reverse=True):
        if shape.pop(at) != 1:
            raise ValueError(f"squeeze: axis {axis} of shape {x.shape} does not have length 1")
    return reshaped(x, tuple(shape))


def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    """A view that repeats ``x`` to fill ``shape``. It is read-only if it repeats any element."""
    x = as_tensor(x, "broadcast_to")
    lengths = checks.shape_of("broadcast_to", shape)
    checks.fits("broadcast_to", x.shape, lengths)
    return expanded(x, lengths)


def expanded(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """``broadcast_to`` for a checked shape."""
    out: Tensor = reshaped(x, shape) if math.prod(shape) == element_count(x) else _BROADCAST.view(x, shape)
    return out


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    """The shape that all of ``shapes`` broadcast to."""
    return checks.broadcast("broadcast_shapes", *(checks.shape_of("broadcast_shapes", each) for each in shapes))


def broadcast_arrays(*arrays: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all with their common shape."""
    tensors = [as_tensor(x, "broadcast_arrays") for x in arrays]
    shape = checks.broadcast("broadcast_arrays", *[x.shape for x in tensors])
    return tuple([x if x.shape == shape else expanded(x, shape) for x in tensors])


def flip(x: Tensor, /, *, axis: Axes | None = None) -> Tensor:
    """A view with the given axes, or all, reversed."""
    x = as_tensor(x, "flip")
    key = [_UNFLIPPED] * x.ndim
    for at in checks.axes_of("flip", axis, len(key)):
        key[at] = _FLIPPED
    return read(x, (*key, ...), False)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each index along an axis."""
    x = as_tensor(x, "unstack")
    return tuple(read_each(x, checks.axis_of("unstack", axis, x.ndim)))


def real(x: Tensor, /) -> Tensor:
    """A view of the real part."""
    x = as_tensor(x, "real")
    return _REAL.component(x) if x._kind.is_complex else read(x, ALL, False)


def imag(x: Tensor, /) -> Tensor:
    """A view of the imaginary part. For real input, read-only zeros."""
    x = as_tensor(x, "imag")
    if x._kind.is_complex:
        return _IMAG.component(x)
    return make_read_only(x.new_zeros(x.shape))


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A view of a diagonal of the last two axes. A positive ``offset`` is above the main one."""
    x = as_tensor(x, "diagonal")
    checks.at_least_dims("diagonal", x.shape, 2)
    if offset := checks.integer("diagonal", "the offset", offset):
        x = read(x, (..., slice(max(-offset, 0), None), slice(max(offset, 0), None)), False)
    dtype, shape, strides, start = geometry_of(x)
    shape = shape[:-1] if shape[-2] <= shape[-1] else shape[:-2] + shape[-1:]
    strides = (*strides[:-2], strides[-2] + strides[-1])
    return restride(x, Geometry(dtype, shape, strides, start), may_overlap=False)


def as_strided(x: Tensor, /, size: Shape, stride: Shape, storage_offset: int | None = None) -> Tensor:
    """A view of the storage with any strides, counted in elements. It is read-only if it overlaps itself.

    ``size`` is its shape and ``stride`` its step along each axis. ``storage_offset`` is where it starts in the
    storage, by default where ``x`` does.
    """
    x = as_tensor(x, "as_strided")
    shape, strides = checks.shape_of("as_strided", size), checks.integers("as_strided", "the strides", stride)
    if len(shape) != len(strides):
        raise ValueError(f"as_strided: the size {shape} and the stride {strides} differ in length")
    geometry, itemsize = geometry_of(x), x.dtype.itemsize
    offset = (
        geometry.offset // itemsize
        if storage_offset is None
        else checks.count("as_strided", "the offset", storage_offset)
    )
    wanted = Geometry(x.dtype, shape, tuple(step * itemsize for step in strides), offset * itemsize)
    (start, stop), extent = wanted.span(), storage_bytes(x)
    if start < stop and (start < 0 or stop > extent):
        raise ValueError(
            f"as_strided: size {shape}, stride {strides} and offset {offset} reach elements {start // itemsize} to "
            f"{stop // itemsize - 1}, outside a storage of {extent // itemsize}"
        )
    if not x._kind.floating or geometry.holds(wanted):
        return restride(x, wanted)
    base = base_of(x)
    tracked = enabled.get() and edge_of(x) is not None
    if geometry_of(base).holds(wanted):
        out = restride(base, wanted)
        return out if tracked else set_node(out, None)
    if tracked:
        raise ValueError(
            "as_strided: the view takes in storage elements that are not part of the tensor that requires "
            "grad, so they have no gradient; detach() first, or make the whole storage require grad"
        )
    return restride(alias(x), wanted).detach()


def view_as_dtype(x: Tensor, dtype: DTypeLike) -> Tensor:
    """The same bytes read as another dtype. A change of item size rescales the last axis."""
    target = dtypes.as_dtype(dtype, "view")
    _, shape, strides, offset = geometry_of(x)
    old_size, size = x.dtype.itemsize, target.itemsize
    if size != old_size:
        contiguous = shape and (shape[-1] < 2 or strides[-1] == old_size)
        outer_strides = [step for step, length in zip(strides[:-1], shape) if length > 1]
        if not contiguous or any(amount % size for amount in (shape[-1] * old_size, offset, *outer_strides)):
            raise ValueError(
                f"view: cannot read {x.dtype} of shape {shape} and strides {x.stride()} as {target}; the last "
                f"axis must be contiguous and each row a multiple of {size} bytes, so clone() or reshape first"
            )
        shape, strides = (*shape[:-1], shape[-1] * old_size // size), (*strides[:-1], size)
    return restride(x, Geometry(target, shape, strides, offset))
