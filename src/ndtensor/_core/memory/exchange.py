"""Handing memory to other libraries, and taking it through DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from ndtensor._core import devices
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.convert import asarray
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dispatch.modes import Read, active, announce_read
from ndtensor._core.memory.copy_on_write import expose
from ndtensor._core.memory.export_errors import departure
from ndtensor._core.memory.storage import alias
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.tensor import Tensor
from ndtensor.backend import backend_names, get_backend

_DLPACK_CPU = (1, 0)


def check_export(name: str, x: Tensor) -> None:
    if is_recorded(x):
        raise RuntimeError(departure(name))
    if active:
        announce_read(x, Read.EXPORT)


def unwrap(x: Tensor, /) -> Any:
    """The backend's own array, on the same memory."""
    check_export("unwrap", x)
    expose(x)
    return x._kind.backend.unwrap(x._data)


def _host(name: str, x: Tensor, copy: bool | None) -> np.ndarray[Any, Any]:
    check_export(name, x)
    backend = x._kind.backend
    if x._kind.place.is_cpu:
        if copy:
            return backend.to_host(backend.copy(x._data))
        expose(x)
        return backend.to_host(x._data).view()
    if copy is False:
        raise ValueError(f"{name}: copy=False, but a tensor on {x.device} must be copied to reach NumPy")
    if not backend.lazy:
        raise TypeError(f"{name}: this tensor is on {x.device}; call cpu() first, or numpy(force=True)")
    return backend.to_host(x._data)


def numpy(x: Tensor, /, *, force: bool = False) -> np.ndarray[Any, Any]:
    """A NumPy array on the same memory. ``force`` detaches, and copies to the CPU if need be."""
    return _host("numpy", transfer(alias(x), devices.cpu()) if force else x, None)


def to_array(x: Tensor, /, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    if dtype is None or np.dtype(dtype) == x.dtype:
        return _host("conversion to NumPy", x, copy)
    if copy is False:
        raise ValueError(f"conversion to NumPy: copy=False, but going from {x.dtype} to {dtype} needs a copy")
    return _host("conversion to NumPy", x, True).astype(dtype)


def cuda_array_interface(x: Tensor, /) -> dict[str, Any]:
    interface = x._kind.backend.cuda_array_interface(x._data)
    check_export("__cuda_array_interface__", x)
    expose(x)
    return interface


def dlpack_device(x: Tensor, /) -> tuple[int, int]:
    return x._kind.backend.dlpack_device(x._data)


def dlpack(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    check_export("__dlpack__", x)
    if x.dtype.kind == "V" and tuple(dl_device or dlpack_device(x)) == _DLPACK_CPU:  # NumPy has no DLPack type for it
        raise BufferError("__dlpack__: bfloat16 cannot be exported on the CPU; send view(int16) or a float32 copy")
    if dl_device is not None and tuple(dl_device) == _DLPACK_CPU != dlpack_device(x):
        if copy is False:
            raise BufferError(f"__dlpack__: copy=False, but a tensor on {x.device} must be copied to reach the CPU")
        x = transfer(x, devices.cpu())
    backend = x._kind.backend
    # Only version 1 of the protocol can say that memory is read-only.
    if copy is None and (max_version is None or max_version[0] < 1) and not backend.is_writable(x._data):
        copy = True
    if not copy:
        expose(x)
    return backend.dlpack(x._data, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


def _shared(x: Any) -> Tensor:
    if hasattr(x, "__dlpack_device__"):
        for name in backend_names():
            if name != "cpu" and (own := get_backend(name).from_dlpack(x)) is not None:
                return asarray(own)
    return asarray(np.from_dlpack(x), device="cpu")


def _asked_for_host(x: Any, device: DeviceLike | None, copy: bool | None) -> Tensor | None:
    """Host memory from a producer on another device, which no backend here need know. ``None`` if it is not asked."""
    if device is None or not hasattr(x, "__dlpack_device__") or x.__dlpack_device__()[0] == _DLPACK_CPU[0]:
        return None
    if not ((place := devices.place(device)).is_cpu or place.backend.lazy):
        return None
    try:
        return asarray(np.from_dlpack(x, device="cpu", copy=copy), device="cpu")
    except (BufferError, TypeError, ValueError, RuntimeError) as error:  # as from a producer that predates dl_device
        try:
            return asarray(_shared(x), copy=copy or None)
        except (BufferError, RuntimeError):
            raise BufferError(f"its producer gives no host memory ({error})") from None


def from_dlpack(x: Any, /, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of any array that supports DLPack, or a copy if ``copy`` is true.

    With ``device="cpu"``, a producer on another device is asked for host memory.
    """
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__ method; use asarray")
    try:
        if isinstance(x, Tensor):
            source = x[...]
        elif (asked := _asked_for_host(x, device, copy)) is not None:
            source, copy = asked, None if copy else copy  # any copy has been made
        else:
            source = _shared(x)
    except (BufferError, RuntimeError) as error:
        raise BufferError(
            f"from_dlpack: cannot take this {type(x).__name__} of {getattr(x, 'dtype', 'its dtype')}: {error}"
        ) from None
    if device is not None and copy is False and devices.place(device) is not source._kind.place:
        raise BufferError(f"from_dlpack: copy=False, but going from {source.device} to {device} needs a copy")
    return asarray(source, device=device, copy=copy)
