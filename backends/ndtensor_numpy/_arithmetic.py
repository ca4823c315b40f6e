"""Generated loops for the four operations, on layouts that a program uses again and again.

They round as NumPy's do, so it changes no bit when a layout gets one. They are quicker on operands that broadcast, and
the native pool starts sooner than a sleeping thread.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Output, get_backend
from ndtensor_numpy import _native
from ndtensor_numpy._tiles import LARGE

if TYPE_CHECKING:
    from ndtensor.backend._ir.formulas import CompiledFormula

NAMES = frozenset({"add", "subtract", "multiply", "divide"})
_LARGEST = 1 << 22
_WORTH_COMPILING, _WORTH_LOADING = 1 << 24, 1 << 29
"""In elements that NumPy has done: with one layout, and in all if the code generator has still to be loaded."""

_MOST_KEPT = 512
_loops: dict[Any, CompiledFormula | None] = {}
_done: dict[Any, int] = {}


def _is_in_c_order(x: Array) -> bool:
    steps = [step for step, length in zip(x.strides, x.shape) if step and length > 1]
    return steps == sorted(map(abs, steps), reverse=True)


def _compiled(name: str, dtype: np.dtype[Any], *operands: Any) -> CompiledFormula | None:
    from ndtensor.backend._ir.formulas import CompiledFormula, Device  # `import ndtensor` does without the IR

    if not all(x.dtype == dtype and _is_in_c_order(x) for x in operands if type(x) is ndarray):
        return None
    layouts = [(dtype, x.shape, x.strides) if type(x) is ndarray else None for x in operands]
    order, steps = range(max(map(np.ndim, operands))), [(name, dtype, (0, 1), dtype, None)]
    return CompiledFormula(Device(get_backend("cpu"), None, True), steps, [Output(2, dtype)], layouts, order, [order])


def _is_due(key: Any, size: int) -> bool:
    if len(_done) >= _MOST_KEPT:
        _done.clear()
        _loops.clear()
    done = _done[key] = _done.get(key, 0) + size
    return done > _WORTH_COMPILING and ("llvmlite.binding" in sys.modules or sum([*_done.values()]) > _WORTH_LOADING)


def apply(name: str, dtype: np.dtype[Any], x1: Any, x2: Any) -> Array | None:
    """``None`` leaves it to NumPy, which also reports any floating-point event."""
    arrays = [x for x in (x1, x2) if type(x) is ndarray]
    size = max(arrays[0].size, arrays[-1].size)
    if not (LARGE <= size <= _LARGEST and arrays[0].flags.aligned and arrays[-1].flags.aligned) or _native.why_not():
        return None
    key = name, *[type(x) is ndarray and (x.dtype, x.shape, x.strides) for x in (x1, x2)]
    if key not in _loops and _is_due(key, size):
        _loops[key] = _compiled(name, dtype, x1, x2)
    if (loop := _loops.get(key)) is None:
        return None
    events: set[str] = set()
    (out,) = loop((x1, x2), events)
    return None if events and any(how != "ignore" for event, how in np.geterr().items() if event in events) else out
