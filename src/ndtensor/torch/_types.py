"""Dtypes, sizes, and questions about them."""

from __future__ import annotations

from typing import Any

from ndtensor._core import devices, dtypes
from ndtensor._core.convert import Operand, as_operand
from ndtensor._core.dtypes import DType, DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._methods.constructors import TensorType, tensor_type
from ndtensor._methods.defaults import get_default_dtype, set_default_dtype
from ndtensor._methods.memory import TypedStorage, UntypedStorage
from ndtensor._ops import data_types
from ndtensor._ops.sparse.tensor import SparseTensor
from ndtensor.torch._front import common_dtype

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "can_cast", "finfo", "is_storage", "is_tensor", "promote_types",
    "result_type", "set_default_tensor_type",
]  # fmt: skip


BFloat16Tensor = tensor_type("BFloat16", "bfloat16")
BoolTensor = tensor_type("Bool", "bool")
ByteTensor = tensor_type("Byte", "uint8")
CharTensor = tensor_type("Char", "int8")
DoubleTensor = tensor_type("Double", "float64")
FloatTensor = tensor_type("Float", "float32")
HalfTensor = tensor_type("Half", "float16")
IntTensor = tensor_type("Int", "int32")
LongTensor = tensor_type("Long", "int64")
ShortTensor = tensor_type("Short", "int16")


def is_tensor(obj: Any, /) -> bool:
    """Whether ``obj`` is a tensor, dense or sparse."""
    return isinstance(obj, Tensor | SparseTensor)


def is_storage(obj: Any, /) -> bool:
    """Whether ``obj`` is a storage."""
    return isinstance(obj, TypedStorage | UntypedStorage)


def set_default_tensor_type(t: TensorType, /) -> None:
    """``set_default_dtype`` and ``set_default_device`` from a type such as ``DoubleTensor``."""
    if not isinstance(t, TensorType):
        raise TypeError(f"set_default_tensor_type: needs a type such as torch.DoubleTensor, got {t!r}")
    device = devices.place(t._device).device
    set_default_dtype(t.dtype)
    devices.set_default_device(None if device == "cpu" else device)


def finfo(type: DTypeLike | None = None) -> data_types.FloatInfo:
    """The limits of a floating-point dtype, by default of the default one."""
    return data_types.finfo(get_default_dtype() if type is None else type)


def result_type(tensor: Operand, other: Operand) -> DType:
    """The dtype that a function of ``ndtensor.torch`` computes these operands in."""
    return common_dtype("result_type", as_operand(tensor, "result_type"), as_operand(other, "result_type"))


def promote_types(type1: DTypeLike, type2: DTypeLike) -> DType:
    """The dtype that holds both."""
    return data_types.result_type(type1, type2)


def can_cast(from_: DTypeLike, to: DTypeLike) -> bool:
    """Whether a result of one dtype may be stored in the other, which must not be of a lower kind."""
    return dtypes.category(dtypes.as_dtype(from_, "can_cast")) <= dtypes.category(dtypes.as_dtype(to, "can_cast"))
