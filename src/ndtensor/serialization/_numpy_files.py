"""NumPy's ``.npy`` and ``.npz``. NumPy reads and writes the headers."""

from __future__ import annotations

import io
import itertools
import math
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ndtensor._core import dtypes
from ndtensor._core.tensor import Tensor
from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, corrupt, parsing, printable, require, truncated
from ndtensor.serialization._pieces import in_c_order
from ndtensor.serialization._rebuild import geometry
from ndtensor.serialization._source import Extent, Layout, RawArray, Source
from ndtensor.serialization._stand_ins import StandIn, entry
from ndtensor.serialization._trees import OUTLINE, Flattened, Leaf, Style, as_stored, assemble, is_tensor_dtype, is_text
from ndtensor.serialization._zip import LONGEST_COMMENT, Archive, ArchiveWriter

_OUTLINE_RECORD = f"{OUTLINE}.json"  # used only if the comment is too short, because numpy.load lists it
_MARK = f"|{OUTLINE}|".encode()
_LONGEST_HEADER = 10_012


def _sealed(outline: bytes) -> bytes:
    """A zip comment has no checksum of its own. With a mark at each end, damage to one does not hide the outline."""
    return b"%b%b%08x%b" % (_MARK, outline, zlib.crc32(outline), _MARK)


def _header(x: Tensor) -> bytes:
    out = io.BytesIO()
    shape = tuple(x.shape)  # it is written by repr, so it must not be a Size
    npy.write_array_header_1_0(out, {"descr": x.dtype.newbyteorder("<").str, "fortran_order": False, "shape": shape})
    return out.getvalue()


def prepare_npy(obj: Any) -> Callable[[Callable[[Any], object]], None]:
    if not isinstance(obj, Tensor | np.ndarray):
        raise TypeError(f"save: .npy holds one dense tensor, not a {type(obj).__name__}; use .npz")
    if obj.dtype.name == "bfloat16":
        raise TypeError("save: .npy has no bfloat16; cast it to float32, or use .safetensors or .pt")
    (x,) = Flattened(obj, Style(".npy", "/")).contents.values()

    def write(put: Callable[[Any], object]) -> None:
        for piece in itertools.chain([_header(x)], in_c_order(x)):
            put(piece)
            del piece

    return write


def prepare_npz(obj: Any) -> Callable[[Callable[[Any], object]], None]:
    flat = Flattened(obj, Style(".npz", "/", holds_array=lambda array: array.dtype.kind in "SUMm" or is_text(array)))
    comment = _sealed(flat.outline.encode())
    fits = len(comment) <= LONGEST_COMMENT

    def write(put: Callable[[Any], object]) -> None:
        with ArchiveWriter(put, comment if fits else b"") as archive:
            for name, value in flat.contents.items():
                if isinstance(value, np.ndarray):
                    fixed = np.array(value.tolist(), str).reshape(value.shape) if value.dtype.kind in "OT" else value
                    npy.write_array(out := io.BytesIO(), fixed, allow_pickle=False)
                    archive.add_bytes(f"{name}.npy", out.getvalue())
                    continue
                header = _header(x := as_stored(value)[0])
                archive.add(f"{name}.npy", len(header) + x.nbytes, itertools.chain([header], in_c_order(x)))
            if not fits:
                archive.add_bytes(_OUTLINE_RECORD, flat.outline.encode())

    return write


def _parse_header(head: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    stream = io.BytesIO(head)
    try:
        with parsing("an array's header"):
            version = npy.read_magic(stream)
            require(version in ((1, 0), (2, 0), (3, 0)), "an array has an unknown version")
            width = 2 if version == (1, 0) else 4
            if len(head) < min(8 + width + int.from_bytes(head[8 : 8 + width], "little"), _LONGEST_HEADER):
                raise truncated("it ends in an array's header")
            if len(head) == _LONGEST_HEADER < 8 + width + int.from_bytes(head[8 : 8 + width], "little"):
                if head[8 + width :].startswith(b"{'descr': [("):
                    raise LoadError("it holds records with more fields than NumPy reads by default; use numpy.load")
            parse = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
            shape, fortran, dtype = parse(stream)
    except MemoryError:  # how Python's parser reports deep nesting
        raise corrupt("an array's header is nested too deeply") from None
    geometry(dtypes.complex128, 0, shape, [0] * len(shape))
    return shape, fortran, dtype, stream.tell()


def _member(source: Source, extent: Extent, request: Request, exact: bool) -> tuple[Any, int]:
    """A leaf, or a NumPy array if no tensor has its dtype; and the bytes that it takes."""
    if extent.packed is None:
        head = source.read(extent.start, min(extent.size, _LONGEST_HEADER))
    else:
        head = next(source.inflated(extent), b"")[:_LONGEST_HEADER]
    shape, fortran, dtype, start = _parse_header(head)
    if dtype.hasobject and not request.trusted:
        cause = "it holds a NumPy array of dtype object; if you trust the file, pass weights_only=False"
        if not request.stand_ins:
            raise LoadError(cause)
        return StandIn(f"NumPy array of dtype object {shape}", cause=cause), extent.size
    if not dtype.hasobject:
        size = start + math.prod(shape) * dtype.itemsize
        require(size == extent.size or not exact, f"the size of '{printable(extent.name)}' does not match its shape")
        require(dtype.itemsize or math.prod(shape) <= 1 << 20, "an array has items of no size")
        extent = extent._replace(size=size)
        source.check(extent.start, size if extent.packed is None else 0)
    if is_tensor_dtype(dtype):
        layout = Layout(extent, dtypes.as_dtype(dtype.name, "load"), shape[:: -1 if fortran else 1], not dtype.isnative)
        return Leaf(RawArray(source, layout), fortran), extent.size

    def values() -> Any:
        source.budget.spend(extent.size)
        stream = io.BytesIO(source.contents(extent))
        with parsing("an array"):
            return npy.read_array(stream, allow_pickle=request.trusted)

    return entry(request.stand_ins, values, is_tensor=False), extent.size


def load_npy(source: Source, request: Request) -> Any:
    found, size = _member(source, Extent("array", source.start, source.end - source.start), request, False)
    source.end = source.start + size  # another array may follow
    return found.tensor(request) if isinstance(found, Leaf) else found


def is_npz(archive: Archive) -> bool:
    names = archive.entries.keys() - {_OUTLINE_RECORD}
    return not names or any(name.endswith(".npy") for name in names)


def _record(archive: Archive, name: str, request: Request) -> Any:
    """As in ``numpy.load``, a record that is no array gives its bytes."""
    if name.endswith(".npy"):
        return _member(archive.source, archive.extent(name), request, True)[0]
    return archive.read(name, request.trusted)


def load_npz(archive: Archive, request: Request) -> Any:
    outline, comment = None, archive.comment
    if comment.startswith(_MARK) or comment.endswith(_MARK):
        outline = comment[len(_MARK) : -8 - len(_MARK)]
        require(comment == _sealed(outline), "the checksum of its outline does not match")
    contents = {}
    for name in archive.entries:
        if name == _OUTLINE_RECORD:
            outline = archive.read(name, request.trusted)
        elif not (name.startswith("__MACOSX/") and "/._" in name):  # what the Finder adds to an archive
            key = name.removesuffix(".npy")
            if key in archive.entries and not key.endswith(".npy"):  # a record that is no array has that name
                key = name
            contents[key] = entry(request.stand_ins, _record, archive, name, request, is_tensor=name.endswith(".npy"))
    return assemble(contents, outline, request, grouped=False)
