"""Where a tensor's elements lie in its storage, and views that are described by that alone."""

from __future__ import annotations

import numpy as np

from ndtensor._core.dispatch.apply import apply_to_array
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.geometry import Geometry, c_strides
from ndtensor._core.memory.storage import geometry_of, storage_of
from ndtensor._core.tensor import Tensor, wrap


def byte_strides(x: Tensor, /) -> tuple[int, ...]:
    return x._kind.backend.strides(x._data)


def address(x: Tensor) -> int:
    return x._kind.backend.address(x._data)


def exported_address(x: Tensor) -> int:
    """For a user, who may write there."""
    x._kind.backend._on_export(x._data)
    return address(x)


def is_writable(x: Tensor) -> bool:
    return x._kind.backend.is_writable(x._data)


def chunks_of(x: Tensor) -> tuple[tuple[int, ...], ...] | None:
    return x._kind.backend.chunks(x._data)


def storage_bytes(x: Tensor) -> int:
    return x._kind.backend.extent(storage_of(x).anchor)


def is_c_contiguous(x: Tensor) -> bool:
    shape, steps = x._data.shape, x._kind.backend.strides(x._data)
    packed = c_strides(shape, x._kind.dtype.itemsize)
    return steps == packed or 0 in shape or all(n == 1 or have == want for n, have, want in zip(shape, steps, packed))


def share_elements(x1: Tensor, x2: Tensor) -> bool:
    """Whether two tensors of one storage have an element in common."""
    if x1 is x2 or x1._storage is None or x1._storage is not x2._storage:
        return x1 is x2
    return bool(np.isin(geometry_of(x1).offsets(), geometry_of(x2).offsets()).any())


def make_read_only(x: Tensor) -> Tensor:
    """Have this tensor, though not the others on its memory, refuse writes."""
    x._data = apply_to_array("read_only", x._kind, x._data)
    return x


def strided_alias(x: Tensor, geometry: Geometry) -> Tensor:
    """Any view of the storage of ``x``, outside the graph. The caller has checked its bounds."""
    storage, kind = storage_of(x), x._kind.place.of(geometry.dtype)
    return wrap(apply_to_array("strided", kind, storage.anchor, *geometry), kind, storage)


def flat_alias(x: Tensor, dtype: DType) -> Tensor:
    """The whole storage of ``x`` as a 1-D tensor outside the graph."""
    return strided_alias(x, Geometry(dtype, (storage_bytes(x) // dtype.itemsize,), (dtype.itemsize,), 0))


def anchor_of(x: Tensor) -> Tensor:
    """The first tensor that used the storage of ``x``, outside the graph."""
    storage = storage_of(x)
    return wrap(storage.anchor, x._kind.place.of(storage.anchor.dtype), storage)
