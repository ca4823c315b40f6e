"""A program as a list of steps: generated kernels, and calls of cuBLAS and CuPy's other routines.

Each buffer has a register, which holds its array from its first use to its last. CuPy's pool recycles the memory.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor.backend import Array, Window
from ndtensor.backend._ir.buffers import Buffers
from ndtensor.backend._ir.builder import new_input
from ndtensor.backend._ir.executable import compiled
from ndtensor.backend._ir.fusion import WRITES, Group, scheduled
from ndtensor.backend._ir.interpreter import contiguous, control_flow, library_call
from ndtensor.backend._ir.lowering import lowered
from ndtensor.backend._ir.nests import Address, group_of
from ndtensor.backend._ir.nodes import CONTROL_FLOW, Failed, Node, Place, Program, Type, root_of, viewed
from ndtensor.backend._ir.ranges import Ranges
from ndtensor.backend._ir.views import View, whole
from ndtensor_cupy import _facts
from ndtensor_cupy._devices import current
from ndtensor_cupy._library import cupy
from ndtensor_cupy._native import elementwise
from ndtensor_cupy._native.bands import Band
from ndtensor_cupy._native.kernel import as_word
from ndtensor_cupy._native.nests import STATUS, GridNest
from ndtensor_cupy._views import address, adopt

Registers = list[Any]
Step = Callable[[Registers], None]
_STATUS, _IS_PROVEN = 0, 1
"""The first registers: the word that a failed check writes its number to, and whether none can fail."""

_INPUTS = 2


def _window(x: Any, offset: int, view: View, dtype: np.dtype[Any]) -> Any:
    """A register may also hold a NumPy array, such as a random key."""
    strides = tuple([step * dtype.itemsize for step in view.strides])
    if type(x) is not Window:
        return np.ndarray(view.shape, dtype, np.asarray(x, order="C"), offset, strides)
    return Window(x.buffer, dtype, view.shape, strides, x.offset + offset, x.writable)


def _upload(place: Place, register: int, values: Registers) -> None:
    values[register] = place.backend.from_host(values[register], place.index)


def _forget(register: int, values: Registers) -> None:
    _facts.forget(values[register])


class _Plan:
    def __init__(self, program: Program, index: int) -> None:
        self.schedule, self.index = scheduled(program, for_grid=True), index
        self.buffers, self.registers = Buffers(program, self.schedule), dict[Node, int]()
        self.start: Registers = []  # for the registers after the inputs: constants, or nothing yet
        self.steps: list[Step] = []
        self.checks: list[Node] = []
        self.kernels: list[str] = []
        self.library_calls: list[Node] = []
        self._band: Band | None = None
        self._unread = False  # whether a check has been started whose answer has not been looked at
        self._expiring, self._expired = collections.defaultdict[Group | None, list[int]](list), list[int]()
        self._first = _INPUTS + len(program.inputs)
        self._outputs = {self.buffers.homes[x] for x in program.outputs}
        self.registers.update(zip(program.inputs, range(_INPUTS, self._first)))
        self._receive(program)
        for group in self.schedule.groups:
            self._add_group(group)
            self._expired += self._expiring.pop(group, ())
            if self._band is None:
                self._close_band()
        self._verify()
        self.outputs = [self.locate(x).register for x in program.outputs]

    def _receive(self, program: Program) -> None:
        """Scalars from the host go to kernels as arguments. Whatever must be in memory is uploaded."""
        in_memory = {
            root_of(x)
            for node in program.nodes
            for at, x in enumerate(node.operands)
            if node.is_library or node.op == "bitcast" or (not at and node.op in ("take", *WRITES))
        }
        from_host = [x for x in program.inputs if x.options.get("on_host")]
        self._by_value = {self.registers[x] for x in from_host if x.size == 1 and x not in in_memory}
        for x in from_host:
            if self.registers[x] not in self._by_value:
                self.steps.append(functools.partial(_upload, x.place, self.registers[x]))

    def _new_register(self, home: Node, start: Array = None) -> int:
        self.start.append(start)
        register = self.registers[home] = self._first + len(self.start) - 1
        if home not in self._outputs:
            self._expiring[self.buffers.last_use.get(home)].append(register)
        return register

    def locate(self, x: Node) -> Address:
        """Where the first element is. A value gets its memory when it is first asked for."""
        if x.op == "view" or x.op == "bitcast":
            return self.locate(x.operands[0]).moved(viewed(x)[1].offset * x.dtype.itemsize)
        home = self.buffers.homes.get(x, x)
        if home.op == "constant" and home not in self.registers:
            self._new_register(home, home.place.backend.from_host(home.options["value"], home.place.index))
        elif home not in self.registers:
            register, empty, index = self._new_register(home), cupy.empty, self.index

            def allocate(values: Registers) -> None:
                values[register] = adopt(empty(home.shape, home.dtype), index)

            self.steps.append(allocate)
        return Address(self.registers[home], 0)

    def _add_group(self, group: Group) -> None:
        if group.kind == "alone":
            if group.nodes[0].op != "assemble":
                self._add_call(group.nodes[0])
            return
        if any(node.op == "assign" for node in group.nodes):
            self._verify()
        for node in group.nodes:
            if node in self.schedule.in_place:  # a library call may have learnt something of the old values
                self.steps.append(functools.partial(_forget, self.locate(node).register))
            elif node.op in WRITES:
                copy = Node("copy", node.type, (node.operands[0],))
                self.buffers.homes[copy] = self.buffers.homes[node]
                self._add_nest(GridNest(group_of([copy], node.shape), {copy}, self.locate))
        self._add_nest(GridNest(group, self.schedule.stored, self.locate))
        self._unread |= any(node.op == "check" for node in group.nodes)
        self.kernels.append(group.describe())

    def _add_nest(self, nest: GridNest) -> None:
        if not nest.size or (self._band is not None and self._band.add(nest)):
            return
        self._close_band()
        self._band = Band(nest)

    def _close_band(self) -> None:
        band, self._band = self._band, None
        if band is not None:
            first = band.nests[0]
            if len(band.nests) == 1 and (parts := first.wanted_parts()) > 1:
                self._add_in_parts(first, parts)
            else:
                self._add_launch(band)
        if expired := self._expired:
            self._expired = []

            def release(values: Registers) -> None:
                for register in expired:
                    values[register] = None

            self.steps.append(release)

    def _add_in_parts(self, nest: GridNest, parts: int) -> None:
        """One launch for the totals of the parts, and one to join them, so that the order of the terms is fixed."""
        nest.parts, joins = parts, []
        for node in nest.reductions:
            partials = new_input(Type((parts, node.size), nest.accumulator(node), node.place))
            joins.append(Node(node.op, node.type._replace(shape=(1, node.size)), (partials,), {"axis": (0,)}))
            self.buffers.homes[joins[-1]] = self.buffers.homes[node]
            access = nest.accesses[node, True]
            nest.accesses[node, True] = access._replace(address=self.locate(partials), dtype=partials.dtype)
            self._expired.append(self.registers[partials])
        self._add_launch(Band(nest))
        self._add_launch(Band(GridNest(group_of(joins, joins[0].operands[0].shape), set(), self.locate)))

    def _add_launch(self, band: Band) -> None:
        code, blocks = band.emit(self._by_value, self.checks)
        launch, sizes = code.launcher(), code.sizes
        slots = [Address(_STATUS, 0) if key == STATUS else key for key in code.slots]
        reads = [(register, None if register in self._by_value else offset) for register, offset in slots]

        def step(values: Registers) -> None:
            words = [as_word(values[at]) if by is None else address(values[at]) + by for at, by in reads]
            launch(blocks, words + sizes)

        self.steps.append(step)

    def _verify(self) -> None:
        """Wait for the checks so far, unless the bounds of the inputs show that they hold."""
        self._close_band()
        checks, is_due, self._unread = self.checks, self._unread, False

        def verify(values: Registers) -> None:
            if not values[_IS_PROVEN] and (failure := int(values[_STATUS].buffer.value.get()[0])):
                raise Failed(checks[failure - 1])

        if is_due:
            self.steps.append(verify)

    def _add_call(self, node: Node) -> None:
        is_control = node.op in CONTROL_FLOW
        self._verify() if is_control else self._close_band()
        function = control_flow(node, self._inner) if is_control else library_call(node)
        operands = [(self.locate(x), viewed(x)[1], x.dtype) for x in node.operands]
        used = self.buffers.results[node] if node.results else {0: node}
        results, backend = [(at, self._new_register(x)) for at, x in used.items()], node.place.backend
        self.library_calls += [node] * (not is_control)

        def call(values: Registers) -> None:
            try:
                found = function(
                    *[_window(values[at.register], at.offset, view, dtype) for at, view, dtype in operands]
                )
            except (ArithmeticError, IndexError, ValueError) as error:
                raise Failed(node) from error
            for at, register in results:
                values[register] = contiguous(backend, found[at] if node.results else found)

        self.steps.append(call)

    def _inner(self, program: Program) -> Callable[[Sequence[Array]], Sequence[Array]]:
        executable = compiled(program)
        self.kernels += executable.kernels
        self.library_calls += executable.library_calls
        return executable.run


class Generated:
    def __init__(self, program: Program, index: int) -> None:
        self._types, self._index = [(whole(x.shape), x.dtype) for x in program.outputs], index
        with np.errstate(all="ignore"), current(index):
            program = lowered(program, elementwise.supports)
            plan = _Plan(program, index)
        self._start, self._steps, self._outputs, self._has_checks = (
            plan.start,
            plan.steps,
            plan.outputs,
            bool(plan.checks),
        )
        self._ranges, self._same_dtypes = (
            Ranges(program),
            [x.dtype == y for x, (_, y) in zip(program.outputs, self._types)],
        )
        written = {root_of(node.operands[0]) for node in program.effects if node.op == "assign"}
        self._written = [at for at, x in enumerate(program.inputs) if x in written]
        self._idle: list[Window] = []  # status words that are 0
        self.kernels: Sequence[str] = plan.kernels
        self.library_calls: Sequence[Node] = plan.library_calls

    def _status(self) -> Window:
        try:
            return self._idle.pop()
        except IndexError:
            return adopt(cupy.zeros((1,), np.int32), self._index)

    def run(self, arrays: Sequence[Array], events: set[str] | None = None) -> list[Array]:
        """A GPU reports no floating-point ``events``."""
        is_proven, bounds = self._ranges.given(*[_facts.bounds(arrays[at]) for at in self._ranges.inputs])
        with current(self._index):
            values: Registers = [self._status() if self._has_checks else None, is_proven, *arrays, *self._start]
            try:
                for step in self._steps:
                    step(values)
            finally:
                for at in self._written:
                    _facts.forget(arrays[at])
        if self._has_checks:
            self._idle.append(values[_STATUS])
        for register, found, is_same in zip(self._outputs, bounds, self._same_dtypes):
            _facts.remember(values[register], found if is_same else None)
        return [_window(values[register], 0, *type) for register, type in zip(self._outputs, self._types)]
