"""The functions of ``ndtensor.cuda``."""

from __future__ import annotations

from ndtensor._core.devices import DeviceLike, cuda_place
from ndtensor.backend import get_backend


def is_available() -> bool:
    """Whether CuPy, a driver and a GPU are all there. ``current_device()`` raises an error that says which is not."""
    return device_count() > 0


def device_count() -> int:
    """The number of GPUs that can be used."""
    return len(get_backend("cuda").device_indices())


def current_device() -> int:
    """The index of the GPU that ``"cuda"`` means in this thread."""
    return cuda_place("current_device", None).index or 0


def set_device(device: DeviceLike | int) -> None:
    """Choose the GPU that ``"cuda"`` means in this thread."""
    place = cuda_place("set_device", device)
    place.backend.make_current(place.index)


def synchronize(device: DeviceLike | int | None = None) -> None:
    """Wait for all the work queued on a GPU to finish."""
    place = cuda_place("synchronize", device)
    place.backend.synchronize(place.index)


def memory_allocated(device: DeviceLike | int | None = None) -> int:
    """The bytes of a GPU's memory that live arrays take up, CuPy's own included."""
    if device is None and not is_available():
        return 0
    place = cuda_place("memory_allocated", device)
    return place.backend.memory_allocated(place.index)


def empty_cache() -> None:
    """Release the GPU memory and pinned memory that the allocator has cached."""
    get_backend("cuda").empty_cache()
