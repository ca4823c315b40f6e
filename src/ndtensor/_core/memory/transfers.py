"""Moving tensors between devices."""

from __future__ import annotations

import functools
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core import devices
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Node, edge_of
from ndtensor._core.devices import Place
from ndtensor._core.dispatch.modes import KernelCall, active
from ndtensor._core.dispatch.op import Op, moves, unchanged
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.copy_on_write import add_reader, save
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import Array, Backend, Event
from ndtensor.backend._kernels import KERNELS
from ndtensor.backend._tiling import Tiling

_WORTH_LENDING = 1 << 20


_TRANSFER = Op("to", moves(unchanged))  # the engine takes a cotangent back to its operand's device


def as_moved_from(out: Tensor, source: Node) -> Tensor:
    """``out``, recorded as a copy of the values of ``source``."""
    out._history = _TRANSFER.node((out,), (source,), 1, {}, out)
    return out


def _transferred(x: Tensor, place: Place, copy: Callable[[], Array]) -> Tensor:
    """The recorded result of a transfer that ``copy`` carries out. The modes see it as one kernel."""
    kind = place.of(x._kind.dtype)
    if active:
        name = "to_host" if place.is_cpu else "move" if x._kind.backend is place.backend else "from_host"
        out: Tensor = KernelCall(KERNELS[name], kind, (x,), {}, lambda call: wrap(copy(), kind)).run()
    else:
        out = wrap(copy(), kind)
    if x._history is not None and enabled.get() and (edge := edge_of(x)):
        as_moved_from(out, edge)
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


def _copied_to(x: Tensor, place: Place, non_blocking: bool) -> Array:
    kind, target = x._kind, place.backend
    if kind.place.is_cpu and target.lazy and _can_lend(x):
        kept = save(x, None)
        return target.borrow(lambda: kept._data, place.index)
    if kind.backend is target:
        return target.move(x._data, place.index)
    if kind.place.is_cpu and (sent := target.upload(x._data, place.index)):
        data, reading = sent
        if reading is not None and non_blocking:
            _hold_writes(x, reading)
        elif reading is not None:
            reading.synchronize()
        return data
    host = kind.backend.to_host(kind.backend.copy(x._data) if kind.place.is_cpu else x._data)
    return target.from_host(host, place.index)


def transfer(x: Tensor, place: Place, non_blocking: bool = False) -> Tensor:
    """``x`` itself if it is in the place already."""
    if x._kind.place is place:
        return x
    return _transferred(x, place, functools.partial(_copied_to, x, place, non_blocking))


def pinned(x: Tensor, backend: Backend) -> Tensor:
    """A copy of a CPU tensor in host memory that the backend's devices read directly."""

    def copy() -> Array:
        host = backend.empty_pinned(x.shape, x.dtype)
        x._kind.backend.write(host, (...,), x._data)
        return host

    return _transferred(x, x._kind.place, copy)


def is_pinned_for(x: Tensor, backend: Backend) -> bool:
    return x._kind.place.is_cpu and backend.is_pinned(x._data)


def from_reader(place: Place, read: Any, shape: tuple[int, ...], dtype: DType, grain: Any) -> Tensor:
    """A tensor whose values lie in a file: see ``Backend.from_reader``. To a mode it is an input."""
    return wrap(place.backend.from_reader(read, shape, dtype, grain, place.index), place.of(dtype))


def computed(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The lazy tensors on the CPU, computed together. Others are left as they are."""
    found = list(tensors)
    for backend in {x._kind.backend: None for x in tensors if x._kind.backend.lazy}:
        positions = [at for at, x in enumerate(tensors) if x._kind.backend is backend]
        take_next = iter(backend.to_host_all([tensors[at]._data for at in positions])).__next__
        for at in positions:
            found[at] = _transferred(tensors[at], devices.cpu(), take_next)
    return found


def collection_of(x: Tensor) -> Any:
    """See ``Backend._collection``."""
    return x._kind.backend._collection(x._data)


def from_tiles(
    function: Callable[..., Sequence[Any]],
    counts: tuple[int, ...],
    operands: Sequence[tuple[Tensor, Tiling]],
    results: Sequence[tuple[DType, Tiling]],
) -> list[Tensor]:
    """See ``Backend._map_tiles``. To a mode the results are inputs."""
    place = operands[0][0]._kind.place
    arrays = place.backend._map_tiles(function, counts, [(x._data, tiling) for x, tiling in operands], results)
    return [wrap(array, place.of(dtype)) for array, (dtype, _) in zip(arrays, results)]
