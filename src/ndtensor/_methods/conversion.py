"""Casts, device transfers, and the ``new_*`` methods."""

from __future__ import annotations

from typing import Any, overload

from ndtensor._core import devices, dtypes
from ndtensor._core.checks import Shape
from ndtensor._core.convert import Operand, cast_real
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DTypeLike
from ndtensor._core.memory.transfers import is_pinned_for, pinned, transfer
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor
from ndtensor._methods.adapters import makes
from ndtensor._methods.defaults import memory_format as Format
from ndtensor._methods.shapes import sizes
from ndtensor._ops import creation
from ndtensor._ops.chunking import ChunksLike, rechunk
from ndtensor.backend import get_backend

_TYPE_NAMES = {
    "bool": "Bool", "uint8": "Byte", "int8": "Char", "int16": "Short", "int32": "Int", "int64": "Long",
    "uint16": "UInt16", "uint32": "UInt32", "uint64": "UInt64", "float16": "Half", "bfloat16": "BFloat16",
    "float32": "Float", "float64": "Double", "complex64": "ComplexFloat", "complex128": "ComplexDouble",
}  # fmt: skip


def to(
    x: Tensor,
    /,
    *targets: DeviceLike | int | DTypeLike | Tensor | None,
    device: DeviceLike | None = None,
    dtype: DTypeLike | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    chunks: ChunksLike | None = None,
    memory_format: Format | None = None,
) -> Tensor:
    """Move or cast: ``to(device)``, ``to(dtype)``, ``to(device, dtype)`` or ``to(other_tensor)``.

    Returns the tensor itself if nothing changes, unless ``copy`` is true. ``non_blocking`` lets a copy from pinned
    memory to a GPU finish later; a write to the source then waits for it. ``chunks`` is as for ``rechunk``.
    """
    given_devices: list[Any] = [] if device is None else [device]
    given_dtypes: list[Any] = [] if dtype is None else [dtype]
    flags: list[bool] = []
    for target in targets:
        if isinstance(target, Tensor):
            given_devices.append(target.device)
            given_dtypes.append(target.dtype)
        elif isinstance(target, devices.device) or (isinstance(target, str) and target not in _TYPE_NAMES):
            given_devices.append(target)
        elif type(target) is int:
            given_devices.append(devices.device("cuda", target))
        elif type(target) is bool and len(flags) < 2 and (given_devices or given_dtypes):
            flags.append(target)
        elif target is not None:
            given_dtypes.append(target)
    if flags:  # PyTorch also takes these two by position
        non_blocking, copy = non_blocking or flags[0], copy or any(flags[1:])
    if len(given_devices) > 1 or len(given_dtypes) > 1:
        raise TypeError(f"to: takes one device and one dtype at most, got {[*given_devices, *given_dtypes]}")
    out = cast_real("to", x, dtypes.as_dtype(given_dtypes[0], "to")) if given_dtypes else x
    if given_devices and given_devices[0] is not x._kind.place.device:
        out = transfer(out, devices.place(given_devices[0]), non_blocking)
    if memory_format is not None and memory_format is not Format.preserve_format:
        out = out.contiguous(memory_format)
    if chunks is not None:
        return rechunk(out, chunks)
    return COPY(x) if copy and out is x else out


