"""A formula as a program for the compiler. Where that cannot serve, NumPy's kernels run it tile by tile."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Backend, Formula, Key, Output, Step
from ndtensor_numpy import _buffers, _native, _reductions, _tiles

if TYPE_CHECKING:
    from ndtensor.backend._ir.formulas import CompiledFormula

SMALLEST_COMPILED = 1 << 15
"""A chunk of a lazy tensor may be smaller, and would not repay the planning."""

TILE_BYTES = 1 << 18
_CAUSES = {"divide": (1.0, 0.0), "invalid": (0.0, 0.0), "over": (1e300, 1e-300)}
"""A quotient that has each floating-point event."""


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


def _in_tiles(backend: Backend, formula: Formula, inputs: Sequence[Any], shape: tuple[int, ...]) -> list[Array]:
    layouts, outputs = _eager_orders(formula.steps, inputs, shape), formula.outputs
    each_tile = formula._replace(outputs=tuple([Output(*each[:4], keepdims=True) for each in outputs]))
    spread = [np.broadcast_to(x, shape) if type(x) is ndarray else x for x in inputs]
    results = [
        None
        if each.reduction
        else _empty(shape, each.dtype, layouts.get(each.value))
        if each.into is None
        else inputs[each.into]
        for each in outputs
    ]
    itemsize = max([max(step.result.itemsize, step.dtype.itemsize) for step in formula.steps])
    tiles: list[tuple[Key, list[Array]]] = [(key, []) for key in _tiles.cut(shape, 1, TILE_BYTES // itemsize)]

    def work(tile: tuple[Key, list[Array]]) -> None:
        key, partials = tile
        found = Backend.fused(backend, each_tile, *[x[key] if type(x) is ndarray else x for x in spread])
        for out, part in zip(results, found):
            partials.append(part if out is None else out.__setitem__(key, part))

    _tiles.run(work, tiles, [x for x in spread if type(x) is ndarray])
    for at, (value, _, reduction, axis, keepdims, _) in enumerate(outputs):
        if reduction is not None:
            places: dict[Any, list[Array]] = {}
            for key, partials in tiles:
                place = [(0, 1) if number in axis else (part.start, part.stop) for number, part in enumerate(key)]
                places.setdefault(tuple(place), []).append(partials[at])
            kept = tuple([1 if number in axis else length for number, length in enumerate(shape)])
            out = _empty(kept, tiles[0][1][at].dtype, layouts.get(value))
            for place, parts in places.items():
                out[tuple([slice(*pair) for pair in place])] = _reductions.kernel(reduction, out.dtype)(
                    np.stack(parts), (0,), False
                )
            results[at] = out if keepdims else out.squeeze(axis)
    return results


@functools.lru_cache(maxsize=256)
def _compiled(backend: Backend, *description: Any) -> CompiledFormula | None:
    from ndtensor.backend._ir.formulas import CompiledFormula, Device  # `import ndtensor` does without the IR

    found = CompiledFormula(Device(backend, None, True), *description)
    return None if found.executable.library_calls else found


def run(backend: Backend, formula: Formula, *inputs: Any) -> list[Array]:
    arrays = [x for x in inputs if type(x) is ndarray]
    shape = np.broadcast_shapes(*{x.shape for x in arrays})
    reactions = {
        (event, how) for each in (*[step.errors for step in formula.steps], np.geterr()) for event, how in each.items()
    }
    watched = {event for event, how in reactions if how != "ignore"}
    if math.prod(shape) < max(SMALLEST_COMPILED, 1) or "under" in watched or _native.why_not():
        return _in_tiles(backend, formula, inputs, shape)
    orders = _eager_orders(formula.steps, inputs, shape)
    compiled = _compiled(
        backend,
        tuple([step._key(inputs) for step in formula.steps]),
        formula.outputs,
        tuple([(x.dtype, x.shape, x.strides) if type(x) is ndarray else None for x in inputs]),
        tuple(_common_order(arrays, shape)),
        tuple([tuple(orders.get(each.value, range(len(shape)))) for each in formula.outputs]),
    )
    if compiled is None:
        return _in_tiles(backend, formula, inputs, shape)
    events: set[str] = set()
    results = compiled(inputs, events if watched else None)
    if events & watched and all(each.into is None for each in formula.outputs):
        del results  # only NumPy can tell which step had the event, or that none did
        return _in_tiles(backend, formula, inputs, shape)
    for event in sorted(events & watched):
        np.divide(*_CAUSES[event])
    return results
