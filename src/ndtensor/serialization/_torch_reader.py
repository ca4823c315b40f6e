"""Reading PyTorch's checkpoints: the zip format and the legacy one."""

from __future__ import annotations

import functools
import io
import math
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ndtensor._core import dtypes
from ndtensor._core.convert import from_host
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.layout import flat_alias
from ndtensor._core.memory.storage import Storage, storage_of
from ndtensor._core.tensor import Tensor
from ndtensor._methods.memory import TypedStorage, UntypedStorage
from ndtensor.serialization._api import Request
from ndtensor.serialization._decoding import widen, widened
from ndtensor.serialization._errors import LoadError, corrupt, parsing, printable, require, truncated, users_own
from ndtensor.serialization._rebuild import Constants, Rebuilder, StorageClass, geometry, is_count
from ndtensor.serialization._source import Extent, Layout, RawArray, Source
from ndtensor.serialization._stand_ins import StandIn, refusal
from ndtensor.serialization._stored import Stored
from ndtensor.serialization._unpickler import Context, Guarded, load_trusted
from ndtensor.serialization._zip import Archive

_LEGACY_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
_NEWEST_VERSION = 10
_QUANTIZED = {
    "torch.QInt8Storage": "int8", "torch.QUInt8Storage": "uint8", "torch.QInt32Storage": "int32",
    "torch.QUInt4x2Storage": "uint8", "torch.QUInt2x4Storage": "uint8",
}  # fmt: skip


class _Id(NamedTuple):
    """A storage, as the pickle refers to it."""

    key: str
    dtype: DType
    typed: bool
    size: int  # in bytes
    tag: str
    window: slice | None


def _parse_id(pid: Any) -> _Id:
    require(type(pid) is tuple and len(pid) in (5, 6), "a storage has a malformed id")
    parts: list[Any] = [x.decode("latin1") if type(x) is bytes else x for x in pid]
    word, kind, key, tag, count, *more = parts
    if type(kind) is StandIn:
        raise refusal(kind.name)
    sound = type(word) is type(key) is type(tag) is str and type(kind) is StorageClass and is_count(count)
    require(sound and word == "storage", "a storage has a malformed id")
    window = None
    if more and more[0] is not None:
        _, first, length = more[0]
        require(is_count(first) and is_count(length) and first + length <= count, "a view lies outside its storage")
        window = slice(first, first + length)
    dtype = dtypes.as_dtype(kind.dtype_name or "uint8", "load")
    return _Id(key, dtype, kind.dtype_name is not None, count * dtype.itemsize, tag, window)


def _is_class_id(pid: Any) -> bool:
    """Legacy files keep the source of a model's classes. It is never run."""
    return type(pid) is tuple and len(pid) == 4 and type(pid[0]) is str and pid[0] == "module"


