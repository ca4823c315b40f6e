"""Sharing memory by DLPack capsules."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np

import ndtensor as xp
from ndtensor._core.devices import DeviceLike
from ndtensor._core.tensor import Tensor

__all__ = ["from_dlpack", "to_dlpack"]

_HOST = 1, 0


def _array_of(capsule: object) -> np.ndarray[Any, Any]:
    """A capsule without a version cannot say that it is read-only, and NumPy would assume so."""
    may_be_read_only = "versioned" in repr(capsule)
    producer: Any = SimpleNamespace(__dlpack__=lambda **_: capsule, __dlpack_device__=lambda: _HOST)
    array = np.from_dlpack(producer)
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return array if may_be_read_only else np.asarray(SimpleNamespace(__array_interface__=interface, base=array))


def to_dlpack(tensor: Tensor, /) -> Any:
    """A capsule on the tensor's memory, for one consumer."""
    return tensor.__dlpack__()


def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of another library's array, or of a capsule of host memory."""
    source = _array_of(ext_tensor) if type(ext_tensor).__name__ == "PyCapsule" else ext_tensor
    return xp.from_dlpack(source, device=device, copy=copy)
