"""PyTorch's ways to cut a tensor into views, and to copy it in another arrangement."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ndtensor._core import checks
from ndtensor._core.checks import Axes, Shape
from ndtensor._core.tensor import Tensor
from ndtensor._methods.reductions import UNSET
from ndtensor._methods.shapes import diagonal, sizes
from ndtensor._ops import creation
from ndtensor._ops.indexing.along_axis import slice_axis
from ndtensor._ops.shape import manipulation, rearranging, views


def narrow(x: Tensor, /, dim: int, start: int, length: int) -> Tensor:
    """A view of ``length`` positions along an axis."""
    axis = checks.axis_of("narrow", dim, x.ndim)
    first, count, whole = (
        checks.integer("narrow", "start", start),
        checks.count("narrow", "length", length),
        x.shape[axis],
    )
    first += whole if first < 0 else 0
    if first < 0 or first + count > whole:
        raise IndexError(f"narrow: start {start} and length {length} do not fit in axis {dim} of shape {x.shape}")
    return slice_axis(x, axis, slice(first, first + count))


def select(x: Tensor, /, dim: int, index: int) -> Tensor:
    """A view of one position along an axis."""
    return slice_axis(x, checks.axis_of("select", dim, x.ndim), checks.integer("select", "the index", index))


def unbind(x: Tensor, /, dim: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along an axis."""
    return views.unstack(x, axis=dim)


def _split_at(x: Tensor, axis: int, cuts: Sequence[int]) -> tuple[Tensor, ...]:
    return tuple([slice_axis(x, axis, slice(start, stop)) for start, stop in itertools.pairwise([0, *cuts, None])])


