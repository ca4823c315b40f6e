"""The backward pass.

Beside each cotangent travels a mask of the elements that reach the result. Selecting ops narrow it. Wherever
it is false the cotangent is exactly zero, whatever the local derivative is; a zero elsewhere is an ordinary
number, so zero times infinity is still NaN there. A graph with no selection carries no mask.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextvars import ContextVar, copy_context
from heapq import heappop, heappush
from threading import get_ident

import numpy as np

from ndtensor._core import autocast
from ndtensor._core.autograd import grad_mode
from ndtensor._core.autograd.graph import Hooks, Joint, Leaf, Node, edge_of, graph_users
from ndtensor._core.dispatch.apply import create
from ndtensor._core.dispatch.deferred import Group
from ndtensor._core.dispatch.modes import active, current
from ndtensor._core.dtypes import bool_
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.in_use import in_use
from ndtensor._core.memory.transfers import computed
from ndtensor._core.tensor import Tensor, wrap

nan_advice: ContextVar[str | None] = ContextVar("ndtensor.nan_advice", default=None)
"""If set, a pass checks every node for NaN, and says this of one that does not know its origin."""


class Flow:
    """The cotangent that has arrived at a node so far, and its mask."""

    __slots__ = ("node", "owned", "owns_reached", "reached", "value")

    node: Node
    value: Tensor
    owned: bool  # nothing else refers to the memory of `value`, so it may be changed in place
    reached: Tensor | None  # broadcasts to the node's shape; None means every element
    owns_reached: bool

    def own(self) -> Tensor:
        if not self.owned:
            self.value, self.owned = self.value.clone(), True
        return self.value

    def own_reached(self) -> Tensor:
        if self.reached is None:
            self.reached = create("ones", self.value._kind.place.of(bool_), self.node.shape)
        elif not self.owns_reached:
            shape = self.node.shape
            self.reached = (self.reached if self.reached.shape == shape else self.reached.expand(shape)).clone()
        self.owns_reached = True
        return self.reached


def _broadcast_axes(wide: tuple[int, ...], narrow: tuple[int, ...]) -> tuple[int, ...]:
    extra = len(wide) - len(narrow)
    return tuple([at for at, length in enumerate(wide) if at < extra or (narrow[at - extra] == 1 and length != 1)])


def _sum(x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if active or x._history is not None or type(x) is not Tensor:
        return x.sum(axis=axes, keepdims=keepdims)
    return wrap(x._kind.kernels["sum"](x._data, axis=axes, keepdims=keepdims), x._kind)


def _any(mask: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    if active or type(mask) is not Tensor:
        return mask.any(axis=axes, keepdims=keepdims)
    return wrap(mask._kind.kernels["any"](mask._data, axis=axes, keepdims=keepdims), mask._kind)


def fit(edge: Node, value: Tensor, reached: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Undo broadcasting, promotion and transfer."""
    shape, kind = edge.shape, edge.kind
    if (wide := value.shape) != shape:
        axes, keepdims = _broadcast_axes(wide, shape), len(wide) == len(shape)
        if reached is not None:
            reached = _any(reached if reached.shape == wide else reached.expand(wide), axes, keepdims)
            reached = reached if reached.shape == shape else reached.reshape(shape)
        value = _sum(value, axes, keepdims)
        value = value if value.shape == shape else value.reshape(shape)
    if value._kind is not kind:
        if value._kind.is_complex and not kind.is_complex:
            value = value.real.clone()
        value = value.to(kind.place.device, kind.dtype)
        reached = None if reached is None else reached.to(kind.place.device)
    return value, reached


