"""Reading and writing through a window.

Most windows are a *box* of the buffer, reshaped, flipped and transposed, and cost one step for each block. Sliding
windows are read with halos. Any other goes element by element.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend import Buffer, Window
from ndtensor_dask import _chunks, _compute, _elementwise, _grid, _halos, _routing, _settings
from ndtensor_dask._blockwise import blockwise
from ndtensor_dask._chunks import Ints, Solid
from ndtensor_dask._grid import Grid, build, constant, generated
from ndtensor_dask._layout import broadcast, flip, inverse, put_box, regrid, reshape, take_box, transpose
from ndtensor_dask._nodes import Block, BlockOp, DType, TaskNode, known

_INDEX = np.dtype(np.int64)


def fresh(grid: Grid) -> Window:
    """A window on a new storage."""
    return Buffer(grid.keep(), grid.shape, grid.dtype).window()


def _base(buffer: Buffer) -> Grid:
    """The elements in C order. A flat storage takes the shape of the first array of rows that is written to in it."""
    value = buffer.value
    return value if type(value) is Grid else _grid.from_host(value.copy())


def _store(buffer: Buffer, grid: Grid) -> None:
    if type(buffer.value) is Grid:
        buffer.value = grid.keep()
    else:
        buffer.value[...] = _compute.to_host([grid])[0].reshape(buffer.value.shape)


def share(window: Window) -> Block:
    """The window as a NumPy array. The storage moves into that memory, so writes to it are no longer lazy."""
    buffer = window.buffer
    with buffer.lock:
        if type(buffer.value) is Grid:
            _settings.check_gather(buffer.nbytes())
            buffer.value = _compute.to_host([buffer.value])[0]
    offset = window.offset if window.size else 0
    view: Block = np.ndarray(window.shape, window.dtype, buffer.value.reshape(-1).view("u1"), offset, window.strides)
    view.flags.writeable = window.writable
    return view


def _split(dtype: DType, block: Block) -> Block:
    return block[..., None].view(dtype)


def _join(dtype: DType, block: Block) -> Block:
    return np.ascontiguousarray(block).view(dtype)[..., 0]


def _into_units(grid: Grid, unit: DType) -> Grid:
    """The bytes of each element as a new last axis."""
    count, op = grid.dtype.itemsize // unit.itemsize, BlockOp("view", _split)
    make = lambda index, _: op.now_or_later(unit, grid.nodes[index[:-1]])  # noqa: E731
    return build((*grid.chunks, (count,)), unit, make, (*grid.shape, count))


def _from_units(grid: Grid, dtype: DType) -> Grid:
    grid, axes = regrid(grid, (*grid.chunks[:-1], grid.shape[-1:])), range(grid.ndim)
    op = BlockOp("view", functools.partial(_join, dtype))
    return blockwise(op, dtype, axes[:-1], (grid, axes), whole=axes[-1:], broadcasts=True)


class _Box(NamedTuple):
    shape: Ints  # of the base, with some axes split if need be
    ranges: list[range]


def _box(base: Ints, shape: Ints, steps: Ints, start: int) -> _Box | None:
    """The box whose elements in C order are those of a view with descending, positive steps."""
    runs: list[tuple[int, int]] = []
    for length, step in zip(shape[::-1], steps[::-1]):
        if runs and step == runs[-1][0] * runs[-1][1]:
            runs[-1] = runs[-1][0] * length, runs[-1][1]
        else:
            runs.append((length, step))
    units = [math.prod(base[axis + 1 :]) for axis in range(len(base))]
    ranges = [range(at := start // unit % length, at + 1) for unit, length in zip(units, base)]
    free = len(base)  # the axes from here on have been taken or passed
    for length, step in runs:
        while length > 1:
            axis = next(axis for axis, unit in enumerate(units) if unit <= step and base[axis] > 1)
            by, first = step // units[axis], ranges[axis].start
            if step % units[axis] or axis > free:
                return None
            if axis == free:
                if by == 1 or by >= base[axis] or base[axis] % by:
                    return None
                return _box((*base[:axis], base[axis] // by, by, *base[axis + 1 :]), shape, steps, start)
            fits = len(range(first, base[axis], by))
            if length > fits and (base[axis] % by or first >= by or length % fits or fits == 1):
                return None
            count, free = min(length, fits), axis
            ranges[axis] = range(first, first + count * by, by)
            length, step = length // count, step * count
    return _Box(base, ranges)


def _coordinate(steps: Ints, start: int, unit: int, length: int, key: tuple[slice, ...]) -> Block:
    position = np.asarray(start)
    for part, step in zip(key, steps):
        position = position[..., None] + np.arange(part.start, part.stop) * step
    return np.asarray(position // unit % length)


class _Pattern:
    """A window in the elements of its base, without repeats, with positive steps from the slowest to the fastest."""

    def __init__(self, window: Window) -> None:
        self.base, self.full = _base(window.buffer), window.shape
        self.unit: DType | None = None
        size, strides = window.dtype.itemsize, window.strides
        common = math.gcd(
            size, self.base.dtype.itemsize, window.offset, *[s for s, n in zip(strides, self.full) if n > 1]
        )
        if window.dtype != self.base.dtype or common != size:
            self.unit = window.dtype if common == size else np.dtype(f"u{common}")
            self.base = _into_units(self.base, self.unit)
            self.full, strides = (*self.full, size // common), (*strides, common)
        varying = [axis for axis, length in enumerate(self.full) if length > 1 and strides[axis]]
        axes = sorted(varying, key=lambda axis: -abs(strides[axis]))
        self.compact = tuple([length if axis in varying else 1 for axis, length in enumerate(self.full)])
        self.order = tuple([varying.index(axis) for axis in axes])
        self.flipped = tuple([at for at, axis in enumerate(axes) if strides[axis] < 0])
        self.shape = tuple([self.full[axis] for axis in axes])
        self.steps = tuple([abs(strides[axis]) // common for axis in axes])
        self.start = window.offset // common - sum([(self.shape[at] - 1) * self.steps[at] for at in self.flipped])
        if self.unit is None and self.base.ndim == 1 and (rows := self._as_rows()) is not None:
            notes, key = self.base.notes, ("rows", rows)
            self.base = notes[key] if key in notes else notes.setdefault(key, reshape(self.base, rows))
        self.box = _box(self.base.shape, self.shape, self.steps, self.start)

    def _as_rows(self) -> Ints | None:
        """The shape of a flat base, as after a random draw, in which this window is a plain slice."""
        units = (*self.base.shape, *self.steps)
        if len(units) < 3 or units[-1] != 1 or any(outer % inner for outer, inner in itertools.pairwise(units)):
            return None
        rows = tuple([outer // inner for outer, inner in itertools.pairwise(units)])
        fits = all(self.start // step % n + own <= n for step, n, own in zip(self.steps, rows, self.shape))
        return rows if fits else None

    def _windows(self) -> Grid | None:
        found = _halos.windows(self.base, self.shape, self.steps, self.start)
        if found is None and self.base.ndim > 1 and self.steps[-1] == 1 and self.steps[0] < self.base.shape[-1]:
            return _halos.windows(reshape(self.base, (math.prod(self.base.shape),)), self.shape, self.steps, self.start)
        return found

    def _indices(self) -> list[Grid]:
        op, small = BlockOp("view", _coordinate), math.prod(self.shape) * _INDEX.itemsize <= _settings.SMALL

        def along(axis: int) -> Grid:
            def make(key: tuple[slice, ...]) -> TaskNode:
                given = self.steps, self.start, math.prod(self.base.shape[axis + 1 :]), self.base.shape[axis], key
                return known(_coordinate(*given)) if small else op(*given)

            return generated(self.shape, _INDEX, make)

        return list(map(along, range(self.base.ndim)))

    def read(self, chunks_only: bool = False) -> Grid:
        if self.box is not None:
            grid = reshape(take_box(reshape(self.base, self.box.shape), self.box.ranges), self.shape)
        elif (found := self._windows()) is not None:
            grid = found
        else:
            chunks = _chunks.automatic(self.shape, _INDEX.itemsize)
            stand_in = constant(0, self.shape, self.base.dtype)
            grid = regrid(stand_in if chunks_only else _routing.gather(self.base, self._indices()), chunks)
        return broadcast(reshape(transpose(flip(grid, self.flipped), inverse(self.order)), self.compact), self.full)

    def write(self, value: Grid, combine: str | None = None) -> Grid:
        value = value if self.unit is None else _into_units(value, self.unit)
        value = reshape(value, tuple([length for length in self.full if length > 1]))
        value = flip(transpose(value, self.order), self.flipped)
        if self.box is None:
            return _routing.scatter(self.base, self._indices(), value, accumulate=False)
        shape, ranges = self.box
        grid = put_box(reshape(self.base, shape), ranges, reshape(value, tuple(map(len, ranges))), combine)
        grid = reshape(grid, self.base.shape)
        return regrid(grid, tuple([old or new for old, new in zip(self.base.chunks, grid.chunks)]))


def read(window: Any, chunks_only: bool = False) -> Grid:
    """The present values."""
    if window.is_whole():
        return reshape(_base(window.buffer), window.shape)
    if not window.size:
        return constant(0, window.shape, window.dtype)
    pattern = _Pattern(window)
    grid = pattern.read(chunks_only)
    return grid if pattern.unit is None else _from_units(grid, window.dtype)


def chunks(window: Window) -> Solid:
    """The chunks of ``read``, found without computing anything."""
    return read(window, chunks_only=True).solid_chunks()


def assign(window: Window, value: Grid) -> None:
    """Replace the elements of a window by a grid of its shape and dtype."""
    if not window.size:
        return
    if window.is_whole():
        _store(window.buffer, put_box(read(window), list(map(range, window.shape)), value))
        return
    pattern = _Pattern(window)
    grid = pattern.write(value)
    _store(window.buffer, grid if pattern.unit is None else _from_units(grid, window.buffer.dtype))


def update(window: Window, name: str, *operands: Any) -> None:
    """Replace the elements of a window by an elementwise kernel of them and the operands.

    For arithmetic on part of a tensor, the operand is brought to the blocks of the storage, and not they to it.
    """
    value = operands[0] if name in _elementwise.ARITHMETIC else None
    if type(value) is Grid and value.dtype == window.dtype and window.size and not window.is_whole():
        pattern = _Pattern(window)
        if pattern.box is not None and pattern.unit is None:
            _store(window.buffer, pattern.write(broadcast(value, window.shape), name))
            return
    assign(window, _elementwise.run(name, window.dtype, read(window), *operands))
