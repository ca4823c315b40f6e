"""``x[key]`` and ``x[key] = value``, with NumPy's meaning."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.convert import Operand, as_tensor, as_values, cast_real
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.modes import active, current, is_batched
from ndtensor._core.memory.regions import is_written_back, read, view_of, write
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import common_place
from ndtensor._core.tensor import Tensor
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
        if not (active and any(mode.follows_indices or mode.holds(index) for mode in current())):
            return operator.index(index)
    return index


def parse_key(key: Any) -> tuple[Key, list[Tensor]]:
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


def key_on(key: Key, place: Place) -> Key:
    """A parsed key with its tensors moved to a device."""
    return tuple([transfer(part, place) if isinstance(part, Tensor) else part for part in key])


def getitem(x: Tensor, key: Any, /) -> Tensor:
    """``x[key]``: a view for integers, slices, ``None`` and ``...``; a copy for masks and integer arrays."""
    if type(key) is int:
        return read(x, (key, ...), False)
    if type(key) is slice:
        if type(key.start) not in _PLAIN or type(key.stop) not in _PLAIN or key.step is not None:
            return read(x, (_frozen(key), ...), False)
        if x._history is None and x._data.ndim and not active:  # nothing can fail, and there is nothing to record
            return view_of(x, x._kind.kernels["index"](x._data, (key, ...)), x._kind)
        return read(x, (key, ...), False)
    parsed, tensors = parse_key(key)
    if not tensors:
        return read(x, parsed, False)
    place = common_place("index", [x, *(index for index in tensors if not index._kind.place.is_cpu)])
    return read(transfer(x, place), key_on(parsed, place), True)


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


def _fills_batched_mask(x: Tensor, mask: Tensor, value: Any) -> bool:
    """Then the count of selected elements differs within the batch, but does not matter."""
    fits = mask.shape == x.shape[: mask.ndim] and getattr(value, "ndim", 0) <= x.ndim - mask.ndim
    return mask.dtype is dtypes.bool_ and fits and is_batched(mask)


def setitem(x: Tensor, key: Any, value: Operand, /) -> None:
    """``x[key] = value``. Of several values for one element the last is kept."""
    parsed, tensors = parse_key(key)
    source = assignable("setitem", x, value)
    if not tensors and isinstance(source, Tensor) and is_written_back(x, parsed, source):
        return
    while isinstance(source, Tensor) and source.ndim and source.shape[0] == 1:
        source = source.reshape(source.shape[1:])
    if active and len(parsed) == 1 and tensors and _fills_batched_mask(x, tensors[0], source):
        mask = transfer(tensors[0], x._kind.place)
        kept = x.where(~mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim)), source)
        write(x, (...,), False, assignable("setitem", x, kept))
        return
    write(x, key_on(parsed, x._kind.place) if tensors else parsed, bool(tensors), source)