class Pass:
    """One walk from some results back to the leaves, or to ``targets``."""

    __slots__ = (
        "advice", "collected", "create", "flows", "found", "group", "heap", "is_plain", "needed", "parked", "parts",
        "results", "retain", "stops", "targets", "thread",
    )  # fmt: skip

    def __init__(
        self, targets: Collection[Node] | None, retain: bool, create: bool, results: Sequence[Tensor] = ()
    ) -> None:
        self.targets, self.retain, self.create = targets, retain, create
        self.stops = False  # whether it ends at every target, before its hooks, even if another lies behind it
        self.results = results  # lazy ones are computed along with the gradients, and so are at hand afterwards
        self.parked: list[tuple[Node, Tensor, Tensor | None]] = []  # lazy cotangents of values that are not lazy
        self.advice = nan_advice.get()
        self.is_plain = not (create or self.advice or (active and current()))  # so fast paths may be taken
        self.thread = get_ident()
        self.needed: set[Node] | None = None
        self.group: Group | None = None  # the gradients that fused ops have deferred
        self.heap: list[int] = []
        self.flows: dict[int, Flow] = {}
        self.parts: dict[int, dict[int, Flow]] = {}
        self.collected: list[tuple[Leaf, Flow]] = []
        self.found: dict[Node, Flow] = {}

    def wanted(self, edge: Node | None) -> Node | None:
        """``edge``, if a gradient sent to it can reach something that was asked for."""
        return edge if self.needed is None or edge in self.needed else None

    def send(self, edge: Node, value: Tensor, reached: Tensor | None, owned: bool) -> None:
        """Add to the gradient of ``edge``."""
        if reached is not None and not edge.edges:
            reached = None
        if value._kind is not edge.kind or (value._data if type(value) is Tensor else value).shape != edge.shape:
            if value._kind.backend.lazy and not edge.kind.backend.lazy and value.shape == edge.shape:
                self.parked.append((edge, value, reached))
                return
            given = value
            value, reached = fit(edge, value, reached)
            owned = owned or value is not given
        order = edge.order
        flow = self.flows.get(order)
        if flow is None:
            flow = self.flows[order] = Flow()
            flow.node = edge
            flow.value = value
            flow.owned = owned
            flow.reached = reached
            flow.owns_reached = False
            heappush(self.heap, order)
            return
        flow.value = flow.value + value
        flow.owned = True
        if flow.reached is not reached:
            flow.reached = None if reached is None or flow.reached is None else flow.reached | reached
            flow.owns_reached = False

    def pass_on(self, edge: Node, flow: Flow) -> None:
        """Hand a whole flow, with what it owns, to an earlier value of the same tensor."""
        if edge.order in self.flows or not edge.edges:
            self.send(edge, flow.value, flow.reached, flow.owned)
        else:
            flow.node = edge
            self.flows[edge.order] = flow
            heappush(self.heap, edge.order)

    def _walk_round_parked(self) -> None:
        """Visit every node that no parked cotangent leads to. Then compute those together, and send them on."""
        heap, parked, deferred = self.heap, self.parked, []
        blocked: dict[int, Node] = {}
        frontier: list[int] = []
        seen = 0
        while heap:
            order, fresh = heappop(heap), [edge for edge, _, _ in parked[seen:]]
            seen = len(parked)
            while fresh or (frontier and frontier[0] < order):
                for node in fresh or filter(None, blocked[heappop(frontier)].edges):
                    if node.order not in blocked:
                        blocked[node.order] = node
                        heappush(frontier, node.order)
                fresh = []
            if order in blocked:
                deferred.append(order)
            else:
                flow = self.flows.pop(order)
                self._visit_watched(flow.node, flow)
        in_use.pop(self.thread, None)
        heap += deferred
        values, masks = [value for _, value, _ in parked], [mask for _, _, mask in parked]
        extra = [x.detach() for x in self.results if x._data.size == 1]
        found = iter(computed([*values, *(x for x in masks if x is not None), *extra]))
        for (edge, _, _), value, mask in zip(parked, [next(found) for _ in parked], masks):
            self.send(edge, value, None if mask is None else next(found), True)
        parked.clear()

    def send_part(self, joint: Node, index: int, flow: Flow) -> None:
        if self.wanted(joint) is None:
            return
        if joint.order not in self.parts:
            self.parts[joint.order] = {}
            self.flows[joint.order] = placeholder = Flow()
            placeholder.node = joint
            heappush(self.heap, joint.order)
        self.parts[joint.order][index] = flow

    def _apply_hooks(self, hooks: Hooks, flow: Flow) -> None:
        node = flow.node
        for function in list(hooks.functions.values()):
            flow.value, flow.owned = flow.value.clone(), False  # a hook may keep it or write to it
            result = function(flow.value)
            if result is not None:
                if not isinstance(result, Tensor) or result.shape != node.shape or result._kind is not node.kind:
                    raise RuntimeError(
                        f"backward: a hook on {node.name()} must return None or a tensor of shape {node.shape} "
                        f"and dtype {node.kind.dtype} on {node.kind.place.device}, got {result!r}"
                    )
                flow.value = result
            if flow.reached is not None:
                flow.reached, flow.owns_reached = flow.reached | (flow.value != 0), False
        if hooks.retained is not None and self.targets is None:
            self.collected.append((hooks.retained, _snapshot(flow)))

    def _check_for_nan(self, node: Node, origin: str) -> None:
        for edge in node.edges:
            flow = None if edge is None or isinstance(edge, Joint) else self.flows.get(edge.order)
            if flow is not None and flow.value.isnan().any():
                raise RuntimeError(f"backward: the gradient through {node.name()} holds NaN. {origin}")

    def _walk(self) -> None:
        heap, flows, targets, advice = self.heap, self.flows, self.targets, self.advice
        parked, thread = self.parked, self.thread
        while heap or parked:
            if parked:
                self._walk_round_parked()
                continue
            flow = flows.pop(heappop(heap))
            node = flow.node
            if node.hooks is None and advice is None and (targets is None or node not in targets):
                in_use[thread] = node.saved
                node.backward(flow, self)
            else:
                self._visit_watched(node, flow)
        in_use.pop(thread, None)

    def _visit_watched(self, node: Node, flow: Flow) -> None:
        hooks = node.hooks
        in_use.pop(self.thread, None)
        is_target = self.targets is not None and node in self.targets
        if hooks is not None and not isinstance(node, Joint) and not (is_target and self.stops):
            self._apply_hooks(hooks, flow)
        if is_target:
            if self.stops or not any(map(self.wanted, node.edges)):
                self.found[node] = flow
                return
            self.found[node] = _snapshot(flow)
        if hooks is not None and hooks.before is not None:
            hooks.before()
        in_use[self.thread] = node.saved
        node.backward(flow, self)
        if origin := (hooks and hooks.origin) or self.advice:
            self._check_for_nan(node, origin)

    def run(self, seeds: Sequence[tuple[Node, Tensor, Tensor | None]]) -> None:
        """Walk back from ``(node, gradient, reached)`` seeds. No ``.grad`` changes unless all of it succeeds."""
        for check in graph_users.get():
            check(self.targets, False)
        if self.targets is not None:
            self.needed = leading_to(self.targets, [node for node, _, _ in seeds], self.targets if self.stops else ())
        if not self.is_plain:
            for mode in current():
                mode.on_backward(self, [node for node, _, _ in seeds])
        try:  # in a context of its own, so that not even Ctrl-C can leave the grad mode or np.errstate changed
            copy_context().run(self._run, seeds)
        finally:
            in_use.pop(self.thread, None)

    def _run(self, seeds: Sequence[tuple[Node, Tensor, Tensor | None]]) -> None:
        grad_mode.enabled.set(self.create)
        if autocast.regions.get():
            autocast.regions.set(())
        np.errstate(all="ignore").__enter__()
        for node, value, reached in seeds:
            if self.wanted(node):
                self.send(node, value if self.create or value._history is None else value.detach(), reached, False)
        self._walk()
        if self.group is not None:
            self.group.finish()
        for flow in self.found.values():
            flow.own()
        accumulate([(leaf, flow.own()) for leaf, flow in self.collected])


