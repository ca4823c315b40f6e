"""Copy-on-write, which lets saved values survive mutation.

A graph saves a value as a second tensor over the same memory, and the storage remembers that *reader* weakly.
Before a write, each one that is still alive is pointed at a copy. A reader is forgotten only after that, so a write
that fails on the way, or one from another thread, still finds it.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING
from weakref import ref

from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.apply import apply, apply_to_array
from ndtensor._core.memory import aliases
from ndtensor._core.memory.aliases import Readers, readers_of
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.in_use import wait_for_reads
from ndtensor._core.memory.storage import Storage, geometry_of, lock_of, new_storage, storage_of
from ndtensor._core.tensor import Tensor, new, wrap
from ndtensor.backend import Array, Backend

if TYPE_CHECKING:
    from ndtensor._core.autograd.graph import Node

_unplaced = Readers()
"""Readers of exposed memory. Finding their addresses is slow, so it waits for the next write to any such memory."""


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
    mine, displaced = ref(kept), storage.latest
    if displaced is not None and displaced() is not None:
        add_reader(storage, displaced)
    if storage.latest is displaced:  # no call lies between this test and the store, so no other thread does either
        storage.latest = mine
        if not storage.exposed:
            return kept
    add_reader(storage, mine)
    return kept


def add_reader(storage: Storage, reader: ref[Tensor]) -> None:
    if not storage.exposed:
        if storage.readers is None:
            fresh = Readers()
            storage.readers = storage.readers or fresh
        storage.readers.add(reader)
    if storage.exposed:  # by now, perhaps
        _unplaced.add(reader)


def _own_readers(storage: Storage) -> list[ref[Tensor]]:
    latest = storage.latest  # first, because a reader joins the set before it leaves this place
    found = [] if storage.readers is None else storage.readers.alive()
    if latest is not None and latest() is not None:
        found.append(latest)
    return found


def _overlapping(storage: Storage, backend: Backend) -> Readers:
    if not hasattr(storage, "overlapping"):
        anchor = storage.anchor
        start = backend.address(anchor) - backend.offset(anchor, anchor)
        storage.overlapping = readers_of(start, start + backend.extent(anchor))
    return storage.overlapping.current()


def _home_of(kept: Tensor) -> Readers | None:
    storage = kept._storage
    return None if storage is None else _overlapping(storage, kept._kind.backend)


def before_write(x: Tensor) -> None:
    """Give every saved value that reads the storage of ``x`` a copy of its own."""
    storage = x._storage
    if storage is None:
        return
    if storage.exposed:
        with aliases.lock:
            while _protect(storage, x._kind.backend):
                pass
    elif ((latest := storage.latest) is not None and latest() is not None) or (
        storage.readers is not None and _own_readers(storage)
    ):
        with lock_of(storage):
            while _protect(storage, x._kind.backend):
                pass


def _protect(storage: Storage, backend: Backend) -> bool:
    """Move the present readers to copies. True if another thread was using them, and so may have saved more."""
    references, shared = _own_readers(storage), None
    if storage.exposed:
        _unplaced.distribute(_home_of)
        references += (shared := _overlapping(storage, backend)).alive()
    if not references:
        return False
    readers = {id(kept): kept for reference in references if (kept := reference()) is not None}
    by_storage: dict[Storage, list[Tensor]] = {}
    for kept in readers.values():
        if (source := kept._storage) is not None:
            by_storage.setdefault(source, []).append(kept)
    for source, group in by_storage.items():
        _move_to_copies(source, group, backend)
    has_waited = wait_for_reads(readers.keys())
    for known in (storage.readers, shared):
        if known is not None:
            known.forget(references)
    for reference in references:
        if storage.latest is reference:
            storage.latest = None
    return has_waited


def _copy_of(kind: Kind, anchor: Array, view: Geometry) -> Array:
    return apply_to_array("copy", kind.place.of(view.dtype), apply_to_array("strided", kind, anchor, *view))


def _move_to_copies(source: Storage, readers: list[Tensor], backend: Backend) -> None:
    kind = readers[0]._kind
    if len(readers) == 1 and backend.is_writable(readers[0]._data):
        readers[0]._data, readers[0]._storage = apply_to_array("copy", kind, readers[0]._data), None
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
        whole = new_storage(_copy_of(kind, anchor, Geometry(anchor.dtype, (extent // size,), (size,), 0)))
    for view, group in views.items():
        if whole is not None:
            storage, data = whole, apply_to_array("strided", kind, whole.anchor, *view)
        else:
            storage = new_storage(data := _copy_of(kind, anchor, view._replace(shape=compact[view])))
            if compact[view] != view.shape:
                own = group[0]._kind
                data = apply("broadcast_to", own, (wrap(data, own), view.shape))._data
        for kept in group:
            kept._data, kept._storage = data, storage


def expose(x: Tensor) -> None:
    """Note that the memory of ``x`` is about to be handed to code that may write to it or wrap it again."""
    storage, backend = storage_of(x), x._kind.backend
    if backend.is_writable(x._data):
        before_write(x)
    storage.exposed = True
    for reader in _own_readers(storage):
        _unplaced.add(reader)
