"""Matrix products of moderate size, and convolutions, whose windows are read in place through tables of offsets.

A tile of the result stays in registers while all of the inner axis goes by. An operand may come from panels, which are
copies in the order of use. The last tile along each axis overlaps the one before it, and stores the same values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ndtensor.backend._ir.contractions import Layout, Offsets
from ndtensor.backend._ir.nests import Address
from ndtensor.backend._ir.nodes import Node
from ndtensor_numpy._native.emitter import Value
from ndtensor_numpy._native.kernel import Kernel
from ndtensor_numpy._native.llvm import Target

_CACHED_BYTES = 1 << 17
"""The panels of the second operand that a thread goes through again and again."""

_ROWS_IN_A_TASK = 8
"""In tiles."""

_FEWEST_TASKS = 16
_TILES = {16: [(6, 2), (4, 3), (8, 1)], 32: [(6, 4), (8, 2), (5, 5), (8, 3), (4, 4), (8, 1)]}
"""Rows and vectors, by the number of registers. The first is taken unless another saves a tenth."""


def _step(offsets: Offsets) -> int | None:
    """The distance from one to the next, if they are evenly spaced from 0."""
    step = int(offsets[1]) if len(offsets) > 1 else 1
    return step if np.array_equal(offsets, np.arange(len(offsets)) * step) else None


def _table(code: Kernel, offsets: Offsets) -> str:
    return code.pointer(Address(0, offsets.ctypes.data))


class Matrices:
    """An operand, cut into panels of a given width along its outer axis."""

    def __init__(self, layout: Layout, width: int) -> None:
        self.layout, self.width, self.length = layout, width, len(layout.outer)
        self.across, self.along, self.panels = _step(layout.outer), _step(layout.inner), -(-self.length // width)

    def lines(self, code: Kernel, address: Address, size: int, count: int) -> Callable[[Value, Value], list[str]]:
        """The function from a batch and a panel to pointers to the first ``count`` of its lines, where they are."""
        base, starts, outer = code.pointer(address), *[_table(code, each) for each in self.layout[:2]]
        last = code.argument(self.length - self.width)

        def find(batch: Value, panel: Value) -> list[str]:
            start, first = code.word(starts, batch), code.offset(outer, (panel * self.width).intrinsic("smin", last), 8)
            return [code.offset(base, start + code.word(first, at), size) for at in range(count)]

        return find

    def distance(self, code: Kernel) -> Callable[[Value], Value]:
        """The function from a place on the inner axis to its offset."""
        if self.along is None:
            table = _table(code, self.layout.inner)
            return lambda at: code.word(table, at)
        along = 1 if self.along == 1 else code.argument(self.along)
        return lambda at: at * along


def _tile(rows: int, columns: int, lanes: int, target: Target) -> tuple[int, int]:
    shapes = _TILES[16 if target.is_x86 and target.vector_bytes < 64 else 32]
    shapes = [(min(height, rows), min(vectors, columns // lanes)) for height, vectors in shapes]

    def price(shape: tuple[int, int]) -> float:
        height, vectors = shape
        each = max(height * vectors, height + 2 * vectors, 10)  # bound by arithmetic, by loads or by latency
        return -(-rows // height) * -(-columns // (vectors * lanes)) * each * (0.9 if shape == shapes[0] else 1)

    return min(shapes, key=price)


class Product:
    def __init__(self, node: Node, target: Target) -> None:
        (first, second), self.dtype = node.options["layouts"], node.dtype
        rows, self.inner, columns, self.batches = map(len, (first.outer, first.inner, second.outer, first.starts))
        self.lanes = min(target.vector_bytes // self.dtype.itemsize, 1 << (columns.bit_length() - 1))
        height, self.vectors = _tile(rows, columns, self.lanes, target)
        self.left, self.right = Matrices(first, height), Matrices(second, self.lanes * self.vectors)
        groups = -(-self.left.panels // _ROWS_IN_A_TASK)
        cached = _CACHED_BYTES // (self.inner * self.right.width * self.dtype.itemsize)
        self.block = max(min(cached, self.batches * groups * self.right.panels // _FEWEST_TASKS), 1)  # in panels
        self.tasks = -(-self.right.panels // self.block), groups
        self.cycles = node.size * self.inner * self.dtype.itemsize // target.vector_bytes
        self.description = f"{self.batches} of {[rows, self.inner]} by {[self.inner, columns]}"

    def is_packed(self, x: Matrices) -> bool:
        """Whether a copy would pay. It does not for windows, which overlap, nor for panels that few tiles read."""
        if x is self.left:
            return x.along not in (1, None) and x.across is not None
        return x.across != 1 or (x.along is not None and self.left.panels > _ROWS_IN_A_TASK)

    def packed_bytes(self, x: Matrices) -> int:
        return self.batches * x.panels * x.width * self.inner * self.dtype.itemsize

    def pack(self, code: Kernel, x: Matrices, source: Address, to: Address) -> None:
        """The kernel that copies a range of panels."""
        dtype, size, inner, panels = self.dtype, self.dtype.itemsize, code.argument(self.inner), code.argument(x.panels)
        lines_of, distance = x.lines(code, source, size, 1 if x.across == 1 else x.width), x.distance(code)
        in_fours = x.along == 1 or (not self.inner % 4 and (np.diff(x.layout.inner.reshape(-1, 4)) == 1).all())

        def copy_panel(number: Value) -> None:
            batch, target = number / panels, code.offset(code.pointer(to), number * inner * x.width, size)
            lines = lines_of(batch, number - batch * panels)

            def copy_line(at: Value) -> None:
                along = distance(at)
                found = [code.load(code.offset(line, along, size), dtype, x.width // len(lines)) for line in lines]
                code.store(code.offset(target, at * x.width, size), code.vector(found))

            def transpose(at: Value) -> None:
                at = at.intrinsic("smin", inner - 4)
                along, corner = distance(at), code.offset(target, at * x.width, size)
                for first in range(0, x.width, 4):
                    rows = [code.load(code.offset(line, along, size), dtype, 4) for line in lines[first : first + 4]]
                    for step, column in enumerate(_transposed(rows)):
                        code.store(code.offset(corner, step * x.width + first, size), column)

            if in_fours and x.across != 1 and not x.width % 4 and self.inner >= 4:
                code.loop(0, inner, 4, transpose)
            else:
                code.loop(0, inner, 1, copy_line)

        code.loop(code.start, code.stop, 1, copy_panel)

    def _reader(
        self, code: Kernel, x: Matrices, address: Address, panels: Address | None, count: int
    ) -> tuple[Callable[[Value, Value], list[str]], Callable[[Value], Value]]:
        """``Matrices.lines`` and ``Matrices.distance``, for an operand that may have been packed."""
        size = self.dtype.itemsize
        if panels is None:
            return x.lines(code, address, size, count), x.distance(code)
        base, number, each = code.pointer(panels), code.argument(x.panels), code.argument(self.inner * x.width)

        def lines(batch: Value, panel: Value) -> list[str]:
            first = code.offset(base, (batch * number + panel) * each, size)
            return [code.offset(first, at, size) for at in range(count)]

        return lines, lambda at: at * x.width

    def multiply(
        self, code: Kernel, operands: Sequence[Address], panels: Mapping[int, Address], result: Address
    ) -> None:
        """The kernel for a range of tasks. A third operand is added to each row."""
        a, b, dtype, size = self.left, self.right, self.dtype, self.dtype.itemsize
        inner, rows, columns, row_panels, column_panels, block, blocks, groups = map(
            code.argument, (self.inner, a.length, b.length, a.panels, b.panels, self.block, *self.tasks)
        )
        left_lines, left_distance = self._reader(code, a, operands[0], panels.get(0), a.width)
        right_lines, right_distance = self._reader(code, b, operands[1], panels.get(1), 1)
        lanes, zero = range(0, b.width, self.lanes), code.constant(0, dtype).spread(self.lanes)

        def vectors_at(pointer: str, offset: Value) -> list[Value]:
            first = code.offset(pointer, offset, size)
            return [code.load(code.offset(first, lane, size), dtype, self.lanes) for lane in lanes]

        def tile(batch: Value, row: Value, column: Value) -> None:
            lines, (panel,) = left_lines(batch, row), right_lines(batch, column)

            def add_terms(at: Value, *totals: Value) -> list[Value]:
                vectors, along = vectors_at(panel, right_distance(at)), left_distance(at)
                old, new = iter(totals), []
                for line in lines:
                    factor = code.load(code.offset(line, along, size), dtype).spread(self.lanes)
                    new += [factor.fma(vector, next(old)) for vector in vectors]
                return new

            totals = iter(code.loop(0, inner, 1, add_terms, *[zero] * (a.width * self.vectors)))
            top, start = (
                (row * a.width).intrinsic("smin", rows - a.width),
                (column * b.width).intrinsic("smin", columns - b.width),
            )
            corner = code.offset(code.pointer(result), (batch * rows + top) * columns + start, size)
            addends = vectors_at(code.pointer(operands[2]), start) if operands[2:] else None
            for at in range(a.width):
                line = code.offset(corner, columns * at, size)
                for number, (lane, total) in enumerate(zip(lanes, totals)):
                    code.store(code.offset(line, lane, size), total + addends[number] if addends else total)

        def task(number: Value) -> None:
            rest = number / groups
            batch = rest / blocks
            first_row, first_column = (number - rest * groups) * _ROWS_IN_A_TASK, (rest - batch * blocks) * block
            last_row = (first_row + _ROWS_IN_A_TASK).intrinsic("smin", row_panels)
            last_column = (first_column + block).intrinsic("smin", column_panels)

            def row_of_tiles(row: Value) -> None:
                code.loop(first_column, last_column, 1, lambda column: tile(batch, row, column))

            code.loop(first_row, last_row, 1, row_of_tiles)

        code.loop(code.start, code.stop, 1, task)

    @property
    def task_count(self) -> int:
        return self.batches * math.prod(self.tasks)


def _transposed(rows: list[Value]) -> list[Value]:
    """Of four vectors of four."""
    pairs = [rows[at].shuffled(order, rows[at + 1]) for order in ((0, 4, 1, 5), (2, 6, 3, 7)) for at in (0, 2)]
    return [pairs[at].shuffled(order, pairs[at + 1]) for at in (0, 2) for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
