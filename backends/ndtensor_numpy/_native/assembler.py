"""Plans a lowered program's memory, and turns its groups into the machine's instructions."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ndtensor.backend._ir.buffers import Buffers
from ndtensor.backend._ir.builder import Builder, new_input
from ndtensor.backend._ir.fusion import WRITES, Group, in_registers, scheduled
from ndtensor.backend._ir.lowering import COMBINERS
from ndtensor.backend._ir.nests import Address, group_of
from ndtensor.backend._ir.nodes import Node, Program, Type, ancestry, viewed
from ndtensor_numpy._native import machine
from ndtensor_numpy._native.bands import MOST_PARTS, WORTH_SHARING, Band, Tiling
from ndtensor_numpy._native.blocks import Block
from ndtensor_numpy._native.kernel import Kernel
from ndtensor_numpy._native.library import LibraryCall
from ndtensor_numpy._native.llvm import Source, Target
from ndtensor_numpy._native.nests import VectorNest, accumulator_dtype
from ndtensor_numpy._native.products import Matrices, Product

ALIGNMENT = 64
_FOREVER = 1 << 62
_LIBRARY_CYCLES = 10_000


def nbytes(x: Node | Type) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


def _padded(size: int) -> int:
    """Large buffers get an odd number of cache lines, so that streams do not compete for the same cache sets."""
    lines = -(-size // ALIGNMENT)
    return ALIGNMENT * (lines | (lines > 32))


class Workspace:
    """Memory for the values that do not outlive a call. A buffer is used again for one of the same size."""

    def __init__(self) -> None:
        self.size = 0
        self._free = collections.defaultdict[tuple[int, bool], list[int]](list)

    def allocate(self, size: int, is_scratch: bool = False) -> Address:
        if free := self._free[_padded(size), is_scratch]:
            return Address(machine.WORKSPACE, free.pop())
        self.size += _padded(size)
        return Address(machine.WORKSPACE, self.size - _padded(size))

    def release(self, address: Address, size: int, is_scratch: bool = False) -> None:
        self._free[_padded(size), is_scratch].append(address.offset)


class Assembler:
    def __init__(self, target: Target, arrays: int) -> None:
        self.target, self.workspace, self.registers = target, Workspace(), machine.ARRAYS + arrays
        self.words: list[int | Source] = []  # a kernel's source stands for its address
        self.checks: list[Node] = []
        self.calls: dict[int, LibraryCall] = {}  # by the place where the machine stops for them
        self.constants: list[Any] = []
        self.descriptions: list[str] = []
        self.cycles, self.shares_work = 0, False
        self.new_buffers: dict[Address, int] = {}  # those that no step has used yet
        self.packed: dict[Node, Address] = {}  # the second operands of products, if a loop has packed them ahead
        self._band: Band | None = None

    def new_register(self) -> int:
        self.registers += 1
        return self.registers - 1

    def instruction(self, opcode: int, *words: int | Source) -> int:
        """Add one, and give the place after it."""
        self.close_band()
        self.new_buffers = {}
        self.words += [opcode, len(words) + 2, *words]
        return len(self.words)

    def here(self) -> int:
        self.close_band()
        return len(self.words)

    def add_nest(self, nest: VectorNest) -> None:
        self.cycles += nest.cycles
        new, self.new_buffers = self.new_buffers, {}
        if self._band is None or not self._band.add(nest, new):
            self.close_band()
            self._band = Band(nest, new)

    def release(self, address: Address, size: int) -> None:
        self.workspace.release(address, size)
        if self._band is not None:
            self._band.dead.add(address)

    def close_band(self) -> None:
        band, self._band = self._band, None
        if band is None:
            return
        tiling, kernels = band.tiling(), []
        if tiling is not None:
            band.mark_transients()
        totals: list[tuple[VectorNest, Node, Address, int]] = []
        for nest in band.nests:
            parts = tiling.parts if tiling else 1
            for node in nest.reductions:
                if nest.needs_partials(node, parts, tiling is not None):
                    count = parts if nest.spans_rows(node) else 1
                    address = self.workspace.allocate(count * node.size * accumulator_dtype(node).itemsize, True)
                    totals.append((nest, node, address, count))
            code, steps = Kernel(self.target, self.checks), nest.extents[0] // band.rows
            partials = {node: address for owner, node, address, _ in totals if owner is nest}
            grain = math.gcd(tiling.grain, tiling.rows) * steps if tiling else 0
            nest.emit(code, partials, tiling and tiling.shortest() * steps, grain)
            kernels.append((code.finish(), steps, code.args))
            if tiling is None:
                self.instruction(machine.CALL, kernels[-1][0], nest.extents[0], *code.args)
        if tiling is not None:
            self._add_band(tiling, kernels)
        for nest, node, address, count in totals:
            self._combine(node, nest.accesses[node, True].address, address, count)
        self.close_band()
        for _, node, address, count in totals:
            self.workspace.release(address, count * node.size * accumulator_dtype(node).itemsize, True)

    def _add_band(self, tiling: Tiling, kernels: Sequence[tuple[Source, int, list[int]]]) -> None:
        table, tails, start = list[int | Source](), list[int](), 7 + 3 * len(kernels)
        for source, steps, args in kernels:
            table += [source, steps, start + len(tails)]
            tails += args
        self.instruction(machine.BAND, *tiling, len(kernels), *table, *tails)
        self.shares_work = True

    def _combine(self, node: Node, result: Address, partials: Address, count: int) -> None:
        """Add the nest that joins the parts' totals of a reduction."""
        type_ = Type((node.size,), accumulator_dtype(node), node.place)
        inputs, builder = [new_input(type_) for _ in range(count)], Builder()
        total = functools.reduce(lambda a, b: builder.emit(COMBINERS[node.op], type_, (a, b)), inputs)
        total = builder.emit("astype", type_._replace(dtype=node.dtype), (total,))
        places = {x: partials.moved(at * nbytes(type_)) for at, x in enumerate(inputs)}
        self.add_loop([x for x in ancestry([total]) if x.op != "input"], {total: result} | places)

    def add_loop(self, nodes: list[Node], places: Mapping[Node, Address]) -> None:
        """Add a nest that is no part of the program. It stores its last node."""
        group = group_of(nodes, nodes[-1].shape)
        self.add_nest(VectorNest(group, {nodes[-1]}, places.__getitem__, self.target.vector_bytes))

    def _add_tasks(self, code: Kernel, count: int, cycles: int) -> None:
        if cycles < WORTH_SHARING or count == 1:
            self.instruction(machine.CALL, code.finish(), count, *code.args)
        else:
            self._add_band(Tiling(count, 1, min(count, MOST_PARTS), 1), [(code.finish(), 1, code.args)])

    def pack(self, product: Product, x: Matrices, source: Address) -> Address:
        """Copy an operand into panels, which the caller is to release."""
        panels = self.workspace.allocate(product.packed_bytes(x), True)
        product.pack(code := Kernel(self.target, self.checks), x, source, panels)
        self._add_tasks(code, product.batches * x.panels, product.cycles)
        return panels

    def add_product(self, node: Node, operands: list[Address], result: Address) -> None:
        self.close_band()
        product, ahead = Product(node, self.target), {1: self.packed[node]} if node in self.packed else {}
        sides = product.left, product.right
        own = {
            at: self.pack(product, x, operands[at])
            for at, x in enumerate(sides)
            if at not in ahead and product.is_packed(x)
        }
        product.multiply(code := Kernel(self.target, self.checks), operands, own | ahead, result)
        self._add_tasks(code, product.task_count, product.cycles)
        for at, panels in own.items():
            self.workspace.release(panels, product.packed_bytes(sides[at]), True)
        self.constants.append(node.options["layouts"])
        self.cycles += product.cycles
        self.descriptions.append(f"matrix product: {product.description}")

    def copy(self, to: Address, source: Address, size: int) -> None:
        self.cycles += size // 16
        self.instruction(machine.COPY, *to, *source, size)

    def program(self, program: Program, inputs: Sequence[Address], outputs: Sequence[Address]) -> None:
        _Scope(self, program, inputs, outputs).assemble()


