"""Where a tensor's elements lie in its storage, and views that are described by that alone."""

from __future__ import annotations

from ndtensor._core.dtypes import DType
from ndtensor._core.memory.geometry import c_strides
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap


def flat_alias(x: Tensor, dtype: DType) -> Tensor:
    """The whole storage of ``x`` as a 1-D tensor outside the graph."""
    storage, backend, size = storage_of(x), x._kind.backend, dtype.itemsize
    data = backend.strided(storage.anchor, dtype, (backend.extent(storage.anchor) // size,), (size,), 0)
    return wrap(data, x._kind.place.of(dtype), storage)


def _is_packed(x: Tensor) -> bool:
    shape, steps = x._data.shape, x._kind.backend.strides(x._data)
    packed = c_strides(shape, x._kind.dtype.itemsize)
    return steps == packed or 0 in shape or all(n == 1 or have == want for n, have, want in zip(shape, steps, packed))