def _snapshot(flow: Flow) -> Flow:
    """A second holder of a flow's value. Neither may change it in place after this."""
    other = Flow()
    other.node, other.value, other.reached = flow.node, flow.value, None
    other.owned = flow.owned = False
    return other


def accumulate(gradients: Sequence[tuple[Leaf, Tensor]]) -> None:
    """Add gradients that nothing else refers to into the ``grad`` of their leaves. Ctrl-C lets in all or none."""
    if len(gradients) > 1 or (gradients and gradients[0][0].grad is not None):
        uninterrupted(_add_to_leaves, gradients)
    else:
        _add_to_leaves(gradients)


def _add_to_leaves(gradients: Sequence[tuple[Leaf, Tensor]]) -> None:
    for leaf, gradient in gradients:
        with leaf.lock:
            total = leaf.grad
            if total is None:
                leaf.grad = gradient
            elif edge_of(gradient) or edge_of(total) or not total._kind.backend.is_writable(total._data):
                leaf.grad = total + gradient
            else:
                total += gradient


def ancestry(roots: Iterable[Node], oldest: int | None = None, ends: Collection[Node] = ()) -> list[Node]:
    """The nodes that ``roots`` depend on, oldest first, back to the one whose order is ``oldest`` and to ``ends``."""
    seen = set(roots)
    stack = list(seen)
    while stack:
        for edge in () if (node := stack.pop()) in ends else node.edges:
            if edge is not None and edge not in seen and (oldest is None or edge.order <= oldest):
                seen.add(edge)
                stack.append(edge)
    return sorted(seen, key=lambda node: -node.order)


def leading_to(targets: Collection[Node], roots: Sequence[Node], ends: Collection[Node] = ()) -> set[Node]:
    """The targets, and the nodes on a path from a root to one of them that does not go through ``ends``."""
    needed = set(targets)
    for node in ancestry(roots, max((target.order for target in targets), default=0), ends):
        if not needed.isdisjoint(node.edges):
            needed.add(node)
    return needed
