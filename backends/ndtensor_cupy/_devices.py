"""Finding CuPy, the driver and the GPUs, with an error for each that is missing."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from ndtensor_cupy._library import cupy

_NO_DEVICE = 100  # cudaErrorNoDevice
_NO_CHANGE = contextlib.nullcontext()

used: set[int] = set()
"""The GPUs that have been asked for. Touching any other would take up its memory with a context."""


@functools.cache
def count() -> int:
    """The number of GPUs, which is at least one."""
    try:
        found = int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        if not hasattr(error, "status"):  # CuPy itself is missing
            raise
        if error.status != _NO_DEVICE:
            raise RuntimeError(
                f"cuda: CuPy is installed, but there is no usable NVIDIA driver ({error}); install or update the "
                "driver until nvidia-smi lists the GPU, or use device='cpu'"
            ) from None
        found = 0
    if not found:
        raise RuntimeError(
            "cuda: the NVIDIA driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES, or use device='cpu'"
        )
    return found


@functools.cache
def indices() -> tuple[int, ...]:
    try:
        return tuple(range(count()))
    except RuntimeError:
        return ()


def resolve(index: int | None) -> int:
    found = count()
    if index is None:
        index = int(cupy.cuda.runtime.getDevice())
    if index >= found:
        known = "cuda:0" if found == 1 else f"one of cuda:0 to cuda:{found - 1}"
        raise RuntimeError(f"cuda: there is no GPU with index {index}; use {known}, or check CUDA_VISIBLE_DEVICES")
    used.add(index)
    return index


def current(index: int | None) -> contextlib.AbstractContextManager[Any]:
    """A context in which a GPU is current. CuPy runs kernels there, wherever their data is."""
    return _NO_CHANGE if cupy.cuda.runtime.getDevice() == index else cupy.cuda.Device(index)


def make_current(index: int | None) -> None:
    cupy.cuda.Device(index).use()


def synchronize(index: int | None) -> None:
    cupy.cuda.Device(index).synchronize()


def memory_allocated(index: int | None) -> int:
    with cupy.cuda.Device(index):
        return int(cupy.get_default_memory_pool().used_bytes())


def empty_cache() -> None:
    for index in sorted(used):
        with cupy.cuda.Device(index):
            cupy.get_default_memory_pool().free_all_blocks()
            cupy.get_default_pinned_memory_pool().free_all_blocks()
