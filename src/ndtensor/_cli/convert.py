"""``ndtensor convert``."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ndtensor import Tensor
from ndtensor._cli.contents import children, dense_parts, dotted, in_units, walk
from ndtensor._cli.reading import Reading, tell
from ndtensor._core.memory.storage import storage_of
from ndtensor.serialization import _pieces, save
from ndtensor.serialization._api import SUFFIXES, format_for, still_packed
from ndtensor.serialization._decoding import PACKING_ATTRIBUTES
from ndtensor.serialization._errors import LoadError, printable
from ndtensor.serialization._remote import resolve
from ndtensor.serialization._stand_ins import StandIn
from ndtensor.serialization._stored import Stored
from ndtensor.serialization._trees import COMPLETE, OUTLINE, TRUE_DTYPE

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")
SUFFIX_LIST = ", ".join([*_CHECKPOINT_SUFFIXES, *SUFFIXES])
_BAR_WIDTH = 30


class _Bar:
    """Redrawn in place on a terminal. Anything else gets only the finished line."""

    def __init__(self, total: int) -> None:
        self._total, self._done, self._drawn = total, 0, 0.0
        self._on_terminal = sys.stderr.isatty()

    def _line(self, share: float) -> str:
        return f"[{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%} {in_units(self._done):>10}"

    def advance(self, size: int) -> None:
        self._done += size
        if self._on_terminal and time.monotonic() - self._drawn > 0.1:
            self._drawn = time.monotonic()
            print(f"\r{self._line(min(self._done / (self._total or 1), 1))}", end="", file=sys.stderr, flush=True)

    def close(self, finished: bool) -> None:
        if finished or self._drawn:
            print("\r" * self._on_terminal + self._line(1) * finished, file=sys.stderr)


def _entry(obj: Any, key: str) -> Any:
    found = {dotted((name,)): value for name, value in children(obj) or ()}
    if key not in found and isinstance(obj, StandIn) and obj.cause:
        raise obj.error()
    if key not in found:
        raise ValueError(f"there is no key {key!r}; the keys are: {', '.join(list(found)[:20]) or 'none'}")
    return found[key]


def _tensors(obj: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for path, value in walk(obj, again=True):
        if dense_parts(value):
            if (name := dotted(path) or "tensor") in found:
                raise ValueError(f"two tensors would both be named {name!r}; choose one part with --key")
            found[name] = value
    return found


def _bytes_to_write(obj: Any, whole_storages: bool) -> int:
    tensors = [part for _, value in walk(obj) for part in dense_parts(value)]
    if whole_storages:
        return sum({storage_of(x): x.untyped_storage().nbytes() for x in tensors}.values())
    return sum(x.nbytes for x in tensors)


def _lies_in(inner: str, outer: str) -> bool:
    """Whether a path is another or is inside it, under any of their names."""
    real = Path(os.path.realpath(inner))
    return os.path.exists(outer) and any(
        os.path.exists(each) and each.samefile(outer) for each in (real, *real.parents)
    )


def _refuse_overlap(inputs: list[str], target: str) -> None:
    """A file may hold more than a load shows: attributes, names of dimensions, other files, later saves."""
    written = str(resolve(target)) if target.startswith("file://") else target
    for path in inputs:
        if os.path.exists(path) and (_lies_in(written, path) or _lies_in(path, written)):
            raise ValueError(f"writing {target!r} would change the input {path!r}, and could lose data; name another")


def _can_be_rewritten(reading: Reading, target: str) -> bool:
    """Whether ``target`` is the one input, in a format whose load shows all that the file holds."""
    if len(reading.paths) != 1 or not os.path.isfile(target) or not os.path.samefile(reading.paths[0], target):
        return False
    is_whole = not (reading.attributes or reading.remarks or any(isinstance(x, StandIn) for _, x in walk(reading.obj)))
    return is_whole and format_for(target) == format_for(reading.paths[0]) in ("torch", "safetensors", "npy")


def _chosen(reading: Reading, keys: list[str], tensors_only: bool) -> Any:
    obj = reading.obj
    for key in keys:
        obj = _entry(obj, key)
    for path, value in walk(obj) if keys or tensors_only else ():
        if isinstance(value, StandIn) and (value.is_tensor or not tensors_only):
            raise LoadError(f"{dotted((*keys, *path))!r}: {value.error()}")
    return obj


def _read(source: str, keys: list[str], tensors_only: bool, trusted: bool, decode: bool) -> tuple[Reading, Any]:
    """What is left out need not load."""
    partly = tensors_only or bool(keys)
    try:
        reading = Reading(source, trusted=trusted, stand_ins=partly, decode=decode)
    except Exception as error:
        if not (trusted and partly):
            raise
        try:  # a trusted pickle fails as a whole, perhaps over a class that only another entry needs
            reading = Reading(source, stand_ins=True, decode=decode)
            return reading, _chosen(reading, keys, tensors_only)
        except LoadError:
            raise error from None
    return reading, _chosen(reading, keys, tensors_only)


def _report_losses(reading: Reading, arrays: list[Stored], tensors_only: bool, decode: bool) -> None:
    attributes = reading.attributes - {COMPLETE, OUTLINE, TRUE_DTYPE, *(PACKING_ATTRIBUTES if decode else ())}
    if attributes and not tensors_only:
        tell(f"these attributes are not carried over: {', '.join(sorted(map(str, attributes)))}")
    if packed := [reading.packings[stored] for stored in arrays if stored in reading.packings]:
        tell(f"warning: {still_packed(packed)}, and the output does not say so; pass --decode for the values")
    for remark in reading.remarks:
        tell(remark)


def run(source: str, target: str, keys: list[str], tensors_only: bool, trusted: bool, decode: bool) -> None:
    import dask.config

    kind = format_for(target)
    if kind == "torch" and os.path.splitext(target)[1].lower() not in _CHECKPOINT_SUFFIXES:
        raise ValueError(f"{target!r} names no format; end it in one of {SUFFIX_LIST}")
    reading, obj = _read(source, keys, tensors_only, trusted, decode)
    if keys or not _can_be_rewritten(reading, target):
        _refuse_overlap(reading.paths, target)
    if tensors_only:
        obj = _tensors(obj)
    arrays = reading.arrays_behind(obj)
    for stored in arrays:  # a read in chunks checks no checksum
        stored.verify()
    _report_losses(reading, arrays, tensors_only, decode)
    if kind == "npy" and isinstance(obj, Mapping) and [type(value) for value in obj.values()] == [Tensor]:
        (obj,) = obj.values()
    bar, finished = _Bar(_bytes_to_write(obj, kind == "torch")), False
    token = _pieces.progress.set(bar.advance)
    try:
        with dask.config.set({"ndtensor.progress": False}):
            save(obj, target, compact=bool(keys))
        finished = True
    except TypeError as error:
        raise TypeError(f"{error}. See also --key and --tensors-only") from None
    finally:
        _pieces.progress.reset(token)
        bar.close(finished)
    print(f"wrote {printable(target)}")
