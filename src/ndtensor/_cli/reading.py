"""Loading a file lazily for a command, and what comes to light on the way."""

from __future__ import annotations

import sys
from typing import Any

from ndtensor import Tensor
from ndtensor._cli.contents import dense_parts, walk
from ndtensor._core.memory.storage import Storage, storage_of
from ndtensor.serialization._api import Request, read
from ndtensor.serialization._decoding import Packing
from ndtensor.serialization._errors import printable
from ndtensor.serialization._locations import Locator
from ndtensor.serialization._stored import Stored


def tell(message: str) -> None:
    print(f"ndtensor: {printable(message, 1000)}", file=sys.stderr)


class Reading:
    """``options`` are fields of a ``Request``."""

    def __init__(self, path: str, **options: Any) -> None:
        self.attributes: set[str] = set()
        self.paths: list[str] = []
        self.remarks: list[str] = []
        self._arrays: dict[Storage, Stored] = {}
        self.packings: dict[Stored, Packing] = {}
        # Text that Python 2 wrote in another encoding must not block the other entries.
        errors = "surrogateescape" if options.get("stand_ins") and not options.get("trusted") else "strict"
        request = Request(
            Locator("dask"),
            pickle_options={"encoding": "utf-8", "errors": errors},
            skipped=self.attributes.update,
            opened=self.paths.append,
            made=lambda x, stored: self._arrays.setdefault(storage_of(x), stored),
            left_packed=self.packings.setdefault,
            remark=self.remarks.append,
            **options,
        )
        self.format, self.obj = read(path, request)

    def array_of(self, x: Tensor) -> Stored | None:
        return self._arrays.get(storage_of(x))

    def arrays_behind(self, obj: Any) -> list[Stored]:
        """Those that a part of the file comes from, or all of them if that cannot be told."""
        found: dict[Stored | None, None] = {}
        for _, value in walk(obj):
            if isinstance(value, set | frozenset) or (not dense_parts(value) and getattr(value, "__dict__", None)):
                found[None] = None  # it may hold tensors that a walk does not find
            found.update(dict.fromkeys(map(self.array_of, dense_parts(value))))
        return list(dict.fromkeys(self._arrays.values())) if None in found else [each for each in found if each]
