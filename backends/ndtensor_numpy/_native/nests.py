"""A nest as a vector loop.

The last vector of a lane overlaps the one before it, so there is no second loop for the tail, and no access outside an
array. Where computing an element twice would matter, the lanes that are not ``fresh`` are masked.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ndtensor.backend._ir.builder import identity
from ndtensor.backend._ir.fusion import WRITES, Group, direct
from ndtensor.backend._ir.lowering import COMBINERS
from ndtensor.backend._ir.nests import NO_VALUE, Address, Locator, Nest
from ndtensor.backend._ir.nodes import BOOL, DType, Node
from ndtensor_numpy._native import elementwise
from ndtensor_numpy._native.emitter import F32, F64, I32, Value
from ndtensor_numpy._native.kernel import Kernel

_SHORT_BODY = 24
"""A loop with at most this many operations takes two registers at a time."""

_SCATTERED_LANES = 8
"""A loop that moves elements one by one gains nothing from more, and takes longer to compile."""

_LONGEST_FIXED = 32
_MOST_NARROW_TERMS = 32
"""A lane may add this many in float32, which is about as exact as pairwise summation."""


def accumulator_dtype(node: Node) -> DType:
    return F64 if node.op == "sum" and node.dtype == F32 else node.dtype


def _accumulated(node: Node, x: Value, old: Value, is_first: Value) -> Value:
    """At the first visit, ``old`` is whatever the memory held. It must raise no floating-point flag."""
    return elementwise.apply(COMBINERS[node.op], x, is_first.select(identity(node.op, x.dtype), old))


class VectorNest(Nest):
    def __init__(self, group: Group, stored: set[Node], locate: Locator, vector_bytes: int) -> None:
        super().__init__(group, stored, locate)
        self.is_serial = self.nodes[-1].op == "put"
        itemsizes = [x.dtype.itemsize for node in self.nodes for x in (node, *node.operands) if x.dtype.kind == "f"]
        self.lanes = vector_bytes // max(min(itemsizes, default=4), 4) * (2 if self.cost <= _SHORT_BODY else 1)
        if not self.is_serial:
            self._arrange()
        if self.cost <= _SHORT_BODY and any(
            each.strides[-1] not in ((0, 1) if each.writes else (-1, 0, 1, 2)) for each in self.accesses.values()
        ):
            self.lanes = min(self.lanes, _SCATTERED_LANES)
        self.cycles = self.size * (self.cost + len(self.accesses)) * max(itemsizes, default=4) // vector_bytes + 8

    def _arrange(self) -> None:
        """Put the best loop for vectors last."""

        def price(loop: tuple[int, list[int]]) -> float:
            scattered = sum([1 + each.writes for each, step in zip(self.accesses.values(), loop[1]) if abs(step) > 1])
            return scattered + (self.cost + len(loop[1])) / min(loop[0], self.lanes) + 8 / loop[0]

        loops = self.loops()
        loops.append(loops.pop(min(reversed(range(len(loops))), key=lambda at: price(loops[at]))))
        if len(loops) > 2 and loops[0][0] < 8:  # the first loop is the one that threads share
            loops.insert(0, loops.pop(max(range(len(loops) - 1), key=lambda at: loops[at][0])))
        self.set_loops(loops)

    def spans_rows(self, node: Node) -> bool:
        """Whether a reduction combines along the first loop."""
        return not self.accesses[node, True].strides[0]

    def needs_partials(self, node: Node, parts: int, is_tiled: bool) -> bool:
        """Whether a reduction must first collect totals in other memory than its result."""
        outer = self.accesses[node, True].strides[: -1 if len(self.extents) > 1 or not is_tiled else None]
        return (parts > 1 and self.spans_rows(node)) or (0 in outer and accumulator_dtype(node) != node.dtype)

    def emit(self, code: Kernel, partials: Mapping[Node, Address], shortest: int | None, grain: int) -> None:
        """If the first loop is cut into tiles, each is at least ``shortest`` long, and a multiple of ``grain``."""
        _Emitter(self, code, partials, shortest, grain).emit()


class _Emitter:
    def __init__(
        self, nest: VectorNest, code: Kernel, partials: Mapping[Node, Address], shortest: int | None, grain: int
    ) -> None:
        self.nest, self.code, self.partials, self.is_tiled = nest, code, partials, shortest is not None
        self.accesses = dict(nest.accesses)
        for node, address in partials.items():
            self.accesses[node, True] = self.accesses[node, True]._replace(
                address=address, dtype=accumulator_dtype(node)
            )
        self.varies = {key[0] for key, each in self.accesses.items() if each.strides[-1] and not each.writes}
        for node in nest.nodes:
            if any(x in self.varies or direct(x) in self.varies for x in nest.operands(node)):
                self.varies.add(node)
        length, multiple = (shortest, grain) if shortest and len(nest.extents) == 1 else (nest.extents[-1],) * 2
        self.lanes, last = min(nest.lanes, 1 << (length.bit_length() - 1)), nest.nodes[-1]
        if nest.is_serial and (self._varies(last.operands[1]) or not self.accesses[last, True].strides[-1]):
            self.lanes = 1
        self.has_tail = bool(multiple % self.lanes)
        self.blends = self.has_tail and any(node.op in WRITES for node in nest.nodes)

    def _varies(self, x: Node) -> bool:
        return x in self.varies or direct(x) in self.varies

    def emit(self) -> None:
        code, extents = self.code, self.nest.extents
        pointers = {key: code.pointer(each.address) for key, each in self.accesses.items()}
        for key, each in self.accesses.items():
            if each.is_transient:
                pointers[key] = code.offset(
                    pointers[key], code.shift * code.argument(each.strides[0]), each.dtype.itemsize
                )
        for node in self.partials:
            if self.nest.spans_rows(node):
                share = (code.part >> 1) * code.argument(node.size)
                pointers[node, True] = code.offset(pointers[node, True], share, accumulator_dtype(node).itemsize)
        self.bounds = [(code.start, code.stop)]
        self.bounds += [
            (code.constant(0), code.constant(n) if n <= _LONGEST_FIXED else code.argument(n)) for n in extents[1:]
        ]
        self.steps = [
            {
                step: code.argument(step)
                for step in dict.fromkeys([each.strides[at] for each in self.accesses.values()])
                if step
            }
            for at in range(len(extents) - 1)
        ]
        self._outer(pointers, [])

    def _outer(self, pointers: dict[Any, str], indices: list[Value]) -> None:
        code, depth = self.code, len(indices)
        if depth == len(self.steps):
            self._inner(pointers, indices)
            return

        def body(index: Value) -> None:
            moves = {step: index * value for step, value in self.steps[depth].items()}
            moved = {
                key: code.offset(pointers[key], moves.get(each.strides[depth], 0), each.dtype.itemsize)
                for key, each in self.accesses.items()
            }
            self._outer(moved, [*indices, index])

        code.loop(*self.bounds[depth], 1, body)

    def _is_first(self, node: Node, indices: Sequence[Value]) -> Value:
        """Whether this is the first visit to the present elements of a reduction's result."""
        first, strides = self.code.constant(True, BOOL), self.accesses[node, True].strides
        for index, (start, _), step in zip(indices, self.bounds, strides):
            first = first if step else index.equals(start) & first
        return first if strides[0] or not self.is_tiled else (self.code.part & 1).equals(1) & first

    def _load(self, pointer: str, dtype: DType, step: int) -> Value:
        code, lanes, size = self.code, self.lanes, dtype.itemsize
        if step == 1 or lanes == 1:
            return code.load(pointer, dtype, lanes)
        if step == -1:
            return code.load(code.offset(pointer, 1 - lanes, size), dtype, lanes).shuffled(range(lanes)[::-1])
        if step == 2:
            low, high = (code.load(code.offset(pointer, at, size), dtype, lanes) for at in (0, lanes - 1))
            return low.shuffled([at + (at >= lanes) for at in range(0, 2 * lanes, 2)], high)
        return code.vector([code.load(code.offset(pointer, at * step, size), dtype) for at in range(lanes)])

    def _store(self, pointer: str, x: Value, step: int) -> None:
        x = x.spread(self.lanes)
        if step == 1:
            self.code.store(pointer, x)
            return
        for at in range(self.lanes):
            self.code.store(self.code.offset(pointer, at * step, x.dtype.itemsize), x.lane(at))

    def _inner(self, pointers: dict[Any, str], indices: list[Value]) -> None:
        code, nest, lanes, fixed = self.code, self.nest, self.lanes, dict[Node, Value]()
        self._compute([node for node in nest.nodes if node not in self.varies], fixed, pointers)
        needed = {
            x: None for node in nest.nodes if node in self.varies for x in nest.operands(node) if not self._varies(x)
        }
        spread = {x: self._value(x, fixed, pointers).spread(lanes) for x in needed}
        across = [node for node in nest.reductions if not self.accesses[node, True].strides[-1]]
        firsts = {node: self._is_first(node, indices) for node in nest.reductions}
        start, stop = self.bounds[-1]

        def body(index: Value, *totals: Value) -> list[Value]:
            at, fresh = index.intrinsic("smin", stop - lanes) if self.has_tail else index, None
            if self.has_tail and (self.blends or nest.reductions):
                numbers = Value(code, I32, lanes, f"<{', '.join([f'i32 {lane}' for lane in range(lanes)])}>")
                fresh = numbers >= (index - at).converted("trunc", I32)
            here = {
                key: code.offset(
                    pointers[key], at * each.strides[-1] if each.strides[-1] != 1 else at, each.dtype.itemsize
                )
                for key, each in self.accesses.items()
                if each.strides[-1]
            }
            here, values = pointers | here, dict(fixed)
            self._compute([node for node in nest.nodes if node in self.varies], values, here, spread)
            results, running = [], dict(zip(across, totals))
            for node in nest.nodes:
                if (node, True) in self.accesses or node.op == "check":
                    is_own = node.op not in NO_VALUE
                    results.append((node, self._value(node if is_own else node.operands[-1], values, here)))
            for node, x in results:  # after every load, since a store may be to the same elements
                if node.op == "check":
                    code.require(node, ~x if fresh is None else ~x & fresh)
                elif node in running:
                    x = elementwise.cast(x, running[node].dtype)
                    x = x if fresh is None else fresh.select(x, identity(node.op, x.dtype))
                    running[node] = elementwise.apply(COMBINERS[node.op], x, running[node])
                else:
                    self._write(node, x, here[node, True], values, firsts.get(node), fresh)
            return list(running.values())

        is_short = len(nest.extents) > 1 and nest.extents[-1] <= _MOST_NARROW_TERMS * lanes
        starts = [
            code.constant(identity(x.op, x.dtype), x.dtype if is_short else accumulator_dtype(x)).spread(lanes)
            for x in across
        ]
        for node, total in zip(across, code.loop(start, stop, lanes, body, *starts)):
            while half := total.lanes // 2:
                total = elementwise.apply(
                    COMBINERS[node.op], total.shuffled(range(half)), total.shuffled(range(half, 2 * half))
                )
            dtype = self.accesses[node, True].dtype
            if firsts[node].name != "true":
                total = _accumulated(
                    node, elementwise.cast(total, dtype), code.load(pointers[node, True], dtype), firsts[node]
                )
            code.store(pointers[node, True], elementwise.cast(total, dtype))

    def _write(
        self, node: Node, x: Value, pointer: str, values: dict[Node, Value], first: Value | None, fresh: Value | None
    ) -> None:
        _, dtype, (*_, step), *_ = self.accesses[node, True]
        if node.op == "put":
            pointer = self.code.offset(pointer, self._value(node.operands[1], values, {}), dtype.itemsize)
        adds, masks = (
            node.op == "put" and node.options["adds"],
            fresh is not None and (self.blends or first is not None),
        )
        if adds or masks or first is not None:
            old = self._load(pointer, dtype, step)
            if first is not None:
                x = _accumulated(node, elementwise.cast(x, dtype), old, first)
            x = elementwise.apply("add", old, x) if adds else x
            x = fresh.select(x, old) if masks and fresh is not None else x
        self._store(pointer, x, step)

    def _value(self, x: Node, values: dict[Node, Value], pointers: Mapping[Any, str]) -> Value:
        if direct(x) in self.nest.members:
            return values[direct(x)]
        if x not in values:
            step = self.accesses[x, False].strides[-1] if (x, False) in self.accesses else 0
            found = self.code.literal(x)
            values[x] = found or (
                self._load(pointers[x, False], x.dtype, step) if step else self.code.load(pointers[x, False], x.dtype)
            )
        return values[x]

    def _compute(
        self,
        nodes: Sequence[Node],
        values: dict[Node, Value],
        pointers: Mapping[Any, str],
        spread: Mapping[Node, Value] = {},
    ) -> None:
        code = self.code
        for node in nodes:
            operands = [self._value(x, values, pointers) for x in self.nest.operands(node)]
            if node.op == "take":
                (offsets,), pointer, size = operands, pointers[node, False], node.dtype.itemsize
                step = self.accesses[node, False].strides[-1]
                if offsets.lanes > 1:
                    each = [code.offset(pointer, offsets.lane(at) + at * step, size) for at in range(self.lanes)]
                    values[node] = code.vector([code.load(lane, node.dtype) for lane in each])
                else:
                    pointer = code.offset(pointer, offsets, size)
                    values[node] = self._load(pointer, node.dtype, step) if step else code.load(pointer, node.dtype)
            elif node.op not in NO_VALUE:
                values[node] = elementwise.evaluate(
                    node, [spread.get(x, value) for x, value in zip(node.operands, operands)]
                )
