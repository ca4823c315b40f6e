"""The dtypes, how they promote, and the default floating-point dtype."""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = np.dtype[Any] | type | str
Scalar: TypeAlias = bool | int | float | complex

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
complex64: DType = np.dtype("complex64")
complex128: DType = np.dtype("complex128")

STANDARD = (
    bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64, complex64, complex128,
)  # fmt: skip

# Categories, in the order of promotion.
BOOL, INTEGER, REAL, COMPLEX = range(4)
SCALAR_CATEGORY: dict[type, int] = {bool: BOOL, int: INTEGER, float: REAL, complex: COMPLEX}
_CATEGORY = {"b": BOOL, "i": INTEGER, "u": INTEGER, "f": REAL, "V": REAL, "c": COMPLEX}

_known: dict[DType, DType] = {dtype: dtype for dtype in (*STANDARD, float16)}
_default_float = float64
torch_default_float = float32
as_torch = False
"""Whether ``ndtensor.torch.install`` has given the operators PyTorch's promotion."""

defaults_version = 0
"""It goes up when that changes, or when a default dtype or the default device is set."""


@functools.cache
def bfloat16() -> DType:
    import ml_dtypes  # slow to import

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return _known.setdefault(dtype, dtype)


def as_dtype(spec: object, name: str) -> DType:
    """The supported dtype that ``spec`` names, for the op called ``name``."""
    if isinstance(spec, np.dtype) and spec in _known:
        return _known[spec]
    if isinstance(spec, str) and spec == "bfloat16":
        return bfloat16()
    try:
        dtype = np.dtype(spec) if isinstance(spec, np.dtype | type | str) else None
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is not None and dtype.name == "bfloat16":
        return bfloat16()
    if dtype not in _known:
        raise TypeError(
            f"{name}: {spec!r} is not a supported dtype; use bool, int8 to int64, uint8 to uint64, "
            "float16, bfloat16, float32, float64, complex64 or complex128"
        )
    return _known[dtype]


def category(dtype: DType) -> int:
    return _CATEGORY[dtype.kind]


def is_half(dtype: DType) -> bool:
    return dtype.itemsize == 2 and category(dtype) == REAL


def real_of(dtype: DType) -> DType:
    """The dtype of a component."""
    return dtype if dtype.kind != "c" else float32 if dtype == complex64 else float64


def complex_of(dtype: DType) -> DType:
    """The complex dtype that holds a floating-point dtype."""
    return complex128 if real_of(dtype) == float64 else complex64


def default_for(kind: int) -> DType:
    """The default dtype of a category."""
    return (bool_, int64, _default_float, complex_of(_default_float))[kind]


@functools.cache
def common(a: DType, b: DType) -> DType | None:
    """The standard's promotion. Across categories, the higher one keeps its width."""
    if category(a) > category(b):
        a, b = b, a
    if a == b or (category(a) < category(b) and category(a) < REAL):
        return b
    result = _known[np.promote_types(*(float32 if is_half(each) else each for each in (a, b)))]
    return result if category(result) == category(b) else None


def promote(a: DType, b: DType, name: str) -> DType:
    result = common(a, b)
    if result is None:
        raise TypeError(f"{name}: no integer dtype holds both {a} and {b}; cast one of them with astype")
    return result


def promote_scalar(dtype: DType, kind: int) -> DType:
    """A Python scalar is weak: it raises the category and never the width."""
    if kind <= category(dtype):
        return dtype
    return complex_of(dtype) if category(dtype) == REAL else default_for(kind)


def get_default_dtype() -> DType:
    """The dtype that Python floats and creation functions get."""
    return _default_float


def set_as_torch(value: bool) -> None:
    global as_torch, defaults_version
    as_torch = value
    defaults_version += 1


def set_default_dtype(dtype: DTypeLike, /) -> None:
    """Set the default real floating-point dtype. The default complex dtype follows it."""
    global _default_float, defaults_version
    chosen = as_dtype(dtype, "set_default_dtype")
    if category(chosen) != REAL:
        raise TypeError(f"set_default_dtype: needs a real floating-point dtype, got {chosen}")
    _default_float = chosen
    defaults_version += 1
