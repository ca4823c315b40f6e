"""``ndtensor inspect``."""

from __future__ import annotations

import json
import math
import os
from typing import Any

import numpy as np

from ndtensor import Tensor
from ndtensor._cli.contents import brief, dense_parts, dotted, in_units, walk
from ndtensor._cli.reading import Reading, tell
from ndtensor.serialization import SparseTensor
from ndtensor.serialization._errors import printable

_WIDEST_KEY = 80


def _note(x: Tensor, reading: Reading) -> str:
    if (stored := reading.array_of(x)) is None:
        return ""
    return f"packed by {', '.join(reading.packings[stored].attributes)}" if stored in reading.packings else stored.note


def _entry(key: str, value: Any, reading: Reading) -> dict[str, Any]:
    if not isinstance(value, Tensor | SparseTensor | np.ndarray):
        return {"key": key, "value": brief(value)}
    kind = "numpy" if isinstance(value, np.ndarray) else value.layout.name
    size = value.nbytes if isinstance(value, np.ndarray) else sum(part.nbytes for part in dense_parts(value))
    found = {"key": key, "shape": value.shape, "dtype": str(value.dtype), "bytes": size, "kind": kind}
    return found | {"note": note} if isinstance(value, Tensor) and (note := _note(value, reading)) else found


def _table(entries: list[dict[str, Any]]) -> list[str]:
    rows = [["key", "shape", "dtype", "size"]]
    for entry in entries:
        row = [entry["key"] or "(the object)", entry.get("value", "")]
        if "shape" in entry:
            dtype = entry["dtype"] if entry["kind"] == "strided" else f"{entry['dtype']} {entry['kind']}"
            row[1:] = str(entry["shape"]), dtype, f"{in_units(entry['bytes'])}  {entry.get('note', '')}".rstrip()
        rows.append([printable(cell) for cell in row])
    widths = [max(len(row[at]) for row in rows if not at or len(row) > 2) for at in range(3)]
    widths[0] = min(widths[0], _WIDEST_KEY)
    return ["  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows]


def run(path: str, as_json: bool) -> None:
    """An entry that cannot be loaded is shown by its class or its cause, with the tensors in it. None of it runs."""
    reading = Reading(path, stand_ins=True, only_lists=True)
    kind, entries = reading.format, [_entry(dotted(keys), value, reading) for keys, value in walk(reading.obj)]
    for remark in reading.remarks:
        tell(remark)
    if as_json:
        print(json.dumps({"format": kind, "entries": entries}, indent=1))
        return
    tensors = [entry for entry in entries if entry.get("kind", "numpy") != "numpy"]
    elements, size = sum(math.prod(entry["shape"]) for entry in tensors), sum(entry["bytes"] for entry in tensors)
    on_disk = f", {in_units(os.path.getsize(path))}" if os.path.isfile(path) else ""
    print(f"{printable(path)}: {kind}{on_disk}", *_table(entries), sep="\n")
    print(f"{len(tensors)} tensor{'s' * (len(tensors) != 1)}, {elements:,} elements, {in_units(size)}")
