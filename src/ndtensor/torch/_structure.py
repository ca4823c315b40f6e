"""Indexing, slicing, joining and reshaping."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from ndtensor._core import checks
from ndtensor._core.checks import Shape
from ndtensor._core.convert import as_tensor
from ndtensor._core.operands import INTEGERS, common_dtype
from ndtensor._core.size import Size
from ndtensor._core.tensor import Tensor
from ndtensor._methods.adapters import accepts_axis
from ndtensor._ops import creation
from ndtensor._ops.linalg import special_matrices
from ndtensor._ops.shape import manipulation, rearranging, views
from ndtensor._ops.signal import polynomials
from ndtensor.torch._front import plain, unary, with_out

__all__ = [
    "adjoint", "argwhere", "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "block_diag", "broadcast_shapes",
    "broadcast_tensors", "broadcast_to", "cartesian_prod", "cat", "chunk", "clone", "column_stack", "combinations",
    "concat", "concatenate", "detach", "diag", "diag_embed", "diagflat", "diagonal", "diagonal_scatter", "dsplit",
    "dstack", "flatten", "flip", "fliplr", "flipud", "gather", "hsplit", "hstack", "index_add", "index_copy",
    "index_fill", "index_put", "index_put_", "index_reduce", "index_select", "is_complex", "is_floating_point",
    "is_nonzero", "is_same_size", "is_signed", "masked_fill", "masked_scatter", "masked_select", "meshgrid", "moveaxis",
    "movedim", "narrow", "nonzero", "numel", "permute", "ravel", "repeat_interleave", "reshape", "roll", "rot90",
    "row_stack", "scatter", "scatter_add", "scatter_reduce", "select", "select_scatter", "slice_scatter", "split",
    "split_with_sizes", "squeeze", "stack", "swapaxes", "swapdims", "t", "take", "take_along_dim", "tensor_split",
    "tile", "transpose", "tril", "triu", "unbind", "unflatten", "unravel_index", "unsqueeze", "vander", "vsplit",
    "vstack",
]  # fmt: skip

adjoint = plain(Tensor.adjoint)
argwhere = plain(Tensor.argwhere)
as_strided = plain(Tensor.as_strided)
broadcast_to = plain(Tensor.broadcast_to)
chunk = plain(Tensor.chunk)
clone = plain(Tensor.clone)
detach = plain(Tensor.detach)
diag = unary(Tensor.diag)
diag_embed = plain(Tensor.diag_embed)
diagflat = plain(Tensor.diagflat)
diagonal = plain(Tensor.diagonal)
diagonal_scatter = plain(Tensor.diagonal_scatter)
dsplit = plain(Tensor.dsplit)
flatten = plain(Tensor.flatten)
flip = plain(Tensor.flip)
fliplr = plain(Tensor.fliplr)
flipud = plain(Tensor.flipud)
gather = unary(Tensor.gather)
hsplit = plain(Tensor.hsplit)
index_add = unary(Tensor.index_add)
index_copy = unary(Tensor.index_copy)
index_fill = plain(Tensor.index_fill)
index_put = plain(Tensor.index_put)
index_put_ = plain(Tensor.index_put_)
index_reduce = unary(Tensor.index_reduce)
index_select = unary(Tensor.index_select)
is_complex = plain(Tensor.is_complex)
is_floating_point = plain(Tensor.is_floating_point)
is_nonzero = plain(Tensor.is_nonzero)
is_same_size = plain(Tensor.is_same_size)
is_signed = plain(Tensor.is_signed)
masked_fill = plain(Tensor.masked_fill)
masked_scatter = plain(Tensor.masked_scatter)
masked_select = unary(Tensor.masked_select)
movedim = moveaxis = plain(Tensor.movedim)
narrow = plain(Tensor.narrow)
nonzero = unary(Tensor.nonzero)
numel = plain(Tensor.numel)
permute = plain(Tensor.permute)
ravel = plain(Tensor.ravel)
repeat_interleave = plain(Tensor.repeat_interleave)
reshape = plain(Tensor.reshape)
roll = plain(Tensor.roll)
rot90 = plain(Tensor.rot90)
scatter = unary(Tensor.scatter)
scatter_add = unary(Tensor.scatter_add)
scatter_reduce = unary(Tensor.scatter_reduce)
select = plain(Tensor.select)
select_scatter = plain(Tensor.select_scatter)
slice_scatter = unary(Tensor.slice_scatter)
split_with_sizes = plain(Tensor.split_with_sizes)
squeeze = plain(Tensor.squeeze)
swapaxes = plain(Tensor.swapaxes)
t = plain(Tensor.t)
take = unary(Tensor.take)
take_along_dim = unary(Tensor.take_along_dim)
tensor_split = plain(Tensor.tensor_split)
tile = plain(Tensor.tile)
transpose = swapdims = plain(Tensor.transpose)
tril = unary(Tensor.tril)
triu = unary(Tensor.triu)
unbind = plain(Tensor.unbind)
unflatten = plain(Tensor.unflatten)
unsqueeze = plain(Tensor.unsqueeze)
vsplit = plain(Tensor.vsplit)


@accepts_axis
def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of one length, of which the last may be shorter, or of the listed lengths."""
    return tensor.split(split_size_or_sections, dim)


