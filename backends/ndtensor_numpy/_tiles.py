"""Elementwise work and copies, cut into tiles for the pool.

Results have the same bits for any number of threads, because tiles depend on the shape alone. Flat memory may be
cut by the thread count too, at whole pages, where no element moves between a vector loop and its scalar tail;
and so may the four operations of arithmetic, which round alike in both.
"""

from __future__ import annotations

import contextvars
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy import ndarray

from ndtensor.backend import Array, Kernel, Key, get_num_threads
from ndtensor_numpy import _buffers, _threads

Runner = Callable[[Callable[[Any], object], Sequence[Any]], None]

SHARED_BYTES = 1 << 23
"""Work that runs at the speed of memory, such as a fill or a maximum, repays waking a thread only from this size."""

LARGE = 1 << 18
"""Below this many elements, waking a thread costs more than it saves."""

_SMALLEST_TILE = 1 << 17
_USUAL_TILE = 1 << 18  # each tile costs its thread a turn at the interpreter
_LARGEST_TILE = 1 << 20
_BRIEF = 1 << 22  # up to this much work, flat memory is cut once for each thread
_HEAD_START = 1 << 17
_PAGE = 4096
_FEWEST_ROWS = 16
_EXACT = (np.add, np.subtract, np.multiply, np.divide)  # which round alike in every loop, for real numbers
_SHORT_BUFFER = 1024
_TRANSPOSE_WIDTH = 128
_CRITICAL_STRIDE = 1024


