"""Formulas as generated kernels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Backend, Formula, Window
from ndtensor.backend._ir.formulas import CompiledFormula, Device
from ndtensor_cupy import _facts
from ndtensor_cupy._devices import current
from ndtensor_cupy._native import updates


@functools.lru_cache(maxsize=256)
def _compiled(backend: Backend, index: int, *description: Any) -> CompiledFormula:
    return CompiledFormula(Device(backend, index, False), *description)


def run(backend: Backend, formula: Formula, *inputs: Any) -> Sequence[Window]:
    arrays = [x for x in inputs if type(x) is Window]
    order = tuple(range(max([x.ndim for x in arrays])))
    compiled = _compiled(
        backend,
        arrays[0].buffer.index,
        tuple([step._key(inputs) for step in formula.steps]),
        formula.outputs,
        tuple([(x.dtype, x.shape, x.strides) if type(x) is Window else None for x in inputs]),
        order,
        (order,) * len(formula.outputs),
    )
    with np.errstate(all="ignore"):
        return compiled(inputs, None)


def _steps(x: Window) -> list[int]:
    return [step // x.dtype.itemsize for length, step in zip(x.shape, x.strides) if length > 1]


def _are_dense_alike(arrays: Sequence[Window]) -> bool:
    steps, size = _steps(first := arrays[0]), 1
    for step, length in sorted(zip(steps, [length for length in first.shape if length > 1])):
        if step != size:
            return False
        size *= length
    return all(_steps(x) == steps for x in arrays[1:])


def run_each(backend: Backend, formula: Formula, groups: Sequence[Sequence[Window]], scalars: Sequence[float]) -> None:
    together = []
    for arrays in groups:
        if _are_dense_alike(arrays):
            together.append(arrays)
        else:
            run(backend, formula, *arrays, *scalars)
    if together:
        with current(together[0][0].buffer.index), np.errstate(over="ignore"):
            updates.run(formula, together, scalars)
        for x in itertools.chain.from_iterable(together):
            _facts.forget(x)
