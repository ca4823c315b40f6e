"""Gathers along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import as_tensor, from_host
from ndtensor._core.devices import Place
from ndtensor._core.memory.regions import read
from ndtensor._core.memory.subscripts import as_index, getitem
from ndtensor._core.operands import INTEGERS
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.views import reshape
from ndtensor.backend import Key


def _as_indices(name: str, indices: Any) -> Tensor:
    if isinstance(indices, Tensor):
        return as_tensor(indices, name, INTEGERS)
    found = as_index(indices, name)
    return found.to(dtypes.int64) if isinstance(indices, list) and not indices else as_tensor(found, name, INTEGERS)


def copy_at(name: str, x: Tensor, key: Key, indices: Tensor | None = None) -> Tensor:
    """A copy of ``x[key]``. If ``indices`` is given, the rest of the key is already normalized for ``x``'s backend."""
    try:
        if indices is not None and indices._kind.place is x._kind.place and indices.ndim:
            return read(x, key, True)
        out = getitem(x, key)
    except IndexError as error:
        raise IndexError(f"{name}: {str(error).removeprefix('index: ')}") from None
    return out if out._storage is None else out.clone()


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The elements at ``indices`` along an axis. With no axis, ``x`` is flattened first.

    A negative index counts from the end. The axes of ``indices`` take the place of that axis in the result.
    """
    x = as_tensor(x, "take")
    if axis is None:
        x, axis = reshape(x, -1), 0
    lead, indices = (slice(None),) * checks.axis_of("take", axis, x.ndim), _as_indices("take", indices)
    return copy_at("take", x, (*lead, indices), indices)


def _axis_range(length: int, trailing: int, place: Place) -> Tensor:
    """``arange(length)``, shaped to broadcast along an axis that has ``trailing`` axes after it."""
    return from_host(np.arange(length, dtype=dtypes.int64).reshape(length, *[1] * trailing), place)


def key_along_axis(name: str, x: Tensor, indices: Tensor, axis: int) -> Key:
    indices = _as_indices(name, indices)
    axis = checks.axis_of(name, axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"{name}: the indices have shape {indices.shape}, but need the dimensions of {x.shape}")
    shape, index_shape, place = x.shape, indices.shape, x._kind.place
    batch_shapes = (*shape[:axis], 1, *shape[axis + 1 :]), (*index_shape[:axis], 1, *index_shape[axis + 1 :])
    if batch_shapes[0] != batch_shapes[1]:
        checks.broadcast(name, *batch_shapes)
    return tuple(
        [indices if at == axis else _axis_range(length, len(shape) - 1 - at, place) for at, length in enumerate(shape)]
    )


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each position of ``indices``, the element of ``x`` that it names along an axis. The others broadcast."""
    name = "take_along_axis"
    x, indices = as_tensor(x, name), _as_indices(name, indices)
    return copy_at(name, x, key_along_axis(name, x, indices, axis), indices)
