"""Telling the formats apart, and handing a file to the right one."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable
from typing import IO, Any

from ndtensor.serialization import (
    _hdf5,
    _numpy_files,
    _safetensors,
    _shards,
    _signatures,
    _target,
    _torch_reader,
    _torch_writer,
    _zarr,
    _zarr_trees,
    _zarr_writer,
)
from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, changed_during_load, one_version, printable
from ndtensor.serialization._remote import Remote, is_url, resolve
from ndtensor.serialization._signatures import EMPTY_ZIP, HDF5, LEGACY, NPY, ZIP
from ndtensor.serialization._source import Source
from ndtensor.serialization._zip import Archive

_LEGACY_AS_TEXT = b"L119547037146038801333356L"
_PREPARERS: dict[str, Callable[[Any], Callable[[Any], None]]] = {
    "hdf5": _hdf5.prepare,
    "npy": _numpy_files.prepare_npy,
    "npz": _numpy_files.prepare_npz,
    "safetensors": _safetensors.prepare,
}


def write(
    kind: str, obj: Any, target: str | IO[bytes], pickle_module: Any, protocol: int, compact: bool, durable: bool
) -> None:
    """The object is taken apart first, so that a stream gets nothing of one that is refused."""
    if isinstance(target, str):
        if is_url(target) and not target.startswith("file://"):
            raise ValueError(f"save: {target!r} is a URL; save to a path and upload that, or pass fsspec's open file")
        target = str(resolve(target))
    if kind == "zarr":
        if not isinstance(target, str):
            raise ValueError("save: a Zarr store is a folder, so it needs a path, not a file object")
        return _zarr_writer.save(obj, target, durable)
    job: Callable[[Any], None]
    job = _torch_writer.prepare(obj, pickle_module, protocol, compact) if kind == "torch" else _PREPARERS[kind](obj)
    with _target.new_file(target, durable) if isinstance(target, str) else contextlib.nullcontext(target) as file:
        sink: Any = file if kind == "hdf5" else _target.writer(file)
        job(sink)
        if hasattr(file, "flush"):
            file.flush()


def _is_hdf5(source: Source) -> bool:
    """Its signature may follow a user block, as in MATLAB's files."""
    starts = [at for at in (0, *[512 << n for n in range(16)]) if source.start + at + len(HDF5) <= source.end]
    return any(source.read(source.start + at, len(HDF5)) == HDF5 for at in starts)


def _read_zip(archive: Archive, request: Request) -> tuple[str, Any]:
    pickles = [name for name in archive.entries if name.count("/") == 1 and name.endswith("/data.pkl")]
    if not pickles and (root := _zarr_trees.root_in(archive)) is not None:
        return "zipped Zarr", _zarr.load(_zarr_trees.Zipped(archive, root), request)
    if archive.has_repeats:
        raise LoadError("two records of the zip archive have one name, so it is unclear which is meant")
    if pickles and not any(name.endswith("/.data/extern_modules") for name in archive.entries):
        return "PyTorch checkpoint", _torch_reader.load_zip(archive, pickles[0].removesuffix("data.pkl"), request)
    if _numpy_files.is_npz(archive) and "schema.json" not in archive.entries:
        return "NumPy archive", _numpy_files.load_npz(archive, request)
    for name in archive.entries:  # a damaged name would hide a checkpoint
        archive.extent(name)
    raise _signatures.other_archive(archive.entries)


