"""The ``cuda`` devices: which there are, which is current, and their memory.

A ``device`` argument is an index, ``"cuda:1"`` or a device object. ``None`` is the current device.
"""

from ndtensor._ops.cuda import (
    current_device,
    device_count,
    empty_cache,
    is_available,
    memory_allocated,
    set_device,
    synchronize,
)

__all__ = [
    "current_device",
    "device_count",
    "empty_cache",
    "is_available",
    "memory_allocated",
    "set_device",
    "synchronize",
]
