"""Writing PyTorch's zip checkpoint.

A pickler imports each name that it writes, and PyTorch may be absent. So whatever needs one of its names is pickled as
a random persistent id, whose bytes are then replaced by the real opcodes. That works with any pickler, and lets the
records be laid out once all tensors are known.
"""

from __future__ import annotations

import io
import os
import pickle
import pickletools
import re
import struct
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from ndtensor._core import devices
from ndtensor._core.memory.storage import alias
from ndtensor._core.size import Size
from ndtensor._core.tensor import ElementCount, Tensor
from ndtensor._methods.memory import TypedStorage, UntypedStorage
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.serialization import _names
from ndtensor.serialization._locations import tag_of
from ndtensor.serialization._packing import Placed, place_all
from ndtensor.serialization._pieces import in_c_order
from ndtensor.serialization._zip import ArchiveWriter


class _Code(bytes):
    """Opcodes that leave one object on the stack."""

    def __call__(self) -> None:
        """A pickler wants the first item of a reduction to be callable."""


def _name(full: str) -> _Code:
    module, _, name = full.rpartition(".")
    return _Code(f"c{module}\n{name}\n".encode())


def _code(value: Any) -> bytes:
    if isinstance(value, _Code):
        return value
    if isinstance(value, tuple):
        return pickle.MARK + b"".join(map(_code, value)) + pickle.TUPLE if value else pickle.EMPTY_TUPLE
    if isinstance(value, str):
        text = value.encode()
        return pickle.BINUNICODE + struct.pack("<I", len(text)) + text
    return pickle.dumps(value, 2)[2:-1]


def _call(function: str, *arguments: Any) -> _Code:
    return _Code(_name(function) + _code(arguments) + pickle.REDUCE)


_NO_HOOKS = _call("collections.OrderedDict")
_EMPTY_BYTES = _call("_codecs.encode", "", "latin1")  # PyTorch refuses pickle's own spelling
_TOKEN_SIZE, _NUMBER_SIZE = 16, 6


class _Reduction:
    def __init__(self, parts: Any) -> None:
        self.parts = parts

    def __reduce__(self) -> Any:
        return self.parts


class _Pending:
    """Opcodes that are known only at the end: a storage, or the function or the arguments that rebuild a tensor."""

    def __init__(self, tensor: Tensor, role: Literal["typed", "untyped", "function", "arguments", "both"]) -> None:
        self.tensor, self.role, self.requires_grad = alias(tensor), role, tensor.requires_grad

    def __call__(self) -> None:
        """See ``_Code``."""


def _keeping_numpy_dtypes(parts: Any) -> Any:
    if isinstance(parts, np.dtype):
        return _Reduction(_keeping_numpy_dtypes(parts.__reduce__()))
    if type(parts) is dict:
        return {key: _keeping_numpy_dtypes(part) for key, part in parts.items()}
    return tuple(map(_keeping_numpy_dtypes, parts)) if type(parts) is tuple else parts


def _reduce_tensor(x: Tensor) -> tuple[Any, ...]:
    if type(x) is Tensor:
        return _Pending(x, "both"), ()
    state, parameter = getattr(x, "__dict__", None), _names.torch_objects.get(_names.PARAMETER)
    if parameter is not None and isinstance(x, parameter):
        function = "torch._utils._rebuild_parameter" + "_with_state" * bool(state)
        return _name(function), (alias(x), x.requires_grad, _NO_HOOKS, *([state] if state else []))
    kind = Tensor if type(x).__module__.startswith("ndtensor.") else type(x)  # as PyTorch saves its nn.Buffer
    arguments = _Pending(x, "function"), kind, _Pending(x, "arguments"), state or {}
    return _name("torch._tensor._rebuild_from_type_v2"), arguments


def _reduce(obj: Any, protocol: int) -> Any:
    if isinstance(obj, Tensor):
        return _reduce_tensor(obj)
    if isinstance(obj, SparseTensor):
        data = (*obj._parts, _call(_names.SIZE, obj.shape), *([obj.is_coalesced()] if obj.is_sparse else []))
        return _name("torch._utils._rebuild_sparse_tensor"), (obj.layout, data)
    if isinstance(obj, np.ndarray | np.generic):
        return _keeping_numpy_dtypes(obj.__reduce_ex__(protocol))
    return NotImplemented


def _spelled(obj: Any) -> _Code | _Pending | None:
    """What is written in place of an object, if pickle's own way would not do."""
    if isinstance(obj, _Code | _Pending):
        return obj
    if isinstance(obj, np.dtype):
        known = obj.isnative and obj.name in _names.DTYPE_NAMES and obj.metadata is None
        return _name(f"torch.{obj.name}") if known else None
    if isinstance(obj, UntypedStorage | TypedStorage):
        return _Pending(obj._flat, "typed" if isinstance(obj, TypedStorage) else "untyped")
    if isinstance(obj, devices.device):
        if obj.type not in ("cpu", "cuda"):  # PyTorch would refuse it, and a device equals its name
            return _Code(_code(str(obj)))
        return _call("torch.device", obj.type, *([] if obj.index is None else [obj.index]))
    if isinstance(obj, devices.layout):
        return _call("torch.serialization._get_layout", f"torch.{obj.name}")
    if type(obj) is bytes:
        return None if obj else _EMPTY_BYTES
    if type(obj) is ElementCount:
        return _Code(_code(int(obj)))
    if type(obj) is Size:
        return _call(_names.SIZE, tuple(map(int, obj)))
    name = "torch.Tensor" if obj is Tensor else _names.torch_names.get(id(obj))
    return None if name is None else _name(name)