def split_with_sizes(x: Tensor, /, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of the given lengths, which must add up to that of the axis."""
    axis, lengths = checks.axis_of("split", dim, x.ndim), checks.shape_of("split", split_sizes)
    if sum(lengths) != x.shape[axis]:
        raise ValueError(f"split: the lengths {lengths} do not add up to axis {dim} of shape {x.shape}")
    return _split_at(x, axis, list(itertools.accumulate(lengths[:-1]))) if lengths else ()


def split(x: Tensor, /, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of one length, of which the last may be shorter, or of the listed lengths."""
    if isinstance(split_size, Sequence):
        return split_with_sizes(x, split_size, dim)
    axis = checks.axis_of("split", dim, x.ndim)
    step = checks.count("split", "split_size", split_size, min(x.shape[axis], 1)) or 1
    return _split_at(x, axis, range(step, x.shape[axis], step))


def chunk(x: Tensor, /, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most ``chunks`` views of one length, of which the last may be shorter."""
    count, length = checks.count("chunk", "chunks", chunks, 1), x.shape[checks.axis_of("chunk", dim, x.ndim)]
    return split(x, -(-length // count) if length else [0] * count, dim)


def tensor_split(x: Tensor, /, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Views between the listed positions, or that many views whose lengths differ by one at most."""
    return tuple(rearranging.array_split(x, indices_or_sections, dim))


def hsplit(x: Tensor, /, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """``tensor_split`` of the columns. A number of sections must divide them."""
    return tuple(rearranging.split(x, indices_or_sections, int(x.ndim > 1)))


def vsplit(x: Tensor, /, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """``tensor_split`` of the rows. A number of sections must divide them."""
    checks.at_least_dims("vsplit", x.shape, 2)
    return tuple(rearranging.split(x, indices_or_sections, 0))


def dsplit(x: Tensor, /, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """``tensor_split`` of the third axis. A number of sections must divide it."""
    return tuple(rearranging.split(x, indices_or_sections, 2))


def unfold(x: Tensor, /, dimension: int, size: int, step: int) -> Tensor:
    """A view of the windows along an axis, each in a new last axis. It is read-only if they overlap."""
    base = x if x.ndim else x[None]
    axis = checks.axis_of("unfold", dimension, base.ndim)
    size, step = checks.count("unfold", "size", size, 1), checks.count("unfold", "step", step, 1)
    if step < size and base._kind.backend.lazy:
        return slice_axis(rearranging.sliding_window_view(base, size, axis), axis, slice(None, None, step))
    windows = slice_axis(rearranging.sliding_window_view(base.detach(), size, axis), axis, slice(None, None, step))
    out = views.as_strided(base, windows.shape, windows.stride())  # this can be written if they do not overlap
    return out if x.ndim else out[0]


def flip(x: Tensor, /, *axes: Axes, dims: Axes | None = None) -> Tensor:
    """A copy with the given axes reversed."""
    chosen = checks.axes_of("flip", sizes("flip", axes, dims), x.ndim or 1)
    return views.flip(x, axis=chosen if x.ndim else ()).clone()


def fliplr(x: Tensor, /) -> Tensor:
    """A copy with the columns reversed."""
    return flip(x, 1)


def flipud(x: Tensor, /) -> Tensor:
    """A copy with the rows reversed."""
    return flip(x, 0)


def rot90(x: Tensor, /, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned ``k`` quarters, from the first of two axes towards the second."""
    return rearranging.rot90(x, k, (*dims,)).clone()  # type: ignore[arg-type]


def roll(x: Tensor, /, shifts: int | Sequence[int], dims: Axes | None = None) -> Tensor:
    """A copy shifted along axes, wrapping round. With no axes, the flattened tensor is shifted."""
    steps, axes = (
        checks.integers("roll", "the shifts", shifts),
        () if dims is None else checks.integers("roll", "dims", dims),
    )
    if len(steps) != (len(axes) or 1):
        raise ValueError(f"roll: needs one shift for each axis, got shifts {shifts} and dims {dims}")
    return manipulation.roll(x, steps, axis=axes) if axes else manipulation.roll(x, steps[0])


def repeat(x: Tensor, /, *counts: Shape, repeats: Shape | None = None, axis: int | None = UNSET) -> Tensor:
    """A copy of the whole tensor, so many times along each axis. With ``axis=``, NumPy's repeat of each element."""
    wanted = sizes("repeat", counts, repeats)
    if axis is not UNSET:
        return manipulation.repeat(x, wanted, axis=axis)
    if len(checks.shape_of("repeat", wanted)) < x.ndim:
        raise ValueError(f"repeat: needs a count for each axis of shape {x.shape}, got {wanted}; or use tile")
    return manipulation.tile(x, wanted)


def tile(x: Tensor, /, *counts: Shape, dims: Shape | None = None) -> Tensor:
    """``repeat``, in which missing leading counts are 1."""
    return manipulation.tile(x, sizes("tile", counts, dims))


def repeat_interleave(
    x: Tensor, /, repeats: int | Tensor | None = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Each element repeated along an axis, or of the flattened tensor. With no counts, ``x`` counts each index."""
    if repeats is None:
        x, repeats = creation.arange(len(x), dtype=x.dtype, device=x.device), x
    out = manipulation.repeat(x, repeats, axis=dim)
    if output_size not in (None, out.shape[dim or 0]):
        raise ValueError(f"repeat_interleave: output_size is {output_size}, but the counts give {out.shape[dim or 0]}")
    return out


def tril(x: Tensor, /, diagonal: int = 0) -> Tensor:
    """A copy with zeros above a diagonal of the last two axes."""
    return creation.tril(x, k=diagonal)


def triu(x: Tensor, /, diagonal: int = 0) -> Tensor:
    """A copy with zeros below a diagonal of the last two axes."""
    return creation.triu(x, k=diagonal)


def diag_embed(x: Tensor, /, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices that have the last axis of ``x`` on a diagonal, and zeros elsewhere."""
    checks.at_least_dims("diag_embed", x.shape, 1)
    side = x.shape[-1] + abs(checks.integer("diag_embed", "the offset", offset))
    out = x.new_zeros((*x.shape[:-1], side, side))
    diagonal(out, offset, -2, -1).copy_(x)
    return out if (dim1, dim2) == (-2, -1) else views.moveaxis(out, (-2, -1), (dim1, dim2)).clone()


def diag(x: Tensor, /, diagonal: int = 0) -> Tensor:
    """The matrix that has a vector on a diagonal, or a copy of a matrix's diagonal."""
    return rearranging.diag(x, diagonal)


def diagflat(x: Tensor, /, offset: int = 0) -> Tensor:
    """The matrix that has all elements of ``x`` on a diagonal."""
    return diag_embed(x.flatten(), offset)


def _with_region(name: str, out: Tensor, window: Tensor, src: Tensor) -> Tensor:
    if src.shape != window.shape:
        raise ValueError(f"{name}: src must have shape {window.shape}, got {src.shape}")
    window.copy_(src)
    return out


def select_scatter(x: Tensor, /, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with ``src`` at one position along an axis."""
    out = x.clone()
    return _with_region("select_scatter", out, select(out, dim, index), src)


def slice_scatter(
    x: Tensor, /, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with ``src`` in a slice of an axis."""
    out, axis = x.clone(), checks.axis_of("slice_scatter", dim, x.ndim)
    return _with_region("slice_scatter", out, out[*[slice(None)] * axis, start:end:step], src)


def diagonal_scatter(x: Tensor, /, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with ``src`` on a diagonal."""
    out = x.clone()
    return _with_region("diagonal_scatter", out, diagonal(out, offset, dim1, dim2), src)


def fill_diagonal_(x: Tensor, /, fill_value: float, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal. ``wrap`` starts again below a tall matrix's square."""
    checks.at_least_dims("fill_diagonal_", x.shape, 2)
    if x.ndim > 2 and len(set(x.shape)) > 1:
        raise ValueError(f"fill_diagonal_: above two dimensions all lengths must be equal, got shape {x.shape}")
    for start in range(0, len(x), x.shape[1] + 1) if wrap else (0,):
        window = x[start:]
        while window.ndim > 1:
            window = diagonal(window)
        window.fill_(fill_value)
    return x
