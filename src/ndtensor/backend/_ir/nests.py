"""The loops of a group of nodes and the memory that they touch, from which a backend generates a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndtensor.backend._ir.builder import uniform
from ndtensor.backend._ir.fusion import WRITES, Group, direct, squeezed
from ndtensor.backend._ir.lowering import REDUCTIONS
from ndtensor.backend._ir.nodes import DType, Node, viewed
from ndtensor.backend._ir.views import View, whole

NO_VALUE = frozenset({"check", "piece", *WRITES, *REDUCTIONS})
"""The ops that consume their last operand, and give nothing to the rest of their nest."""


class Address(NamedTuple):
    """The contents of a register, plus some bytes."""

    register: int
    offset: int

    def moved(self, by: int) -> Address:
        return Address(self.register, self.offset + by)


Locator = Callable[[Node], Address]


class Access(NamedTuple):
    address: Address
    dtype: DType
    strides: tuple[int, ...]  # in elements, for each loop
    writes: bool
    is_transient: bool = False  # it does not outlive a tile

    def span(self, extents: Sequence[int]) -> tuple[int, int]:
        """In bytes."""
        low, high = View(tuple(extents), self.strides, 0).span()
        return self.address.offset + low * self.dtype.itemsize, self.address.offset + high * self.dtype.itemsize


def group_of(nodes: list[Node], shape: tuple[int, ...]) -> Group:
    """A nest that is no part of a schedule."""
    group = Group("nest", squeezed(shape), 0)
    group.nodes, group.cost = nodes, len(nodes)
    return group


class Nest:
    """Loops that every access steps through as one are merged. An access has the key ``(node, writes)``."""

    def __init__(self, group: Group, stored: set[Node], locate: Locator) -> None:
        self.nodes, self.cost, self.members = group.nodes, group.cost, set(group.nodes)
        self.reductions = [node for node in self.nodes if node.op in REDUCTIONS]
        self.accesses: dict[tuple[Node, bool], Access] = {}

        def add(key: tuple[Node, bool], base: Node, view: View) -> None:
            address = locate(base).moved(view.offset * base.dtype.itemsize)
            self.accesses[key] = Access(address, base.dtype, view.squeezed().strides, key[1])

        for node in self.nodes:
            for x in self.operands(node):
                if direct(x) not in self.members and uniform(x) is None:
                    add((x, False), *viewed(x))
            if node.op == "take":
                add((node, False), node.operands[0], node.options["view"])
            if node.op in WRITES or node.op == "piece":
                add((node, True), node, node.options["view"])
            elif node.op in REDUCTIONS:
                add((node, True), node, whole(node.shape).broadcast(node.operands[0].shape))
            elif node in stored:
                add((node, True), node, whole(node.shape))
        loops: list[tuple[int, list[int]]] = []
        for axis, length in enumerate(group.shape):
            strides = [each.strides[axis] for each in self.accesses.values()]
            if loops and loops[-1][1] == [length * step for step in strides]:
                length *= loops.pop()[0]
            loops.append((length, strides))
        self.set_loops(loops or [(1, [0] * len(self.accesses))])
        self.size = math.prod(self.extents)

    @staticmethod
    def operands(node: Node) -> Sequence[Node]:
        """Those that are read element by element."""
        return node.operands[node.op in WRITES or node.op == "take" :]

    def loops(self) -> list[tuple[int, list[int]]]:
        """The length of each, and the stride of each access along it."""
        return [(n, [each.strides[at] for each in self.accesses.values()]) for at, n in enumerate(self.extents)]

    def set_loops(self, loops: Sequence[tuple[int, list[int]]]) -> None:
        for at, (key, each) in enumerate(self.accesses.items()):
            self.accesses[key] = each._replace(strides=tuple([strides[at] for _, strides in loops]))
        self.extents = [length for length, _ in loops]

    def is_indexed(self, node: Node, writes: bool) -> bool:
        """Whether each element of an access is moved by an offset of its own."""
        return node.op == ("put" if writes else "take") and node in self.members

    def uses(self, late: Sequence[Node] = ()) -> list[Use]:
        """The ``late`` reductions are stored only after the last row."""
        uses = []
        for (node, writes), access in self.accesses.items():
            span = access.span(self.extents)
            if is_indexed := self.is_indexed(node, writes):
                start = access.address.offset - node.options["view"].offset * node.dtype.itemsize
                span = start, start + node.operands[0].size * node.dtype.itemsize
            uses.append(Use(self, (node, writes), access, span, not (is_indexed or node in late)))
        return uses


class Use(NamedTuple):
    """An access, for deciding whether nests can run together. A *row* is an equal part of each one's first loop."""

    nest: Nest
    key: Any
    access: Access
    span: tuple[int, int]
    is_by_rows: bool

    def lies_in(self, start: Address, size: int) -> bool:
        return self.access.address.register == start.register and start.offset <= self.span[0] < start.offset + size

    def row(self, rows: int) -> tuple[int, int, int]:
        """The distance between rows, and the bytes of the first."""
        steps, *rest = self.nest.extents
        distance = steps // rows * self.access.strides[0] * self.access.dtype.itemsize
        return distance, *self.access.span([steps // rows, *rest])

    def is_apart_from(self, other: Use) -> bool:
        """Whether they are of different buffers, or both only read."""
        ours, theirs = self.access, other.access
        return ours.address.register != theirs.address.register or not (ours.writes or theirs.writes)

    def allows(self, other: Use, rows: int) -> bool:
        """Whether each row of one is independent of all other rows of the other."""
        if self.is_apart_from(other) or max(self.span[0], other.span[0]) >= min(self.span[1], other.span[1]):
            return True
        (step, low, high), (other_step, other_low, other_high) = self.row(rows), other.row(rows)
        return (
            self.is_by_rows and other.is_by_rows and step == other_step >= max(high, other_high) - min(low, other_low)
        )
