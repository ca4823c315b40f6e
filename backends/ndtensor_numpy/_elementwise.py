"""Elementwise kernels: a ufunc bound ahead of time for small arrays, tiles on the pool for large ones."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import asarray, ndarray

from ndtensor.backend import Array, Kernel
from ndtensor_numpy import _arithmetic, _buffers, _overflow, _shortcuts, _special_cases, _tiles
from ndtensor_numpy._half import is_half, widen
from ndtensor_numpy._tiles import LARGE

_SCALARS_KEPT = 64
_SLOW_WEIGHT = 4
_SLOW = frozenset(
    {f"{a}{name}{h}" for name in ("sin", "cos", "tan") for a in ("", "a") for h in ("", "h")}
    | {"atan2", "exp", "expit", "expm1", "hypot", "log", "log10", "log1p", "log2", "logaddexp", "logaddexp2"}
    | {"remainder"}
)
"""These take long enough for threads to pay on fewer elements."""


def copy_to(x: Array, out: Array = None) -> Array:
    if out is None:
        return x.copy()
    out[...] = x
    return out


_REPAIRED: dict[tuple[str, str], Kernel] = {
    ("floor_divide", "f"): _special_cases.floor_divide,
    ("pow", "f"): _shortcuts.power,
    ("maximum", "f"): _shortcuts.maximum,
    ("minimum", "f"): _shortcuts.minimum,
    ("expm1", "c"): _special_cases.complex_expm1,
    ("logaddexp", "f"): _overflow.logaddexp,
    ("logaddexp2", "f"): _overflow.logaddexp2,
    ("divide", "c"): _overflow.complex_divide,
    ("reciprocal", "c"): _overflow.complex_reciprocal,
    ("log1p", "c"): _overflow.complex_log1p,
    ("sign", "c"): _overflow.complex_sign,
    ("tanh", "c"): _special_cases.complex_tanh,
    ("expit", "f"): _shortcuts.expit,
    ("round", "f"): np.rint,
    ("round", "c"): np.rint,
    ("conj", "b"): copy_to,
    **{(name, kind): copy_to for name in ("ceil", "floor", "round", "trunc") for kind in "biu"},
}


def _in_float32(function: Kernel, dtype: np.dtype[Any]) -> Kernel:
    def rounded(*operands: Array, out: Array = None) -> Array:
        result = asarray(function(*map(widen, operands)))
        return copy_to(result, out) if out is not None else result.astype(dtype)

    return rounded


def _like_operands(function: Kernel, dtype: np.dtype[Any]) -> Kernel:
    """For kernels whose answer depends on a scalar being rounded to the half type first."""
    return lambda *operands, out=None: function(*(asarray(x, dtype) for x in operands), out=out)


def find(name: str, dtype: np.dtype[Any]) -> tuple[Kernel, int, np.dtype[Any]] | None:
    """The function, its number of operands and its result dtype; ``None`` if ``name`` is not elementwise."""
    work = np.dtype(np.float32) if is_half(dtype) else dtype
    plain = getattr(np, name, None)
    function = _REPAIRED.get((name, work.kind), plain if isinstance(plain, np.ufunc) else None)
    if function is None or getattr(function, "signature", None):
        return None
    count = getattr(plain, "nin", 1)
    result = function(*[np.ones(0, work)] * count).dtype
    if work is dtype:
        return function, count, result
    if name == "nextafter":
        return _like_operands(function, dtype), count, dtype
    if result.kind == "b":
        return _like_operands(_in_float32(function, result), dtype), count, result
    return _in_float32(function, dtype), count, dtype


def kernel(name: str, function: Kernel, count: int, dtype: np.dtype[Any], operand: np.dtype[Any]) -> Kernel:
    """``function`` on operands of dtype ``operand``, with a result of ``dtype``."""
    scalars: dict[Any, Array] = {}
    exact = operand.kind == "f" and not is_half(operand)

    weight = _SLOW_WEIGHT if name in _SLOW else 1
    large = 2 * LARGE // weight if operand.itemsize > 1 else 8 * LARGE

    def remembered(value: Any) -> Any:
        """A ufunc takes a 0-d array in half the time that it needs for a Python scalar."""
        if not (exact and 1e-30 < abs(value) < 1e30):  # 0.0 and -0.0 are one key, and overflow must warn each time
            return value
        if len(scalars) >= _SCALARS_KEPT:
            scalars.clear()
        array = scalars[value] = asarray(value, operand)
        return array

    def unary(x: Array) -> Array:
        if x.size >= large:
            return _tiles.apply(function, dtype, x, weight=weight)
        result = function(x)
        return result if type(result) is ndarray else asarray(result)

    def binary(x1: Array, x2: Array) -> Array:
        if type(x2) is not ndarray:
            size, x2 = x1.size, scalars.get(x2, x2)
            x2 = x2 if type(x2) is ndarray else remembered(x2)
        elif type(x1) is not ndarray:
            size, x1 = x2.size, scalars.get(x1, x1)
            x1 = x1 if type(x1) is ndarray else remembered(x1)
        else:
            size = x1.size * x2.size  # a bound on the broadcast size
            if size >= large and x1.shape == x2.shape:
                size = x1.size
        if size >= large:
            found = _arithmetic.apply(name, dtype, x1, x2) if exact and name in _arithmetic.NAMES else None
            return _tiles.apply(function, dtype, x1, x2, weight=weight) if found is None else found
        result = function(x1, x2)
        return result if type(result) is ndarray else asarray(result)

    return unary if count == 1 else binary


def where(condition: Array, x1: Array, x2: Array) -> Array:
    dtype = (x1 if type(x1) is ndarray else x2).dtype
    x1, x2 = asarray(x1, dtype), asarray(x2, dtype)  # np.where would wrap a scalar that is out of range
    if condition.size + x1.size + x2.size < _shortcuts.WORTHWHILE:
        return np.where(condition, x1, x2)
    if condition.shape == x1.shape and x2.shape in ((), x1.shape) and x1.size < LARGE and x1.flags.c_contiguous:
        return _shortcuts.where(condition, x1, x2, np.empty(x1.shape, dtype))
    together = np.broadcast(condition, x1, x2)
    if together.size < LARGE and all(x.flags.c_contiguous or 0 in x.strides for x in (condition, x1, x2)):
        return _shortcuts.where(condition, x1, x2, _buffers.empty(together.shape, dtype))
    return _tiles.apply(_shortcuts.where, dtype, condition, x1, x2)
