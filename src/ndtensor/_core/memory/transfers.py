"""Moving tensors between devices."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Sequence
from typing import Any

from ndtensor._core import devices
from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Node, announce, edge_of
from ndtensor._core.devices import Place
from ndtensor._core.memory.copy_on_write import add_reader, save
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import Array, Backend, Event

_WORTH_LENDING = 1 << 20


class _Transfer(Node):
    __slots__ = ()

    def name(self) -> str:
        return "to"

    def backward(self, flow: Flow, run: Pass) -> None:
        edge = run.wanted(self.edges[0])
        if edge is not None and self.kind.backend.lazy:
            run.park(edge, flow, computed)
        elif edge is not None:
            run.send(edge, flow.value, flow.reached, False)


def _arrived(x: Tensor, data: Array, place: Place) -> Tensor:
    out = wrap(data, place.of(x._kind.dtype))
    if x._history is not None and enabled.get() and (edge := edge_of(x)):
        out._history = _Transfer(out, (edge,), {})
        announce(out._history, out)
    return out


def _is_mapped(memory: Any) -> bool:
    while memory is not None and not isinstance(memory, mmap.mmap):
        memory = getattr(memory, "base", None) if not isinstance(memory, memoryview) else memory.obj
    return memory is not None


def _can_lend(x: Tensor) -> bool:
    """Whether a lazy device may read ``x`` later, and not copy it now.

    ndtensor would not see other code write to memory that it knows. A mapped file may be too large to copy.
    """
    if x._data.nbytes <= _WORTH_LENDING:
        return False
    return x._storage is None or not x._storage.exposed or _is_mapped(x._storage.anchor)


class _Upload:
    """A device that is still reading a tensor. It stands among the saved values, which a write looks at first."""

    __slots__ = ("__weakref__", "event", "host")

    def __init__(self, host: Array, event: Event) -> None:
        self.host, self.event = host, event

    @property
    def _storage(self) -> None:
        """The write waits here, and then finds nothing to copy."""
        self.event.synchronize()


_uploads: set[Any] = set()


def _hold_writes(x: Tensor, event: Event) -> None:
    storage = storage_of(x)
    if storage.exposed:  # other code may write to it unseen
        event.synchronize()
        return
    _uploads.difference_update([upload for upload in list(_uploads) if upload.event.done])
    upload: Any = _Upload(x._data, event)
    _uploads.add(upload)
    add_reader(storage, weakref.ref(upload))


def transfer(x: Tensor, place: Place, non_blocking: bool = False) -> Tensor:
    """``x`` itself if it is in the place already."""
    kind, target = x._kind, place.backend
    if kind.place is place:
        return x
    if kind.place.is_cpu and target.lazy and _can_lend(x):
        kept = save(x, None)
        return _arrived(x, target.borrow(lambda: kept._data, place.index), place)
    if kind.backend is target:
        return _arrived(x, target.move(x._data, place.index), place)
    if kind.place.is_cpu and (sent := target.upload(x._data, place.index)):
        data, reading = sent
        if reading is not None and non_blocking:
            _hold_writes(x, reading)
        elif reading is not None:
            reading.synchronize()
        return _arrived(x, data, place)
    host = kind.backend.to_host(kind.backend.copy(x._data) if kind.place.is_cpu else x._data)
    return _arrived(x, target.from_host(host, place.index), place)


def pinned(x: Tensor, backend: Backend) -> Tensor:
    """A copy of a CPU tensor in host memory that the backend's devices read directly."""
    host = backend.empty_pinned(x.shape, x.dtype)
    x._kind.backend.write(host, (...,), x._data)
    return _arrived(x, host, x._kind.place)


def computed(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The lazy tensors on the CPU, computed together. Others are left as they are."""
    found = list(tensors)
    for backend in {x._kind.backend: None for x in tensors if x._kind.backend.lazy}:
        spots = [at for at, x in enumerate(tensors) if x._kind.backend is backend]
        for at, host in zip(spots, backend.to_host_all([tensors[at]._data for at in spots])):
            found[at] = _arrived(tensors[at], host, devices.cpu())
    return found
