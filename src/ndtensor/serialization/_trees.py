"""Nested objects in the formats that hold only named arrays.

The arrays get the names that a user of the format would expect. All else (the containers, their keys and order, plain
values and flags) goes into an *outline*, a JSON text that the format keeps as metadata and other readers ignore.
"""

from __future__ import annotations

import json
import re
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.convert import from_host
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import ElementCount, Tensor
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.serialization import _names
from ndtensor.serialization._api import Request
from ndtensor.serialization._decoding import Packing
from ndtensor.serialization._errors import LoadError, parsing, require, users_own
from ndtensor.serialization._stand_ins import StandIn, entry
from ndtensor.serialization._stored import Stored

OUTLINE = "ndtensor"
COMPLETE = "ndtensor_complete"  # an attribute of a Zarr array of which every chunk was written
TRUE_DTYPE = "ndtensor_dtype"  # an attribute of an array that holds bfloat16 as uint16, and so moves with it
MAX_DEPTH = 100
_VERSION = 1
_LITERALS = (type(None), bool, int, float, str)
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")
_UNFIT = re.compile(r"[\x00-\x1f\ud800-\udfff]")
_UNFIT_FOR_GROUPS = re.compile(r"[\x00-\x1f\ud800-\udfff/\\]|^\.|^_(?=_)|^z(?=arr\.json$)|\.$")


