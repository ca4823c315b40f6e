"""The backend class."""

from __future__ import annotations

from typing import Any

from ndtensor.backend import Array, WindowBackend
from ndtensor_cupy import _devices


class CuPyBackend(WindowBackend):
    """Tensors in the memory of NVIDIA GPUs. So far it finds the devices, and holds no tensors."""

    device_indices = staticmethod(_devices.indices)
    resolve_index = staticmethod(_devices.resolve)

    def owns(self, obj: object) -> bool:
        return False

    def from_host(self, *args: Any) -> Array:
        raise NotImplementedError("cuda: this backend has no kernels yet")

    to_host = scatter_add = from_host
