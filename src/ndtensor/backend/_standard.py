"""A whole backend from nothing but the Array API standard."""

from __future__ import annotations

import abc
import functools
import math
import operator
from typing import Any

import numpy as np

from ndtensor.backend._contract import Kernel, Key
from ndtensor.backend._kernels import CONNECTIVES, KERNELS
from ndtensor.backend._locks import cached_property
from ndtensor.backend._registry import get_backend
from ndtensor.backend._scalars import with_scalars
from ndtensor.backend._selection import select
from ndtensor.backend._windows import Buffer, Window, WindowBackend

_INDEX = np.dtype(np.int64)

_NEED_NUMBERS = frozenset(
    {"abs", "add", "argmax", "argmin", "argsort", "ceil", "conj", "cumulative_prod", "cumulative_sum", "floor"}
    | {"greater", "greater_equal", "isfinite", "isinf", "isnan", "less", "less_equal", "matmul", "max", "maximum"}
    | {"min", "minimum", "multiply", "prod", "round", "searchsorted", "sort", "sum", "trunc", "vecdot"}
)
"""The standard leaves these undefined for booleans, so they run on integers."""


class StandardBackend(WindowBackend):
    """A backend for any library that follows the standard. A subclass gives ``namespace``, ``owns`` and ``download``.

    Every view is read with ``take``, and a write to part of a storage rebuilds all of it, so this is correct before
    it is fast. These go through the host, as the standard lacks them: random numbers, views in another dtype,
    and functions such as ``special.erf`` that the namespace does not have.
    """

    @abc.abstractmethod
    def download(self, value: Any) -> np.ndarray[Any, Any]:
        """A copy of the library's array in host memory."""

    @cached_property
    def devices(self) -> tuple[Any, ...]:
        """The library's device objects, in the order of their indices."""
        return tuple(self.namespace.__array_namespace_info__().devices())

    def device_indices(self) -> tuple[int | None, ...]:
        return tuple(range(len(self.devices)))

    @cached_property
    def _dtypes(self) -> dict[np.dtype[Any], Any]:
        known = self.namespace.__array_namespace_info__().dtypes()
        return {np.dtype(name): dtype for name, dtype in known.items()}

    def _dtype(self, dtype: np.dtype[Any]) -> Any:
        if dtype not in self._dtypes:
            raise TypeError(f"this device has no {dtype}; use one of {', '.join(map(str, self._dtypes))}")
        return self._dtypes[dtype]

    def _window(self, value: Any) -> Window:
        dtype = next(ours for ours, theirs in self._dtypes.items() if theirs == value.dtype)
        return Buffer(value, tuple(value.shape), dtype).window()

    def _upload(self, host: Any, device: Any) -> Any:
        return self.namespace.asarray(host, dtype=self._dtype(host.dtype), device=device, copy=True)

    def wrap(self, obj: Any) -> tuple[Window, int]:
        if obj.device not in self.devices:
            raise ValueError(f"this array is on {obj.device}; move it to one of {self.devices}")
        return self._window(obj), self.devices.index(obj.device)

    def unwrap(self, array: Window) -> Any:
        """The library's array. That of a view is a copy, since the library may have no such view."""
        if array.is_whole():
            return array.buffer.value
        return self._take(array, self._positions(array, 0, ()))

    def dlpack(self, array: Window, **options: Any) -> Any:
        if options["copy"] is False and not array.is_whole():
            raise BufferError("__dlpack__: copy=False, but a view on this device must be copied to be exported")
        return super().dlpack(array, **options)

    def from_host(self, host: np.ndarray[Any, Any], index: int | None) -> Window:
        return self._window(self._upload(host, self.devices[index or 0]))

    def to_host(self, array: Window) -> np.ndarray[Any, Any]:
        return self.download(self.unwrap(array))

    # Kernels

    def kernel(self, name: str, dtype: np.dtype[Any]) -> Kernel:
        own: Kernel | None = getattr(self, name.replace(".", "_"), None)
        if own:
            return own
        if dtype.kind == "b" and name in _NEED_NUMBERS:
            return functools.partial(self._on_integers, name)
        if dtype.kind != "b" and name in CONNECTIVES:
            return functools.partial(self._on_booleans, name)
        try:
            function = operator.attrgetter(name)(self.namespace)
        except AttributeError:
            return functools.partial(self._on_host, get_backend("cpu").kernel(name, dtype))
        return with_scalars(self, name, dtype, functools.partial(self._call, function))

    def _call(self, function: Kernel, *operands: Any, **options: Any) -> Any:
        device = _device_of(operands)

        def given(x: Any) -> Any:
            if isinstance(x, list):
                return [given(each) for each in x]
            if isinstance(x, np.generic):
                return self._upload(x, device)
            return self.unwrap(x) if isinstance(x, Window) else self._dtype(x) if isinstance(x, np.dtype) else x

        values = [given(x) for x in operands]
        result = function(*values, **{key: given(x) for key, x in options.items()})
        if isinstance(result, tuple):
            return tuple(map(self._window, result))
        return self._window(self.namespace.asarray(result, copy=any(result is x for x in values) or None))

    def _on_integers(self, name: str, *operands: Any, **options: Any) -> Any:
        wide = [self.astype(x, _INDEX) if isinstance(x, Window) else x for x in operands]
        result, dtype = self.kernel(name, _INDEX)(*wide, **options), KERNELS[name].dtype(np.dtype(bool))
        return result if result.dtype == dtype else self.astype(result, dtype)

    def _on_booleans(self, name: str, *operands: Any) -> Any:
        flag = np.dtype(bool)
        return self.kernel(name, flag)(*[self.astype(x, flag) if isinstance(x, Window) else bool(x) for x in operands])

    def _on_host(self, function: Kernel, *operands: Any, **options: Any) -> Any:
        result = function(*[self.to_host(x) if isinstance(x, Window) else x for x in operands], **options)
        index = self.devices.index(_device_of(operands))
        if isinstance(result, tuple):
            return tuple(self.from_host(each, index) for each in result)
        return self.from_host(result, index)

    def astype(self, array: Window, dtype: np.dtype[Any]) -> Window:
        if array.dtype.kind == "c" and dtype.kind != "c":
            array = self.run("not_equal", array, 0) if dtype.kind == "b" else self.real(array)
        return self._window(self.namespace.astype(self.unwrap(array), self._dtype(dtype)))

    def isin(self, x1: Window, x2: Window, invert: bool) -> Window:
        """The standard's takes only integers."""
        xp, values, known = self.namespace, self.unwrap(x1), self.unwrap(x2)
        if x1.dtype.kind in "iu":
            found = xp.isin(values, known)
        else:
            found = xp.any(values[..., None] == xp.reshape(known, (-1,)), axis=-1)
        return self._window(~found if invert else found)

    def copy(self, array: Window) -> Window:
        return self.astype(array, array.dtype)

    # Reading and writing by position in the storage

    def _flat(self, array: Window) -> Any:
        """The whole storage as a vector of the window's dtype."""
        xp, buffer = self.namespace, array.buffer
        if array.dtype == buffer.dtype:
            return xp.reshape(buffer.value, (-1,))
        if buffer.dtype.kind == "c" and array.dtype == np.finfo(buffer.dtype).dtype:
            return xp.reshape(xp.stack([xp.real(buffer.value), xp.imag(buffer.value)], axis=-1), (-1,))
        raw = self.download(buffer.value).reshape(-1).view(np.uint8)
        return self._upload(raw[: raw.size - raw.size % array.dtype.itemsize].view(array.dtype), buffer.value.device)

    def _replace(self, array: Window, flat: Any) -> None:
        buffer = array.buffer
        if array.dtype != buffer.dtype:
            whole, raw = self.download(buffer.value).reshape(-1), self.download(flat).view(np.uint8)
            whole.view(np.uint8)[: raw.size] = raw
            flat = self._upload(whole, flat.device)
        buffer.value[...] = self.namespace.reshape(flat, buffer.shape)

    def _positions(self, view: Window, lead: int, indices: tuple[Window, ...]) -> Any:
        """Where in ``_flat`` each element of ``view[:, ..., :, *indices]`` lies."""
        xp, device, size = self.namespace, view.buffer.value.device, view.dtype.itemsize
        stop = lead + len(indices)
        total = xp.asarray(view.offset // size, dtype=xp.int64, device=device)
        for index, step in zip(indices, view.strides[lead:stop]):
            total = total + self.unwrap(index) * (step // size)
        for axis in [*range(stop, view.ndim), *reversed(range(lead))]:
            steps = xp.arange(view.shape[axis], dtype=xp.int64, device=device) * (view.strides[axis] // size)
            total = total[..., None] + steps if axis >= stop else total + steps[:, *[None] * total.ndim]
        return total

    def _located(self, array: Window, key: Key) -> Any:
        if any(isinstance(part, Window) for part in key):
            return self._positions(*select(self, array, key)[:3])
        return self._positions(self.index(array, key), 0, ())

    def _take(self, array: Window, positions: Any) -> Any:
        xp = self.namespace
        return xp.reshape(xp.take(self._flat(array), xp.reshape(positions, (-1,))), positions.shape)

    def gather(self, array: Window, key: Key) -> Window:
        return self._window(self._take(array, self._located(array, key)))

    def _store(self, array: Window, key: Key, value: Any, accumulate: bool) -> None:
        xp, positions = self.namespace, self._located(array, key)
        if not isinstance(value, Window):
            value = self._window(self._upload(np.asarray(value, array.dtype), positions.device))
        values = xp.reshape(self.unwrap(self.fitted(value, positions.shape)), (-1,))
        count = math.prod(positions.shape)
        if not count:
            return
        positions = xp.reshape(positions, (-1,))
        order = xp.argsort(positions, stable=True)
        positions, values, flat = xp.take(positions, order), xp.take(values, order), self._flat(array)
        add = xp.logical_or if array.dtype.kind == "b" else xp.add
        apart = 1
        while accumulate and apart < count and xp.any(same := positions[apart:] == positions[:-apart]):
            summed = xp.where(same, add(values[apart:], values[:-apart]), values[apart:])
            values, apart = xp.concat([values[:apart], summed]), 2 * apart  # the last of each run gets its total
        every = xp.arange(flat.shape[0], dtype=xp.int64, device=flat.device)
        last = xp.maximum(xp.searchsorted(positions, every, side="right") - 1, 0)
        named, new = xp.take(positions, last) == every, xp.take(values, last)
        if accumulate:
            new = add(flat, xp.where(named, new, xp.zeros_like(new)))
        self._replace(array, xp.where(named, new, flat))

    def write(self, array: Window, key: Key, value: Any) -> None:
        if len(key) == 1 and key[0] is ... and array.is_whole() and isinstance(value, Window):
            array.buffer.value[...] = self.unwrap(self.fitted(value, array.shape))
            return
        with array.buffer.lock:
            self._store(array, key, value, accumulate=False)

    def scatter_add(self, array: Window, key: Key, value: Any) -> None:
        with array.buffer.lock:
            self._store(array, key, value, accumulate=True)


def _device_of(operands: tuple[Any, ...]) -> Any:
    arrays = operands[0] if isinstance(operands[0], list) else operands
    return next(x.buffer.value.device for x in arrays if isinstance(x, Window))
