"""Matrix products of moderate size, for which a return to Python and BLAS would cost a good part of the time.

A tile of the result stays in registers while all of the inner axis goes by. Its operands come from panels, which are
copies in the order of use. The last tile along each axis overlaps the one before it, and stores the same values.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ndtensor.backend._ir.nodes import Node, viewed
from ndtensor.backend._ir.views import View
from ndtensor_numpy._native.emitter import Value
from ndtensor_numpy._native.kernel import Address, Kernel
from ndtensor_numpy._native.llvm import Target

_ROWS = 6
_CACHED_BYTES = 1 << 17
"""The panels of the second operand that a thread goes through again and again."""

_ROWS_IN_A_TASK = 8
"""In tiles."""


class Matrices(NamedTuple):
    """A stack, in which ``[batch, outer, inner]`` is at ``starts[batch] + outer * across + inner * along``."""

    address: Address
    starts: np.ndarray[Any, Any]
    length: int  # of the outer axis
    across: int
    along: int
    width: int  # of a panel

    @property
    def panels(self) -> int:
        return -(-self.length // self.width)


def _matrices(address: Address, view: View, outer: int, width: int) -> Matrices:
    starts = View(view.shape[:-2], view.strides[:-2], 0).offsets().reshape(-1).astype(np.int64)
    return Matrices(address, starts, view.shape[outer], view.strides[outer], view.strides[-3 - outer], width)


class Product:
    def __init__(self, node: Node, addresses: list[Address], target: Target) -> None:
        (first, second), self.dtype = (viewed(x)[1] for x in node.operands), node.dtype
        rows, self.inner, columns = *first.shape[-2:], second.shape[-1]
        self.lanes = min(target.vector_bytes // self.dtype.itemsize, 1 << (columns.bit_length() - 1))
        self.vectors = min(
            2 if target.is_x86 and target.vector_bytes < 64 else 4, 1 << ((columns // self.lanes).bit_length() - 1)
        )
        self.left = _matrices(addresses[0], first, -2, min(_ROWS, rows))
        self.right = _matrices(addresses[1], second, -1, self.lanes * self.vectors)
        self.batches = len(self.left.starts)
        self.block = max(_CACHED_BYTES // (self.inner * self.right.width * self.dtype.itemsize), 1)  # in panels
        self.tasks = -(-self.right.panels // self.block), -(-self.left.panels // _ROWS_IN_A_TASK)
        self.cycles = node.size * self.inner * self.dtype.itemsize // target.vector_bytes

    def is_packed(self, x: Matrices) -> bool:
        """Whether a copy would pay. That of the second operand does not if few tiles read it."""
        return x.along != 1 if x is self.left else x.across != 1 or self.left.panels > _ROWS_IN_A_TASK

    def packed_bytes(self, x: Matrices) -> int:
        return self.batches * x.panels * x.width * self.inner * self.dtype.itemsize

    def _start(self, code: Kernel, x: Matrices, batch: Value, panel: Value) -> str:
        """The first element of a panel's place in the operand."""
        start = code.word(code.pointer(Address(0, x.starts.ctypes.data)), batch)
        first = (panel * x.width).intrinsic("smin", code.argument(x.length - x.width))
        return code.offset(code.pointer(x.address), start + first * code.argument(x.across), self.dtype.itemsize)

    def pack(self, code: Kernel, x: Matrices, to: Address) -> None:
        """The kernel that copies a range of panels."""
        dtype, size = self.dtype, self.dtype.itemsize

        def copy_panel(number: Value) -> None:
            batch = number / (panels := code.argument(x.panels))
            source, inner = self._start(code, x, batch, number - batch * panels), code.argument(self.inner)
            target, along, across = (
                code.offset(code.pointer(to), number * inner * x.width, size),
                *map(code.argument, (x.along, x.across)),
            )
            lines = [code.offset(source, across * at, size) for at in range(1 if x.across == 1 else x.width)]

            def copy_line(at: Value) -> None:
                found = [code.load(code.offset(line, at * along, size), dtype, x.width // len(lines)) for line in lines]
                code.store(code.offset(target, at * x.width, size), code.vector(found))

            def transpose(at: Value) -> None:
                at = at.intrinsic("smin", inner - 4)
                for first in range(0, x.width, 4):
                    rows = [code.load(code.offset(line, at, size), dtype, 4) for line in lines[first : first + 4]]
                    for step, column in enumerate(_transposed(rows)):
                        code.store(code.offset(target, (at + step) * x.width + first, size), column)

            if x.along == 1 and x.across != 1 and not x.width % 4 and self.inner >= 4:
                code.loop(0, inner, 4, transpose)
            else:
                code.loop(0, inner, 1, copy_line)

        code.loop(code.start, code.stop, 1, copy_panel)

    def multiply(self, code: Kernel, left: Address | None, right: Address | None, result: Address) -> None:
        """The kernel for a range of tasks. An operand is read where it is, unless it has been packed."""
        a, b, dtype, size = self.left, self.right, self.dtype, self.dtype.itemsize
        inner, rows, columns, row_panels, column_panels, block, blocks, groups = map(
            code.argument, (self.inner, a.length, b.length, a.panels, b.panels, self.block, *self.tasks)
        )

        def tile(batch: Value, row: Value, column: Value) -> None:
            if left is None:
                first, across = self._start(code, a, batch, row), code.argument(a.across)
                lines, step = [code.offset(first, across * at, size) for at in range(a.width)], 1
            else:
                first = code.offset(code.pointer(left), (batch * row_panels + row) * inner * a.width, size)
                lines, step = [code.offset(first, at, size) for at in range(a.width)], a.width
            pitch: Value | int = b.width
            if right is None:
                panel, pitch = self._start(code, b, batch, column), code.argument(b.along)
            else:
                panel = code.offset(code.pointer(right), (batch * column_panels + column) * inner * b.width, size)

            def add_terms(at: Value, *totals: Value) -> list[Value]:
                vectors = [code.load(code.offset(panel, at * pitch + lane, size), dtype, self.lanes) for lane in lanes]
                old, new = iter(totals), []
                for line in lines:
                    factor = code.load(code.offset(line, at * step, size), dtype).spread(self.lanes)
                    new += [factor.fma(vector, next(old)) for vector in vectors]
                return new

            lanes, zero = range(0, b.width, self.lanes), code.constant(0, dtype).spread(self.lanes)
            totals = iter(code.loop(0, inner, 1, add_terms, *[zero] * (a.width * self.vectors)))
            top, start = (
                (row * a.width).intrinsic("smin", rows - a.width),
                (column * b.width).intrinsic("smin", columns - b.width),
            )
            corner = code.offset(code.pointer(result), (batch * rows + top) * columns + start, size)
            for at in range(a.width):
                for lane in lanes:
                    code.store(code.offset(corner, columns * at + lane, size), next(totals))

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
