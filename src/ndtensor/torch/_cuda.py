"""``ndtensor.cuda``, with the rest of what PyTorch programs ask of ``torch.cuda``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ndtensor._core.devices import DeviceLike
from ndtensor._methods.constructors import tensor_type
from ndtensor.cuda import (
    current_device,
    device_count,
    empty_cache,
    is_available,
    memory_allocated,
    set_device,
    synchronize,
)
from ndtensor.torch import random

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "current_device", "device", "device_count", "empty_cache",
    "is_available", "is_bf16_supported", "manual_seed",
    "manual_seed_all", "memory_allocated", "set_device", "synchronize",
]  # fmt: skip

BFloat16Tensor = tensor_type("BFloat16", "bfloat16", "cuda")
BoolTensor = tensor_type("Bool", "bool", "cuda")
ByteTensor = tensor_type("Byte", "uint8", "cuda")
CharTensor = tensor_type("Char", "int8", "cuda")
DoubleTensor = tensor_type("Double", "float64", "cuda")
FloatTensor = tensor_type("Float", "float32", "cuda")
HalfTensor = tensor_type("Half", "float16", "cuda")
IntTensor = tensor_type("Int", "int32", "cuda")
LongTensor = tensor_type("Long", "int64", "cuda")
ShortTensor = tensor_type("Short", "int16", "cuda")


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU. Each computes bfloat16 by way of float32, which counts as emulation."""
    return including_emulation and is_available()


def manual_seed(seed: int) -> None:
    """Seed the generator that GPUs draw from, which is the default one. With no GPU there is nothing to seed."""
    if is_available():
        random.manual_seed(seed)


manual_seed_all = manual_seed


@contextlib.contextmanager
def device(device: DeviceLike | int | None) -> Iterator[None]:
    """Make a GPU the current one within a block. ``None`` or a negative index changes nothing."""
    if device is None or (isinstance(device, int) and device < 0):
        yield
        return
    before = current_device()
    set_device(device)
    try:
        yield
    finally:
        set_device(before)
