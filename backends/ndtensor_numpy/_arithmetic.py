"""Generated loops for the four operations, on layouts that a program uses again and again.

They round as NumPy's do, so it changes no bit when a layout gets one. They are quicker on slices and on operands that
broadcast, and the native pool starts sooner than a sleeping thread.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Kernel, Output
from ndtensor_numpy import _native

if TYPE_CHECKING:
    from ndtensor_numpy._native.formulas import CompiledFormula

NAMES: dict[Kernel, str] = {np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.divide: "divide"}
SMALLEST, _LARGEST = 1 << 16, 1 << 22
_WORTH_COMPILING, _WORTH_LOADING = 1 << 23, 1 << 28
"""In elements that NumPy has done: with one layout, and in all if the code generator has still to be loaded."""

_MOST_KEPT = 512
_kept: dict[Any, CompiledFormula | int] = {}
_done = 0


def _is_in_c_order(x: Array) -> bool:
    steps = [step for step, length in zip(x.strides, x.shape) if step and length > 1]
    return x.flags.aligned and steps == sorted(map(abs, steps), reverse=True) and not any(s % x.itemsize for s in steps)


def _compiled(name: str, dtype: np.dtype[Any], operands: tuple[Any, Any], into: int | None) -> CompiledFormula:
    from ndtensor_numpy._backend import NumPyBackend
    from ndtensor_numpy._native.formulas import CompiledFormula  # it imports llvmlite

    layouts = [(dtype, x.shape, x.strides) if type(x) is ndarray else None for x in operands]
    order = range(max(map(np.ndim, operands)))
    steps, output = [(name, dtype, (0, 1), dtype, None)], Output(2, dtype, into=into)
    return CompiledFormula(NumPyBackend(), steps, [output], layouts, order, [order])


def _find(function: Kernel, dtype: np.dtype[Any], x1: Any, x2: Any, into: int | None) -> CompiledFormula | None:
    global _done
    arrays = [x for x in (x1, x2) if type(x) is ndarray]
    key = function, into, dtype, *[type(x) is ndarray and (x.dtype, x.shape, x.strides) for x in (x1, x2)]
    found = _kept.get(key, 0)
    if not isinstance(found, int):
        return found if arrays[0].flags.aligned and arrays[-1].flags.aligned and not _native.why_not() else None
    size = max(arrays[0].size, arrays[-1].size)
    if not SMALLEST <= size <= _LARGEST or found < 0:
        return None
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()
    _kept[key], _done = found + size, _done + size
    if found < _WORTH_COMPILING or (_done < _WORTH_LOADING and "llvmlite.binding" not in sys.modules):
        return None
    if all(x.dtype == dtype and x.size and _is_in_c_order(x) for x in arrays) and not _native.why_not():
        _kept[key] = _compiled(NAMES[function], dtype, (x1, x2), into)
    else:
        _kept[key] = -1
    return None


def apply(function: Kernel, dtype: np.dtype[Any], x1: Any, x2: Any) -> Array | None:
    """``None`` leaves it to NumPy, which also reports any floating-point event."""
    if (loop := _find(function, dtype, x1, x2, None)) is None:
        return None
    events: set[str] = set()
    (out,) = loop((x1, x2), events)
    return None if events and any(np.geterr()[event] != "ignore" for event in events) else out


def update(function: Kernel, array: Array, operand: Array) -> bool:
    """Whether it has been done in place. ``operand`` shares no memory with ``array``, and events are ignored."""
    if (loop := _find(function, array.dtype, array, operand, 0)) is not None:
        loop((array, operand), None)
    return loop is not None
