"""PyTorch's names in a checkpoint, and the tensors that they rebuild. Every argument comes from the file."""

from __future__ import annotations

import math
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.convert import from_host
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.geometry import Geometry
from ndtensor._core.memory.layout import flat_alias, make_read_only, strided_alias
from ndtensor._core.memory.storage import Storage, alias, geometry_of, storage_of
from ndtensor._core.tensor import Tensor, share_memory
from ndtensor._methods.memory import TypedStorage, UntypedStorage
from ndtensor._ops.elementwise.arithmetic import conj, negative
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.backend import backend_names
from ndtensor.serialization import _names
from ndtensor.serialization._decoding import FLOAT8
from ndtensor.serialization._errors import LoadError, corrupt, printable, require
from ndtensor.serialization._stand_ins import StandIn
from ndtensor.serialization._values import set_attributes


class StorageClass(NamedTuple):
    dtype_name: str | None  # None if it is untyped


class Constants(dict[str, Any]):
    """The storage classes and dtypes. bfloat16 is resolved only for a file that names it, and a float8 is its name."""

    def __init__(self, functions: dict[str, Any]) -> None:
        super().__init__(functions)
        self.update({f"torch.{kind}": StorageClass(name) for name, kind in _names.STORAGE_CLASSES.items()})
        self.update({f"torch.cuda.{kind}": StorageClass(name) for name, kind in _names.STORAGE_CLASSES.items()})
        self.update({f"torch.{name}": name for name in FLOAT8})
        self["torch.storage.UntypedStorage"] = StorageClass(None)
        self.update({f"torch.{name}": None if name == "bfloat16" else np.dtype(name) for name in _names.DTYPE_NAMES})

    def __getitem__(self, name: str) -> Any:
        return dtypes.bfloat16() if name == "torch.bfloat16" else super().__getitem__(name)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 1 << 63


def are_counts(values: Any) -> bool:
    return isinstance(values, tuple | list) and len(values) <= 64 and all(map(is_count, values))


def is_float8(dtype: Any) -> bool:
    return type(dtype) is str and dtype in FLOAT8


def geometry(dtype: Any, offset: Any, size: Any, stride: Any) -> Geometry:
    """That of the stored elements, which for float8 are bytes."""
    dtype = dtypes.uint8 if is_float8(dtype) else dtype
    require(isinstance(dtype, np.dtype), "a dtype is unknown")
    dtype = dtypes.as_dtype(dtype, "load")
    counts = is_count(offset) and are_counts(size) and are_counts(stride) and len(size) == len(stride)
    require(counts, "a tensor has a bad offset, size or stride")
    unit = dtype.itemsize
    require(math.prod(n or 1 for n in size) * unit < 1 << 63, "a tensor has an impossible size")
    steps = tuple(step * unit if step * unit < 1 << 63 or n > 1 else unit for n, step in zip(size, stride))
    return Geometry(dtype, tuple(size), steps, offset * unit)


def _flagged(x: Tensor, requires_grad: Any) -> Tensor:
    require(type(requires_grad) is bool, "requires_grad is not a boolean")
    require(x._kind.floating or not requires_grad, "a tensor that is not floating-point requires grad")
    return x.requires_grad_(requires_grad)


def _device(kind: Any, index: Any = None) -> devices.device | str:
    require(type(kind) is str and (index is None or is_count(index)), "a device is misspelled")
    spelling = kind if index is None else f"{kind}:{index}"
    return devices.device(spelling) if kind.partition(":")[0] in backend_names() else spelling


def _layout(name: Any) -> devices.layout:
    require(type(name) is str, "a layout is misspelled")
    if name.removeprefix("torch.") not in devices.layout.__members__:
        raise LoadError(f"it uses the layout {printable(name)}, which ndtensor does not support")
    return devices.layout[name.removeprefix("torch.")]


def _size(lengths: Any = ()) -> Any:
    require(type(lengths) in (tuple, list) and all(type(n) is int and abs(n) < 1 << 63 for n in lengths), "a bad Size")
    return _names.torch_objects.get(_names.SIZE, tuple)(lengths)


def _with_attributes(x: Tensor, state: Any) -> Tensor:
    if state and hasattr(x, "__dict__"):  # a plain tensor has no room for any
        set_attributes(x, state)
    return x


def _parameter(x: Any, requires_grad: Any, hooks: Any, state: Any = None) -> Any:
    if isinstance(x, SparseTensor):
        _flagged(x.values(), requires_grad)
        return x
    require(isinstance(x, Tensor), "a parameter holds no tensor")
    out, kind = _flagged(alias(x), requires_grad), _names.torch_objects.get(_names.PARAMETER)
    return out if kind is None else _with_attributes(kind(alias(x), requires_grad), state)


