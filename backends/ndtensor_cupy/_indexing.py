"""Reads and writes by key. CuPy wraps an index that is out of range, and lets any of several values win."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ndtensor.backend import Key, Selection, Window, WindowBackend, select
from ndtensor_cupy import _facts
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import SINGLE, Native, adopt, device_of, filled, is_half, may_overlap, native


def _apart(x: Window, target: Window) -> Native:
    return native(x).copy() if may_overlap(x, target) else native(x)


def _key(chosen: Selection) -> tuple[Any, ...]:
    return (*[slice(None)] * chosen.lead, *[_apart(index, chosen.view) for index in chosen.indices])


def gather(backend: WindowBackend, array: Window, key: Key) -> Window:
    chosen = select(backend, array, key)
    with device_of(array):
        found = native(chosen.view)[_key(chosen)] if 0 not in chosen.shape else cupy.empty(chosen.shape, array.dtype)
    return _facts.remember(adopt(found, array.buffer.index), _facts.bounds(array))


def _source(backend: WindowBackend, value: Any, target: Window, shape: tuple[int, ...]) -> Any:
    """A NumPy scalar, or an array of ``shape`` that writing to ``target`` cannot change."""
    if not isinstance(value, Window):
        return np.asarray(value, target.dtype)[()]
    return native(backend.fitted(backend.copy(value) if may_overlap(value, target) else value, shape))


def _spread(source: Any, shape: tuple[int, ...]) -> Native:
    return cupy.broadcast_to(filled((), source), shape) if isinstance(source, np.generic) else source


def _last_values(chosen: Selection, values: Native) -> Native:
    """Each value replaced by the last for the same element, so that it does not matter which thread wins."""
    flat = native(chosen.indices[0])
    for index, length in zip(chosen.indices[1:], chosen.view.shape[chosen.lead + 1 :]):
        flat = flat * length + native(index)
    flat = flat.ravel()
    order = cupy.argsort(flat)
    last = cupy.take(order, cupy.searchsorted(cupy.take(flat, order), flat, side="right") - 1)
    rows = values.reshape((math.prod(chosen.shape[: chosen.lead]), flat.size, -1))
    return cupy.take(rows, last, axis=1).reshape(chosen.shape)


def write(backend: WindowBackend, array: Window, key: Key, value: Any) -> None:
    with device_of(array), _facts.writing(array):
        if Window not in map(type, key):
            view = backend.index(array, key)
            cupy.copyto(native(view), _source(backend, value, view, view.shape))
            return
        chosen = select(backend, array, key)
        values = _spread(_source(backend, value, array, chosen.shape), chosen.shape)
        if values.size:
            if not chosen.distinct and isinstance(value, Window) and value.size > 1:
                values = _last_values(chosen, values)
            native(chosen.view)[_key(chosen)] = values


def _add_at(target: Native, key: tuple[Any, ...], values: Native) -> None:
    """``add.at`` needs an atomic add, which only real types of 32 and 64 bits are sure to have."""
    if target.dtype.kind == "c":
        cupy.add.at(target.real, key, values.real)
        cupy.add.at(target.imag, key, values.imag)
    elif target.dtype.itemsize >= 4:
        cupy.add.at(target, key, values)
    else:
        total = target.astype(SINGLE if is_half(target.dtype) else np.int32)
        cupy.add.at(total, key, values.astype(total.dtype))
        target[key] = total[key].astype(target.dtype)  # another thread may be writing the other elements


def scatter_add(backend: WindowBackend, array: Window, key: Key, value: Any) -> None:
    with device_of(array), _facts.writing(array):
        if Window not in map(type, key):
            view = backend.index(array, key)
            target = native(view)
            cupy.add(target, _source(backend, value, view, view.shape), out=target)
            return
        chosen = select(backend, array, key)
        values = _spread(_source(backend, value, array, chosen.shape), chosen.shape)
        if values.size:
            _add_at(native(chosen.view), _key(chosen), values)
