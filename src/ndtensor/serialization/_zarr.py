"""Reading Zarr stores, through zarr. Groups are dicts."""

from __future__ import annotations

import functools
import itertools
import json
import math
import re
from typing import Any

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.dtypes import DType
from ndtensor.serialization._api import Request
from ndtensor.serialization._decoding import Packing, packing_of
from ndtensor.serialization._errors import (
    LoadError,
    changed_during_load,
    extra,
    one_version,
    parsing,
    printable,
    require,
)
from ndtensor.serialization._origins import Origin
from ndtensor.serialization._stand_ins import entry
from ndtensor.serialization._stored import Box, Host, Later, Stored
from ndtensor.serialization._trees import (
    COMPLETE,
    MAX_DEPTH,
    OUTLINE,
    TRUE_DTYPE,
    Leaf,
    assemble,
    is_tensor_dtype,
)
from ndtensor.serialization._zarr_trees import MARKERS, Opener, Tree

_NO_NODE = object()


def _array(store: Any, metadata: Any) -> Any:
    zarr = extra("zarr", "zarr")
    return zarr.Array(zarr.AsyncArray(metadata, zarr.storage.StorePath(store)))


def _read_box(array: Any, name: str, dtype: DType, box: Box) -> Host:
    with parsing(f"the array '{printable(name)}'"):
        return np.require(array[box], dtype, ["C", "W"])


