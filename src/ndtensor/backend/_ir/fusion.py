"""Puts the nodes of a lowered program into groups, each of which becomes one kernel.

A *nest* is a loop over one shape. Its elementwise values stay in registers, and its reductions end it. A *block* is
straight-line code for values of a few elements. Any other node is a group by itself.

Nodes are placed from last to first, each as late as its users allow. So no group can come to depend on itself.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from ndtensor.backend._ir.lowering import CHEAP, FEW, REDUCTIONS, SMALL_LINALG, is_elementwise
from ndtensor.backend._ir.nodes import Node, Program, root_of, viewed
from ndtensor.backend._ir.views import Shape, View

WRITES = frozenset({"assign", "put", "update"})
_NO_CODE = frozenset({"bitcast", "constant", "input", "view"})
_TOO_SHORT_FOR_A_LOOP = 7
_LARGEST = {"block": 1200, "nest": 160}
"""In operations. LLVM's time grows faster than the length of a function."""

_MOST_STREAMS = 24
Kind = Literal["nest", "block", "alone"]


class Group:
    __slots__ = ("cost", "kind", "nodes", "position", "shape", "streams")

    def __init__(self, kind: Kind, shape: Shape, position: float) -> None:
        self.kind, self.shape, self.position = kind, shape, position
        self.nodes: list[Node] = []
        self.cost, self.streams = 0, set[Node]()

    def describe(self) -> str:
        ops = collections.Counter([node.op for node in self.nodes if node.op != "result"])
        listed = ", ".join([op + f" x {count}" * (count > 1) for op, count in ops.items()])
        return f"{f'loop over {list(self.shape)}' if self.kind == 'nest' else 'scalars'}: {listed}"


class Schedule(NamedTuple):
    groups: list[Group]
    stored: set[Node]  # the values that need memory
    in_place: set[Node]  # the writes that may use the memory of their first operand


def domain_of(node: Node) -> Shape:
    """The shape that a node loops over."""
    return node.operands[-1].shape if node.op in REDUCTIONS or node.op in WRITES else node.shape


@functools.lru_cache(maxsize=1024)
def squeezed(shape: Shape) -> Shape:
    return tuple([length for length in shape if length != 1])


def direct(x: Node) -> Node:
    """The value that ``x`` is, if it only adds or drops axes of length 1."""
    if x.op != "view":
        return x
    base, view = viewed(x)
    return base if view.is_contiguous and squeezed(view.shape) == squeezed(base.shape) else x


def in_registers(node: Node) -> bool:
    """Whether a node of a block has its value in registers."""
    return node.op not in ("assign", "piece", "put") and node.size <= FEW


def _kinds(program: Program, for_grid: bool) -> dict[Node, Kind]:
    kinds: dict[Node, Kind] = {}
    for node in program.nodes:
        op = node.op
        if op in _NO_CODE:
            continue
        if op == "result":
            kinds[node] = kinds[node.operands[0]]
        elif node.is_library:
            kinds[node] = "alone"
        elif op in SMALL_LINALG or op in ("join", "small_matmul"):
            kinds[node] = "block"
        elif is_elementwise(node) or op in REDUCTIONS or op in WRITES or op in ("check", "piece", "take"):
            size = math.prod(domain_of(node))
            follows = size <= FEW and (op in CHEAP or op == "divide" or not is_elementwise(node))
            follows = follows and any(
                kinds.get(base := root_of(x)) == "block" and base.size > _TOO_SHORT_FOR_A_LOOP for x in node.operands
            )
            kinds[node] = (
                "block" if op != "put" and not for_grid and (size <= _TOO_SHORT_FOR_A_LOOP or follows) else "nest"
            )
        else:
            kinds[node] = "alone"
    return kinds


def _families(program: Program, kinds: dict[Node, Kind]) -> dict[Node, Any]:
    """Only nodes that share data go into one nest."""
    parents: dict[Node, Node] = {}

    def find(x: Node) -> Node:
        while (parent := parents.setdefault(x, x)) is not x:
            parents[x] = x = parents[parent]
        return x

    nests = [node for node in program.nodes if kinds.get(node) == "nest"]
    for node in nests:
        for x in node.operands:
            if squeezed(x.shape) == squeezed(domain_of(node)) and not viewed(x)[1].repeats:
                parents[find(direct(x))] = find(node)
    return {node: (find(node), squeezed(domain_of(node))) for node in nests}


def _cost(node: Node, kind: Kind) -> int:
    if kind == "nest":
        return 1 if node.op in CHEAP or not is_elementwise(node) else 2 if node.op in ("divide", "sqrt") else 12
    return max(
        [node.size if in_registers(node) else 1, *[x.size * (node.op != "update") for x in node.operands[-1:]]]
    ) * (8 if node.op in SMALL_LINALG else 2 if node.op == "small_matmul" else 1)


def _written(node: Node) -> View | None:
    return None if node.op == "put" or node.operands[0].op == "bitcast" else node.options["view"].squeezed()