class _Survey:
    """What an inert pass over the pickle finds out: each storage, and the views of it."""

    def __init__(self, file: Any, lenient: bool) -> None:
        self.ids: dict[str, _Id] = {}
        self.views: dict[str, list[Geometry]] = {}
        self._lenient = lenient
        names = Constants({f"torch._utils._rebuild_tensor{version}": self._note for version in ("", "_v2", "_v3")})
        names["torch._tensor._rebuild_from_type_v2"] = self._note_wrapped
        with parsing("its pickle"):
            Guarded(
                file, Context(names, self._note_id, _nothing, {"encoding": "latin1"}), stand_ins=lenient, inert=True
            ).load()

    def _note_id(self, pid: Any) -> Any:
        if _is_class_id(pid):
            return pid[1]
        if self._lenient and type(pid[1]) is StandIn:
            if pid[1].name in _QUANTIZED:  # in a legacy file, its size tells where the next storage starts
                self._note_id((pid[0], StorageClass(_QUANTIZED[pid[1].name]), *pid[2:]))
            return pid[1]
        found = _parse_id(pid)
        self.ids.setdefault(found.key, found)
        return found

    def _note(self, storage: Any, offset: Any, size: Any, stride: Any, *rest: Any) -> StandIn:
        require(type(storage) is _Id, "a tensor has no storage")
        dtype = rest[2] if len(rest) > 2 and type(rest[2]) not in (dict, type(None)) else storage.dtype
        self.views.setdefault(storage.key, []).append(geometry(dtype, offset, size, stride))
        return StandIn("tensor")

    def _note_wrapped(self, function: Any, kind: Any, arguments: Any, state: Any) -> StandIn:
        is_plain = function == self._note and StandIn not in map(type, arguments[:1] + arguments[6:7])
        return self._note(*arguments) if is_plain else StandIn("tensor")

    def shaped(self, key: str, flat: Layout) -> Layout:
        """The storage in the shape of a tensor that fills it. Chunks of a flat one would cut across every axis."""
        for view in self.views.get(key, ()):
            if math.prod(view.shape) * view.dtype.itemsize == flat.nbytes and view.span() == (0, flat.nbytes):
                if not flat.swapped or view.dtype == flat.dtype:
                    order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
                    return flat._replace(dtype=view.dtype, shape=tuple(view.shape[axis] for axis in order))
        return flat

    def swapped_as(self, key: str, size: int) -> DType:
        """An untyped storage has no byte order but that of its tensors."""
        found = {dtypes.real_of(view.dtype).itemsize for view in self.views.get(key, ())} or {1}
        require(len(found) == 1 and not size % max(found), "a storage of the other byte order has no single dtype")
        return dtypes.as_dtype(f"u{found.pop()}", "load")


def _nothing(*arguments: Any) -> None:
    return None