class _Scope:
    """One program, which may be the body of a loop."""

    def __init__(
        self, owner: Assembler, program: Program, inputs: Sequence[Address], outputs: Sequence[Address]
    ) -> None:
        self.owner, self.schedule = owner, scheduled(program)
        buffers = Buffers(program, self.schedule)
        self.results, self.homes, self.last_use = buffers.results, buffers.homes, buffers.last_use
        self.addresses = {
            self.homes.get(x, x): at for x, at in zip([*program.inputs, *program.outputs], [*inputs, *outputs])
        }
        self.expiring = collections.defaultdict[Group, list[Node]](list)

    def locate(self, x: Node) -> Address:
        """Where the first element is. Memory is found for a value when it is first asked for."""
        if x.op == "view" or x.op == "bitcast":
            return self.locate(x.operands[0]).moved(viewed(x)[1].offset * x.dtype.itemsize)
        home = self.homes.get(x, x)
        if home not in self.addresses:
            if home.op == "constant":
                self.owner.constants.append(value := home.options["value"])
                self.addresses[home] = Address(machine.ZERO, value.ctypes.data)
            else:
                self.addresses[home] = self.owner.workspace.allocate(nbytes(home))
                self.owner.new_buffers[self.addresses[home]] = nbytes(home)
                self.expiring[self.last_use[home]].append(home)
        return self.addresses[home]

    def assemble(self) -> None:
        owner, (groups, stored, in_place) = self.owner, self.schedule
        for group in groups:
            for node in group.nodes:
                if node.op in WRITES and node not in in_place and not (group.kind == "block" and in_registers(node)):
                    copy, base = Node("copy", node.type, (node.operands[0],)), viewed(node.operands[0])[0]
                    owner.add_loop([copy], {copy: self.locate(node), base: self.locate(base)})
            if group.kind == "nest":
                owner.add_nest(VectorNest(group, stored, self.locate, owner.target.vector_bytes))
            elif group.kind == "block":
                code = Kernel(owner.target, owner.checks)
                Block(code, self.locate).emit(group, stored)
                owner.instruction(machine.CALL, code.finish(), 1, *code.args)
                owner.cycles += len(code.lines)
            elif (node := group.nodes[0]).op != "assemble":
                self._alone(node)
            if group.kind != "alone":
                owner.descriptions.append(group.describe())
            for home in self.expiring.pop(group, ()):
                owner.release(self.addresses[home], nbytes(home))

    def _alone(self, node: Node) -> None:
        owner, used = self.owner, self.results[node] if node.results else {0: node}
        operands = list(map(self.locate, node.operands))
        if node.op == "product":
            owner.add_product(node, operands, self.locate(node))
            return
        if node.is_library:
            call = LibraryCall(node, operands, {at: self.locate(x) for at, x in used.items()})
            owner.calls[owner.instruction(machine.STOP, machine.WAITING)] = call
            owner.cycles += _LIBRARY_CYCLES
            return
        spare = {at: owner.workspace.allocate(nbytes(x)) for at, x in enumerate(node.results) if at not in used}
        results = [spare[at] if at in spare else self.locate(used[at]) for at in range(len(node.results))]
        (_cond if node.op == "cond" else _loop)(owner, node, operands, results)
        for at, address in spare.items():
            owner.workspace.release(address, nbytes(node.results[at]))


