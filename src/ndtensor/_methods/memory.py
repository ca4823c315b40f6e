"""The storage classes, and the methods for strides, addresses, memory formats and ``clone``."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Self, overload

import numpy as np

from ndtensor._core import checks, devices, dtypes
from ndtensor._core.convert import asarray, from_host
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.geometry import c_strides
from ndtensor._core.memory.layout import byte_strides, exported_address, flat_alias, is_c_contiguous
from ndtensor._core.memory.storage import geometry_of
from ndtensor._core.operands import COPY
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._methods.defaults import CHANNEL_DIMS, axis_order
from ndtensor._methods.defaults import memory_format as Format
from ndtensor._ops.shape.views import permute

_ROW_MAJOR = Format.contiguous_format


class _Storage:
    _flat: Tensor

    def __init__(self, *args: object, **options: object) -> None:
        raise TypeError(f"{type(self).__name__}: cannot be made directly; use x.storage() or x.untyped_storage()")

    @classmethod
    def _of(cls, flat: Tensor) -> Self:
        out = object.__new__(cls)
        out._flat = flat
        return out

    @property
    def device(self) -> devices.device:
        """Where the memory is."""
        return self._flat.device

    def __len__(self) -> int:
        return len(self._flat)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, key: int | slice) -> Any:
        part = self._flat[key if isinstance(key, slice) else checks.integer("storage", "the index", key)]
        return self._of(part) if part.ndim else part.item()

    def __setitem__(self, key: int | slice, value: Any) -> None:
        value = value._flat if isinstance(value, _Storage) else value
        self._flat.detach()[key] = value.detach() if isinstance(value, Tensor) else value

    def __repr__(self) -> str:
        return f"{type(self).__name__}{repr(self._flat).removeprefix('Tensor')}"

    def size(self) -> int:
        """The number of elements."""
        return len(self)

    def element_size(self) -> int:
        """The bytes in one element."""
        return self._flat.dtype.itemsize

    def nbytes(self) -> int:
        """The size in bytes."""
        return len(self) * self.element_size()

    def data_ptr(self) -> int:
        """The address of the first element."""
        return data_ptr(self._flat)

    def tolist(self) -> list[Any]:
        """The elements as Python numbers."""
        return list(self._flat.tolist())

    def to(self, device: devices.DeviceLike) -> Self:
        """This storage if it is on the device, else a copy there."""
        moved = self._flat.to(devices.device(device))
        return self if moved is self._flat else self._of(moved)

    def cpu(self) -> Self:
        """``to("cpu")``."""
        return self.to("cpu")

    def cuda(self, device: devices.DeviceLike | int | None = None) -> Self:
        """``to`` a GPU, as in ``map_location=lambda storage, tag: storage.cuda(1)``."""
        moved = self._flat.cuda(device)
        return self if moved is self._flat else self._of(moved)

    def fill_(self, value: Any, /) -> Self:
        """Set every element."""
        self[:] = value
        return self

    def copy_(self, source: _Storage, /) -> Self:
        """Copy in the elements of a storage of the same length."""
        if len(source) != len(self):
            raise ValueError(f"copy_: the source has {len(source)} elements, but this storage has {len(self)}")
        self[:] = source
        return self


class UntypedStorage(_Storage):
    """The memory behind a tensor and its views, as writable bytes. ``x.untyped_storage()`` gives it."""

    def untyped(self) -> UntypedStorage:
        """The storage itself."""
        return self

    @classmethod
    def from_file(cls, filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first ``nbytes`` of a file, mapped. With ``shared``, writes reach the file, which is made or grows."""
        if not checks.count("from_file", "nbytes", nbytes):
            return cls._of(from_host(np.empty(0, np.uint8), devices.cpu()))
        with open(filename, "a+b" if shared else "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) < nbytes:
                if not shared:
                    raise ValueError(f"from_file: {os.fspath(filename)!r} has {size} bytes, fewer than nbytes={nbytes}")
                file.truncate(nbytes)
            return cls._of(asarray(np.memmap(file, np.uint8, "r+" if shared else "c", shape=nbytes), device="cpu"))


class TypedStorage(_Storage):
    """The memory behind a tensor and its views, as a writable sequence of elements. ``x.storage()`` gives it."""

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._flat.dtype

    def untyped(self) -> UntypedStorage:
        """The same memory as bytes."""
        return UntypedStorage._of(self._flat.view(dtypes.uint8))


TypedStorage.__module__ = UntypedStorage.__module__ = "ndtensor"  # pickles name the public path


def storage(x: Tensor, /) -> TypedStorage:
    """The memory behind this tensor, as a 1-D sequence of elements."""
    return TypedStorage._of(flat_alias(x, x.dtype))


def untyped_storage(x: Tensor, /) -> UntypedStorage:
    """The memory behind this tensor, as bytes."""
    return UntypedStorage._of(flat_alias(x, dtypes.uint8))


@overload
def stride(x: Tensor, /, dim: None = None) -> tuple[int, ...]: ...
@overload
def stride(x: Tensor, /, dim: int) -> int: ...
def stride(x: Tensor, /, dim: int | None = None) -> Any:
    """The strides in elements, or the stride of one axis."""
    size = x.dtype.itemsize
    strides = tuple(step // size for step in byte_strides(x)) if element_count(x) else c_strides(x.shape, 1)
    return strides if dim is None else strides[checks.axis_of("stride", dim, x.ndim)]


def storage_offset(x: Tensor, /) -> int:
    """The position in the storage of the element at index 0."""
    return geometry_of(x).offset // x.dtype.itemsize


def data_ptr(x: Tensor, /) -> int:
    """The address of the element at index 0."""
    return exported_address(x)


def get_device(x: Tensor, /) -> int:
    """The index of the tensor's device, or -1 if it has none."""
    return -1 if x.device.index is None else x.device.index


def is_signed(x: Tensor, /) -> bool:
    """Whether the dtype has negative numbers."""
    return x.dtype.kind not in "bu"


def element_size(x: Tensor, /) -> int:
    """The bytes in one element."""
    return x.dtype.itemsize


def nbytes(x: Tensor, /) -> int:
    """The bytes in all elements."""
    return int(x.size) * x.dtype.itemsize


def is_contiguous(x: Tensor, /, memory_format: Format = _ROW_MAJOR) -> bool:
    """Whether the tensor is contiguous in C order, or in the order of ``memory_format``."""
    if memory_format is _ROW_MAJOR:
        return is_c_contiguous(x)
    if isinstance(memory_format, Format) and x.ndim != CHANNEL_DIMS.get(memory_format, x.ndim):
        return False
    return is_c_contiguous(permute(x.detach(), axis_order("is_contiguous", memory_format, x.ndim)))


def contiguous(x: Tensor, /, memory_format: Format = _ROW_MAJOR) -> Tensor:
    """The tensor itself if it is contiguous, else a copy that is."""
    return x if is_contiguous(x, memory_format) else clone(x, memory_format=memory_format)


def clone(input: Tensor, *, memory_format: Format = _ROW_MAJOR) -> Tensor:
    """A copy that stays in the graph, in C order unless ``memory_format`` says otherwise."""
    if memory_format is _ROW_MAJOR:
        return COPY(input)
    order = memory_order("clone", input, memory_format)
    if order == tuple(range(input.ndim)):
        return COPY(input)
    return permute(COPY(permute(input, order)), tuple(map(order.index, range(input.ndim))))


def memory_order(name: str, x: Tensor, wanted: Format) -> tuple[int, ...]:
    """The axes of a copy of ``x``, from the largest stride to the smallest."""
    if wanted is not Format.preserve_format or is_c_contiguous(x):
        return axis_order(name, wanted, x.ndim)
    strides = stride(x)
    return tuple(sorted(range(x.ndim), key=lambda axis: -abs(strides[axis]))) if all(strides) else tuple(range(x.ndim))
