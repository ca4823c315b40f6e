"""The memory that views share, and the copy-on-write that lets saved values survive mutation.

A graph saves a value as a second tensor over the same memory, and the storage remembers that tensor weakly.
Before a write, each one that is still alive is pointed at a copy.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING
from weakref import ref

from ndtensor._core.aliases import Readers, readers_of
from ndtensor._core.geometry import Geometry
from ndtensor._core.tensor import Tensor, new, wrap
from ndtensor.backend import Array, Backend

if TYPE_CHECKING:
    from ndtensor._core.graph import Node


class Storage:
    __slots__ = ("anchor", "exposed", "latest", "readers")

    anchor: Array  # the first array on this memory, which defines its extent
    exposed: bool  # whether code outside ndtensor knows this memory, so that other storages may wrap it
    latest: ref[Tensor] | None  # most storages have one reader at a time, and need no set
    readers: Readers | None


_unplaced = Readers()
"""Readers of exposed memory. Finding their addresses is slow, so it waits for the next write to any such memory."""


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


def alias(x: Tensor) -> Tensor:
    """A second tensor on the same elements, with no history."""
    return wrap(x._data, x._kind, storage_of(x))


def geometry_of(x: Tensor) -> Geometry:
    data, backend = x._data, x._kind.backend
    anchor = data if x._storage is None else x._storage.anchor
    return Geometry(x._kind.dtype, data.shape, backend.strides(data), backend.offset(data, anchor))


def save(x: Tensor, history: Node | None) -> Tensor:
    """The present value of ``x``, safe from later writes."""
    storage = x._storage
    if storage is None:
        storage = storage_of(x)
    elif storage.latest is not None:
        kept = storage.latest()
        if kept is not None and kept._data is x._data and kept._history is history:
            return kept
    kept = new(Tensor)
    kept._data = x._data
    kept._kind = x._kind
    kept._storage = storage
    kept._history = history
    mine = ref(kept)
    displaced, storage.latest = storage.latest, mine  # one statement, so that no thread's reader is lost
    if storage.exposed:
        _unplaced.add(mine)
    elif displaced is not None and displaced() is not None:
        _readers(storage, x._kind.backend).add(displaced)
    return kept


def _readers(storage: Storage, backend: Backend) -> Readers:
    if storage.readers is None:
        if storage.exposed:
            anchor = storage.anchor
            start = backend.address(anchor) - backend.offset(anchor, anchor)
            readers = readers_of(start, start + backend.extent(anchor))
        else:
            readers = Readers()
        storage.readers = storage.readers or readers
    return storage.readers


def _home_of(kept: Tensor) -> Readers | None:
    storage = kept._storage
    return None if storage is None else _readers(storage, kept._kind.backend)


def _take_readers(storage: Storage, backend: Backend) -> list[Tensor]:
    latest, storage.latest = storage.latest, None
    if storage.exposed:
        _unplaced.distribute(_home_of)
        return _readers(storage, backend).drain()
    found = [] if storage.readers is None else storage.readers.drain()
    if latest is not None and (kept := latest()) is not None:
        found.append(kept)
    return found


def before_write(x: Tensor) -> None:
    """Give every saved value that reads the storage of ``x`` a copy of its own."""
    storage = x._storage
    if storage is None or (storage.latest is None and storage.readers is None and not storage.exposed):
        return
    by_storage: dict[Storage, list[Tensor]] = {}
    for kept in _take_readers(storage, x._kind.backend):
        if kept._storage is not None:
            by_storage.setdefault(kept._storage, []).append(kept)
    for source, readers in by_storage.items():
        _move_to_copies(source, readers, x._kind.backend)


def _move_to_copies(source: Storage, readers: list[Tensor], backend: Backend) -> None:
    if len(readers) == 1 and backend.is_writable(readers[0]._data):
        readers[0]._data, readers[0]._storage = backend.copy(readers[0]._data), None
        return
    views: dict[Geometry, list[Tensor]] = {}
    for kept in readers:
        views.setdefault(geometry_of(kept), []).append(kept)
    # A broadcast axis is one element. Views that repeat each other's elements share a copy of the storage.
    compact = {view: tuple(n if step else min(n, 1) for n, step in zip(view.shape, view.strides)) for view in views}
    anchor, extent = source.anchor, backend.extent(source.anchor)
    whole = None
    if sum(math.prod(shape) * view.dtype.itemsize for view, shape in compact.items()) > extent:
        size = anchor.dtype.itemsize
        whole = new_storage(backend.copy(backend.strided(anchor, anchor.dtype, (extent // size,), (size,), 0)))
    for view, group in views.items():
        if whole is not None:
            storage, data = whole, backend.strided(whole.anchor, *view)
        else:
            data = backend.copy(backend.strided(anchor, *view._replace(shape=compact[view])))
            storage = new_storage(data)
            if compact[view] != view.shape:
                data = group[0]._kind.kernels["broadcast_to"](data, shape=view.shape)
        for kept in group:
            kept._data, kept._storage = data, storage


def expose(x: Tensor) -> None:
    """Note that the memory of ``x`` is about to be handed to code that may write to it or wrap it again."""
    storage, backend = storage_of(x), x._kind.backend
    if backend.is_writable(x._data):
        before_write(x)
    if not storage.exposed:
        readers = _take_readers(storage, backend)
        storage.exposed, storage.readers = True, None
        for kept in readers:
            _readers(storage, backend).add(ref(kept))