def _read_source(source: Source, request: Request, is_shard: bool) -> tuple[str, Any]:
    head = source.read(source.start, max(min(1024, source.end - source.start), 0))
    if not head and source.start:
        raise LoadError("it is empty from its position on; after writing to it, call seek(0)")
    if head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _safetensors.LONGEST_HEADER:
        if not head.startswith(ZIP) or head[9:10] == b'"':  # a length can spell a zip's signature
            return "safetensors", _safetensors.load(source, request)
    if head.startswith((ZIP, EMPTY_ZIP)):
        return _read_zip(Archive(source), request)
    if LEGACY in (head[2:14], head[11:23]) or head.startswith(_LEGACY_AS_TEXT):
        return "PyTorch legacy checkpoint", _torch_reader.load_legacy(source, request)
    if head.startswith(NPY):
        return "NumPy array", _numpy_files.load_npy(source, request)
    if head[257:262] != b"ustar" and _is_hdf5(source):  # a tar archive's first member would pass for HDF5
        return "HDF5", _hdf5.load(source, request)
    if not is_shard and (names := _shards.weight_map(source, head)) is not None:
        found = _shards.load(names, source.location, request, lambda shard: _read_file(shard, request, True)[1])
        return "index of sharded weights", found
    raise _signatures.other_file(source, head)


def _read_file(f: str | Remote | IO[bytes], request: Request, is_shard: bool = False) -> tuple[str, Any]:
    location = f if isinstance(f, str | Remote) else None
    if location is not None:  # a URL may lead to this machine, as through a cache
        request.opened(location if isinstance(location, str) else location.path)
    before = f.origin() if isinstance(f, Remote) else None
    with (
        open(f, "rb")
        if isinstance(f, str)
        else f.open()
        if isinstance(f, Remote)
        else contextlib.nullcontext(f) as file
    ):
        if hasattr(file, "seekable") and not file.seekable():
            raise io.UnsupportedOperation("load: the file cannot seek; read it into an io.BytesIO first")
        source = Source(file, location, mapped=request.mapped, trusted=request.trusted, only_lists=request.only_lists)
        with one_version(lambda: not before.is_current() if before else source.was_written_to()):
            found = _read_source(source, request, is_shard)
            source.settle()
        file.seek(source.end, os.SEEK_SET)
        if location is not None and _signatures.starts_a_save(file.read(32)):
            request.remark("the file holds several saves, one after another, and only the first is read")
        return found


def _not_a_store(names: list[str]) -> LoadError:
    indexes = [printable(name) for name in sorted(names) if name.endswith(".index.json")]
    return LoadError(
        f"it is a folder, and not a Zarr store; name a file in it{', such as ' * bool(indexes)}{''.join(indexes[:1])}"
    )


def _read_path(path: str, request: Request) -> tuple[str, Any]:
    if not os.path.isdir(path):
        try:
            return _read_file(path, request)
        except (FileNotFoundError, IsADirectoryError):  # where a folder is swapped in two steps
            if aside := _target.set_aside(path):
                advice = f"If that save was cut off, the old store is {aside[0]!r}"
                raise LoadError(f"a save is replacing it; load it again. {advice}") from None
            if os.path.isdir(path):
                raise changed_during_load() from None
            raise
    if not _zarr_trees.is_store(path):
        try:
            names = os.listdir(path)
        except FileNotFoundError:  # between the steps of a swap
            raise changed_during_load() from None
        raise changed_during_load() if _zarr_trees.is_store(path) else _not_a_store(names)
    request.opened(path)
    return "Zarr", _zarr.load(_zarr_trees.Folder(path, request), request)


def _read_url(remote: Remote, request: Request) -> tuple[str, Any]:
    details = remote.details()
    if details.get("type") != "file" or not details.get("size") or details.get("mimetype") == "text/html":
        if (marker := _zarr_trees.marker_at(remote)) is not None:
            request.opened(remote.path)
            return "Zarr", _zarr.load(_zarr_trees.AtUrl(remote, marker, request), request)
        if details.get("type") == "directory":
            raise _not_a_store([])
    return _read_file(remote, request)


def read(f: str | Remote | IO[bytes], request: Request) -> tuple[str, Any]:
    if isinstance(f, str):
        return _read_path(f, request)
    return _read_url(f, request) if isinstance(f, Remote) else _read_file(f, request)
