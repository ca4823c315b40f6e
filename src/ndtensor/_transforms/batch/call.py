"""A mapped call as a differentiable op.

Its node keeps a copy of the graph of one element, and the whole batch of each saved value. The backward pass is a
mapped call in turn, so any order works.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from ndtensor._core.autograd.copies import Boundary, boundary, copied, map_saved, saved_tensors
from ndtensor._core.autograd.engine import Flow, Pass, ancestry
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, Masked, Node, announce, edge_of, observers
from ndtensor._core.dispatch.op import broadcast_mask
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.batch.level import Level, outside

R = TypeVar("R")
Output = tuple[Tensor, str | None]
"""A result of the function, with the reduction over the batch if only that is wanted."""


class _Saved:
    """Stands in a copy of a node for a tensor."""

    __slots__ = ("at", "history", "is_mapped")

    def __init__(self, at: int, is_mapped: bool, history: Node | None) -> None:
        self.at, self.is_mapped, self.history = at, is_mapped, history


class _Graph(NamedTuple):
    sources: list[Node]  # one for each edge of the call
    are_mapped: list[bool]
    nodes: list[Node]
    roots: list[Node | None]
    are_totals: list[bool]


class MappedCall:
    def __init__(self, level: Level) -> None:
        self.level, self._edges = level, dict[Node, Node]()  # from each mapped boundary to the node outside

    def boundary(self, like: Node, edge: Node) -> Node:
        node = boundary(like, (None,))
        self._edges[node] = edge
        return node

    def enter(self, x: Tensor, is_own: bool = True) -> Tensor:
        """The example for a tensor whose first axis is the batch. It gets a copy if it ``is_own``."""

        def example() -> Tensor:
            return self.level.example_of(self.level.views.call("copy", x) if is_own else alias(x), is_own)

        out = outside(self.level, example)
        if enabled.get() and (edge := edge_of(x)):
            out._history = node = Boundary(out, (None,), {})
            self._edges[node] = edge
        return out

    def run(self, function: Callable[[], tuple[Sequence[Output], R]]) -> tuple[list[Tensor], R]:
        """The function gives its outputs, and anything else that the caller wants to know."""

        def inside() -> tuple[Sequence[Output], R, list[Node | None]]:
            observers.set(())  # they hear of the whole call instead
            outputs, rest = function()
            return outputs, rest, [edge_of(y) for y, _ in outputs]

        try:
            outputs, rest, roots = contextvars.copy_context().run(self.level.run, inside)
            results = self._values(outputs)
            if enabled.get() and any(roots):
                self._record(results, roots, [bool(reduction) for _, reduction in outputs])
            return results, rest
        finally:
            self.level.close()

    def _values(self, outputs: Sequence[Output]) -> list[Tensor]:
        """Each has memory that no other result has."""
        level, results, taken = self.level, [], set()
        for y, reduction in outputs:
            value, cell = level.pooled(y, reduction) if reduction else level.spread(y), level.cell_of(y)
            is_own = reduction == "sum" or (cell is not None and value is cell.value and cell not in taken)
            results.append(alias(value) if is_own else level.views.call("copy", value))
            taken.add(cell)
        return results

    def _record(self, results: list[Tensor], roots: list[Node | None], are_totals: list[bool]) -> None:
        """A node that uses nothing mapped stays outside, and so gets the sum of the cotangents."""
        level, copies, edges, tensors = self.level, dict[Node, Node](), list[Node](), list[Tensor]()
        graph = _Graph([], [], [], [], are_totals)

        def copy_of(node: Node | None) -> Node | None:
            if node is not None and node not in copies:
                edges.append(self._edges.get(node, node))
                copies[node] = boundary(node, (None,))
                graph.sources.append(copies[node])
                graph.are_mapped.append(node in self._edges)
            return node and copies[node]

        def kept(x: Tensor) -> _Saved:
            tensors.append(save(level.value_of(x) if level.holds(x) else x, None))
            return _Saved(len(tensors) - 1, level.holds(x), copies.get(edge) if (edge := edge_of(x)) else None)

        inner = set(self._edges)
        for node in ancestry(filter(None, roots), level.oldest):
            if node.order < level.oldest and node not in inner:
                if not inner.isdisjoint(node.edges) or any(map(level.holds, saved_tensors(node.saved))):
                    inner.add(node)
                    copies[node] = copied(node, list(map(copy_of, node.edges)), map_saved(kept, node.saved))
                    graph.nodes.append(copies[node])
        graph.roots.extend(map(copy_of, roots))
        call = _MappedNode(results, edges, {"tensors": tensors})
        call.graph, call.size = graph, level.size
        for at, (y, root) in enumerate(zip(results, roots)):
            y._history = call.output(at, y) if root else None
        announce(call, results[0])


def _entered(call: MappedCall, value: Tensor, mask: Tensor | None) -> Masked:
    return call.enter(value, False), None if mask is None else call.enter(broadcast_mask(mask, value.shape), False)


class _Totalling(Pass):
    """Sets aside the products that go to a shared tensor, since their sum over the batch is one product."""

    __slots__ = ("aside", "level", "shared")
    aside: list[tuple[Node, Tensor, Tensor | None]]
    level: Level
    shared: set[Node]

    def send(self, edge: Node, value: Tensor, reached: Tensor | None, owned: bool) -> None:
        if edge in self.shared and value.shape == edge.shape and self.level.is_deferred(value):
            self.aside.append((edge, value, reached))
        else:
            super().send(edge, value, reached, owned)


class _MappedNode(Joint):
    __slots__ = ("graph", "size")
    graph: _Graph
    size: int

    def name(self) -> str:
        return "vmap"

    @property
    def runs_user_code(self) -> bool:  # type: ignore[override]
        return any(node.runs_user_code or (node.hooks and node.hooks.functions) for node in self.graph.nodes)

    def _rebuilt(self, call: MappedCall, tensors: Sequence[Tensor], create: bool) -> dict[Node, Node]:
        """The graph of one element, on the examples of a new level."""
        copies: dict[Node, Node] = {}
        for source, is_mapped, edge in zip(self.graph.sources, self.graph.are_mapped, self.edges):
            if edge is None or not (create or edge.edges):  # a leaf needs no mask
                copies[source] = boundary(source, ())
            else:
                copies[source] = call.boundary(source, edge) if is_mapped else boundary(source, (edge,))

        def restored(saved: _Saved) -> Tensor:
            x = alias(tensors[saved.at])
            out = call.enter(x, is_own=False) if saved.is_mapped else x
            return save(out, saved.history and copies[saved.history])

        for node in self.graph.nodes:
            edges = [edge and copies[edge] for edge in node.edges]
            copies[node] = copied(node, edges, map_saved(restored, node.saved, _Saved))
        return copies

    def forward_all(self, tangents: Sequence[Masked | None], wanted: Sequence[int]) -> list[Masked | None] | None:
        from ndtensor._transforms.forward.rules import Tangent  # which import this package in turn
        from ndtensor._transforms.forward.sweep import Sweep

        assert self.saved is not None
        graph, tensors, call = self.graph, self.saved["tensors"], MappedCall(Level(self.size))

        def forward() -> tuple[list[Output], list[int]]:
            copies, seeds, outputs = self._rebuilt(call, tensors, enabled.get()), {}, list[Output]()
            for source, is_mapped, pair in zip(graph.sources, graph.are_mapped, tangents):
                if pair is not None:
                    seeds[copies[source]] = Tangent(*(_entered(call, *pair) if is_mapped else pair))
            roots = [root and copies[root] for root in map(graph.roots.__getitem__, wanted)]
            found = Sweep(seeds, roots).run(seeds, enabled.get())
            for at, t in [(at, t) for at, t in zip(wanted, found) if t]:
                outputs.append((t.value, "sum" if graph.are_totals[at] else None))
                if t.reached is not None:
                    outputs.append((broadcast_mask(t.reached, t.value.shape), "any" if graph.are_totals[at] else None))
            return outputs, [0 if t is None else 1 if t.reached is None else 2 for t in found]

        values, counts = call.run(forward)
        rest = iter(values)
        return [(next(rest), next(rest) if count == 2 else None) if count else None for count in counts]

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        graph, tensors, call = self.graph, self.saved["tensors"], MappedCall(Level(self.size, defers=True))

        def backward() -> tuple[list[Output], list[tuple[Node, bool]]]:
            receivers = []  # with whether a mask follows the cotangent
            copies, seeds, outputs = self._rebuilt(call, tensors, run.create), [], list[Output]()
            for root, is_total, flow in zip(graph.roots, graph.are_totals, flows):
                if root and flow:
                    pair = flow.value, flow.reached
                    seeds.append((copies[root], *(pair if is_total else _entered(call, *pair))))
            wanted = {
                copies[source]: edge for source, edge in zip(graph.sources, self.edges) if edge and run.wanted(edge)
            }
            inner = _Totalling(wanted, run.create, run.create)
            shared = {copies[source] for source, is_mapped in zip(graph.sources, graph.are_mapped) if not is_mapped}
            inner.aside, inner.level, inner.shared, inner.stops = [], call.level, shared, True
            inner.run(seeds)
            for source, g, reached in [*[(node, x.value, x.reached) for node, x in inner.found.items()], *inner.aside]:
                receivers.append((wanted[source], has_mask := reached is not None and bool(wanted[source].edges)))
                outputs.append((g, "sum" if source in shared else None))
                if has_mask and reached is not None:
                    outputs.append((broadcast_mask(reached, g.shape), "any" if source in shared else None))
            return outputs, receivers

        found, receivers = call.run(backward)
        results = iter(found)
        for edge, has_mask in receivers:
            run.send(edge, next(results), next(results) if has_mask else None, False)
        if not run.retain:
            self.saved = None
