"""Telling the formats apart, and handing a file to the right one."""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable
from typing import IO, Any

from ndtensor.serialization import _hdf5, _numpy_files, _safetensors, _target, _torch_reader, _torch_writer, _zarr
from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, printable, truncated
from ndtensor.serialization._source import Source
from ndtensor.serialization._zip import Archive

_LEGACY = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
_LEGACY_AS_TEXT = b"L119547037146038801333356L"
_HDF5, _NPY, _ZIP = b"\x89HDF\r\n\x1a\n", b"\x93NUMPY", b"PK\3\4"
_EMPTY_ZIP = b"PK\5\6"
_PREPARERS: dict[str, Callable[[Any], Callable[[Any], None]]] = {
    "hdf5": _hdf5.prepare,
    "npy": _numpy_files.prepare_npy,
    "npz": _numpy_files.prepare_npz,
    "safetensors": _safetensors.prepare,
}
_PACKERS = {b"\x1f\x8b": "gzip", b"BZh": "bzip2", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd"}


def write(kind: str, obj: Any, target: str | IO[bytes], pickle_module: Any, protocol: int, compact: bool) -> None:
    """The object is taken apart first, so that a stream gets nothing of one that is refused."""
    if kind == "zarr":
        if not isinstance(target, str):
            raise ValueError("save: a Zarr store is a folder, so it needs a path, not a file object")
        return _zarr.save(obj, target)
    job: Callable[[Any], None]
    job = _torch_writer.prepare(obj, pickle_module, protocol, compact) if kind == "torch" else _PREPARERS[kind](obj)
    with _target.new_file(target) if isinstance(target, str) else contextlib.nullcontext(target) as file:
        sink: Any = file if kind == "hdf5" else _target.writer(file)
        job(sink)
        if hasattr(file, "flush"):
            file.flush()


def _unknown(head: bytes) -> LoadError:
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return LoadError("the file is empty")
    if text.startswith(b"version https://git-lfs"):
        return LoadError("it is a Git LFS pointer, not the data; fetch that with `git lfs pull`")
    if text.startswith(b"<") and any(tag in text for tag in (b"<!doctype html", b"<html", b"<head", b"<body")):
        return LoadError("it is an HTML page, probably from a download that failed or asked for a login")
    if any(magic.startswith(head) for magic in (_ZIP, _HDF5, _NPY, b"\x80\x02" + _LEGACY)):
        return truncated(f"it has only {len(head)} bytes")
    for magic, name in _PACKERS.items():
        if head.startswith(magic):
            return LoadError(f"it is compressed with {name}; unpack it first")
    if head[257:262] == b"ustar":
        return LoadError("it is a tar archive; unpack it, or if it is a checkpoint of PyTorch 0.1, save it again there")
    if head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5"):
        return LoadError("it is a plain pickle or a corrupt checkpoint; if you trust it, open it with pickle.load")
    return LoadError(f"it is corrupt or in no known format; it starts with '{printable(head[:16].decode('latin1'))}'")


def _is_hdf5(source: Source) -> bool:
    """Its signature may follow a user block, as in MATLAB's files."""
    starts = [at for at in (0, *[512 << n for n in range(16)]) if source.start + at + len(_HDF5) <= source.end]
    return any(source.read(source.start + at, len(_HDF5)) == _HDF5 for at in starts)


def _read_zip(archive: Archive, request: Request) -> tuple[str, Any]:
    if request.verify:
        for name in archive.entries:
            archive.source.verify(archive.extent(name))
    if _numpy_files.is_npz(archive):
        return "NumPy archive", _numpy_files.load_npz(archive, request)
    pickles = [name for name in archive.entries if name.count("/") == 1 and name.endswith("/data.pkl")]
    if not pickles:
        raise LoadError(
            "it is corrupt, or a zip archive that is neither a checkpoint nor an .npz file; try unpacking it"
        )
    return "PyTorch checkpoint", _torch_reader.load_zip(archive, pickles[0].removesuffix("data.pkl"), request)


def _read_file(source: Source, request: Request) -> tuple[str, Any]:
    head = source.read(source.start, max(min(1024, source.end - source.start), 0))
    if not head and source.start:
        raise LoadError("it is empty from its position on; after writing to it, call seek(0)")
    if head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= _safetensors.LONGEST_HEADER:
        if not head.startswith(_ZIP) or head[9:10] == b'"':  # a length can spell a zip's signature
            return "safetensors", _safetensors.load(source, request)
    if head.startswith((_ZIP, _EMPTY_ZIP)):
        return _read_zip(Archive(source), request)
    if _LEGACY in (head[2:14], head[11:23]) or head.startswith(_LEGACY_AS_TEXT):
        return "PyTorch legacy checkpoint", _torch_reader.load_legacy(source, request)
    if head.startswith(_NPY):
        return "NumPy array", _numpy_files.load_npy(source, request)
    if _is_hdf5(source):
        return "HDF5", _hdf5.load(source, request)
    raise _unknown(head)


def read(f: str | IO[bytes], request: Request) -> tuple[str, Any]:
    if isinstance(f, str) and os.path.isdir(f):
        if not _zarr.is_store(f):
            raise LoadError("it is a folder, and not a Zarr store; name a file in it")
        return "Zarr", _zarr.load(f, request)
    with open(f, "rb") if isinstance(f, str) else contextlib.nullcontext(f) as file:
        if hasattr(file, "seekable") and not file.seekable():
            raise io.UnsupportedOperation("load: the file cannot seek; read it into an io.BytesIO first")
        source = Source(file, f if isinstance(f, str) else None, mapped=request.mapped, trusted=request.trusted)
        found = _read_file(source, request)
        source.settle()
        file.seek(source.end, os.SEEK_SET)
        return found
