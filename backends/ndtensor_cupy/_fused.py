"""A formula as one kernel, through ``cupy.fuse``."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Formula, Kernel, Step
from ndtensor_cupy import _elementwise
from ndtensor_cupy._library import cupy
from ndtensor_cupy._views import Native

_Code = tuple[tuple[Kernel, tuple[int, ...]], ...]


def _function(step: Step) -> Kernel | None:
    """CuPy traces only its own ufuncs and ``where``. Half types must round at each step, and so stay apart."""
    if step.dtype not in (np.bool_, np.float32, np.float64):
        return None
    if step.name in ("pow", "where"):
        found: Kernel = cupy.power if step.name == "pow" else cupy.where
        return found
    return _elementwise.ufunc(step.name, step.dtype)


@functools.lru_cache(maxsize=256)
def _kernel(code: _Code, results: tuple[int, ...]) -> Kernel:
    def formula(*inputs: Any) -> tuple[Any, ...]:
        values = list(inputs)
        for function, operands in code:
            values.append(function(*[values[at] for at in operands]))
        return tuple([values[at] for at in results])

    fused: Kernel = cupy.fuse(kernel_name="ndtensor_fused")(formula)
    return fused


def values(formula: Formula, wanted: Sequence[int], inputs: Sequence[Any]) -> Sequence[Native] | None:
    """The wanted values of a formula, or ``None`` if it holds a step that CuPy cannot fuse."""
    functions = list(filter(None, map(_function, formula.steps)))
    if len(functions) < len(formula.steps):
        return None
    # A scalar becomes an argument of its step's dtype, so that one kernel serves for any value of it.
    scalars = {at for at, x in enumerate(inputs) if isinstance(x, int | float)}
    typed = {(at, step.dtype): None for step in formula.steps for at in step.operands if at in scalars}
    arrays = [at for at in range(len(inputs)) if at not in scalars]
    names = [*arrays, *typed, *range(len(inputs), len(inputs) + len(functions))]
    number = {name: at for at, name in enumerate(names)}
    code = [
        (function, tuple([number[(at, step.dtype) if at in scalars else at] for at in step.operands]))
        for function, step in zip(functions, formula.steps)
    ]
    arguments = [inputs[at] for at in arrays] + [dtype.type(inputs[at]) for at, dtype in typed]
    found: Sequence[Native] = _kernel(tuple(code), tuple([number[at] for at in wanted]))(*arguments)
    return found
