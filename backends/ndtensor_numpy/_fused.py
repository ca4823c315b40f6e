"""Runs a formula tile by tile on the pool, so that its intermediate values never leave the cache."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import asarray, ndarray

from ndtensor.backend import Array, Formula, Kernel, Key, Output, Step
from ndtensor_numpy import _buffers, _reductions, _tiles
from ndtensor_numpy._half import is_half

TILE_BYTES = 1 << 19
"""Smaller tiles would fit the cache better, but the threads would then queue for the interpreter."""

_MOST_TILES_IN_A_TASK = 16

Finder = Callable[[str, np.dtype[Any]], Kernel]
"""Gives the function of a step, which takes ``out=``."""


def _common_order(arrays: Sequence[Array], shape: tuple[int, ...]) -> list[int]:
    """The order of the axes in memory, if all the inputs of full size have the same."""
    whole = [x for x in arrays if x.shape == shape and 0 not in x.strides]
    orders = {tuple(_tiles.memory_order(x)) for x in whole if not x.flags.c_contiguous}
    agree = len(orders) == 1 and not any(x.flags.c_contiguous for x in whole)
    return list(orders.pop() if agree else range(len(shape)))


def _eager_orders(steps: Sequence[Step], inputs: Sequence[Any], shape: tuple[int, ...]) -> dict[int, list[int]]:
    """The order of the axes in memory that a step has when it runs alone, where that may not be C's.

    It decides whether a later ``reshape`` shares memory. Each value is played by a corner of at most 2 by 2 by ...
    """
    arrays = {at: x for at, x in enumerate(inputs) if type(x) is ndarray and x.ndim}
    if all(x.flags.c_contiguous or not any(x.strides) for x in arrays.values()):
        return {}
    corners = {at: x[(slice(2),) * x.ndim] for at, x in arrays.items()}
    partial = {at for at, x in arrays.items() if x.shape != shape or 0 in x.strides}
    plain, orders = np.empty([min(n, 2) for n in shape], bool), {}
    for at, step in enumerate(steps, len(inputs)):
        whole = [corners[x] for x in step.operands if x in corners and x not in partial]
        corners[at] = whole[0] if whole and step.name != "astype" else plain
        if not corners[at].flags.c_contiguous:
            orders[at] = _tiles.memory_order(corners[at])
    return orders


def _empty(shape: tuple[int, ...], dtype: np.dtype[Any], order: Sequence[int] | None) -> Array:
    if order is None:
        return _buffers.empty(shape, dtype)
    return _buffers.empty(tuple([shape[axis] for axis in order]), dtype).transpose(np.argsort(order))


class _Reduction:
    """Partial results by their place in the output. Each task keeps its own, and they are joined in task order."""

    def __init__(self, output: Output, whole: tuple[int, ...], order: Sequence[int], layout: list[int] | None) -> None:
        assert output.reduction is not None
        self.value, self.ufunc = output.value, _reductions.UFUNCS[output.reduction]
        self.axis = tuple(sorted([order.index(axis) for axis in output.axis]))
        self.kernel = _reductions.kernel(output.reduction, output.dtype)
        dtype = output.dtype if output.reduction in ("max", "min", "sum") else np.dtype(bool)
        kept = tuple([1 if at in output.axis else n for at, n in enumerate(whole)])
        self.out = _empty(kept, dtype, layout).transpose(order)

    def place(self, key: Key) -> tuple[tuple[int, int], ...]:
        return tuple([(0, 1) if at in self.axis else (part.start, part.stop) for at, part in enumerate(key)])

    def add(self, partials: dict[Any, Array], key: Key, tile: Array) -> None:
        part, place = self.kernel(tile, self.axis, True), self.place(key)
        if place in partials:
            self.ufunc(partials[place], part, out=partials[place])
        else:
            partials[place] = part

    def join(self, tasks: Sequence[dict[Any, Array]]) -> Array:
        places: dict[Any, list[Array]] = {}
        for place, part in itertools.chain.from_iterable([each.items() for each in tasks]):
            places.setdefault(place, []).append(part)
        for place, parts in places.items():
            total = parts[0] if len(parts) == 1 else self.kernel(np.stack(parts), (0,), False)
            self.out[tuple(itertools.starmap(slice, place))] = total
        return self.out


class _Program:
    """The steps with a home for each value: a constant, a part of an input or output, or a scratch register."""

    def __init__(self, find: Finder, formula: Formula, inputs: list[Any], stored: dict[int, Array]) -> None:
        self.constants: list[Any] = [*inputs, *[None] * len(formula.steps)]
        self.cut = [(at, x) for at, x in enumerate(inputs) if getattr(x, "ndim", 0)] + list(stored.items())
        self.registers: list[tuple[int, int, np.dtype[Any]]] = []
        self.code: list[tuple[Kernel, Sequence[int], int]] = []
        self.count = 0
        varies, ambient = {at for at, _ in self.cut}, np.geterr()
        last = {operand: at for at, step in enumerate(formula.steps, len(inputs)) for operand in step.operands}
        last |= {output.value: -1 for output in formula.outputs}
        held: dict[int, tuple[int, np.dtype[Any]]] = {}
        free: list[int] = []
        for at, step in enumerate(formula.steps, len(inputs)):
            function = find(step.name, step.dtype)
            overwrites = isinstance(function, np.ufunc)  # other functions may read an operand after writing
            if step.errors != ambient:
                function = np.errstate(**step.errors)(functools.partial(function))
            operands = [self._typed(operand, step) for operand in step.operands]
            if at not in varies and varies.isdisjoint(operands):
                self.constants[at] = function(*[self.constants[x] for x in operands], out=np.empty((), step.result))
                continue
            varies.add(at)
            done = [held.pop(x) for x in dict.fromkeys(operands) if x in held and last[x] == at]
            reusable = [number for number, dtype in done if overwrites and dtype.itemsize == step.result.itemsize]
            free += reusable
            if at not in stored:
                held[at] = (free.pop() if free else self.count), step.result
                self.count = max(self.count, held[at][0] + 1)
                self.registers.append((at, *held[at]))
            free += [number for number, _ in done if number not in reusable]
            self.code.append((function, operands, at))

    def _typed(self, operand: int, step: Step) -> int:
        """A ufunc takes a 0-d array faster than a Python scalar. Half types take theirs unrounded."""
        value = self.constants[operand]
        if not isinstance(value, int | float | complex) or (is_half(step.dtype) and step.name != "where"):
            return operand
        with np.errstate(**step.errors):
            self.constants.append(asarray(value, step.dtype))
        return len(self.constants) - 1

    def bind(self, scratch: Array, shape: tuple[int, ...]) -> list[Any]:
        """The values for tiles of one shape, but for the parts of inputs and outputs."""
        values, views = list(self.constants), dict[Any, Array]()
        for at, number, dtype in self.registers:
            if (number, dtype) not in views:
                views[number, dtype] = scratch[number].view(dtype)[: math.prod(shape)].reshape(shape)
            values[at] = views[number, dtype]
        return values


def _compact(x: Any, shape: tuple[int, ...], order: Sequence[int]) -> Any:
    if type(x) is not ndarray or not x.ndim:
        return x
    if x.size == 1 or not any(x.strides):
        return x[(0,) * x.ndim + (...,)]
    return (x if x.shape == shape else np.broadcast_to(x, shape)).transpose(order)


def _with_late_writes(find: Finder, formula: Formula, first: int) -> Formula:
    """A value that would overwrite an input which is still needed waits in a register, and is copied at the end."""
    steps, outputs = list(formula.steps), []
    for output in formula.outputs:
        own, *later = formula.steps[output.value - first :]
        if output.into is not None:
            readers = later if isinstance(find(own.name, own.dtype), np.ufunc) else [own, *later]
            if any(output.into in step.operands for step in readers):
                steps.append(Step("astype", own.result, (output.value,), own.result, own.errors))
                output = output._replace(value=first + len(steps) - 1)
        outputs.append(output)
    return Formula(tuple(steps), tuple(outputs))


def run(find: Finder, formula: Formula, *inputs: Any) -> list[Array]:
    arrays = [x for x in inputs if type(x) is ndarray]
    whole = np.broadcast_shapes(*{x.shape for x in arrays})
    order, layouts = _common_order(arrays, whole), _eager_orders(formula.steps, inputs, whole)
    shape = tuple([whole[axis] for axis in order])
    formula = _with_late_writes(find, formula, len(inputs))
    arrays_out = {
        each.value: _empty(whole, each.dtype, layouts.get(each.value)) if each.into is None else inputs[each.into]
        for each in formula.outputs
        if each.reduction is None
    }
    stored = {at: out.transpose(order) for at, out in arrays_out.items()}
    reductions = [_Reduction(each, whole, order, layouts.get(each.value)) for each in formula.outputs if each.reduction]
    program = _Program(find, formula, [_compact(x, whole, order) for x in inputs], stored)

    itemsize = max([max(step.result.itemsize, step.dtype.itemsize) for step in formula.steps])
    keys = _tiles.cut(shape, 1, TILE_BYTES // itemsize)
    if reductions:
        keys.sort(key=reductions[0].place)
    size = max(min(len(keys) // 8, _MOST_TILES_IN_A_TASK), 1)
    tasks = [(keys[at : at + size], [dict[Any, Array]() for _ in reductions]) for at in range(0, len(keys), size)]
    idle: list[tuple[Array, dict[Any, list[Any]]]] = []

    def work(task: tuple[list[Key], list[dict[Any, Array]]]) -> None:
        try:
            scratch, bound = idle.pop()
        except IndexError:
            scratch, bound = _buffers.empty((program.count, TILE_BYTES), np.dtype(np.uint8)), {}
        for key in task[0]:
            tile = (*[part.stop - part.start for part in key], *shape[len(key) :])
            values = bound.get(tile) or bound.setdefault(tile, program.bind(scratch, tile))
            for at, array in program.cut:
                values[at] = array[key]
            for function, operands, at in program.code:
                function(*[values[x] for x in operands], out=values[at])
            for reduction, partials in zip(reductions, task[1]):
                value = values[reduction.value]
                reduction.add(partials, key, value if value.ndim else np.broadcast_to(value, tile))
        idle.append((scratch, bound))

    _tiles.run(work, tasks, [array for _, array in program.cut])
    joined = iter([each.join([task[1][at] for task in tasks]) for at, each in enumerate(reductions)])
    results, back, seen = [], sorted(range(len(order)), key=order.__getitem__), set()
    for output in formula.outputs:
        if output.reduction is None:
            out = arrays_out[output.value]
            if output.value in seen:
                out, first = _empty(whole, out.dtype, layouts.get(output.value)), out
                _tiles.copy_into(out, first)
            results.append(out)
            seen.add(output.value)
        else:
            out = next(joined).transpose(back)
            results.append(out if output.keepdims else out.squeeze(output.axis))
    return results
