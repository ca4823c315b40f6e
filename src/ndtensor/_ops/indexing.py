"""Indexing and item assignment, with NumPy's meaning."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.convert import Operand, as_tensor, as_values, cast_real, from_host
from ndtensor._core.devices import Place
from ndtensor._core.grad_mode import enabled
from ndtensor._core.graph import edge_of
from ndtensor._core.operands import INTEGERS, common_place
from ndtensor._core.tensor import Tensor
from ndtensor._core.transfers import transfer
from ndtensor._ops.regions import read, view_of, write
from ndtensor._ops.views import reshape
from ndtensor.backend import Key

_PLAIN = frozenset({int, type(None)})


def _frozen(part: slice) -> slice:
    """A slice of Python integers, whose meaning cannot change before backward."""
    if type(part.start) in _PLAIN and type(part.stop) in _PLAIN and type(part.step) in _PLAIN:
        return part
    bounds = (part.start, part.stop, part.step)
    return slice(*(None if bound is None else checks.integer("index", "a slice bound", bound) for bound in bounds))


def as_index(indices: Any, name: str) -> Tensor:
    """Lists and NumPy arrays stay on the CPU whatever the default device, so they do not move what they index."""
    if isinstance(indices, Tensor):
        return indices
    with devices.cpu().device:
        return as_tensor(indices, name)


def _index_array(part: Any) -> Tensor | int:
    if not isinstance(part, Tensor | bool | np.bool_) and not getattr(part, "shape", ()):
        if hasattr(part, "__index__") and getattr(part, "dtype", dtypes.int64).kind in "iu":
            return operator.index(part)
    try:
        index = as_index(part, "index")
    except TypeError:
        index = None
    if index is not None and not hasattr(part, "dtype") and index._data.size == 0:
        return index.to(dtypes.int64)
    if index is None or index._kind.floating:
        given = f"a tensor of {index.dtype}" if index is not None and index.ndim else repr(part)
        raise IndexError(f"index: use integers, slices, None, ..., or integer or boolean tensors; got {given}")
    if index.ndim == 0 and index._kind.category == dtypes.INTEGER and index._kind.place.is_cpu:
        return operator.index(index)
    return index


def _parse(key: Any) -> tuple[Key, list[Tensor]]:
    """A key in the form that backends take, and the tensors in it."""
    parts: list[Any] = []
    tensors: list[Tensor] = []
    open_ended = True
    for part in key if isinstance(key, tuple) else (key,):
        if type(part) is slice:
            part = _frozen(part)
        elif part is ...:
            open_ended = False
        elif type(part) not in _PLAIN:
            part = _index_array(part)
            if isinstance(part, Tensor):
                tensors.append(part)
        parts.append(part)
    if open_ended and not tensors:
        parts.append(...)  # so that a single element is a 0-d view
    return tuple(parts), tensors


def _placed(key: Key, place: Place) -> Key:
    return tuple([transfer(part, place) if isinstance(part, Tensor) else part for part in key])


def getitem(x: Tensor, key: Any, /) -> Tensor:
    """``x[key]``: a view for integers, slices, ``None`` and ``...``; a copy for masks and integer arrays."""
    if type(key) is int:
        return read(x, (key, ...), False)
    if type(key) is slice:
        if type(key.start) not in _PLAIN or type(key.stop) not in _PLAIN or key.step is not None:
            return read(x, (_frozen(key), ...), False)
        if x._history is None and x._data.ndim:  # nothing can fail, and there is nothing to record
            return view_of(x, x._kind.kernels["index"](x._data, (key, ...)), x._kind)
        return read(x, (key, ...), False)
    parsed, tensors = _parse(key)
    if not tensors:
        return read(x, parsed, False)
    place = common_place("index", [x, *(index for index in tensors if not index._kind.place.is_cpu)])
    return read(transfer(x, place), _placed(parsed, place), True)


def assignable(name: str, x: Tensor, value: Any) -> Any:
    """``value`` as a scalar, or as a tensor with the dtype and place of ``x``."""
    if not isinstance(value, Tensor) and type(value) not in dtypes.SCALAR_CATEGORY:
        value = as_values(value, x, name)
    if not isinstance(value, Tensor):
        if type(value) is complex and x._kind.category in (dtypes.INTEGER, dtypes.REAL):
            raise TypeError(f"{name}: cannot put {value} in a tensor of {x.dtype}")
        return value
    if value._kind is x._kind:
        return value
    if not x._kind.floating and enabled.get() and edge_of(value):
        raise TypeError(
            f"{name}: a tensor of {x.dtype} cannot carry the gradient of the value; "
            "make it floating-point, or detach() the value"
        )
    if name != "copy_" and not (x._kind.place.is_cpu and value._kind.backend.lazy):
        common_place(name, [x.expand(1, *x.shape), value])
    return transfer(cast_real(name, value, x.dtype), x._kind.place)


def setitem(x: Tensor, key: Any, value: Operand, /) -> None:
    """``x[key] = value``. Of several values for one element the last is kept."""
    parsed, tensors = _parse(key)
    source = assignable("setitem", x, value)
    while isinstance(source, Tensor) and source.ndim and source.shape[0] == 1:
        source = reshape(source, source.shape[1:])
    write(x, _placed(parsed, x._kind.place) if tensors else parsed, bool(tensors), source)


def _indices(name: str, indices: Any) -> Tensor:
    if isinstance(indices, Tensor):
        return as_tensor(indices, name, INTEGERS)
    found = as_index(indices, name)
    return found.to(dtypes.int64) if isinstance(indices, list) and not indices else as_tensor(found, name, INTEGERS)


def _gather(name: str, x: Tensor, key: Key, indices: Tensor | None = None) -> Tensor:
    """A copy of ``x[key]``. If ``indices`` is given, the rest of the key is ready for the backend of ``x``."""
    try:
        if indices is not None and indices._kind.place is x._kind.place and indices._data.ndim:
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
    lead, indices = (slice(None),) * checks.axis_of("take", axis, x._data.ndim), _indices("take", indices)
    return _gather("take", x, (*lead, indices), indices)


def _positions(length: int, later: int, place: Place) -> Tensor:
    """The indices of an axis that has ``later`` axes after it, lined up with it."""
    return from_host(np.arange(length, dtype=dtypes.int64).reshape(length, *[1] * later), place)


def key_along_axis(name: str, x: Tensor, indices: Tensor, axis: int) -> Key:
    indices = _indices(name, indices)
    axis = checks.axis_of(name, axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"{name}: the indices have shape {indices.shape}, but need the dimensions of {x.shape}")
    own, given, place = x.shape, indices.shape, x._kind.place
    lanes = (*own[:axis], 1, *own[axis + 1 :]), (*given[:axis], 1, *given[axis + 1 :])
    if lanes[0] != lanes[1]:
        checks.broadcast(name, *lanes)
    return tuple(
        [indices if at == axis else _positions(length, len(own) - 1 - at, place) for at, length in enumerate(own)]
    )


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """For each position of ``indices``, the element of ``x`` that it names along an axis. The others broadcast."""
    name = "take_along_axis"
    x, indices = as_tensor(x, name), _indices(name, indices)
    return _gather(name, x, key_along_axis(name, x, indices, axis), indices)
