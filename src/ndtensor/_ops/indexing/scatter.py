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
    """A lazy sum finds a bad index only when it is computed, and by then the old values are gone."""
    if x._kind.backend.lazy:
        put(name, x.new_empty(x.shape), key, 0)


def put(name: str, x: Tensor, key: tuple[Any, ...], value: Any, accumulate: bool = False) -> None:
    if accumulate and dtypes.is_half(x.dtype) and getattr(value, "dtype", None) is not x.dtype:
        check_writable(name, x, value)
        put(name, wide := widened(x), key, value, True)  # so that only the sums are rounded
        put(name, x, key, wide[key])
        return
    parsed, tensors = subscripts._parse(key)
    source = assignable(name, x, value)
    if accumulate and not tensors:
        x[key].add_(source)
        return
    if accumulate:
        _check_lazy_indices(name, x, key)
        source = source if isinstance(source, Tensor) else x.new_full((), source)
    write(x, subscripts._placed(parsed, x._kind.place), bool(tensors), source, name, accumulate)


def as_mask(name: str, mask: Tensor) -> Tensor:
    mask = as_tensor(mask, name)
    if mask.dtype != dtypes.bool_:
        raise TypeError(f"{name}: the mask must be boolean, got {mask.dtype}; use mask.bool() or a comparison")
    return mask


def as_fill_value(name: str, x: Tensor, value: Any) -> Any:
    filler = assignable(name, x, value)
    if not isinstance(filler, Tensor):
        fits = x._kind.floating and (type(filler) is not complex or x._kind.is_complex)
        return filler if fits else x.new_full((), filler)
    if filler.ndim:
        raise ValueError(f"{name}: needs a scalar or a 0-d tensor, got shape {filler.shape}; use torch.where")
    return filler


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
    waits = not (place.is_cpu or place.backend.lazy)  # a GPU would have to count the mask
    if waits or mask._kind.place is not place or check_writable(name, x, value) is not None:
        with lock_of(storage_of(x)):  # which other recorded writes hold too
            return _replace_by_masked_fill(x, mask, value)
    checks.fits(name, mask.shape, x.shape)
    lanes = x if x.ndim else x[None]
    write(lanes, (mask.expand(lanes.shape),), True, as_fill_value(name, x, value), name)
    return x


def _totals(count: int, slots: Tensor, values: Tensor) -> Tensor:
    out = values.new_zeros(count)
    write(out, (slots,), True, values, accumulate=True)
    return out


def _means(count: int, slots: Tensor, values: Tensor, arrivals: Tensor) -> Tensor:
    if not values._kind.floating:
        return (_totals(count, slots, values) // arrivals).to(values.dtype)
    shrink, arrivals = _scaled.headroom(len(slots)), arrivals.to(dtypes.real_of(values.dtype))

    def shrunk() -> Tensor:
        with np.errstate(under="ignore"):
            return _totals(count, slots, values * shrink) / (arrivals * shrink)

    return unless_out_of_range(lambda: _totals(count, slots, values) / arrivals, shrunk)


def _products(count: int, slots: Tensor, values: Tensor) -> Tensor:
    """Each round multiplies neighbours in a slot, which halves their number."""
    order = argsort(slots)
    slots, values = slots[order], values[order]
    if values._kind.floating:  # a partial product may leave the range of a narrower dtype
        values = values.to(dtypes.promote(values.dtype, dtypes.float64, "prod"))
    while True:
        rank = arange(len(slots), device=slots.device) - searching.searchsorted(slots, slots)
        (seconds,) = searching.nonzero(rank % 2)
        if not len(seconds):
            put("index_put_", out := values.new_ones(count), (slots,), values)
            return out
        values[seconds - 1] = values[seconds - 1] * values[seconds]
        slots, values = slots[rank % 2 == 0], values[rank % 2 == 0]


def _extremes(count: int, slots: Tensor, values: Tensor, largest: bool) -> Tensor:
    plain = values.detach()
    order = argsort(plain, descending=not largest)
    if not largest:  # NaN wins either way
        order = order[argsort(plain[order].isnan())]
    put("index_put_", best := plain.new_zeros(count), (slots[order],), plain[order])  # the last write stays
    if not is_recorded(values):
        return best
    wins = plain == best[slots]
    change = values.where(wins & plain.isfinite(), 0.0)  # ties share the gradient
    return best + _totals(count, slots, change - change.detach()) / _totals(count, slots, wins.to(plain.dtype)).clip(1)


def reduce_into(name: str, x: Tensor, key: tuple[Any, ...], src: Tensor, reduce: str, include_self: bool) -> None:
    checks.choice(name, "reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    check_writable(name, x, src)
    count, old = x.numel(), widened(x).flatten()
    every = arange(count, device=x.device)
    slots, values = gather_ops._gather(name, every.view(x.shape), key).flatten(), assignable(name, old, src).flatten()
    if include_self:
        slots, values = concat([every, slots]), concat([old, values])
    arrivals = _totals(count, slots, slots.new_ones(slots.shape))
    if reduce in ("amax", "amin"):
        new = _extremes(count, slots, values, reduce == "amax")
    elif reduce == "mean":
        new = _means(count, slots, values, arrivals.clip(1))
    else:
        new = (_products if reduce == "prod" else _totals)(count, slots, values)
    put(name, x, key, new.view(x.shape)[key])