def _tensor_list(name: str, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if not isinstance(tensors, tuple | list):
        raise TypeError(f"{name}: needs a list or tuple of tensors, got a {type(tensors).__name__}")
    for at, x in enumerate(tensors):
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: item {at} is a {type(x).__name__}, not a tensor; convert it with torch.tensor")
    return tensors


@with_out
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along an existing axis. One of shape ``(0,)`` fits with any."""
    kept = [x for x in _tensor_list("cat", tensors) if x.shape != (0,)]
    if len(kept) == len(tensors):
        return manipulation.concat(tensors, axis=dim)
    if not kept:
        return manipulation.concat(tensors)
    return manipulation.concat(kept, axis=dim).to(common_dtype("cat", tensors))


concat = concatenate = cat


@with_out
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    return manipulation.stack(_tensor_list("stack", tensors), axis=dim)


def _joining(join: Callable[[Sequence[Tensor]], Tensor]) -> Callable[[Sequence[Tensor]], Tensor]:
    def function(tensors: Sequence[Tensor]) -> Tensor:
        return join(_tensor_list(join.__name__, tensors))

    function.__name__, function.__doc__ = join.__name__, join.__doc__
    return with_out(function)


column_stack, dstack, hstack = map(_joining, (rearranging.column_stack, rearranging.dstack, rearranging.hstack))
vstack = row_stack = _joining(rearranging.vstack)


def _unpacked(given: tuple[Any, ...]) -> Sequence[Tensor]:
    return given[0] if len(given) == 1 and isinstance(given[0], tuple | list) else given


def _at_least(pad: Callable[[Tensor], Tensor]) -> Callable[..., Any]:
    def function(*tensors: Any) -> Any:
        listed = _unpacked(tensors)
        return pad(listed[0]) if len(listed) == 1 and listed is tensors else tuple(map(pad, listed))

    function.__name__, function.__doc__ = pad.__name__, pad.__doc__
    return function


atleast_1d = _at_least(rearranging.atleast_1d)
atleast_2d = _at_least(rearranging.atleast_2d)
atleast_3d = _at_least(rearranging.atleast_3d)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all with their common shape."""
    return views.broadcast_arrays(*tensors)


def broadcast_shapes(*shapes: Shape) -> Size:
    """The shape that all of ``shapes`` broadcast to."""
    return Size(views.broadcast_shapes(*shapes))


def meshgrid(*tensors: Any, indexing: Literal["ij", "xy"] | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids from coordinate vectors. ``"xy"`` swaps the first two axes."""
    vectors = _unpacked(tensors)
    if any(x.ndim > 1 for x in vectors):
        raise ValueError(f"meshgrid: needs vectors, got shapes {[x.shape for x in vectors]}")
    return creation.meshgrid(*vectors, indexing=indexing or "ij")


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from every vector."""
    return tensors[0] if len(tensors) == 1 else stack([grid.flatten() for grid in meshgrid(*tensors)], 1)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of ``r`` elements of a vector."""
    if input.ndim != 1:
        raise ValueError(f"combinations: needs a vector, got shape {input.shape}")
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    rows = list(choose(range(len(input)), checks.count("combinations", "r", r)))
    return input[rows, ...].view(len(rows), r) if r else input[:0].clone()


def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with the given blocks along its diagonal."""
    return special_matrices.block_diag(*tensors)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose ``N`` columns are powers of a vector, by default from the highest down to 0."""
    return polynomials.vander(x if x._kind.floating else x.long(), N, increasing)


def unravel_index(indices: Tensor, shape: Shape) -> tuple[Tensor, ...]:
    """For each axis of ``shape``, the indices that positions in the flattened tensor stand for."""
    lengths, flat = checks.shape_of("unravel_index", shape), as_tensor(indices, "unravel_index", INTEGERS).long()
    return tuple(flat // math.prod(lengths[at + 1 :]) % length for at, length in enumerate(lengths))
