"""Device tags: which one a storage is saved under, and where it goes when it is loaded."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from ndtensor._core import devices, dtypes
from ndtensor._core.devices import DeviceLike
from ndtensor._core.memory.layout import flat_alias
from ndtensor._core.tensor import Tensor
from ndtensor._methods.memory import TypedStorage, UntypedStorage, untyped_storage
from ndtensor.backend import backend_names, get_backend
from ndtensor.serialization._errors import LoadError, printable
from ndtensor.serialization._stored import Stored

MapLocation: TypeAlias = DeviceLike | Mapping[Any, DeviceLike] | Callable[[UntypedStorage, str], Any] | None


class _Package(NamedTuple):
    priority: int
    tagger: Callable[[UntypedStorage], str | None]
    deserializer: Callable[[UntypedStorage, str], Any]


_packages: list[_Package] = []
_CPU_PRIORITY, _OTHER_PRIORITY = 10, 20


def register_package(
    priority: int, tagger: Callable[[UntypedStorage], str | None], deserializer: Callable[[UntypedStorage, str], Any]
) -> None:
    """Add a way to tag storages on saving, and to restore them on loading. The lowest priority is asked first.

    ``tagger(storage)`` gives a tag or ``None``. ``deserializer(cpu_storage, tag)`` gives a storage or ``None``.
    The CPU's own pair has priority 10, and that of the other devices 20.
    """
    if not (callable(tagger) and callable(deserializer)):
        raise TypeError("register_package: the tagger and the deserializer must both be callable")
    _packages.append(_Package(operator.index(priority), tagger, deserializer))
    _packages.sort(key=lambda package: package.priority)


def tag_of(x: Tensor) -> str:
    """The tag for the storage of ``x``. A lazy device is no place for another program to put data."""
    place = x._kind.place
    on_host = place.is_cpu or place.backend.lazy
    for package in _packages:
        if package.priority < (_CPU_PRIORITY if on_host else _OTHER_PRIORITY):
            if tag := package.tagger(untyped_storage(x)):
                if not isinstance(tag, str):
                    raise TypeError(f"save: a registered tagger must give a string or None, got {tag!r}")
                return tag
    return "cpu" if on_host else str(place.device)


class Locator:
    """A ``map_location``, applied to each array of a file."""

    def __init__(self, map_location: MapLocation) -> None:
        self._function = map_location if callable(map_location) else None
        self._all: str | None = None
        self._table: dict[str, str] = {}
        if isinstance(map_location, Mapping):
            self._table = {_spelling(old): _spelling(new) for old, new in map_location.items()}
        elif map_location is not None and self._function is None:
            self._all = _spelling(map_location)
            if not _packages:
                try:
                    devices.device(self._all)
                except ValueError as error:
                    raise ValueError(f"load: map_location is no device here ({error})") from None

    def restore(self, stored: Stored, tag: str) -> Tensor:
        """A tensor that spans the whole of its storage."""
        read: list[Tensor] = []

        def on_cpu() -> Tensor:
            if not read:
                read.append(stored.now())
            return read[0]

        if self._function is not None:
            result = self._function(untyped_storage(on_cpu()), tag)
            if result is not None:
                return _returned("map_location", result, on_cpu())
        tag = self._all or self._table.get(tag, tag)
        kind = tag.partition(":")[0]
        for package in _packages:
            if package.priority < _own_priority(kind):
                result = package.deserializer(untyped_storage(on_cpu()), tag)
                if result is not None:
                    return _returned("a registered deserializer", result, on_cpu())
        try:
            place = devices.cpu() if tag == "cpu" else devices.place(tag)
        except (ValueError, RuntimeError, ImportError) as error:
            raise LoadError(
                f"its data is bound for the device '{printable(tag)}', which this machine does not have; "
                'pass map_location="cpu"'
            ) from error
        return on_cpu().to(place.device) if read else stored.on(place)


def _own_priority(kind: str) -> float:
    if kind not in backend_names():
        return math.inf
    if get_backend(kind).lazy:  # asking a package would mean reading the data
        return -math.inf
    return _CPU_PRIORITY if kind == "cpu" else _OTHER_PRIORITY


def _spelling(location: object) -> str:
    if not isinstance(location, str | devices.device) or location == "":
        raise TypeError(f"load: map_location takes a device, its name, a dict of those or a function, got {location!r}")
    return str(location)


def _returned(who: str, result: object, given: Tensor) -> Tensor:
    if isinstance(result, str | devices.device):
        return given.to(result)
    if not isinstance(result, UntypedStorage | TypedStorage):
        raise TypeError(f"load: {who} must give a storage, a device or None, got a {type(result).__name__}")
    flat = result._flat
    if result.nbytes() != given.nbytes:
        raise ValueError(f"load: {who} gave a storage of {result.nbytes()} bytes for one of {given.nbytes}")
    if flat._storage is given._storage:
        return given
    if flat_alias(flat, dtypes.uint8).nbytes != flat.nbytes or not flat.is_contiguous():
        flat = flat.clone()
    return flat_alias(flat, given.dtype).view(given.shape).detach()
