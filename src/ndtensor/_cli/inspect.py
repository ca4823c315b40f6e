"""``ndtensor inspect``."""

from __future__ import annotations

import json
import math
import os
from typing import Any

import numpy as np

from ndtensor import Tensor
from ndtensor._cli.contents import brief, dense_parts, dotted, in_units, walk
from ndtensor.serialization import SparseTensor
from ndtensor.serialization._api import Request, read
from ndtensor.serialization._errors import printable
from ndtensor.serialization._locations import Locator

_WIDEST_KEY = 80


def _entry(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Tensor | SparseTensor | np.ndarray):
        return {"key": key, "value": brief(value)}
    kind = "numpy" if isinstance(value, np.ndarray) else value.layout.name
    size = value.nbytes if isinstance(value, np.ndarray) else sum(part.nbytes for part in dense_parts(value))
    return {"key": key, "shape": value.shape, "dtype": str(value.dtype), "bytes": size, "kind": kind}


def _table(entries: list[dict[str, Any]]) -> list[str]:
    rows = [["key", "shape", "dtype", "size"]]
    for entry in entries:
        row = [entry["key"] or "(the object)", entry.get("value", "")]
        if "shape" in entry:
            dtype = entry["dtype"] if entry["kind"] == "strided" else f"{entry['dtype']} {entry['kind']}"
            row[1:] = str(entry["shape"]), dtype, in_units(entry["bytes"])
        rows.append([printable(cell) for cell in row])
    widths = [max(len(row[at]) for row in rows if not at or len(row) > 2) for at in range(3)]
    widths[0] = min(widths[0], _WIDEST_KEY)
    return ["  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows]


def run(path: str, as_json: bool) -> None:
    """A class that is not allowed is shown by name, with the tensors in its instances. None of it runs."""
    kind, obj = read(path, Request(Locator("dask"), stand_ins=True, pickle_options={"encoding": "utf-8"}))
    entries = [_entry(dotted(keys), value) for keys, value in walk(obj)]
    if as_json:
        print(json.dumps({"format": kind, "entries": entries}, indent=1))
        return
    tensors = [entry for entry in entries if entry.get("kind", "numpy") != "numpy"]
    elements, size = sum(math.prod(entry["shape"]) for entry in tensors), sum(entry["bytes"] for entry in tensors)
    on_disk = f", {in_units(os.path.getsize(path))}" if os.path.isfile(path) else ""
    print(f"{printable(path)}: {kind}{on_disk}", *_table(entries), sep="\n")
    print(f"{len(tensors)} tensor{'s' * (len(tensors) != 1)}, {elements:,} elements, {in_units(size)}")
