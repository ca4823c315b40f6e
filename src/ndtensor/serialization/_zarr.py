"""Zarr stores in folders, through zarr. Dicts are groups."""

from __future__ import annotations

import errno
import functools
import itertools
import json
import math
import os
import re
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import from_host
from ndtensor._core.devices import Place, cpu
from ndtensor._core.dtypes import DType
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.tensor import Tensor
from ndtensor.serialization._api import Request
from ndtensor.serialization._errors import LoadError, extra, parsing, printable
from ndtensor.serialization._pieces import boxes, piece_shape
from ndtensor.serialization._source import Box, Budget, Host, changed, changed_at, lazy_tensor, outwait, stamp_of
from ndtensor.serialization._target import new_folder
from ndtensor.serialization._trees import (
    COMPLETE,
    MAX_DEPTH,
    OUTLINE,
    TRUE_DTYPE,
    Flattened,
    Leaf,
    Style,
    as_stored,
    assemble,
    is_tensor_dtype,
    is_text,
)

_MARKERS = ("zarr.json", ".zarray", ".zgroup")
_BFLOAT16_NAN = 0x7FC0


def is_store(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in _MARKERS)


def _complete(attributes: dict[str, Any]) -> dict[str, Any]:
    """The options for an array in which a missing chunk is damage. To Zarr it is a chunk of the fill value."""
    return {"config": {"write_empty_chunks": True}, "attributes": attributes | {COMPLETE: True}}


def _unlikely_value(dtype: DType) -> Any:
    """The fill value. Other programs read it for a lost chunk, and remove a chunk that they fill with it."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min or np.iinfo(dtype).max)
    return False if dtype.kind == "b" else math.nan


def _write_array(create: Any, x: Tensor, **attributes: str) -> None:
    """Uncompressed, which suits weights and keeps it within the limit on inflation, and with a checksum per chunk."""
    checksum = extra("zarr.codecs", "zarr").Crc32cCodec()
    x, marks = as_stored(x)
    options = {"compressors": checksum, **_complete(attributes | marks)}
    lost = _BFLOAT16_NAN if marks else _unlikely_value(x.dtype)
    array = uninterrupted(create, shape=x.shape, dtype=x.dtype, chunks=piece_shape(x), fill_value=lost, **options)
    for box, host in boxes(x):
        uninterrupted(array.__setitem__, box, host)
        del host


def _fill(group: Any, contents: dict[str, Any]) -> None:
    for name, value in contents.items():
        if isinstance(value, dict):
            _fill(uninterrupted(group.create_group, name), value)
        elif isinstance(value, np.ndarray):
            chunks = tuple(max(length, 1) for length in value.shape)
            text = value.astype("T", order="C")  # zarr writes strings in their memory's order
            array = uninterrupted(
                group.create_array, name, shape=value.shape, dtype=str, chunks=chunks, **_complete({})
            )
            uninterrupted(array.__setitem__, ..., text)
        else:
            _write_array(functools.partial(group.create_array, name), value)


def save(obj: Any, path: str) -> None:
    """Ctrl-C waits for each call of zarr, whose own thread would write on after the folder had been cleared away."""
    zarr, flat = extra("zarr", "zarr"), Flattened(obj, Style("Zarr", holds_array=is_text))
    if os.path.exists(path) and not (os.path.isdir(path) and (is_store(path) or not os.listdir(path))):
        raise FileExistsError(errno.EEXIST, "save: this is not a Zarr store, so it is not replaced", path)
    with new_folder(path) as folder:
        store, attributes = zarr.storage.LocalStore(folder), {OUTLINE: flat.outline}
        if isinstance(obj, Tensor):
            _write_array(
                functools.partial(zarr.create_array, store, zarr_format=3), flat.contents["tensor"], **attributes
            )
        else:
            _fill(uninterrupted(zarr.create_group, store, zarr_format=3, attributes=attributes), flat.contents)


def _statuses(folder: str) -> list[os.stat_result]:
    names = [os.path.join(inner, name) for inner, _, files in os.walk(folder) for name in (".", *files)]
    return [os.stat(name) for name in names if os.path.exists(name)]


def _open(folder: str) -> Any:
    zarr = extra("zarr", "zarr")
    return zarr.open(zarr.storage.LocalStore(folder, read_only=True), mode="r")


def _read_box(array: Any, dtype: DType, box: Box) -> Host:
    with parsing(f"the array '{printable(str(array.store_path))}'"):
        return np.require(array[box], dtype, ["C", "W"])


class _Snapshot(NamedTuple):
    """An array's folder as it was. A chunk that is written or removed later is newer, or makes its folder newer."""

    folder: str
    stamp: tuple[int, ...]
    newest: int

    def check(self, keys: list[str]) -> None:
        try:
            same = stamp_of(os.stat(self.folder)) == self.stamp
        except OSError:
            same = False
        parts = [key.split("/") for key in (*keys, *_MARKERS)]
        paths = {os.path.join(self.folder, *each[: end + 1]) for each in parts for end in range(len(each))}
        if not same or any(os.path.exists(path) and changed_at(os.stat(path)) > self.newest for path in paths):
            raise changed(self.folder)


