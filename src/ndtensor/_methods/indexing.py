"""PyTorch's reads and writes through index tensors and masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

import numpy as np

from ndtensor._core import checks
from ndtensor._core.convert import Operand, as_tensor, from_host
from ndtensor._core.dispatch.host import anywhere
from ndtensor._core.dispatch.modes import is_batched, pooled
from ndtensor._core.memory.subscripts import as_index
from ndtensor._core.operands import INTEGERS
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.indexing import gather as gather_ops
from ndtensor._ops.indexing import scatter as scatter_ops
from ndtensor._ops.indexing import searching
from ndtensor._ops.indexing.scatter import as_fill_value, as_mask, put_at, reduce_at
from ndtensor._ops.nn.embedding import strict_indices
from ndtensor._ops.shape.rearranging import argwhere
from ndtensor._ops.shape.views import broadcast_arrays

P = ParamSpec("P")
_ALL = slice(None)


def out_of_place(method: Callable[Concatenate[Tensor, P], Tensor]) -> Callable[Concatenate[Tensor, P], Tensor]:
    """The out-of-place form of an in-place method."""

    def function(x: Tensor, /, *args: P.args, **options: P.kwargs) -> Tensor:
        return method(x.clone(), *args, **options)

    function.__name__ = function.__qualname__ = method.__name__.removesuffix("_")
    function.__doc__ = f"``{method.__name__}`` on a copy."
    function.__wrapped__ = method  # type: ignore[attr-defined]
    return function


def with_axis(x: Tensor) -> Tensor:
    """A 0-d tensor as a 1-D view, since PyTorch accepts ``dim=0`` for it."""
    return x if x.ndim else x[None]


def _nonnegative_indices(name: str, index: Tensor, length: int) -> Tensor:
    """Reject negative indices, so that a padding label of -100 does not select an element."""
    index = with_axis(as_tensor(as_index(index, name), name, INTEGERS))
    checked = strict_indices(index)
    if checked is not index and index._kind.place.is_cpu and anywhere(index < 0):
        raise IndexError(
            f"{name}: index {int(pooled(index.min(), 'min'))} is negative, but must be from 0 to {length - 1}"
        )
    return checked


def _element_key(name: str, x: Tensor, dim: int, index: Tensor) -> tuple[Tensor, ...]:
    """The key that reads ``index`` along an axis, and each element's own position along the others."""
    axis = checks.axis_of(name, dim, x.ndim)
    index = _nonnegative_indices(name, index, x.shape[axis])
    if index.ndim != x.ndim or any(at != axis and index.shape[at] > x.shape[at] for at in range(x.ndim)):
        raise ValueError(
            f"{name}: an index of shape {index.shape} needs the dimensions of shape {x.shape}, "
            f"and may be longer only on axis {axis}"
        )
    return tuple(
        index if at == axis else from_host(np.arange(length).reshape(length, *[1] * (x.ndim - at - 1)), x._kind.place)
        for at, length in enumerate(index.shape)
    )


def _slice_key(name: str, x: Tensor, dim: int, index: Tensor, from_end: bool = False) -> tuple[Any, ...]:
    """The key that picks whole slices of an axis."""
    axis = checks.axis_of(name, dim, x.ndim)
    index = (
        with_axis(as_tensor(index, name, INTEGERS)) if from_end else _nonnegative_indices(name, index, x.shape[axis])
    )
    if index.ndim > 1:
        raise ValueError(f"{name}: the index must be 1-D, got shape {index.shape}")
    return (*[_ALL] * axis, index)


