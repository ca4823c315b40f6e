"""Copies between the host and the GPUs, and memory shared with other libraries."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ndtensor.backend import Event, Window
from ndtensor_cupy import _devices, _facts
from ndtensor_cupy._library import cupy, cupyx
from ndtensor_cupy._views import Native, adopt, dense, device_of, exported, native, share

_DLPACK_TYPES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_VERSIONED, _READ_ONLY = b"dltensor_versioned", 1
_FLAGS_AT = 8 + 2 * ctypes.sizeof(ctypes.c_void_p)  # in DLManagedTensorVersioned, after a version and two pointers
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_content = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

_WORTH_STAGING = 1 << 20
"""Up to this many bytes, a second copy on the host costs less than waiting for the GPU."""


def empty_pinned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    if 0 in shape:  # CuPy would allocate nothing, and nothing is not pinned
        return np.ndarray(shape, dtype, cupyx.empty_pinned((16,), np.uint8))
    host: np.ndarray[Any, Any] = cupyx.empty_pinned(shape, dtype)
    return host


def is_pinned(host: np.ndarray[Any, Any]) -> bool:
    return bool(_devices.used) and bool(cupy.cuda.pinned_memory.is_memory_pinned(host.ctypes.data))


def upload(host: np.ndarray[Any, Any], index: int) -> tuple[Window, Event | None]:
    array, reading = _upload(host, index)
    could_index = host.dtype.kind in "iu" and (host.itemsize >= 4 or host.nbytes <= _WORTH_STAGING)
    return _facts.remember(array, _facts.bounds(host) if could_index else None), reading


def _upload(host: np.ndarray[Any, Any], index: int) -> tuple[Window, Event | None]:
    """``set`` may read its argument after it has returned. ``array`` first copies any that is not pinned."""
    with _devices.current(index):
        if not host.size:
            return adopt(cupy.empty(host.shape, host.dtype), index), None
        if host.nbytes <= _WORTH_STAGING and not is_pinned(host):  # flat, since a 0-d zero would lose its sign
            return adopt(cupy.array(host.reshape(-1)).reshape(host.shape), index), None
        source, value = np.asarray(host, order="C"), cupy.empty(host.shape, host.dtype)
        value.set(source)
        reading = cupy.cuda.get_current_stream().record()
        if not host.flags.c_contiguous:  # the source is a temporary
            reading.synchronize()
        return adopt(value, index), reading


def from_host(host: np.ndarray[Any, Any], index: int | None) -> Window:
    array, reading = upload(host, index or 0)
    if reading is not None:
        reading.synchronize()
    return array


def to_host(array: Window) -> np.ndarray[Any, Any]:
    with device_of(array):
        host: np.ndarray[Any, Any] = native(array).get()
    return host


def move(array: Window, index: int) -> Window:
    """The two GPUs' streams are not ordered, so wait for the source before the copy, and for the copy after it."""
    with device_of(array):
        source = dense(native(array))
        cupy.cuda.get_current_stream().synchronize()
    with cupy.cuda.Device(index):
        value = source.copy() if array.size else cupy.empty(array.shape, array.dtype)
        cupy.cuda.get_current_stream().synchronize()
    return _facts.remember(adopt(value, index), _facts.bounds(array))


class _Import:
    """Stands between a DLPack producer and CuPy, which ignores the flag that marks memory as read-only."""

    def __init__(self, producer: Any) -> None:
        self._producer, self.read_only = producer, False
        self.value: Native = cupy.from_dlpack(self)

    def __dlpack_device__(self) -> Any:
        return self._producer.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._producer.__dlpack__(**options)
        if _is_capsule(capsule, _VERSIONED):
            flags = ctypes.c_uint64.from_address(_content(capsule, _VERSIONED) + _FLAGS_AT)
            self.read_only = bool(flags.value & _READ_ONLY)
        return capsule

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        interface = dict(self.value.__cuda_array_interface__)
        return interface | {"data": (interface["data"][0], self.read_only)}


def from_dlpack(obj: Any) -> _Import | None:
    if obj.__dlpack_device__()[0] not in _DLPACK_TYPES:
        return None
    _devices.count()
    return _Import(obj)


def wrap(obj: Any) -> tuple[Window, int]:
    """The window on anything that has a ``__cuda_array_interface__``."""
    _devices.count()
    read_only = False
    if isinstance(obj, _Import):
        obj, read_only = obj.value, obj.read_only
    elif not isinstance(obj, cupy.ndarray):
        pointer, read_only = obj.__cuda_array_interface__["data"]
        # asarray would copy it to the current GPU
        with cupy.cuda.Device(cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else None):
            obj = cupy.asarray(obj)
    window = share(obj)
    window.writable = not read_only
    return window, _devices.resolve(window.buffer.index)


def dlpack(array: Window, copy: bool | None, **options: Any) -> Any:
    """CuPy neither copies on export nor marks memory as read-only."""
    if copy is False and not array.writable:
        raise BufferError("__dlpack__: copy=False, but CuPy cannot export memory as read-only; pass copy=None")
    with device_of(array):
        value = native(array).copy() if copy or not array.writable else exported(array)
        return value.__dlpack__(copy=None, **options)


def cuda_array_interface(array: Window) -> dict[str, Any]:
    with device_of(array):
        interface = dict(exported(array).__cuda_array_interface__)
    return interface | {"data": (interface["data"][0], not array.writable)}