@functools.lru_cache(maxsize=256)
def tiles(shape: tuple[int, ...], weight: int = 1) -> Sequence[Key]:
    """Keys that cover ``shape`` in C order, where an element stands for ``weight`` units of work."""
    total = math.prod(shape) * weight
    return cut(shape, weight, min(max(total // 8, min(total // 2, _USUAL_TILE), _SMALLEST_TILE), _LARGEST_TILE))


def cut(shape: Sequence[int], weight: int, work: int) -> list[Key]:
    """The same, in tiles of at most ``work`` units where the weight allows it."""
    axis = len(shape) - 1
    while axis > 0 and weight * shape[axis] <= work:
        weight *= shape[axis]
        axis -= 1
    pieces = -(-shape[axis] // max(work // weight, 1))
    cuts = [shape[axis] * piece // pieces for piece in range(pieces + 1)]
    outer = [[slice(at, at + 1) for at in range(length)] for length in shape[:axis]]
    return list(itertools.product(*outer, map(slice, cuts, cuts[1:])))


def shared(length: int, weight: int, grain: int) -> Sequence[slice]:
    """One part of a range for each thread that it is worth, for work whose result does not depend on the cuts."""
    count = min(get_num_threads(), length * weight // _SMALLEST_TILE, length // grain) or 1
    return _threads.shares(length, count, _HEAD_START // weight, grain)


def memory_order(array: Array) -> list[int]:
    """The axes from the slowest to the fastest in memory."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def _flattened(shape: tuple[int, ...], operands: Sequence[Array]) -> list[Any] | None:
    """The operands as vectors and scalars, if each is a scalar or is contiguous and of this shape."""
    flat = []
    for x in operands:
        if type(x) is ndarray and x.ndim:
            if x.shape != shape or not x.flags.c_contiguous:
                return None
            x = x.ravel()
        flat.append(x)
    return flat


def _flat_calls(function: Kernel, out: Array, operands: Sequence[Array], weight: int) -> list[Kernel]:
    """One call for each thread, laid out first, so that the threads hardly meet at the interpreter."""
    calls: list[Kernel] = []
    for part in shared(out.size, weight, _PAGE):
        own = [x[part] if type(x) is ndarray and x.ndim else x for x in operands]
        calls.append(functools.partial(function, *own, out=out[part]))
    return calls


def _is_by_rows(function: Kernel, out: Array, operands: Sequence[Array]) -> bool:
    """Whether contiguous operands that broadcast may be cut by the thread count, along the first axis."""
    if function not in _EXACT or out.dtype.kind == "c" or len(out) < _FEWEST_ROWS or not out.flags.c_contiguous:
        return False
    return all(type(x) is not ndarray or x.flags.c_contiguous for x in operands)


def _row_calls(function: Kernel, out: Array, operands: Sequence[Array]) -> list[Kernel]:
    is_cut = [getattr(x, "ndim", 0) == out.ndim and len(x) > 1 for x in operands]
    return [
        functools.partial(function, *[x[part] if cuts else x for x, cuts in zip(operands, is_cut)], out=out[part])
        for part in shared(len(out), out.size // len(out), 1)
    ]


def in_parts(function: Callable[..., object], arrays: Sequence[Array]) -> None:
    """Share out a function that makes several passes over arrays of one shape."""
    size = arrays[0].size
    if size < _SMALLEST_TILE or not (flat := _flattened(arrays[0].shape, arrays)):
        function(*arrays)
        return
    count = min(get_num_threads(), 2 * size // _SMALLEST_TILE)  # in shorter passes, threads would queue for the GIL
    _threads.run(lambda part: function(*[x[part] for x in flat]), _threads.shares(size, count, _PAGE, _PAGE))


def fill(
    function: Kernel, out: Array, operands: Sequence[Array], weight: int = 1, runner: Runner = _threads.run
) -> None:
    """Run ``function(*operands, out=out)`` tile by tile."""
    shape = out.shape
    if out.size * weight <= _BRIEF and (flat := _flattened(shape, (out, *operands))):
        runner(operator.call, _flat_calls(function, flat[0], flat[1:], weight))
        return
    if out.size <= _BRIEF and _is_by_rows(function, out, operands):
        _with_short_buffer(runner, operator.call, _row_calls(function, out, operands))
        return
    spread = [np.broadcast_to(x, shape) if getattr(x, "shape", ()) not in (shape, ()) else x for x in operands]
    whole = [(x, bool(getattr(x, "ndim", 0))) for x in spread]
    calls = [
        functools.partial(function, *[x[key] if is_cut else x for x, is_cut in whole], out=out[key])
        for key in tiles(shape, weight)
    ]
    run(operator.call, calls, [x for x, is_cut in whole if is_cut], runner)


def run(
    task: Callable[[Any], object], items: Sequence[Any], operands: Sequence[Array], runner: Runner = _threads.run
) -> None:
    """``_threads.run`` for ufuncs. NumPy copies a broadcast operand into its buffer unless a row is longer."""
    if any(0 in x.strides for x in operands):
        _with_short_buffer(runner, task, items)
    else:
        runner(task, items)


def _with_short_buffer(runner: Runner, task: Callable[[Any], object], items: Sequence[Any]) -> None:
    context = contextvars.copy_context()  # the size is a context variable, so not even Ctrl-C can leave it changed
    context.run(np.setbufsize, _SHORT_BUFFER)
    context.run(runner, task, items)


def apply(function: Kernel, dtype: np.dtype[Any], *operands: Array, weight: int = 1) -> Array:
    """A new array of ``function(*operands)``, laid out like its operands."""
    first = operands[0] if getattr(operands[0], "ndim", 0) else operands[-1]
    if type(first) is ndarray and LARGE <= first.size * weight <= _BRIEF:
        if flat := _flattened(first.shape, operands):
            out = _buffers.empty(first.shape, dtype)
            _threads.run(operator.call, _flat_calls(function, out.ravel(), flat, weight))
            return out
    shape = np.broadcast(*operands).shape if len(operands) > 1 else operands[0].shape
    if math.prod(shape) * weight < LARGE:
        return np.asarray(function(*operands))
    model = next((x for x in operands if getattr(x, "shape", ()) == shape and 0 not in x.strides), None)
    if model is None or model.flags.c_contiguous:
        out = _buffers.empty(shape, dtype)
        fill(function, out, operands, weight)
        return out
    order = memory_order(model)
    out = _buffers.empty(tuple(shape[axis] for axis in order), dtype)
    fill(function, out, [np.broadcast_to(x, shape).transpose(order) if np.ndim(x) else x for x in operands], weight)
    return out.transpose(np.argsort(order))


def _assign(source: Array, out: Array) -> None:
    out[...] = source


def _assign_in_strips(source: Array, out: Array) -> None:
    """Lines that lie a large power of two apart evict each other, so such strips pass through a padded buffer."""
    rest, staging = out.shape[:-1], None
    if source.strides[-1] % _CRITICAL_STRIDE == 0:
        rows = np.empty((_TRANSPOSE_WIDTH, math.prod(rest) + 16), source.dtype)
        staging = np.moveaxis(rows[:, :-16].reshape(_TRANSPOSE_WIDTH, *rest), 0, -1)
    for start in range(0, out.shape[-1], _TRANSPOSE_WIDTH):
        strip = source[..., start : start + _TRANSPOSE_WIDTH]
        if staging is not None:
            staging[..., : strip.shape[-1]] = strip
            strip = staging[..., : strip.shape[-1]]
        out[..., start : start + _TRANSPOSE_WIDTH] = strip


def copy_into(out: Array, source: Array) -> None:
    """``out[...] = source`` for arrays that share no memory."""
    if out.size < LARGE:
        out[...] = source
        return
    if np.ndim(source) and not (source.flags.c_contiguous and out.flags.c_contiguous):
        order = memory_order(out)
        out, source = out.transpose(order), np.broadcast_to(source, out.shape).transpose(order)
        steps = [abs(step) for step, length in zip(source.strides, source.shape) if step and length > 1]
        if steps and abs(source.strides[-1]) > max(min(steps), 64):
            # A row of `out` takes one element from each of many cache lines. Narrow strips reuse the lines.
            fill(_assign_in_strips, out, [source])
            return
    fill(_assign, out, [source])


def copy(source: Array, dtype: np.dtype[Any]) -> Array:
    """A C-contiguous copy, cast to ``dtype``."""
    if source.size < LARGE:
        return source.astype(dtype, order="C")
    out = _buffers.empty(source.shape, dtype)
    copy_into(out, source)
    return out
