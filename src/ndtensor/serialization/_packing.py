"""Which records a checkpoint gets, and where each tensor lies in them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.memory.geometry import Geometry, c_strides
from ndtensor._core.memory.layout import anchor_of, flat_alias, strided_alias
from ndtensor._core.memory.storage import Storage, geometry_of, storage_of
from ndtensor._core.tensor import Tensor
from ndtensor._methods.memory import is_contiguous


class Placed(NamedTuple):
    """A tensor as a view of a record. The record's bytes are the elements of ``record`` in C order."""

    record: Tensor
    view: Geometry


def _whole_storage(x: Tensor) -> Tensor:
    first = anchor_of(x)
    return first if is_contiguous(first) else flat_alias(x, dtypes.uint8)  # the anchor's shape suits its chunks


def _tidy(x: Tensor) -> Geometry | None:
    """The geometry of ``x`` if PyTorch can describe it."""
    dtype, shape, strides, offset = geometry_of(x)
    size = dtype.itemsize
    if 0 in shape:
        return Geometry(dtype, shape, c_strides(shape, size), 0)
    strides = tuple(step if n > 1 or (step >= 0 and not step % size) else size for n, step in zip(shape, strides))
    if offset % size or any(step < 0 or step % size for step in strides):
        return None
    return Geometry(dtype, shape, strides, offset)


def _copy(x: Tensor) -> Placed:
    """``x`` in a record of its own, where a broadcast axis is one element."""
    own = geometry_of(x)
    kept = tuple(n if step else min(n, 1) for n, step in zip(own.shape, own.strides))
    strides = tuple(step if a == b else 0 for a, b, step in zip(kept, own.shape, c_strides(kept, x.dtype.itemsize)))
    return Placed(strided_alias(x, own._replace(shape=kept)), Geometry(x.dtype, own.shape, strides, 0))


class _Phantom:
    """Lets NumPy reason about the addresses of a view. Nothing is ever read from them."""

    def __init__(self, view: Geometry) -> None:
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{view.dtype.itemsize}",
            "shape": view.shape,
            "strides": view.strides,
            "data": (view.offset + 4096, True),
        }


def _may_share(a: Geometry, b: Geometry) -> bool:
    return bool(np.may_share_memory(np.asarray(_Phantom(a)), np.asarray(_Phantom(b)), max_work=10_000))  # type: ignore[arg-type]


def _sharing_groups(views: Sequence[Geometry]) -> Iterator[list[Geometry]]:
    """Groups such that views in different ones have no element in common."""
    groups: list[tuple[int, list[Geometry]]] = []
    for view in sorted(views, key=Geometry.span):
        (start, stop), joined, apart = view.span(), [view], []
        for end, group in groups:
            if end <= start:
                yield group
            elif any(_may_share(view, other) for other in group):
                stop, joined = max(stop, end), group + joined
            else:
                apart.append((end, group))
        groups = [*apart, (stop, joined)]
    yield from (group for _, group in groups)


def _on_lattice(views: Sequence[Geometry], low: int, units: Sequence[int]) -> tuple[Geometry, list[Geometry]] | None:
    """The smallest box with these strides that holds the views, and the views as they lie in a packed copy of it."""

    def digits(distance: int) -> list[int]:
        found = []
        for unit in units:
            digit, distance = divmod(distance, unit)
            found.append(digit)
        return [*found, distance]

    dtype, lengths = views[0].dtype, [1] * len(units)
    for view in views:
        last = digits(view.offset - low)
        for length, step in zip(view.shape, view.strides):
            last = [total + (length - 1) * digit for total, digit in zip(last, digits(step))]
        if last.pop():
            return None
        lengths = [max(length, digit + 1) for length, digit in zip(lengths, last)]
    reach = dtype.itemsize
    for length, unit in zip(lengths[::-1], units[::-1]):
        if length > 1 and unit < reach:
            return None
        reach += (length - 1) * unit
    packed = c_strides(tuple(lengths), dtype.itemsize)

    def moved(distance: int) -> int:
        return sum(digit * step for digit, step in zip(digits(distance), packed))

    placed = [view._replace(strides=tuple(map(moved, view.strides)), offset=moved(view.offset - low)) for view in views]
    return Geometry(dtype, tuple(lengths), tuple(units), low), placed


def _trimmed(views: Sequence[Geometry], extent: int) -> tuple[Geometry, list[Geometry]]:
    """What to store for views that share elements, and where they lie in it."""
    low, high = min(view.offset for view in views), max(view.span()[1] for view in views)
    low -= low % max(view.dtype.itemsize for view in views)
    dtype = min((view.dtype for view in views), key=lambda each: each.itemsize)
    span = Geometry(dtype, ((high - low) // dtype.itemsize,), (dtype.itemsize,), low)
    choices = []
    if len({view.dtype.itemsize for view in views}) == 1:
        for model in sorted(views, key=lambda view: -math.prod(view.shape))[:4]:
            units = sorted({step for step, n in zip(model.strides, model.shape) if step and n > 1}, reverse=True)
            for each in (units, [*units, dtype.itemsize]):
                if (found := _on_lattice(views, low, each)) and found[0].span()[1] <= extent:
                    choices.append(found)
    choices.append((span, [view._replace(offset=view.offset - low) for view in views]))
    return min(choices, key=lambda choice: math.prod(choice[0].shape))


def place_all(tensors: Sequence[Tensor], compact: bool) -> list[Placed]:
    """Tensors that share elements share a record, unless one runs backwards."""
    views = list(map(_tidy, tensors))
    by_storage: dict[Storage, dict[Geometry, Tensor]] = {}
    for x, view in zip(tensors, views):
        if compact and 0 in x.shape:
            continue
        if view is not None:
            by_storage.setdefault(storage_of(x), {})[view] = x
    placed: dict[tuple[Storage, Geometry | None], Placed] = {}
    for storage, users in by_storage.items():
        whole = _whole_storage(next(iter(users.values())))
        if not compact:
            placed.update({(storage, view): Placed(whole, view) for view in users})
            continue
        for group in _sharing_groups(list(users)):
            box, moved = _trimmed(group, whole.nbytes)
            record = strided_alias(whole, box)
            placed.update({(storage, old): Placed(record, new) for old, new in zip(group, moved)})
    return [placed.get((storage_of(x), view)) or _copy(x) for x, view in zip(tensors, views)]
