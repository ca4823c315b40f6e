"""Data type functions."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ndtensor._core import devices, dtypes
from ndtensor._core.convert import as_operand, as_tensor, cast_real
from ndtensor._core.devices import DeviceLike
from ndtensor._core.dtypes import DType, DTypeLike, Scalar
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.operands import COPY, common_dtype
from ndtensor._core.tensor import Tensor

KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "fV",
    "complex floating": "c",
    "numeric": "iufVc",
}


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating-point dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for ``smallest_normal``."""
        return self.smallest_normal


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: Any, name: str) -> DType:
    return dtypes.as_dtype(x.dtype if isinstance(x, (Tensor, np.ndarray, np.generic)) else x, name)


def astype(x: Tensor, /, dtype: DTypeLike, *, copy: bool = True, device: DeviceLike | None = None) -> Tensor:
    """The values in another dtype. With ``copy=False``, ``x`` itself if nothing changes."""
    x = as_tensor(x, "astype")
    out = cast_real("astype", x, dtypes.as_dtype(dtype, "astype"))
    if device is not None:
        out = transfer(out, devices.place(device))
    return COPY(x) if copy and out is x else out


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    """Whether promotion takes ``from_`` to ``to``. Integers need a float that holds them, or the widest."""
    source, target = _dtype_of(from_, "can_cast"), dtypes.as_dtype(to, "can_cast")
    if dtypes.common(source, target) is not target:
        return False
    int_to_float = dtypes.category(source) == dtypes.INTEGER < dtypes.category(target)
    return not int_to_float or finfo(target).bits == 64 or iinfo(source).max <= 2 / finfo(target).eps


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of the components of a complex one."""
    return _float_info(dtypes.real_of(_dtype_of(type, "finfo")))


@functools.cache
def _float_info(dtype: DType) -> FloatInfo:
    if dtypes.category(dtype) != dtypes.REAL:
        raise ValueError(f"finfo: needs a floating-point dtype, got {dtype}; use iinfo for integers")
    if dtype.kind == "V":
        import ml_dtypes

        info: Any = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    else:
        info = np.finfo(dtype)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), dtype)


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type, "iinfo")
    if dtypes.category(dtype) != dtypes.INTEGER:
        raise ValueError(f"iinfo: needs an integer dtype, got {dtype}; use finfo for floating-point ones")
    info = np.iinfo(dtype)
    return IntegerInfo(info.bits, info.max, info.min, dtype)


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a dtype is a given one, or of a kind such as ``"integral"``, or any of a tuple of these."""
    dtype = dtypes.as_dtype(dtype, "isdtype")
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, each) for each in kind]
    if not isinstance(kind, str):
        return dtype is dtypes.as_dtype(kind, "isdtype")
    if kind not in KINDS:
        raise ValueError(f"isdtype: the kind must be a dtype or one of {', '.join(map(repr, KINDS))}, got {kind!r}")
    return dtype.kind in KINDS[kind]


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | Scalar) -> DType:
    """The dtype that promotion gives these tensors, dtypes and Python scalars."""
    name = "result_type"
    found = [
        dtypes.as_dtype(x, name) if isinstance(x, (np.dtype, type, str)) else as_operand(x, name)
        for x in arrays_and_dtypes
    ]
    if not found:
        raise ValueError("result_type: needs at least one tensor or dtype")
    return common_dtype(name, [dtypes.bool_, *found])