def to_device(x: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """The tensor on a device. ``stream`` must be ``None``."""
    if stream is not None:
        raise ValueError(f"to_device: streams are not supported, got {stream!r}")
    return transfer(x, devices.place(device))


def cpu(x: Tensor, /, memory_format: Format | None = None) -> Tensor:
    """The tensor in host memory."""
    return transfer(x, devices.cpu()) if memory_format is None else to(x, "cpu", memory_format=memory_format)


def cuda(
    x: Tensor,
    /,
    device: DeviceLike | int | None = None,
    non_blocking: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    """The tensor on a GPU, by default the current one. ``non_blocking`` is as for ``to``."""
    return to(x, devices.cuda_place("cuda", device).device, non_blocking=non_blocking, memory_format=memory_format)


def is_cuda(x: Tensor, /) -> bool:
    """Whether the tensor is on a GPU."""
    return x.device.type == "cuda"


def is_cpu(x: Tensor, /) -> bool:
    """Whether the tensor is in host memory."""
    return x._kind.place.is_cpu


def pin_memory(x: Tensor, /) -> Tensor:
    """The tensor in page-locked host memory, which a GPU reads directly. It is a copy, unless it is there already."""
    if not x._kind.place.is_cpu:
        raise RuntimeError(f"pin_memory: only host memory can be pinned, and this is on {x.device}; call cpu() first")
    return x if is_pinned(x) else pinned(x, devices.cuda_place("pin_memory", None).backend)


def is_pinned(x: Tensor, /) -> bool:
    """Whether the tensor is in page-locked host memory."""
    return is_pinned_for(x, get_backend("cuda"))


@overload
def type_(x: Tensor, /, dtype: None = None) -> str: ...
@overload
def type_(x: Tensor, /, dtype: DTypeLike, non_blocking: bool = False) -> Tensor: ...
def type_(x: Tensor, /, dtype: DTypeLike | None = None, non_blocking: bool = False) -> Any:
    """The tensor cast to a dtype or a type name; with no argument, its type name, such as ``ndtensor.FloatTensor``."""
    if dtype is None:
        where = "" if x._kind.place.is_cpu else f"{x.device.type}."
        return f"ndtensor.{where}{_TYPE_NAMES[x.dtype.name]}Tensor"
    if isinstance(dtype, str):
        *path, last = dtype.split(".")
        for name, short in _TYPE_NAMES.items():
            if last == f"{short}Tensor":
                return to(x, path[1] if len(path) > 1 else "cpu", name, non_blocking=non_blocking)
    return to(x, dtype=dtypes.as_dtype(dtype, "type"))


def type_as(x: Tensor, /, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of ``other``."""
    return to(x, other)


def _cast_prototype(x: Tensor, /, *, memory_format: Format | None = None) -> Tensor:
    raise NotImplementedError


@makes(_cast_prototype)
def caster(dtype: str) -> object:
    def method(x: Tensor, /, *, memory_format: Format | None = None) -> Tensor:
        return to(x, dtype=dtype, memory_format=memory_format)

    method.__doc__ = f"The tensor as {dtype}."
    return method


def is_floating_point(x: Tensor, /) -> bool:
    """Whether the dtype is real floating-point."""
    return x._kind.category == dtypes.REAL


def is_complex(x: Tensor, /) -> bool:
    """Whether the dtype is complex."""
    return x._kind.is_complex


def like(x: Tensor, dtype: DTypeLike | None, device: DeviceLike | None, requires_grad: bool) -> dict[str, Any]:
    return {
        "dtype": x._kind.dtype if dtype is None else dtype,
        "device": x._kind.place.device if device is None else device,
        "requires_grad": requires_grad,
    }


def new_empty(
    x: Tensor,
    /,
    *lengths: Shape,
    size: Shape | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``empty``, by default with this tensor's dtype and device."""
    return creation.empty(sizes("new_empty", lengths, size), **like(x, dtype, device, requires_grad))


def new_zeros(
    x: Tensor,
    /,
    *lengths: Shape,
    size: Shape | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``zeros``, by default with this tensor's dtype and device."""
    return creation.zeros(sizes("new_zeros", lengths, size), **like(x, dtype, device, requires_grad))


def new_ones(
    x: Tensor,
    /,
    *lengths: Shape,
    size: Shape | None = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``ones``, by default with this tensor's dtype and device."""
    return creation.ones(sizes("new_ones", lengths, size), **like(x, dtype, device, requires_grad))


def new_full(
    x: Tensor,
    /,
    size: Shape,
    fill_value: Operand,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """``full``, by default with this tensor's dtype and device."""
    return creation.full(size, fill_value, **like(x, dtype, device, requires_grad))
