"""The inspection API of the array API standard."""

from __future__ import annotations

from typing import Any

from ndtensor._core import devices, dtypes
from ndtensor._core.devices import DeviceLike
from ndtensor._core.devices import device as Device
from ndtensor._core.dtypes import STANDARD, DType
from ndtensor._ops.data_types import isdtype
from ndtensor.backend import backend_names, get_backend


class Info:
    """What this namespace supports."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features of the standard that are offered."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """The device that creation functions use when they are given none."""
        return devices.get_default_device()

    def default_dtypes(self, *, device: DeviceLike | None = None) -> dict[str, DType]:
        """The default dtype of each kind, which is the same on every device."""
        devices.place(device)
        return {
            "real floating": dtypes.default_for(dtypes.REAL),
            "complex floating": dtypes.default_for(dtypes.COMPLEX),
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def dtypes(
        self, *, device: DeviceLike | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name, or those of a kind."""
        devices.place(device)
        return {dtype.name: dtype for dtype in STANDARD if kind is None or isdtype(dtype, kind)}

    def devices(self) -> tuple[Device, ...]:
        """The devices that can be used."""
        return tuple(Device(name, index) for name in backend_names() for index in get_backend(name).device_indices())


def __array_namespace_info__() -> Info:
    """An object that describes the namespace's capabilities, devices and dtypes."""
    return Info()
