"""Dtypes, sizes, and questions about them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ndtensor._core import checks, dtypes
from ndtensor._core.convert import Operand, as_operand
from ndtensor._core.dtypes import DType, DTypeLike
from ndtensor._core.tensor import Tensor
from ndtensor._methods.defaults import get_default_dtype
from ndtensor._ops import data_types
from ndtensor.torch._front import common_dtype

__all__ = ["Size", "can_cast", "finfo", "is_tensor", "promote_types", "result_type"]


class _SizeType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, tuple) and all(type(length) is int for length in instance)


class Size(tuple[int, ...], metaclass=_SizeType):
    """A shape. A tensor's own shape is a plain tuple, which equals it and counts as an instance."""

    __slots__ = ()
    __module__ = "ndtensor.torch"

    def __new__(cls, lengths: Iterable[int] = (), /) -> Size:
        return super().__new__(cls, checks.integers("Size", "the lengths", tuple(lengths)))

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self)

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


def is_tensor(obj: Any, /) -> bool:
    """Whether ``obj`` is a tensor."""
    return isinstance(obj, Tensor)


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
