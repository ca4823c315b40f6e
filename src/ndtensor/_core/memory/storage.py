"""The memory that views share."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING
from weakref import ref

from ndtensor._core.dispatch.modes import announce_tensor, batching
from ndtensor._core.memory.aliases import Readers
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import Array
from ndtensor.backend._locks import new_lock

if TYPE_CHECKING:
    pass


class Storage:
    __slots__ = ("anchor", "exposed", "latest", "lock", "overlapping", "readers")

    anchor: Array  # the first array on this memory, which defines its extent
    exposed: bool  # whether code outside ndtensor knows this memory, so that other storages may wrap it
    latest: ref[Tensor] | None  # most storages have one reader at a time, and need no set
    readers: Readers | None  # the earlier ones
    lock: threading.RLock  # set on first use
    overlapping: Readers  # if exposed, the readers of every storage on this memory; set on first use


_making_locks = new_lock()


def new_storage(anchor: Array, exposed: bool = False) -> Storage:
    storage = Storage()
    storage.anchor = anchor
    storage.exposed = exposed
    storage.latest = storage.readers = None
    return storage


def storage_of(x: Tensor) -> Storage:
    storage = x._storage
    if storage is None:
        fresh = Storage()  # new_storage, without the call
        fresh.anchor = x._data
        fresh.exposed = False
        fresh.latest = fresh.readers = None
        storage = x._storage = x._storage or fresh  # another thread may have come first
    return storage


def lock_of(storage: Storage) -> threading.RLock:
    """Held while its readers get their copies, and during a write that is recorded."""
    if not hasattr(storage, "lock"):
        with _making_locks:
            if not hasattr(storage, "lock"):
                storage.lock = new_lock()
    return storage.lock


def alias(x: Tensor) -> Tensor:
    """A second tensor on the same elements, with no history."""
    out = wrap(x._data, x._kind, storage_of(x))
    return announce_tensor(out) if batching else out


def geometry_of(x: Tensor) -> Geometry:
    data, backend = x._data, x._kind.backend
    anchor = data if x._storage is None else x._storage.anchor
    return Geometry(x._kind.dtype, data.shape, backend.strides(data), backend.offset(data, anchor))
