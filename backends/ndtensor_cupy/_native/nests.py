"""A nest as the work of a grid of threads.

The work is a range of *items*, and each block takes an equal share. For a map, an item is a pack of up to 16 bytes, or
a tile if it transposes. For a reduction it is one result, on which a *team* of threads works: neighbours along a row,
or one thread of each warp down a column. Either way, neighbouring threads read neighbouring memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from ndtensor.backend._ir.builder import identity, uniform
from ndtensor.backend._ir.fusion import Group, direct
from ndtensor.backend._ir.lowering import COMBINERS
from ndtensor.backend._ir.nests import NO_VALUE, Address, Locator, Nest
from ndtensor.backend._ir.nodes import BOOL, DType, Node
from ndtensor_cupy._native.elementwise import DOUBLE, SINGLE, cast, expression, literal, stored_name, type_name
from ndtensor_cupy._native.kernel import THREADS, WARP, Code

STATUS = "status"
"""The slot for the address of the number of a check that has failed."""

_WARPS = THREADS // WARP
_NARROWEST = 16
"""A shorter loop is no good for a warp to spread along."""

_MOST_STAGED = 4
_MOST_NARROW_TERMS = 256
"""A thread may add this many in float32."""

_BUSY_THREADS = 1 << 17
_FEWEST_TERMS = 16
_LARGEST_NARROW = (1 << 31) - (1 << 20)


class GridNest(Nest):
    """The loops that are ``kept`` come first, and those that are reduced last."""

    def __init__(self, group: Group, stored: set[Node], locate: Locator) -> None:
        super().__init__(group, stored, locate)
        self.team, self.is_across, self.parts = 1, False, 1
        self.staged: list[Any] = []  # the reads that go through a tile
        loops = self.loops()
        fastest = max(reversed(loops), key=lambda loop: (loop[0] >= _NARROWEST, sum([abs(n) == 1 for n in loop[1]])))
        if self.reductions:
            result = list(self.accesses).index((self.reductions[0], True))
            loops.sort(key=lambda loop: (not loop[1][result], loop is fastest))
            loops = loops if loops[0][1][result] else [(1, [0] * len(self.accesses)), *loops]
            self.kept, self.is_across = max(sum([bool(loop[1][result]) for loop in loops]), 1), bool(fastest[1][result])
        else:
            self.kept = len(loops)
            self._find_transposes(loops)
        self.set_loops(loops)
        sizes = [each.dtype.itemsize for each in self.accesses.values() if each.strides[-1] == 1]
        self.pack = 1 if self.staged or self.is_across or not sizes else min(16 // max(sizes), 8)
        self.pack = self.pack if self.extents[-1] >= self.pack else 1
        if self.is_across:
            self.team = _WARPS if self.terms >= 2 * _WARPS else 1
        elif self.reductions:
            self.team = THREADS if self.terms >= THREADS else min(1 << (self.terms - 1).bit_length(), WARP)

    def _find_transposes(self, loops: list[tuple[int, list[int]]]) -> None:
        """Put a loop last but one, if some reads step along it, and not along the last."""
        for at in range(len(loops) - 1) if loops[-1][0] >= _NARROWEST else ():
            staged = [
                (node, writes)
                for (node, writes), step, last in zip(self.accesses, loops[at][1], loops[-1][1])
                if step == 1 and abs(last) >= _NARROWEST and not writes and node not in self.members
            ]
            if staged and loops[at][0] >= _NARROWEST:
                loops.insert(-1, loops.pop(at))
                self.staged = staged[:_MOST_STAGED]
                return

    def counts(self) -> list[int]:
        """The steps of each loop."""
        if self.staged:
            return [*self.extents[:-2], *[-(-length // WARP) for length in self.extents[-2:]]]
        return [*self.extents[:-1], -(-self.extents[-1] // self.pack)]

    @property
    def terms(self) -> int:
        return math.prod(self.counts()[self.kept :])

    @property
    def items(self) -> int:
        return math.prod(self.counts()[: self.kept]) * self.parts

    @property
    def teams(self) -> int:
        """The items that a block works on at once."""
        return 1 if self.staged else THREADS // self.team

    @property
    def is_wide(self) -> bool:
        reaches = [
            sum([(n - 1) * abs(step) for n, step in zip(self.extents, x.strides)]) for x in self.accesses.values()
        ]
        return max([self.size, *reaches]) > _LARGEST_NARROW

    @property
    def shared_bytes(self) -> int:
        """At most this many."""
        return 8 * (len(self.staged) * WARP * (WARP + 1) + THREADS * self.meets_across_warps)

    @property
    def meets_across_warps(self) -> bool:
        return self.team == (_WARPS if self.is_across else THREADS)

    def wanted_parts(self) -> int:
        """Into how many each reduction should be cut, to keep the GPU busy."""
        return max(min(_BUSY_THREADS // (self.items * self.team), self.terms // (self.team * _FEWEST_TERMS)), 1)

    def accumulator(self, node: Node) -> DType:
        drifts = self.terms > self.parts * self.team * _MOST_NARROW_TERMS
        dtype = node.operands[0].dtype
        return DOUBLE if node.op == "sum" and dtype == SINGLE and drifts else dtype

    def emit(self, code: Code, block: str, share: int, by_value: Collection[int], checks: list[Node]) -> None:
        """A block takes ``share`` items. The registers ``by_value`` hold a scalar, and not its address."""
        _Emitter(self, code, by_value, checks).emit(block, share)


class _Emitter:
    def __init__(self, nest: GridNest, code: Code, by_value: Collection[int], checks: list[Node]) -> None:
        self.nest, self.code, self.by_value, self.checks = nest, code, by_value, checks
        self.steps = [
            {step: str(step) if step == 1 else code.size(step) for step in dict.fromkeys(strides) if step}
            for _, strides in nest.loops()
        ]
        self.counts, self.length = list(map(code.size, nest.counts())), code.size(nest.extents[-1])

    def emit(self, block: str, share: int) -> None:
        nest, code = self.nest, self.code
        begin = code.let("I", f"{block} * {(each := code.size(share))}")
        end = code.let("I", f"{begin} + least<I>({each}, {code.size(nest.items)} - {begin})")
        with code.block(f"for (I first = {begin}; first < {end}; first += {nest.teams})"):
            if nest.staged:
                self._tile(self._indices("first", self.counts))
            elif nest.reductions:
                self._reduction(end)
            else:
                with code.block(f"if (first + (I)threadIdx.x < {end})"):
                    self._pack(self._indices("first + (I)threadIdx.x", self.counts), {}, {})

    def _indices(self, flat: str, counts: Sequence[str]) -> list[str]:
        indices, rest = list[str](), self.code.let("I", flat)
        for count in reversed(counts[1:]):
            quotient = self.code.let("I", f"{rest} / {count}")
            indices.insert(0, self.code.let("I", f"{rest} - {quotient} * {count}"))
            rest = quotient
        return [rest, *indices]

    def _pointer(self, key: Any, indices: Sequence[str]) -> str:
        access = self.nest.accesses[key]
        moves = [f" + {at} * {steps[step]}" for at, steps, step in zip(indices, self.steps, access.strides) if step]
        return f"(({stored_name(access.dtype)}*){self.code.slot(access.address)} + (0{''.join(moves)}))"

    def _tile(self, indices: list[str]) -> None:
        """Threads read along the last loop but one, and change places to go on along the last."""
        nest, code, (*outer, row, column) = self.nest, self.code, indices
        rows, x = code.size(nest.extents[-2]), f"(I)(threadIdx.x % {WARP})"
        tiles = {key: code.fresh() for key in nest.staged}
        for key, tile in tiles.items():
            code.add(f"__shared__ {stored_name(nest.accesses[key].dtype)} {tile}[{WARP}][{WARP + 1}];")

        def sweep(down: str, across: str, body: Callable[[list[str]], object]) -> None:
            with code.block(f"for (I y = threadIdx.x / {WARP}; y < {WARP}; y += {_WARPS})"):
                place = [code.let("I", f"{row} * {WARP} + {down}"), code.let("I", f"{column} * {WARP} + {across}")]
                with code.block(f"if ({place[0]} < {rows} && {place[1]} < {self.length})"):
                    body([*outer, *place])
            code.add("__syncthreads();")

        sweep(
            x, "y", lambda at: code.add(" ".join([f"{t}[y][{x}] = *{self._pointer(k, at)};" for k, t in tiles.items()]))
        )
        sweep("y", x, lambda at: self._pack(at, {key: f"{tile}[{x}][y]" for key, tile in tiles.items()}, {}))

    def _reduction(self, end: str) -> None:
        """Every thread goes through all of this but the loads, because teams meet at shuffles and barriers."""
        nest, code = self.nest, self.code
        of_team, in_team = (
            (f"% {nest.teams}", f"/ {nest.teams}") if nest.is_across else (f"/ {nest.team}", f"% {nest.team}")
        )
        item, member = code.let("I", f"first + (I)(threadIdx.x {of_team})"), code.let("I", f"threadIdx.x {in_team}")
        if nest.parts > 1:
            part, *indices = self._indices(item, [str(nest.parts), *self.counts[: nest.kept]])
        else:
            part, indices = "0", self._indices(item, self.counts[: nest.kept])
        dtypes = {node: nest.accumulator(node) for node in nest.reductions}
        totals = {x: code.let(type_name(dtype), literal(identity(x.op, dtype), dtype)) for x, dtype in dtypes.items()}
        code.add(f"__shared__ u64 board[{THREADS}];" * nest.meets_across_warps)
        span = code.size(-(-nest.terms // nest.parts))
        stop = code.let("I", f"{item} < {end} ? least<I>(({part} + 1) * {span}, {code.size(nest.terms)}) : 0")
        with code.block(f"for (I term = {part} * {span} + {member}; term < {stop}; term += {nest.team})"):
            self._pack([*indices, *self._indices("term", self.counts[nest.kept :])], {}, totals)
        for node, total in totals.items():
            self._join(COMBINERS[node.op], total, dtypes[node])
            target = f"{self._pointer((node, True), indices)}[{part} * {code.size(node.size)}]"
            value = cast(total, dtypes[node], nest.accesses[node, True].dtype)
            code.add(f"if ({item} < {end} && {member} == 0) {target} = {value};")

    def _join(self, name: str, total: str, dtype: DType) -> None:
        """Give the first thread of each team the total of all of it."""
        nest, code, type = self.nest, self.code, type_name(dtype)
        if not nest.is_across and nest.team > 1:
            with code.block(f"for (int gap = {min(nest.team, WARP) // 2}; gap; gap /= 2)"):
                other = code.let(type, f"__shfl_xor_sync(0xffffffff, +{total}, gap)")
                code.add(f"{total} = {expression(name, dtype, total, other)};")
        if nest.meets_across_warps:
            board = code.let(f"{type}*", f"({type}*)board")
            code.add(f"{board}[threadIdx.x] = {total}; __syncthreads();")
            with code.block(f"if (threadIdx.x < {WARP}) for (int at = {WARP}; at < {THREADS}; at += {WARP})"):
                other = code.let(type, f"{board}[threadIdx.x + at]")
                code.add(f"{total} = {expression(name, dtype, total, other)};")
            code.add("__syncthreads();")

    def _pack(self, indices: list[str], staged: Mapping[Any, str], totals: Mapping[Node, str]) -> None:
        """The elements of a pack. All their loads come before their stores, which may be to the same memory."""
        nest, code, size = self.nest, self.code, self.nest.pack
        indices = [*indices[:-1], code.let("I", f"{indices[-1]} * {size}")]
        count = code.let("int", f"least<I>({size}, {self.length} - {indices[-1]})") if size > 1 else "1"
        elements, stores = dict(staged), []
        for (node, writes), access in nest.accesses.items():
            key, step, type = (node, writes), access.strides[-1], stored_name(access.dtype)
            if key in elements or (writes and node in totals):
                continue
            if access.address.register in self.by_value:
                elements[key] = f"bits<{type}>({code.slot(Address(access.address.register, 0))})"
                continue
            pointer = code.let(f"{type}*", self._pointer(key, indices))
            if nest.is_indexed(node, writes):
                elements[key] = f"{pointer} + k * {self.steps[-1].get(step, 0)}"
            elif size == 1 or step != 1:
                elements[key] = f"{pointer}[k * {self.steps[-1].get(step, 0)}]"
            elif writes:
                code.add(f"Pack<{type}, {size}> {(pack := code.fresh())};")
                elements[key] = f"{pack}.at[k]"
                stores.append(f"store({pointer}, {pack}, {count});")
            else:
                elements[key] = code.let("auto", f"load<{size}>({pointer}, {count})") + ".at[k]"
        code.add("#pragma unroll")
        with code.block(f"for (int k = 0; k < {size}; k++) if (k < {count})"):
            self._element(elements, totals)
        code.lines += stores

    def _element(self, elements: Mapping[Any, str], totals: Mapping[Node, str]) -> None:
        nest, code, values = self.nest, self.code, dict[Node, str]()

        def value(x: Node) -> str:
            x = direct(x) if direct(x) in nest.members else x
            if x not in values:
                fixed = uniform(x)
                values[x] = code.let(
                    type_name(x.dtype), elements[x, False] if fixed is None else literal(fixed, x.dtype)
                )
            return values[x]

        for node in nest.nodes:
            operands = list(map(value, nest.operands(node)))
            if node.op == "take":
                values[node] = code.let(type_name(node.dtype), f"({elements[node, False]})[{operands[0]}]")
            elif node.op == "astype":
                values[node] = code.let(type_name(node.dtype), cast(operands[0], node.operands[0].dtype, node.dtype))
            elif node.op not in NO_VALUE:
                values[node] = code.let(type_name(node.dtype), expression(node.op, node.operands[-1].dtype, *operands))
        for node in nest.nodes:
            x = value(node.operands[-1] if node.op in NO_VALUE else node)
            if node.op == "check":
                self.checks.append(node)
                code.add(f"if (!{x}) atomicMax((int*){code.slot(STATUS)}, (int){code.size(len(self.checks))});")
            elif node in totals:
                x = code.let(type_name(dtype := nest.accumulator(node)), x)
                code.add(f"{totals[node]} = {expression(COMBINERS[node.op], dtype, totals[node], x)};")
            elif node.op == "put":
                code.add(_added(f"{elements[node, True]} + {value(node.operands[1])}", x, node.dtype))
            elif (node, True) in elements:
                code.add(f"{elements[node, True]} = {x};")


def _added(pointer: str, x: str, dtype: DType) -> str:
    if dtype == BOOL:
        return f"if ({x}) *({pointer}) = 1;"
    type = type_name(dtype) if dtype.kind == "f" else f"u{8 * dtype.itemsize}"
    return f"atomicAdd(({type}*)({pointer}), ({type}){x});"