def _read_later(snapshot: _Snapshot, dtype: DType, box: Box) -> Host:
    keys: list[str] = []
    try:
        array = _open(snapshot.folder)
        touched = [range(part.start // n, -(-part.stop // n)) for part, n in zip(box, array.shards or array.chunks)]
        keys = list(map(array.metadata.encode_chunk_key, itertools.product(*touched)))
        return _read_box(array, dtype, box)
    finally:
        snapshot.check(keys)


class _Array(NamedTuple):
    array: Any
    folder: str
    budget: Budget

    def on(self, place: Place, /) -> Tensor:
        array, dtype = self.array, dtypes.as_dtype(self.array.dtype.name, "load")
        self.budget.allow(math.prod(array.chunks) * dtype.itemsize)
        if place.backend.lazy:
            outwait(newest := max(map(changed_at, _statuses(self.folder))))
            snapshot = _Snapshot(self.folder, stamp_of(os.stat(self.folder)), newest)
            return lazy_tensor(place, functools.partial(_read_later, snapshot, dtype), array.shape, dtype, array.chunks)
        _spend(self.budget, array)
        return from_host(_read_box(array, dtype, tuple(slice(0, n) for n in array.shape)), place)

    def now(self) -> Tensor:
        return self.on(cpu())


def _spend(budget: Budget, array: Any) -> None:
    budget.spend(max(math.prod(array.shape) * array.dtype.itemsize, array.nchunks * 4096))  # each chunk takes time


def _check_chunks(array: Any, folder: str) -> None:
    names = (name for _, _, files in os.walk(folder) for name in files)
    found = sum(re.fullmatch(r"c|(c\.)?[\d.]+", name) is not None for name in names)
    wanted = math.prod(-(-length // step) for length, step in zip(array.shape, array.shards or array.chunks))
    if found < wanted:
        raise LoadError(
            f"the array '{printable(os.path.basename(folder))}' has {found} of its {wanted} chunks; to read the fill "
            f"value in place of the others, remove its attribute {COMPLETE!r}"
        )


def _contents(node: Any, folder: str, budget: Budget, request: Request, depth: int = 0) -> Any:
    request.skipped(node.attrs)
    if depth > MAX_DEPTH:
        raise LoadError(f"it is nested more than {MAX_DEPTH} deep, which is over the limit")
    if not hasattr(node, "shape"):
        found = {}
        for name in sorted(os.listdir(folder)):
            if is_store(inner := os.path.join(folder, name)):
                if os.path.islink(inner) and not request.trusted:
                    raise LoadError(f"'{printable(name)}' is a link; if you trust the store, pass weights_only=False")
                found[name] = _contents(_open(inner), inner, budget, request, depth + 1)
        return found
    described = {
        key: value for key, value in node.metadata.to_dict().items() if key in ("codecs", "filters", "compressor")
    }
    if not request.trusted and "pickle" in json.dumps(described, default=repr).lower():
        raise LoadError("an array is stored with the pickle codec; if you trust the store, pass weights_only=False")
    if node.attrs.get(COMPLETE):
        _check_chunks(node, folder)
    if is_tensor_dtype(node.dtype):
        return Leaf(_Array(node, folder, budget), true_dtype=node.attrs.get(TRUE_DTYPE))
    _spend(budget, node)
    return node[...]


def load(path: str, request: Request) -> Any:
    if request.mapped:
        raise ValueError('load: a Zarr store cannot be mapped; in place of mmap=True, pass map_location="dask"')
    folder = os.path.realpath(path)
    extra("zarr", "zarr")
    budget = Budget(sum(status.st_size for status in _statuses(folder)), request.trusted)
    with parsing("its Zarr metadata"):
        root = _open(folder)
        contents, outline = _contents(root, folder, budget, request), root.attrs.get(OUTLINE)
    if type(contents) is dict:
        return assemble(contents, outline, request.locator, grouped=True)
    found = assemble({"tensor": contents}, outline, request.locator, grouped=True)
    return found["tensor"] if isinstance(found, dict) else found
