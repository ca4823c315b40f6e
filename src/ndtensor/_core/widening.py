"""Half precision is only for storage: operands, intermediates and derivative rules are widened to float32.

A result is then rounded once. Rounding earlier would overflow at 65504, or lose a term that the result needs.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from ndtensor._core import dtypes
from ndtensor._core.convert import as_tensors, gathered
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.dtypes import SCALAR_CATEGORY, DType, float32
from ndtensor._core.operands import ANY, Domain, cast, common_dtype, unify
from ndtensor._core.tensor import Tensor


def working_dtype(dtype: DType) -> DType:
    """The dtype that a result of ``dtype`` is computed in."""
    return float32 if dtypes.is_half(dtype) else dtype


def widened(x: Tensor) -> Tensor:
    """Half types as float32, for a formula of several steps."""
    kind = x._kind
    return cast(x, float32) if kind.floating and kind.dtype.itemsize == 2 else x


def would_round(operands: Sequence[Any], dtype: DType) -> bool:
    """Whether ``dtype`` is a half type that cannot hold every value of some tensor among the operands."""
    return dtypes.is_half(dtype) and any(
        isinstance(x, Tensor) and x._kind.dtype is not dtype and x._kind.dtype.itemsize > 1 for x in operands
    )


def as_float32(operands: Sequence[Any]) -> list[Any]:
    """The tensors among real operands in float32. Scalars stay as they are."""
    return [cast(x, float32) if isinstance(x, Tensor) else x for x in operands]


def narrowed(result: Tensor, dtype: DType) -> Tensor:
    """A result of widened operands, rounded to the ``dtype`` that they promote to. Truth values stay as they are."""
    is_wider = dtype is not float32 and result._kind.dtype is float32
    return cast(result, dtype) if is_wider and dtypes.is_half(dtype) else result


def wide_operands(name: str, operands: Sequence[Any], domain: Domain = ANY) -> tuple[Sequence[Any], DType]:
    """``as_operands`` with float32 in place of a half type, and the dtype for ``narrowed``."""
    kind = getattr(operands[0], "_kind", None)
    if kind is not None and kind.dtype.itemsize > 2 and kind.category in domain.takes:
        for x in operands:
            if getattr(x, "_kind", None) is not kind and SCALAR_CATEGORY.get(type(x), 4) > kind.category:
                break
        else:
            return operands, kind.dtype
    found = gathered(name, operands)
    dtype = domain.admit(name, common_dtype(name, found))
    return unify(name, as_float32(found) if dtypes.is_half(dtype) else found, domain), dtype


def wide_tensors(name: str, operands: Sequence[Any], domain: Domain = ANY) -> tuple[list[Tensor], DType]:
    """``wide_operands`` with Python scalars as tensors too."""
    found, dtype = wide_operands(name, operands, domain)
    for x in found:
        if not isinstance(x, Tensor):
            return as_tensors(name, found, domain), dtype
    return [*found], dtype


def as_compared(x: Any, dtype: DType) -> Any:
    """A Python scalar as a half type would store it, so that a tensor filled with 0.1 equals 0.1.

    One that would overflow, or underflow to zero, keeps its value. So does a tensor.
    """
    if isinstance(x, Tensor) or x == 0 or not dtypes.is_half(dtype):
        return x
    with np.errstate(all="ignore"):
        stored = float(np.asarray(float(x)).astype(dtype))
    return stored if 0 < abs(stored) < math.inf else x


def compared_tensors(name: str, operands: Sequence[Any], domain: Domain = ANY) -> list[Tensor]:
    """``wide_tensors`` for a comparison, whose scalars are ``as_compared``."""
    found = gathered(name, operands)
    dtype = domain.admit(name, common_dtype(name, found))
    if dtypes.is_half(dtype):
        found = as_float32([as_compared(x, dtype) for x in found])
    return as_tensors(name, found, domain)


def wide_rule(rule: Rule | None, function: Callable[..., Tensor], operands: Sequence[str]) -> Rule | None:
    """An elementwise rule for half types. It saves the ``operands`` in place of a result, which it computes again."""
    if rule is None or rule.picks is not None or not rule.scales:
        return rule
    uses_result, wide = "y" in rule.names, copy.copy(rule)
    wide.names = set(operands) if uses_result else rule.names

    def widening(formula: Callable[[Tensor, dict[str, Any]], Tensor]) -> Callable[[Tensor, dict[str, Any]], Tensor]:
        def gradient(g: Tensor, saved: dict[str, Any]) -> Tensor:
            values = dict(zip(wide.names, as_float32([saved[name] for name in wide.names])))
            if uses_result:
                values["y"] = function(*[values[name] for name in operands])
            return formula(widened(g), values)

        return gradient

    wide.gradient, wide.quick = widening(rule.gradient), widening(rule.quick)
    return wide


P = ParamSpec("P")


def _wide(x: Any) -> Any:
    return widened(x) if isinstance(x, Tensor) else x


def rounded_once(function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """Have a function work on half tensors as float32, and give its result the dtype that they promote to."""

    @functools.wraps(function)
    def in_float32(*args: Any, **options: Any) -> Tensor:
        given = (*args, *options.values()) if options else args
        for x in given:
            if isinstance(x, Tensor) and (kind := x._kind).floating and kind.dtype.itemsize == 2:
                break
        else:
            return function(*args, **options)
        out = function(*map(_wide, args), **{name: _wide(x) for name, x in options.items()})
        found = [getattr(x, "dtype", None) for x in given]
        floats = {each for each in found if isinstance(each, np.dtype) and each.kind in "fV" and each.itemsize <= 4}
        return cast(out, kind.dtype) if out._kind.dtype is dtypes.float32 and len(floats) == 1 else out

    return in_float32