_ORDINARY = frozenset({str, int, float, bool, tuple, list, dict, type(None)})


def _pickled(obj: Any, module: Any, protocol: int, token: bytes) -> tuple[bytes, list[_Code | _Pending]]:
    marked: list[_Code | _Pending] = []

    class Pickler(module.Pickler):  # type: ignore[misc]
        def persistent_id(self, obj: Any) -> int | None:
            if type(obj) in _ORDINARY or (found := _spelled(obj)) is None:
                return None
            marked.append(found)
            return int.from_bytes((len(marked) - 1).to_bytes(_NUMBER_SIZE, "little") + token, "little")

        def reducer_override(self, obj: Any) -> Any:
            found, inherited = _reduce(obj, protocol), getattr(super(), "reducer_override", None)
            return inherited(obj) if found is NotImplemented and inherited else found

    stream = io.BytesIO()
    Pickler(stream, protocol=protocol).dump(obj)
    data = stream.getvalue()
    if protocol >= 4:  # frames are optional, and their lengths would go wrong
        frames = [at or 0 for opcode, _, at in pickletools.genops(data) if opcode.name == "FRAME"]
        data = b"".join(data[a:b] for a, b in zip([0, *[at + 9 for at in frames]], [*frames, len(data)]))
    taken, marked[:] = marked[:], []  # the class lives until the collector runs, so it must not hold the tensors
    return data, taken


class _Records:
    """Gives each record its key, and its class, on first use."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self._ids: dict[int, tuple[_Code, str | None]] = {}

    def persistent_id(self, record: Tensor, dtype: np.dtype[Any], typed: bool) -> tuple[_Code, str | None]:
        """The opcodes, and the name of the dtype that they imply."""
        if id(record) not in self._ids:
            name = dtype.name
            typed = typed and name in _names.STORAGE_CLASSES and not record.nbytes % dtype.itemsize
            kind = f"torch.{_names.STORAGE_CLASSES[name]}" if typed else "torch.storage.UntypedStorage"
            count = record.nbytes // dtype.itemsize if typed else record.nbytes
            code = _code(("storage", _name(kind), str(len(self.tensors)), tag_of(record), count)) + pickle.BINPERSID
            self._ids[id(record)] = _Code(code), name if typed else None
            self.tensors.append(record)
        return self._ids[id(record)]

    def opcodes(self, pending: _Pending, placed: Placed) -> bytes:
        dtype, shape, strides, offset = placed.view
        if pending.role in ("typed", "untyped"):
            typed = pending.role == "typed"
            if typed and dtype.name not in _names.STORAGE_CLASSES:
                raise TypeError(f"save: a checkpoint has no typed storage of {dtype}; save its tensor, or untyped()")
            if placed.record.nbytes == pending.tensor.nbytes:
                code, implied = self.persistent_id(placed.record, dtype, typed)
                if implied == dtype.name or not typed:
                    return code
            return self.persistent_id(alias(pending.tensor), dtype, typed)[0]
        storage, implied = self.persistent_id(placed.record, dtype, True)
        steps = tuple(step // dtype.itemsize for step in strides)
        view, named = (storage, offset // dtype.itemsize, shape, steps), _name(f"torch.{dtype.name}")
        arguments: tuple[Any, ...]
        if implied == dtype.name:
            name, arguments = "_rebuild_tensor_v2", (*view, pending.requires_grad, _NO_HOOKS)
        else:
            name, arguments = "_rebuild_tensor_v3", (*view, False, _NO_HOOKS, named)
            if pending.requires_grad:  # PyTorch fails on that flag here. This function sets it, and copies nothing.
                plain = _call(f"torch._utils.{name}", *arguments)
                name, arguments = "_rebuild_device_tensor_from_cpu_tensor", (plain, named, tag_of(placed.record), True)
        function, given = _name(f"torch._utils.{name}"), _code(arguments)
        return {"function": function, "arguments": given, "both": function + given}[pending.role]


def prepare(obj: Any, module: Any, protocol: int, compact: bool) -> Callable[[Callable[[Any], object]], None]:
    """Pickle an object, and give the function that writes the file."""
    _names.meet_torch()
    token = os.urandom(_TOKEN_SIZE - 1) + b"\1"
    data, marked = _pickled(obj, module, protocol, token)
    pending = {at: each for at, each in enumerate(marked) if isinstance(each, _Pending)}
    placed = dict(zip(pending, place_all([each.tensor for each in pending.values()], compact)))
    records = _Records()

    def real(match: re.Match[bytes]) -> bytes:
        at = int.from_bytes(match[1], "little")
        found = marked[at]
        if isinstance(found, _Code):
            return found + match[2]
        # A tensor was pickled as a call with no arguments, and brings its own.
        return records.opcodes(found, placed[at]) + (b"" if found.role == "both" else match[2])

    opening = re.escape(pickle.LONG1 + bytes([_NUMBER_SIZE + _TOKEN_SIZE]))
    data = re.sub(rb"(?s)%b(.{%d})%bQ(\)?)" % (opening, _NUMBER_SIZE, re.escape(token)), real, data)

    def write(put: Callable[[Any], object]) -> None:
        with ArchiveWriter(put) as archive:
            archive.add_bytes("archive/data.pkl", data)
            archive.add_bytes("archive/byteorder", b"little")
            for key, record in enumerate(records.tensors):
                archive.add(f"archive/data/{key}", record.nbytes, in_c_order(record))
            archive.add_bytes("archive/version", b"3\n")

    return write
