"""The GPU, whatever its make. Here it can only be ``cuda``."""

from __future__ import annotations

from ndtensor import cuda
from ndtensor._core import devices
from ndtensor._core.devices import DeviceLike

__all__ = [
    "current_accelerator", "current_device_index", "device_count", "empty_cache", "is_available", "set_device_index",
    "synchronize",
]  # fmt: skip

device_count, empty_cache, is_available = cuda.device_count, cuda.empty_cache, cuda.is_available
current_device_index = cuda.current_device


def current_accelerator(check_available: bool = False) -> devices.device | None:
    """The type of the GPUs, or ``None`` if there is none. That is always checked."""
    return devices.device("cuda") if cuda.is_available() else None


def set_device_index(device: DeviceLike | int, /) -> None:
    """Make a GPU the current one."""
    cuda.set_device(device)


def synchronize(device: DeviceLike | int | None = None, /) -> None:
    """Wait for a GPU's work to finish."""
    cuda.synchronize(device)
