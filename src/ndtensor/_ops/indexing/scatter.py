"""Writes through index tensors and masks, and the reductions of values that share a target."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import Operand, as_tensor
from ndtensor._core.dispatch.in_place import in_place
from ndtensor._core.memory import subscripts
from ndtensor._core.memory.regions import check_writable, write
from ndtensor._core.memory.storage import lock_of, storage_of
from ndtensor._core.memory.subscripts import assignable
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor._ops.creation import arange
from ndtensor._ops.indexing import gather as gather_ops
from ndtensor._ops.indexing import searching
from ndtensor._ops.reductions.axes import unless_out_of_range
from ndtensor._ops.shape.manipulation import concat
from ndtensor._ops.sorting.sort import argsort
from ndtensor.backend import _scaled


def _check_lazy_indices(name: str, x: Tensor, key: tuple[Any, ...]) -> None:
    """Check the indices now: a lazy scatter-add would raise only when computed, after the old values are replaced."""
    if x._kind.backend.lazy:
        put_at(name, x.new_empty(x.shape), key, 0)


def put_at(name: str, x: Tensor, key: tuple[Any, ...], value: Any, accumulate: bool = False) -> None:
    """``x[key] = value``; with ``accumulate``, add each value, also where an index repeats."""
    if accumulate and dtypes.is_half(x.dtype) and getattr(value, "dtype", None) is not x.dtype:
        check_writable(name, x, value)
        put_at(name, wide := widened(x), key, value, True)  # so that only the sums are rounded
        put_at(name, x, key, wide[key])
        return
    parsed, tensors = subscripts.parse_key(key)
    source = assignable(name, x, value)
    if accumulate and not tensors:
        x[key].add_(source)
        return
    if accumulate:
        _check_lazy_indices(name, x, key)
        source = source if isinstance(source, Tensor) else x.new_full((), source)
    write(x, subscripts.key_on(parsed, x._kind.place), bool(tensors), source, name, accumulate)


def as_mask(name: str, mask: Tensor) -> Tensor:
    mask = as_tensor(mask, name)
    if mask.dtype != dtypes.bool_:
        raise TypeError(f"{name}: the mask must be boolean, got {mask.dtype}; use mask.bool() or a comparison")
    return mask


def as_fill_value(name: str, x: Tensor, value: Any) -> Any:
    """A scalar or a 0-d tensor that can be written into ``x``."""
    scalar = assignable(name, x, value)
    if not isinstance(scalar, Tensor):
        fits = x._kind.floating and (type(scalar) is not complex or x._kind.is_complex)
        return scalar if fits else x.new_full((), scalar)
    if scalar.ndim:
        raise ValueError(f"{name}: needs a scalar or a 0-d tensor, got shape {scalar.shape}; use torch.where")
    return scalar


def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """A copy with one value wherever the mask is true."""
    return searching.where(as_mask("masked_fill", mask), as_fill_value("masked_fill", x, value), x)


_replace_by_masked_fill = in_place(masked_fill)


def masked_fill_(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """``masked_fill`` in place. Returns the tensor itself."""
    name, place = "masked_fill_", x._kind.place
    mask = as_mask(name, mask)
    if type(x) is not Tensor:  # it is being fused
        return _replace_by_masked_fill(x, mask, value)
    synchronizes = not (place.is_cpu or place.backend.lazy)  # a GPU would have to count the mask
    if synchronizes or mask._kind.place is not place or check_writable(name, x, value) is not None:
        with lock_of(storage_of(x)):  # as other recorded writes do
            return _replace_by_masked_fill(x, mask, value)
    checks.fits(name, mask.shape, x.shape)
    target = x if x.ndim else x[None]
    write(target, (mask.expand(target.shape),), True, as_fill_value(name, x, value), name)
    return x


def _segment_sum(count: int, segments: Tensor, values: Tensor) -> Tensor:
    out = values.new_zeros(count)
    write(out, (segments,), True, values, accumulate=True)
    return out


def _segment_mean(count: int, segments: Tensor, values: Tensor, sizes: Tensor) -> Tensor:
    if not values._kind.floating:
        return (_segment_sum(count, segments, values) // sizes).to(values.dtype)
    scale, sizes = _scaled.headroom(len(segments)), sizes.to(dtypes.real_of(values.dtype))

    def rescaled() -> Tensor:
        with np.errstate(under="ignore"):
            return _segment_sum(count, segments, values * scale) / (sizes * scale)

    return unless_out_of_range(lambda: _segment_sum(count, segments, values) / sizes, rescaled)


def _segment_prod(count: int, segments: Tensor, values: Tensor) -> Tensor:
    """A tree reduction: each round multiplies adjacent pairs within a segment."""
    order = argsort(segments)
    segments, values = segments[order], values[order]
    if values._kind.floating:  # a partial product may leave the range of a narrower dtype
        values = values.to(dtypes.promote(values.dtype, dtypes.float64, "prod"))
    while True:
        rank = arange(len(segments), device=segments.device) - searching.searchsorted(segments, segments)
        (odd,) = searching.nonzero(rank % 2)
        if not len(odd):
            put_at("index_put_", out := values.new_ones(count), (segments,), values)
            return out
        values[odd - 1] = values[odd - 1] * values[odd]
        segments, values = segments[rank % 2 == 0], values[rank % 2 == 0]


def _segment_extreme(count: int, segments: Tensor, values: Tensor, largest: bool) -> Tensor:
    detached = values.detach()
    order = argsort(detached, descending=not largest)
    if not largest:  # NaN propagates through a minimum too
        order = order[argsort(detached[order].isnan())]
    put_at("index_put_", best := detached.new_zeros(count), (segments[order],), detached[order])  # the last write wins
    if not is_recorded(values):
        return best
    is_extreme = detached == best[segments]
    change = values.where(is_extreme & detached.isfinite(), 0.0)  # ties share the gradient
    ties = _segment_sum(count, segments, is_extreme.to(detached.dtype)).clip(1)
    return best + _segment_sum(count, segments, change - change.detach()) / ties


def reduce_at(name: str, x: Tensor, key: tuple[Any, ...], src: Tensor, reduce: str, include_self: bool) -> None:
    """Set each element of ``x[key]`` to a reduction of the elements of ``src`` that are scattered to it."""
    checks.choice(name, "reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    check_writable(name, x, src)
    count, old = x.numel(), widened(x).flatten()
    flat = arange(count, device=x.device)
    segments, values = gather_ops.copy_at(name, flat.view(x.shape), key).flatten(), assignable(name, old, src).flatten()
    if include_self:
        segments, values = concat([flat, segments]), concat([old, values])
    sizes = _segment_sum(count, segments, segments.new_ones(segments.shape))
    if reduce in ("amax", "amin"):
        new = _segment_extreme(count, segments, values, reduce == "amax")
    elif reduce == "mean":
        new = _segment_mean(count, segments, values, sizes.clip(1))
    else:
        new = (_segment_prod if reduce == "prod" else _segment_sum)(count, segments, values)
    put_at(name, x, key, new.view(x.shape)[key])