class Rebuilder:
    """The functions of one load. ``widened`` gives the values of a tensor's whole storage, read as a float8."""

    def __init__(self, settle: Callable[[], None], widened: Callable[[Tensor, str], Tensor]) -> None:
        _names.meet_torch()
        self._settle, self._widened = settle, widened
        self._signed: dict[tuple[Storage, DType, bool, bool], Tensor] = {}
        self._checked = 0

    def _tensors(self) -> dict[str, Callable[..., Any]]:
        """Made anew each time, because to keep its own methods would keep a mapped file until the collector runs."""
        return {
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor_with_dtype,
            "torch._utils._rebuild_parameter": _parameter,
            "torch._utils._rebuild_parameter_with_state": _parameter,
            "torch._utils._rebuild_sparse_tensor": self._sparse,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": _from_device,
            "torch._utils._rebuild_device_tensor_from_numpy": _from_device,
        }

    def names(self) -> Constants:
        return Constants(
            {
                **self._tensors(),
                "torch._tensor._rebuild_from_type_v2": self._from_type,
                "torch.serialization._get_layout": _layout,
                "torch.device": _device,
                "torch.Tensor": Tensor,
                "torch.torch_version.TorchVersion": str,
                _names.SIZE: _size,
                _names.PARAMETER: _names.torch_objects.get(_names.PARAMETER, Tensor),
            }
        )

    def _tensor(
        self, storage: Any, offset: Any, size: Any, stride: Any, grad: Any = False, hooks: Any = None, marks: Any = None
    ) -> Tensor:
        dtype = storage.dtype if isinstance(storage, TypedStorage) else dtypes.uint8
        return self._tensor_with_dtype(storage, offset, size, stride, grad, hooks, dtype, marks)

    def _tensor_with_dtype(
        self, storage: Any, offset: Any, size: Any, stride: Any, grad: Any, hooks: Any, dtype: Any, marks: Any = None
    ) -> Tensor:
        require(isinstance(storage, TypedStorage | UntypedStorage), "a tensor has no storage")
        view, flat = geometry(dtype, offset, size, stride), storage._flat
        if 0 in view.shape:
            view = view._replace(strides=tuple(min(step, 1 << 40) for step in view.strides), offset=0)
        require(view.span()[1] <= flat.nbytes, "a tensor reaches outside its storage")
        view = view._replace(offset=view.offset + geometry_of(flat).offset)
        if is_float8(dtype):
            flat = self._widened(flat, dtype)
            unit = flat.dtype.itemsize
            steps = tuple(step * unit if n > 1 else unit for n, step in zip(view.shape, view.strides))
            view = Geometry(flat.dtype, view.shape, steps, view.offset * unit)
        if marks is not None:
            require(type(marks) is dict and marks.keys() <= {"conj", "neg"}, "a tensor has unknown metadata")
            flat = self._with_signs(flat, view.dtype, marks.get("conj") is True, marks.get("neg") is True)
        out = strided_alias(flat, view)
        return _flagged(make_read_only(out) if self._may_overlap(view) else out, grad)

    def _may_overlap(self, view: Geometry) -> bool:
        """Interleaved axes take a look at every element, which a file may ask for only so often."""
        reach = view.dtype.itemsize
        for step, length in sorted((s, n) for s, n in zip(view.strides, view.shape) if n > 1):
            if step < reach:
                count = math.prod(view.shape)
                self._checked += count if step and count * view.dtype.itemsize <= view.span()[1] - view.offset else 0
                return 0 not in view.shape and (self._checked > 1 << 22 or view.overlaps())
            reach += step * (length - 1)
        return False

    def _with_signs(self, flat: Tensor, dtype: DType, conjugated: bool, negated: bool) -> Tensor:
        """A storage with PyTorch's lazy conjugation and negation done. Views may describe far more than it holds."""
        if not (conjugated or negated):
            return flat
        key = storage_of(flat), dtype, conjugated, negated
        if key not in self._signed:
            self._settle()
            values = flat_alias(flat, dtype)
            values = conj(values).clone() if conjugated else values
            self._signed[key] = negative(values) if negated else values
        return self._signed[key]

    def _from_type(self, function: Any, kind: Any, arguments: Any, state: Any) -> Any:
        known = type(function) in (FunctionType, MethodType) and function in self._tensors().values()
        require(known and type(arguments) is tuple, "a tensor is rebuilt by an unknown function")
        x = function(*arguments)
        if not (isinstance(kind, type) and issubclass(kind, Tensor) and kind is not Tensor and isinstance(x, Tensor)):
            return x
        out = object.__new__(kind)
        share_memory(out, x, storage_of(x))
        return _with_attributes(_flagged(out, x.requires_grad), state)

    def _sparse(self, layout: Any, data: Any) -> SparseTensor:
        for part in data if type(data) is tuple else ():
            if type(part) is StandIn:
                raise part.as_tensor().error()
        require(type(data) is tuple and isinstance(layout, devices.layout), "a sparse tensor has bad arguments")
        count = 2 if layout.name == "sparse_coo" else 3
        require(len(data) > count and are_counts(data[count]), "a sparse tensor has a bad size")
        try:
            found = SparseTensor(layout, data[:count], data[count], is_coalesced=data[-1] is True)
            if not found.values()._kind.backend.lazy:  # else `to_dense` checks them
                for part in data[: count - 1]:
                    self._checked += part.nbytes if part.nbytes > part.untyped_storage().nbytes() else 0
                require(self._checked <= 1 << 26, "the indices of a sparse tensor repeat beyond the limit")
                self._settle()
                found._checked_indices()
        except ValueError as error:
            raise corrupt(str(error)) from None
        return found


def _from_device(data: Any, dtype: Any, device: Any, requires_grad: Any) -> Tensor:
    """A tensor from a device that has no storages, such as a TPU. It stays where its data was loaded."""
    if type(data) is np.ndarray:
        data = from_host(data.astype(data.dtype.newbyteorder("="), order="C"), devices.cpu())
    require(isinstance(data, Tensor), "a device tensor has no data")
    if data.dtype != dtype:
        raise LoadError("it holds a device tensor that is stored in another dtype, which ndtensor does not support")
    return _flagged(alias(data), requires_grad)