def is_tensor_dtype(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _names.DTYPE_NAMES and dtype.subdtype is None


def is_text(array: Any) -> bool:
    """Whether a NumPy array holds only strings, and ones that any format can store."""
    return array.dtype.kind in "OTU" and all(isinstance(x, str) and not _UNSTORABLE.search(x) for x in array.flat)


def as_stored(x: Tensor) -> tuple[Tensor, dict[str, str]]:
    """A tensor for a format that has no bfloat16, and the attributes that its array gets."""
    return (x.view(dtypes.uint16), {TRUE_DTYPE: "bfloat16"}) if x.dtype.name == "bfloat16" else (x, {})


class Style(NamedTuple):
    """What a format can do. Without a ``separator`` it has groups."""

    name: str
    separator: str | None = None
    has_bfloat16: bool = False
    has_scalars: bool = False
    holds_array: Callable[[Any], bool] = lambda array: False  # of a dtype that no tensor has


class Flattened:
    """An object taken apart. ``contents`` has tensors and, where the format allows, dicts, scalars and NumPy arrays."""

    def __init__(self, obj: Any, style: Style) -> None:
        self._style = style
        self.contents: dict[str, Any] = {}
        self._taken: dict[int, tuple[object, set[str]]] = {}
        if isinstance(obj, Mapping):
            root = self._container(obj, self.contents, "", "obj", 0, True)
        else:
            root = self._node(obj, self.contents, "", "tensor" if isinstance(obj, Tensor) else "data", "obj", 0, True)
        self.outline = json.dumps({"version": _VERSION, "root": root}, separators=(",", ":"))

    def _free_name(self, group: dict[str, Any], wanted: str) -> str:
        flat = self._style.separator is not None
        name = (_UNFIT if flat else _UNFIT_FOR_GROUPS).sub(lambda found: f"%{ord(found[0]):02X}", wanted)
        taken = self._taken.setdefault(id(group), (group, {"__metadata__" if flat else ""}))[1]
        fold: Callable[[str], str] = str.casefold if self._style.name == "Zarr" else str  # as some file systems do
        while fold(name) in taken:
            name += "~"
        taken.add(fold(name))
        return name

    def _refuse(self, obj: Any, where: str) -> TypeError:
        kind = f"a NumPy value of {obj.dtype}" if isinstance(obj, np.ndarray | np.generic) else type(obj).__name__
        return TypeError(
            f"save: {self._style.name} cannot hold {where} ({kind}); it takes tensors, numbers and strings in dicts, "
            "lists and tuples. A checkpoint (.pt) holds any object"
        )

    def _literal(self, obj: Any, where: str) -> Any:
        if type(obj) in _LITERALS:
            return obj
        if type(obj) is complex:
            return {"complex": [obj.real, obj.imag]}
        if type(obj) is bytes:
            return {"bytes": obj.hex()}
        if type(obj) is tuple:
            return {"tuple": [self._literal(each, where) for each in obj]}
        if type(obj) is ElementCount:
            return int(obj)
        if isinstance(obj, np.generic) and obj.dtype.kind in "biufcSU":
            if not isinstance(plain := obj.item(), np.generic):
                return self._literal(plain, where)
        raise self._refuse(obj, where)

    def _node(self, obj: Any, group: dict[str, Any], prefix: str, key: str, where: str, depth: int, shown: bool) -> Any:
        """``shown`` is false inside lists, where a dataset for each number would be slow and of no use."""
        if depth >= MAX_DEPTH:
            raise ValueError(f"save: the object holds itself, or is nested more than {MAX_DEPTH} deep")
        node: dict[str, Any] = {}
        if isinstance(obj, np.str_ | np.bytes_):
            obj = obj.item()
        if isinstance(obj, Mapping | list | tuple | SparseTensor):
            if self._style.separator is not None:
                return self._container(obj, group, prefix + key + self._style.separator, where, depth, shown)
            inner: dict[str, Any] = {}
            node = self._container(obj, inner, "", where, depth, shown)
            if inner or (shown and isinstance(obj, Mapping)):
                node["name"] = self._free_name(group, key)
                group[node["name"]] = inner
            return node
        if isinstance(obj, np.generic) or type(obj) in (np.ndarray, np.memmap):
            if not is_tensor_dtype(obj.dtype):
                if not self._style.holds_array(obj):
                    raise self._refuse(obj, where)
                node["name"] = self._free_name(group, prefix + key)
                group[node["name"]] = np.asarray(obj)
                return node
            node["as"] = "numpy scalar" if isinstance(obj, np.generic) else "numpy"
            obj = from_host(np.asarray(obj, dtypes.as_dtype(obj.dtype.name, "save")), devices.cpu())
        if isinstance(obj, Tensor):
            if obj.requires_grad:
                node["requires_grad"] = True
            obj = alias(obj)
            if obj.dtype.name == "bfloat16" and not self._style.has_bfloat16:
                node["bfloat16"] = True
        elif shown and self._style.has_scalars and _fits_a_dataset(obj):
            node["as"] = "scalar"
        else:
            return self._literal(obj, where)
        node["name"] = self._free_name(group, prefix + key)
        group[node["name"]] = obj
        return node

    def _container(
        self, obj: Any, group: dict[str, Any], prefix: str, where: str, depth: int, shown: bool
    ) -> dict[str, Any]:
        def child(key: Any, value: Any, shown: bool = False) -> Any:
            return self._node(value, group, prefix, str(key), f"{where}[{key!r}]", depth + 1, shown)

        if isinstance(obj, SparseTensor):
            names = ["indices", "values"] if obj.is_sparse else ["crow_indices", "col_indices", "values"]
            parts = list(map(child, names, obj._parts))
            return {"sparse": parts, "layout": obj.layout.name, "shape": obj.shape, "coalesced": obj.is_coalesced()}
        if not isinstance(obj, Mapping):
            return {"list" if isinstance(obj, list) else "tuple": [child(*item) for item in enumerate(obj)]}
        items = [[self._literal(key, f"a key of {where}"), child(key, x, shown)] for key, x in obj.items()]
        node: dict[str, Any] = {"dict": items}
        if isinstance(obj, OrderedDict):
            node["ordered"] = True
            if hasattr(obj, "_metadata"):
                node["metadata"] = child("_metadata", obj._metadata)
        return node


def _fits_a_dataset(obj: Any) -> bool:
    if type(obj) is str:
        return not _UNFIT.search(obj)
    return type(obj) in (bool, float, complex) or (type(obj) is int and -(1 << 63) <= obj < 1 << 63)


class Leaf(NamedTuple):
    """An array that has not been read yet."""

    stored: Stored
    transposed: bool = False
    true_dtype: object = None
    packing: Packing | None = None

    def tensor(self, request: Request, now: bool = False) -> Tensor:
        stored = self.stored
        if self.packing and request.decode:
            stored = self.packing.decoded(stored)
        elif self.packing:
            request.left_packed(stored, self.packing)
        with users_own():
            x = stored.now() if now else request.locator.restore(stored, "cpu")
        request.made(x, stored)
        if isinstance(self.true_dtype, str) and self.true_dtype == "bfloat16" and x.dtype == dtypes.uint16:
            x = x.view(dtypes.bfloat16()).detach()
        return x.permute(tuple(reversed(range(x.ndim)))).detach() if self.transposed else x


class _Gone(Exception):
    """Another program has changed the file, so that the outline no longer fits."""


class _Assembler:
    def __init__(self, request: Request, grouped: bool) -> None:
        self._request, self._grouped = request, grouped
        self._done: dict[int, Any] = {}

    def plain(self, found: Any) -> Any:
        """The contents as they are. A group that is linked twice is one dict."""
        if id(found) not in self._done:
            if isinstance(found, Leaf):
                self._done[id(found)] = entry(self._request.stand_ins, found.tensor, self._request)
            elif type(found) is dict:
                out: dict[str, Any] = self._done.setdefault(id(found), {})
                out.update({name: self.plain(each) for name, each in found.items()})
        return self._done.get(id(found), found)

    def _array(self, node: dict[str, Any], found: Any) -> Any:
        if not isinstance(found, Leaf):
            return self.plain(found)
        request = self._request
        x = (
            entry(request.stand_ins, found.tensor, request, True, is_tensor=False)
            if "as" in node
            else self.plain(found)
        )
        if isinstance(x, StandIn):
            return x
        x = alias(x)
        if node.get("bfloat16") and x.dtype == dtypes.uint16:
            x = x.view(dtypes.bfloat16()).detach()
        if "as" not in node:
            return x.requires_grad_(x._kind.floating and "requires_grad" in node)
        host = to_host(x)
        return host if x.ndim or node["as"] == "numpy" else host.item() if node["as"] == "scalar" else host[()]

    def _child(self, node: Any, unused: dict[str, Any], depth: int) -> Any:
        if type(node) in _LITERALS:
            return node
        if depth > MAX_DEPTH:
            raise LoadError(f"it is nested more than {MAX_DEPTH} deep, which is over the limit")
        if "complex" in node or "bytes" in node:
            return complex(*map(float, node["complex"])) if "complex" in node else bytes.fromhex(node["bytes"])
        if "name" not in node:
            return self._container(node, {} if self._grouped else unused, depth)
        if node["name"] not in unused:
            raise _Gone
        found = unused.pop(node["name"])
        if type(found) is dict and node.keys() & {"dict", "list", "tuple", "sparse"}:
            return self.filled(node, found, depth)
        return self._array(node, found)

    def _container(self, node: dict[str, Any], unused: dict[str, Any], depth: int) -> Any:
        if "dict" not in node:
            (kind,) = node.keys() & {"list", "tuple", "sparse"}
            parts = [self._child(each, unused, depth + 1) for each in node[kind]]
            if kind == "sparse":
                if unread := [part for part in parts if isinstance(part, StandIn)]:
                    return unread[0]
                return SparseTensor(
                    devices.layout[node["layout"]], parts, node["shape"], is_coalesced=node["coalesced"]
                )
            return parts if kind == "list" else tuple(parts)
        out: Any = OrderedDict() if node.get("ordered") else {}
        for key, each in node["dict"]:
            if type(each) is not dict or "name" not in each or each["name"] in unused:  # else it was deleted
                out[self._child(key, {}, depth + 1)] = self._child(each, unused, depth + 1)
        if "metadata" in node:
            out._metadata = self._child(node["metadata"], unused, depth + 1)
        return out

    def filled(self, node: Any, group: dict[str, Any], depth: int) -> Any:
        """What an outline makes of a group, with whatever has been added to the group since."""
        unused = dict(group)
        if depth or (type(node) is dict and "dict" in node):
            out = self._container(node, unused, depth)
        else:
            out = self._child(node, unused, 1)
        if unused:
            if not isinstance(out, dict) or unused.keys() & out.keys():
                raise _Gone
            out.update({name: self.plain(each) for name, each in unused.items()})
        return out


def assemble(contents: dict[str, Any], outline: str | bytes | None, request: Request, grouped: bool) -> Any:
    """The object that was saved, or the file's own contents if it has no outline that fits."""
    assembler = _Assembler(request, grouped)
    if outline is not None:
        with parsing("its outline"):
            parsed = json.loads(outline)
            require(type(parsed["version"]) is int, "its outline has no version")
            if parsed["version"] > _VERSION:
                raise LoadError("it was written by a later version of ndtensor")
            try:
                return assembler.filled(parsed["root"], contents, 0)
            except _Gone:
                pass
    return assembler.plain(contents)