def _cond(owner: Assembler, node: Node, operands: list[Address], results: list[Address]) -> None:
    first = owner.instruction(machine.UNLESS, *operands[0], 0)
    owner.program(node.options["if_true"], operands[1:], results)
    second = owner.instruction(machine.UNLESS, machine.WORKSPACE, -1, 0)  # that byte is always 0
    owner.program(node.options["if_false"], operands[1:], results)
    owner.words[first - 1], owner.words[second - 1] = second, owner.here()


def _pack_ahead(owner: Assembler, body: Program, invariants: Mapping[Node, Address]) -> list[tuple[Address, int]]:
    """Pack the second operands of products once for the whole loop, if they do not change. Gives their buffers."""
    buffers = []
    for node in body.nodes:
        if node.op == "product" and (base := viewed(node.operands[1])[0]) in invariants:
            product = Product(node, owner.target)
            if product.right.along is not None:
                source = invariants[base].moved(viewed(node.operands[1])[1].offset * node.dtype.itemsize)
                owner.packed[node] = owner.pack(product, product.right, source)
                buffers.append((owner.packed[node], product.packed_bytes(product.right)))
    return buffers


def _loop(owner: Assembler, node: Node, operands: list[Address], results: list[Address]) -> None:
    """The carries lie side by side in two buffers, which change places after each step."""
    count, is_scan, options = len(node.args[0]), node.op == "scan", node.options
    sizes, offsets = list(map(nbytes, node.results[:count])), [0]
    for size in sizes:
        offsets.append(offsets[-1] + (_padded(size) if size >= ALIGNMENT else -(-size // 16) * 16))
    buffers, flag = [owner.workspace.allocate(offsets[-1]) for _ in range(2)], owner.workspace.allocate(1)
    counter, current, following = (owner.new_register() for _ in range(3))
    for register, address in (
        (counter, (machine.ZERO, options.get("length", _FOREVER))),
        (current, buffers[0]),
        (following, buffers[1]),
    ):
        owner.instruction(machine.MOVE, register, *address)
    for offset, address, size in zip(offsets, operands, sizes):
        owner.copy(Address(current, offset), address, size)
    moves = [counter, -1]

    def sliced(address: Address, whole: Node | Type) -> Address:
        step, register = nbytes(whole) // options["length"], owner.new_register()
        owner.instruction(machine.MOVE, register, *address.moved(options["reverse"] * (nbytes(whole) - step)))
        moves.extend([register, -step if options["reverse"] else step])
        return Address(register, 0)

    xs = list(map(sliced, operands[count:], node.args[1])) if is_scan else []
    inputs = [*[Address(current, offset) for offset in offsets[:-1]], *xs, *operands[count + len(xs) :]]
    outputs = [
        *[Address(following, offset) for offset in offsets[:-1]],
        *map(sliced, results[count:], node.results[count:]),
    ]
    packed = _pack_ahead(owner, options["body"], dict([*zip(options["body"].inputs, inputs)][count + len(xs) :]))
    top, before = owner.here(), owner.cycles
    if not is_scan:
        owner.program(options["condition"], inputs, [flag])
        exit_ = owner.instruction(machine.UNLESS, *flag, 0)
    owner.program(options["body"], inputs, outputs)
    cost = owner.cycles - before + 16
    end = owner.instruction(machine.LOOP, counter, top, min(cost, _FOREVER), current, following, *moves)
    if not is_scan:
        owner.words[exit_ - 1] = end
    owner.cycles += cost * options.get("length", 1 << 20)
    for offset, address, size in zip(offsets, results, sizes):
        owner.copy(address, Address(current, offset), size)
    for address, size in (*[(each, offsets[-1]) for each in buffers], (flag, 1)):
        owner.workspace.release(address, size)
    for address, size in packed:
        owner.workspace.release(address, size, True)
