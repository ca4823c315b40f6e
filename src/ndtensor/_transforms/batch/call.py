"""A mapped call as a differentiable op.

Its node keeps a copy of the graph of one element, and the whole batch of each saved value. The backward pass is a
mapped call in turn, so any order works.
"""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ndtensor._core.autograd.copies import Boundary, boundary, copied, map_saved, saved_tensors
from ndtensor._core.autograd.engine import Flow, Pass, ancestry
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Joint, Node, announce, edge_of, observers
from ndtensor._core.dispatch.op import broadcast_mask
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.batch.level import Level, outside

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

    def run(self, function: Callable[[], Sequence[Output]]) -> list[Tensor]:
        def inside() -> Sequence[Output]:
            observers.set(())  # they hear of the whole call instead
            outputs = self.level.run(function)
            return [(y, reduction, self.level.run(edge_of, y)) for y, reduction in outputs]  # type: ignore[misc]

        try:
            outputs: Any = contextvars.copy_context().run(inside)
            results = self._values(outputs)
            if enabled.get() and any(root for _, _, root in outputs):
                self._record(results, [root for _, _, root in outputs], [bool(each) for _, each, _ in outputs])
            return results
        finally:
            self.level.close()

    def _values(self, outputs: Sequence[tuple[Tensor, str | None, Any]]) -> list[Tensor]:
        """Each has memory that no other result has."""
        level, results, taken = self.level, [], set()
        for y, reduction, _ in outputs:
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

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        graph, tensors, call = self.graph, self.saved["tensors"], MappedCall(Level(self.size, defers=True))
        receivers: list[tuple[Node, bool]] = []  # with whether a mask follows the cotangent

        def backward() -> list[Output]:
            copies, seeds, outputs = self._rebuilt(call, tensors, run.create), [], list[Output]()
            for root, is_total, flow in zip(graph.roots, graph.are_totals, flows):
                if root and flow:
                    g, reached = flow.value, flow.reached
                    if not is_total:
                        reached = None if reached is None else call.enter(broadcast_mask(reached, g.shape), False)
                        g = call.enter(g, is_own=False)
                    seeds.append((copies[root], g, reached))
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
            return outputs

        results = iter(call.run(backward))
        for edge, has_mask in receivers:
            run.send(edge, next(results), next(results) if has_mask else None, False)
        if not run.retain:
            self.saved = None