def _read_later(
    origin: Origin, opener: Opener, metadata: Any, steps: tuple[int, ...], name: str, dtype: DType, box: Box
) -> Host:
    def read() -> Host:
        with opener() as store:
            return _read_box(_array(store, metadata), name, dtype, box)

    touched = itertools.product(*[range(part.start // n, -(-part.stop // n)) for part, n in zip(box, steps)])
    return origin.guard(read, [*map(metadata.encode_chunk_key, touched), *MARKERS])


def _file_count(array: Any) -> int:
    return math.prod(-(-length // step) for length, step in zip(array.shape, array.shards or array.chunks))


def _whole(tree: Tree, path: str, described: Any) -> Any:
    """An array that is about to be read at once."""
    array = _array(tree.store(path), described.metadata)
    tree.budget.spend(max(math.prod(array.shape) * array.dtype.itemsize, array.nchunks * 4096))  # a chunk takes time
    return array


class _Array(Stored):
    """``described`` has the array's metadata, and no files."""

    def __init__(self, tree: Tree, path: str, described: Any) -> None:
        self._tree, self._path, self._described = tree, path, described
        self.dtype = dtypes.as_dtype(described.dtype.name, "load")
        tree.budget.allow(math.prod(described.chunks) * self.dtype.itemsize)

    def host(self) -> Host:
        array = _whole(self._tree, self._path, self._described)
        return _read_box(array, _name(self._path), self.dtype, tuple(slice(0, n) for n in array.shape))

    def later(self) -> Later | None:
        array = self._described
        if (found := self._tree.reopener(self._path, _file_count(array))) is None:
            return None
        steps = array.shards or array.chunks
        read = functools.partial(_read_later, *found, array.metadata, steps, _name(self._path), self.dtype)
        return Later(read, array.shape, self.dtype, array.chunks)


def _name(path: str) -> str:
    return path.removesuffix("/") or "/"


def _check_chunks(array: Any, path: str, names: list[str] | None) -> None:
    found = sum(re.fullmatch(r"c|(c\.)?[\d.]+", name.rpartition("/")[2]) is not None for name in names or ())
    if names is not None and found < (wanted := _file_count(array)):
        raise LoadError(
            f"the array '{printable(_name(path))}' has {found} of its {wanted} chunks; to read the fill "
            f"value in place of the others, remove its attribute {COMPLETE!r}"
        )


def _metadata(tree: Tree, path: str) -> dict[str, Any] | None:
    """A node's metadata in either version, with its ``node_type`` and its ``attributes``."""
    if (found := tree.document(f"{path}zarr.json")) is not None:
        require(found["node_type"] in ("array", "group"), "a node is neither an array nor a group")
        return {**found, "attributes": dict(found.get("attributes") or {})}
    for kind in ("array", "group"):
        if (found := tree.document(f"{path}.z{kind}")) is not None:
            return {**found, "node_type": kind, "attributes": dict(tree.document(f"{path}.zattrs") or {})}
    return None


def _described(path: str, metadata: dict[str, Any]) -> Any:
    """A codec or a dtype that zarr lacks is no fault of the store."""
    zarr = extra("zarr", "zarr")
    require({"zarr_format", "shape"} <= metadata.keys(), f"the metadata of '{printable(_name(path))}' is incomplete")
    try:
        array = _array(zarr.storage.MemoryStore(), metadata)
        _file_count(array)  # raises unless the chunks form a regular grid
        return array
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise LoadError(
            f"the array '{printable(_name(path))}' uses a codec, a dtype or a layout that zarr {zarr.__version__} does "
            f"not read ({type(error).__name__}: {printable(str(error))}); install the package that adds it"
        ) from error


def _packing(path: str, metadata: dict[str, Any], array: Any, dtype: DType) -> Packing | None:
    """In version 2, xarray and netCDF keep ``_FillValue`` as the array's own. Elsewhere that is mostly a default 0."""
    attributes = metadata["attributes"]
    if metadata["zarr_format"] == 2 and metadata.get("fill_value") is not None:
        is_netcdf = "_ARRAY_DIMENSIONS" in attributes or any(
            "_nczarr" in key.lower() for key in (*metadata, *attributes)
        )
        if is_netcdf or (array.fill_value and attributes.keys() & {"scale_factor", "add_offset"}):
            attributes = {"_FillValue": array.fill_value} | attributes
    return packing_of(_name(path), attributes, dtype)


def _values(tree: Tree, path: str, array: Any) -> Any:
    with parsing(f"the array '{printable(_name(path))}'"):
        return _whole(tree, path, array)[...]


def _leaf(tree: Tree, path: str, metadata: dict[str, Any], request: Request) -> Any:
    codecs = [metadata.get(key) for key in ("codecs", "filters", "compressor")]
    if not request.trusted and "pickle" in json.dumps(codecs).lower():
        raise LoadError("an array is stored with the pickle codec; if you trust the store, pass weights_only=False")
    array, attributes = _described(path, metadata), metadata["attributes"]
    if attributes.get(COMPLETE):
        _check_chunks(array, path, tree.files(path))
    elif metadata.get("dimension_names"):
        request.skipped(["dimension_names"])
    if not is_tensor_dtype(array.dtype):
        return entry(request.stand_ins, _values, tree, path, array, is_tensor=False)
    stored = _Array(tree, path, array)
    return Leaf(stored, true_dtype=attributes.get(TRUE_DTYPE), packing=_packing(path, metadata, array, stored.dtype))


def _node(tree: Tree, path: str, request: Request) -> Any:
    """``_NO_NODE`` for a folder that is no part of the store."""
    if path.count("/") > MAX_DEPTH:
        raise LoadError(f"it is nested more than {MAX_DEPTH} deep, which is over the limit")
    tree.enter(path)
    if (metadata := _metadata(tree, path)) is None:
        return _NO_NODE
    request.skipped(metadata["attributes"])
    if metadata["node_type"] == "array":
        return _leaf(tree, path, metadata, request)
    found = {name: entry(request.stand_ins, _node, tree, f"{path}{name}/", request) for name in tree.children(path)}
    return {name: node for name, node in found.items() if node is not _NO_NODE}


def load(tree: Tree, request: Request) -> Any:
    if request.mapped:
        raise ValueError('load: a Zarr store cannot be mapped; in place of mmap=True, pass map_location="dask"')
    extra("zarr", "zarr")
    with one_version(tree.has_changed):
        with parsing("its Zarr metadata"):
            if (root := _metadata(tree, "")) is None:
                raise changed_during_load()
            contents, outline = _node(tree, "", request), root["attributes"].get(OUTLINE)
        if type(contents) is dict:
            return assemble(contents, outline, request, grouped=True)
        found = assemble({"tensor": contents}, outline, request, grouped=True)
        return found["tensor"] if isinstance(found, dict) else found
