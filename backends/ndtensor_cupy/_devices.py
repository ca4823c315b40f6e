"""Finding CuPy, the driver and the GPUs, with an error for each that is missing."""

from __future__ import annotations

import functools
import importlib
from typing import Any

_INSTALL = "pip install 'ndtensor[cuda12]' for CUDA 12, or 'ndtensor[cuda13]' for CUDA 13"
_OLDEST = 14
_NO_DEVICE = 100  # cudaErrorNoDevice


@functools.cache
def library() -> Any:
    """CuPy, which is slow to import."""
    try:
        cupy = importlib.import_module("cupy")
    except ImportError as error:
        raise RuntimeError(f"cuda: CuPy is needed, and importing it failed ({error}); {_INSTALL}") from None
    if int(cupy.__version__.partition(".")[0]) < _OLDEST:
        raise RuntimeError(f"cuda: CuPy {_OLDEST} or later is needed, and {cupy.__version__} is installed; {_INSTALL}")
    return cupy


@functools.cache
def count() -> int:
    """The number of GPUs, which is at least one."""
    runtime = library().cuda.runtime
    try:
        found = int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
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
        return int(library().cuda.runtime.getDevice())
    if index >= found:
        known = "cuda:0" if found == 1 else f"one of cuda:0 to cuda:{found - 1}"
        raise RuntimeError(f"cuda: there is no GPU with index {index}; use {known}, or check CUDA_VISIBLE_DEVICES")
    return index