class _Checkpoint:
    """Unpickles the object, and gives it the storages that it asks for."""

    def __init__(
        self,
        source: Source,
        request: Request,
        extent: Callable[[str], Extent],
        survey: Callable[[], _Survey],
        swapped: bool,
    ) -> None:
        self._source, self._request, self._extent, self._swapped = source, request, extent, swapped
        self._survey = functools.cache(survey)
        self._storages: dict[str, tuple[_Id, Tensor]] = {}
        self._arrays: dict[Storage, Stored] = {}
        self._float8: dict[tuple[Storage, str], Tensor] = {}

    def _restore(self, found: _Id) -> Tensor:
        extent = self._extent(found.key)
        require(extent.size == found.size, f"the record '{printable(extent.name)}' has the wrong size")
        dtype = self._survey().swapped_as(found.key, found.size) if self._swapped and not found.typed else found.dtype
        layout = Layout(extent, dtype, (found.size // dtype.itemsize,), self._swapped)
        survey = self._survey  # not `self`, whose cycle would keep a mapped file until the collector runs
        stored = RawArray(self._source, layout, lambda: survey().shaped(found.key, layout))
        with users_own():
            whole = self._request.locator.restore(stored, found.tag)
        if whole._kind.backend.lazy:
            self._arrays[storage_of(whole)] = stored
        self._request.made(whole, stored)
        return whole

    def _widened(self, x: Tensor, name: str) -> Tensor:
        """Once for each storage, so that its views still share."""
        storage, place = storage_of(x), x._kind.place
        if (storage, name) not in self._float8:
            if storage in self._arrays:
                out = (stored := widened(self._arrays[storage], name)).on(place)
                self._request.made(out, stored)
            else:
                self._source.settle()
                out = from_host(widen(name, to_host(flat_alias(x, dtypes.uint8))), place)
            self._float8[storage, name] = out
        return self._float8[storage, name]

    def _persistent_load(self, pid: Any) -> Any:
        if _is_class_id(pid) or (self._request.stand_ins and type(pid[1]) is StandIn):
            return pid[1]
        found = _parse_id(pid)
        if found.key not in self._storages:
            self._storages[found.key] = found, self._restore(found)
        first, whole = self._storages[found.key]
        require(first.size == found.size and first.dtype == found.dtype, "two ids of one storage disagree")
        flat = whole if whole.ndim == 1 and whole.dtype == found.dtype else flat_alias(whole, found.dtype)
        return (TypedStorage if found.typed else UntypedStorage)._of(flat[found.window] if found.window else flat)

    def load(self, file: Any) -> Any:
        request, settle = self._request, self._source.settle
        context = Context(
            Rebuilder(settle, self._widened).names(), self._persistent_load, settle, request.pickle_options
        )
        with parsing("its pickle"):
            if request.trusted:
                found = load_trusted(file, context, request.pickle_module or pickle)
            else:
                found = Guarded(file, context, stand_ins=request.stand_ins).load()
        settle()
        return found


def load_zip(archive: Archive, folder: str, request: Request) -> Any:
    if f"{folder}constants.pkl" in archive.entries:
        raise LoadError(
            "it is a TorchScript program, not a checkpoint; in PyTorch, save torch.jit.load(path).state_dict()"
        )

    def text(name: str, default: bytes) -> bytes:
        return archive.read(folder + name).strip() if folder + name in archive.entries else default

    version, order = text("version", text(".data/version", b"")), text("byteorder", b"little")
    require(version.isdigit() and len(version) < 9, "the record 'version' is missing or holds no number")
    if int(version) > _NEWEST_VERSION:
        raise LoadError(f"it has version {int(version)} of the checkpoint format, which is too new")
    require(order in (b"little", b"big"), "its byte order is neither little nor big")
    # A damaged name would pass for absent. With stand-ins, that is left to the entry which needs the record.
    checked = [name for name in archive.entries if not (request.stand_ins and name.startswith(f"{folder}data/"))]
    extents = {name: archive.extent(name) for name in checked}
    data = archive.read(f"{folder}data.pkl", request.trusted)
    return _Checkpoint(
        archive.source,
        request,
        lambda key: extents.get(name := f"{folder}data/{key}") or archive.extent(name),
        lambda: _Survey(io.BytesIO(data), request.stand_ins),
        order.decode() != sys.byteorder,
    ).load(io.BytesIO(data))


class _Cursor:
    """A file for pickle, which reads nothing that is not there and nothing beyond what it is asked for."""

    def __init__(self, source: Source, position: int) -> None:
        self._source, self._position = source, position
        self._buffer, self._buffered_at = b"", position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        source, at = self._source, self._position - self._buffered_at
        if not 0 <= size <= len(self._buffer) - at:
            self._buffer = source.read(self._position, max(size, min(4096, source.end - self._position)))
            self._buffered_at, at = self._position, 0
        self._position += size
        return self._buffer[at : at + size]

    def readline(self) -> bytes:
        line = bytearray()
        while not line.endswith(b"\n"):
            line += self.read(1)
        return bytes(line)


def load_legacy(source: Source, request: Request) -> Any:
    """The data follows the object, and only the object tells the sizes. So an inert pass comes first."""
    cursor = _Cursor(source, source.start)

    def plain() -> Any:
        return Guarded(cursor, Context({}, _nothing, _nothing, {"encoding": "latin1"})).load()

    with parsing("its pickle"):
        require([plain(), plain()] == [_LEGACY_MAGIC, _LEGACY_VERSION], "its header is not that of a checkpoint")
        plain()
        start = cursor.tell()
        survey, keys = _Survey(cursor, request.stand_ins), plain()
    require(type(keys) is list and all(type(key) is str for key in keys), "its list of storages is malformed")
    require(sorted(keys) == sorted(survey.ids), "its list of storages does not match its tensors")
    extents, position = {}, cursor.tell()
    for key in keys:
        found = survey.ids[key]
        if int.from_bytes(source.read(position, 8), "little") * found.dtype.itemsize != found.size:
            raise corrupt(f"the storage '{printable(key)}' has the wrong size")
        extents[key], position = Extent(key, position + 8, found.size), position + 8 + found.size
        if position > source.end:
            raise truncated("it ends in the middle of a storage")
    checkpoint = _Checkpoint(source, request, extents.__getitem__, lambda: survey, sys.byteorder == "big")
    found = checkpoint.load(_Cursor(source, start))
    source.end = position  # another checkpoint may follow
    return found