def gather(x: Tensor, /, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """For each position of ``index``, the element that it names along an axis."""
    if sparse_grad:
        raise NotImplementedError("gather: sparse gradients are not offered; leave sparse_grad out")
    target = with_axis(x)
    out = gather_ops.copy_at("gather", target, _element_key("gather", target, dim, index))
    return out if index.ndim else out[0]


def index_select(x: Tensor, /, dim: int, index: Tensor) -> Tensor:
    """The slices at ``index`` along an axis."""
    target = with_axis(x)
    out = gather_ops.copy_at("index_select", target, _slice_key("index_select", target, dim, index))
    return out if x.ndim else out.reshape(())


def take(x: Tensor, /, index: Tensor, *, axis: int | None = None) -> Tensor:
    """The elements at ``index`` of the flattened tensor, or with NumPy's ``axis=`` along that."""
    return gather_ops.take(x, index, axis=axis)


def take_along_dim(x: Tensor, /, indices: Tensor, dim: int | None = None) -> Tensor:
    """``gather`` in which the other axes broadcast. With no axis, both are flattened."""
    return gather_ops.take(x, indices.flatten()) if dim is None else gather_ops.take_along_axis(x, indices, axis=dim)


def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """A copy with one value wherever the mask is true."""
    return scatter_ops.masked_fill(x, mask, value)


def masked_fill_(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """``masked_fill`` in place. Returns the tensor itself."""
    return scatter_ops.masked_fill_(x, mask, value)


def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """The elements where the mask is true, in one axis. The two broadcast."""
    values, selected = broadcast_arrays(with_axis(x), as_mask("masked_select", mask))
    return values[selected]


def masked_scatter_(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """Put the first elements of ``source``, in order, where the mask is true."""
    target = with_axis(x)
    selected = as_mask("masked_scatter_", mask).expand(target.shape)
    if (count := int(pooled(selected.sum(), "max"))) > source.numel():
        raise ValueError(f"masked_scatter_: the mask picks {count} elements, but the source has {source.numel()}")
    if not is_batched(selected):
        put_at("masked_scatter_", target, (selected,), source.flatten()[:count])
    elif count:
        ranks = (selected.flatten().cumsum(0) - 1).clip(min=0).reshape(target.shape)
        target.copy_(source.flatten()[ranks].where(selected, target))
    return x


def masked_scatter(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """``masked_scatter_`` on a copy, which broadcasts with the mask."""
    return masked_scatter_(broadcast_arrays(x, mask)[0].clone(), mask, source)


def index_put_(x: Tensor, /, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False) -> Tensor:
    """``x[indices] = values``; with ``accumulate``, add each value, also where an index repeats."""
    put_at("index_put_", x, tuple(_ALL if index is None else index for index in indices), values, accumulate)
    return x


def put_(x: Tensor, /, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """``index_put_`` with positions in the flattened tensor."""
    if index.numel() != source.numel():
        raise ValueError(f"put_: got {index.numel()} indices for {source.numel()} values")
    key, target = [index.flatten()], x.view(-1) if x.is_contiguous() else x
    for length in target.shape[:0:-1]:
        key[:1] = key[0].long() // length, key[0].long() % length
    put_at("put_", target, tuple(key), source.flatten(), accumulate)
    return x


def index_fill_(x: Tensor, /, dim: int, index: Tensor, value: Operand) -> Tensor:
    """Set the slices at ``index`` along an axis to one value."""
    name, target = "index_fill_", with_axis(x)
    put_at(name, target, _slice_key(name, target, dim, index, from_end=True), as_fill_value(name, x, value))
    return x


def _slice_arguments(
    name: str, x: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, tuple[Any, ...], Tensor]:
    target, source = with_axis(x), with_axis(source)
    key = _slice_key(name, target, dim, index)
    wanted = (*target.shape[: len(key) - 1], len(key[-1]), *target.shape[len(key) :])
    if source.shape != wanted:
        raise ValueError(f"{name}: the source must have shape {wanted}, got {source.shape}")
    return target, key, source


def index_copy_(x: Tensor, /, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Put the slices of ``source`` at ``index`` along an axis."""
    put_at("index_copy_", *_slice_arguments("index_copy_", x, dim, index, source))
    return x


def index_add_(x: Tensor, /, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
    """Add ``alpha`` times the slices of ``source`` at ``index`` along an axis."""
    put_at(
        "index_add_",
        *_slice_arguments("index_add_", x, dim, index, source if alpha == 1 else widened(source) * alpha),
        True,
    )
    return x


def index_reduce_(
    x: Tensor, /, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """``index_add_`` with any reduction of ``scatter_reduce_``."""
    reduce_at("index_reduce_", *_slice_arguments("index_reduce_", x, dim, index, source), reduce, include_self)
    return x


def _element_arguments(name: str, x: Tensor, dim: int, index: Tensor, src: Any) -> tuple[Tensor, tuple[Any, ...], Any]:
    target = with_axis(x)
    key, shape = _element_key(name, target, dim, index), index.shape or (1,)
    if not isinstance(src, Tensor):
        return target, key, widened(x.new_empty(())).new_full((), as_fill_value(name, x, src)).expand(shape)
    src = with_axis(src)
    if src.shape != shape:
        if src.ndim != len(shape) or any(have < want for have, want in zip(src.shape, shape)):
            raise ValueError(f"{name}: src of shape {src.shape} does not cover an index of shape {index.shape}")
        src = src[tuple(map(slice, shape))]
    return target, key, src


def scatter_(
    x: Tensor,
    /,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Operand | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Put ``src``, or one value, where ``gather`` would read. ``reduce`` is ``"add"`` or ``"multiply"``."""
    if (src is None) == (value is None):
        raise TypeError("scatter_: needs either src or value")
    checks.choice("scatter_", "reduce", reduce, (None, "add", "multiply"))
    source = value if src is None else src
    if reduce is None and not isinstance(source, Tensor):
        put_at(
            "scatter_",
            with_axis(x),
            _element_key("scatter_", with_axis(x), dim, index),
            as_fill_value("scatter_", x, source),
        )
        return x
    arguments = _element_arguments("scatter_", x, dim, index, source)
    if reduce == "multiply":
        reduce_at("scatter_", *arguments, "prod", True)
    else:
        put_at("scatter_", *arguments, reduce == "add")
    return x


def scatter_add_(x: Tensor, /, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """``scatter_`` that adds each element, also where an index repeats."""
    put_at("scatter_add_", *_element_arguments("scatter_add_", x, dim, index, src), True)
    return x


def scatter_reduce_(
    x: Tensor, /, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """``scatter_`` that takes the ``"sum"``, ``"prod"``, ``"mean"``, ``"amax"`` or ``"amin"`` at each index."""
    reduce_at("scatter_reduce_", *_element_arguments("scatter_reduce_", x, dim, index, src), reduce, include_self)
    return x


def nonzero(x: Tensor, /, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or with ``as_tuple`` a tensor for each axis."""
    return searching.nonzero(with_axis(x)) if as_tuple else argwhere(x)


index_add, index_copy, index_fill = out_of_place(index_add_), out_of_place(index_copy_), out_of_place(index_fill_)
index_put, index_reduce = out_of_place(index_put_), out_of_place(index_reduce_)
scatter, scatter_add, scatter_reduce = out_of_place(scatter_), out_of_place(scatter_add_), out_of_place(scatter_reduce_)
