"""safetensors: a length, a JSON header and the bytes.

Its library writes only arrays that are all in memory, and gives NumPy only copies, which rules out streamed saves and
maps. The tests hold this module to that library in both directions.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable
from typing import Any

from ndtensor._core import dtypes
from ndtensor.serialization._api import Request
from ndtensor.serialization._decoding import widened
from ndtensor.serialization._errors import LoadError, corrupt, parsing, printable, require
from ndtensor.serialization._pieces import in_c_order
from ndtensor.serialization._rebuild import are_counts, geometry
from ndtensor.serialization._signatures import several_saves, starts_a_save
from ndtensor.serialization._source import Extent, Layout, RawArray, Source
from ndtensor.serialization._stand_ins import UNSUPPORTED_TENSOR, StandIn
from ndtensor.serialization._trees import OUTLINE, Flattened, Leaf, Style, assemble

_CODES = {
    "float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "complex64": "C64", "int64": "I64",
    "int32": "I32", "int16": "I16", "int8": "I8", "uint64": "U64", "uint32": "U32", "uint16": "U16", "uint8": "U8",
    "bool": "BOOL",
}  # fmt: skip
_FLOAT8 = {
    "F8_E4M3": "float8_e4m3fn", "F8_E4M3FNUZ": "float8_e4m3fnuz", "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz", "F8_E8M0": "float8_e8m0fnu",
}  # fmt: skip
_NAMES = {code: name for name, code in _CODES.items()} | dict.fromkeys(_FLOAT8, "uint8")
_METADATA = "__metadata__"
LONGEST_HEADER = 100_000_000  # the format's own limit


def prepare(obj: Any) -> Callable[[Callable[[Any], object]], None]:
    flat = Flattened(obj, Style("safetensors", ".", has_bfloat16=True))
    ordered = sorted(flat.contents.items(), key=lambda item: -item[1].dtype.itemsize)  # so that each is aligned
    header: dict[str, Any] = {_METADATA: {"format": "pt", OUTLINE: flat.outline}}
    position = 0
    for name, x in ordered:
        if x.dtype.name not in _CODES:
            raise TypeError(f"save: safetensors has no {x.dtype}, the dtype of {name!r}; cast it, or use .pt or .h5")
        header[name] = {
            "dtype": _CODES[x.dtype.name],
            "shape": x.shape,
            "data_offsets": [position, position + x.nbytes],
        }
        position += x.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    if len(text) > LONGEST_HEADER:
        raise ValueError("save: the names and plain values are over the 100 MB that safetensors allows; use .pt")

    def write(put: Callable[[Any], object]) -> None:
        put(len(text).to_bytes(8, "little") + text)
        for _, x in ordered:
            for piece in in_c_order(x):
                put(piece)
                del piece

    return write


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    require(len(found) == len(pairs), "its header has a name twice")
    return found


def _member(source: Source, name: str, entry: Any, start: int, stand_ins: bool) -> tuple[Extent, Leaf | StandIn]:
    shape, offsets = entry["shape"], entry["data_offsets"]
    require(are_counts(offsets) and len(offsets) == 2, f"'{printable(name)}' has bad offsets")
    extent = Extent(name, start + offsets[0], offsets[1] - offsets[0])
    if entry["dtype"] not in _NAMES:
        kind = printable(str(entry["dtype"]))
        if stand_ins:
            return extent, StandIn(f"{UNSUPPORTED_TENSOR}: {kind} {tuple(shape)}")
        raise LoadError(f"'{printable(name)}' has the dtype {kind}, which ndtensor does not support")
    view = geometry(dtypes.as_dtype(_NAMES[entry["dtype"]], "load"), 0, shape, [0] * len(shape))
    layout = Layout(extent, view.dtype, view.shape, sys.byteorder == "big")
    require(layout.nbytes == extent.size, f"the size of '{printable(name)}' does not match its shape")
    stored = RawArray(source, layout)
    return extent, Leaf(widened(stored, _FLOAT8[entry["dtype"]]) if entry["dtype"] in _FLOAT8 else stored)


def load(source: Source, request: Request) -> Any:
    size = int.from_bytes(source.read(source.start, 8), "little")
    position = source.start + 8 + size
    with parsing("its header"):
        header = json.loads(source.read(source.start + 8, size).decode(), object_pairs_hook=_without_repeats)
        metadata = header.pop(_METADATA, None) or {}
        outline = metadata.get(OUTLINE)
        request.skipped(metadata.keys() - {"format"})
        members = {name: _member(source, name, entry, position, request.stand_ins) for name, entry in header.items()}
    for start, size in sorted((extent.start, extent.size) for extent, _ in members.values()):
        require(start == position, "its tensors overlap or leave gaps")
        source.check(start, size)
        position += size
    if position < source.end and source.location is not None:  # a file object is left where the next save starts
        if starts_a_save(source.read(position, min(source.end - position, 32))):
            raise several_saves()
        raise corrupt("it has bytes that belong to no tensor")
    source.end = position
    contents = {name: member for name, (_, member) in members.items()}
    return assemble(contents, outline, request, grouped=False)