def _reduces_otherwise(node: Node, group: Group) -> bool:
    def kept(x: Node) -> list[int]:
        return [length for length, before in zip(x.shape, x.operands[0].shape) if before != 1]

    return node.op in REDUCTIONS and any(x.op in REDUCTIONS and kept(x) != kept(node) for x in group.nodes)


class _Scheduler:
    def __init__(self, program: Program, for_grid: bool) -> None:
        self.for_grid, self.kinds = for_grid, _kinds(program, for_grid)
        self.families = _families(program, self.kinds)
        self.groups: list[Group] = []
        self.open = collections.defaultdict[Any, list[Group]](list)  # by family, the earliest last
        self.latest: dict[Node, float] = {}
        self.users = collections.defaultdict[Node, list[tuple[Group, bool]]](list)  # with whether registers can serve
        self.writers = collections.defaultdict[Node, list[tuple[Node, Group]]](list)
        self.stored, self.in_place = set(program.outputs), set[Node]()
        self.fence = math.inf  # whatever can fail comes before a write to an input, or a loop that may not end

    def _limits(self, node: Node, kind: Kind) -> Iterator[float]:
        yield self.fence - 0.5 if node.can_fail and node.op != "assign" else math.inf
        for group, is_direct in self.users[node]:
            yield group.position - 0.5 * (not is_direct or group.kind != kind)
        for at, x in enumerate(node.operands):
            for writer, group in self.writers.get(root_of(x), ()):
                if node.op == "assign" and not at:
                    continue
                base, view = viewed(x)
                is_same = (
                    base is writer.operands[0]
                    and view.squeezed() == _written(writer)
                    and not (node.op == "take" and not at)
                )
                yield group.position - 0.5 * (group.kind == "nest" and not is_same)

    def _choose(self, node: Node, kind: Kind, position: int) -> Group:
        latest, cost = min(self._limits(node, kind)), _cost(node, kind)
        family = self.families.get(node, kind)
        own = [group for group, _ in self.users[node] if group.position == latest]
        for group in [*own[:1], *self.open[family][-1:]] if kind != "alone" and node.op != "put" else ():
            if group.position <= latest and group.kind == kind and group.cost + cost <= _LARGEST[kind]:
                if kind == "block" or (group.shape == squeezed(domain_of(node)) and len(group.streams) < _MOST_STREAMS):
                    if not (self.for_grid and _reduces_otherwise(node, group)):
                        return group
        self.groups.append(group := Group(kind, squeezed(domain_of(node)), position))
        if node.op != "put":  # its loop is serial
            self.open[family].append(group)
        return group

    def place(self, node: Node, position: int) -> None:
        kind = self.kinds[node]
        if node.op == "result":  # it goes wherever its source does
            self.users[node.operands[0]] += self.users[node]
            return
        group = self._choose(node, kind, position)
        group.nodes.append(node)
        group.cost += _cost(node, kind)
        group.streams.discard(node)
        if node.op == "assign" or node.op == "while" or (node.op in ("cond", "scan") and _may_not_end(node)):
            self.fence = min(self.fence, group.position)
        if node.op in WRITES and not (kind == "block" and in_registers(node)):
            base = node.operands[0]
            if node.op == "assign" or (base.op not in _NO_CODE and not self.users[base] and base not in self.stored):
                self.in_place.add(node)
                self.writers[root_of(base)].append((node, group))
        for at, x in enumerate(node.operands):
            base, needs_memory = root_of(x), not at and node.op in ("take", *WRITES)
            if kind == "nest":
                is_direct = not needs_memory and direct(x) is base and (is_elementwise(base) or base.op == "take")
                group.streams.add(direct(x)) if base.size > 1 else None
            else:
                is_direct = kind == "block" and viewed(x)[0] is base
                is_direct &= not needs_memory or node in self.in_place or (node.op == "update" and in_registers(node))
                is_direct &= not (node.op == "take" and not at)
            self.users[base].append((group, is_direct))

    def finish(self, program: Program) -> Schedule:
        groups = self.groups[::-1]
        homes = {node: group for group in groups for node in group.nodes}
        for node in program.nodes:
            if node.op == "result":
                homes[node] = home = homes[node.operands[0]]
                home.nodes.insert(0, node) if home.kind == "block" else None
        for group in groups:
            group.nodes.sort(key=lambda node: node.order)
        for node, home in homes.items():
            if any(group is not home for group, _ in self.users[node]) and not node.results:
                self.stored.add(node)
        return Schedule(groups, self.stored, self.in_place)


def _may_not_end(node: Node) -> bool:
    return any(x.op == "while" for inner in node.options.values() if type(inner) is Program for x in inner.walk())


def scheduled(program: Program, for_grid: bool = False) -> Schedule:
    """For a grid of GPU threads there are no blocks, and the reductions of a nest all have the same axes."""
    scheduler = _Scheduler(program, for_grid)
    for position, node in reversed(list(enumerate(program.nodes))):
        if node.op not in _NO_CODE:
            scheduler.place(node, position)
    return scheduler.finish(program)
