"""The two ways to push tangents through a function: over the graph that it has left, or while it runs."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ndtensor._core.autograd import grad_mode
from ndtensor._core.autograd.engine import ancestry
from ndtensor._core.autograd.graph import Joint, Leaf, Node, Projection, graph_users, observers
from ndtensor._core.dispatch.op import Call, broadcast_mask
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.batch.level import Level
from ndtensor._transforms.batch.rules import Mapped
from ndtensor._transforms.forward.rules import Tangent, is_write, kept, pushed, pushed_together

Found: TypeAlias = Tangent | NotImplementedError | None
"""A derivative that does not exist is an error only if it reaches a result."""

_USABLE = {Tangent, type(None)}


def _step(node: Node, outputs: Sequence[Node], given: Sequence[Found]) -> Sequence[Found]:
    tangents: Any = given
    if error := next((each for each in given if isinstance(each, NotImplementedError)), None):
        return [error] * len(outputs)
    try:
        return pushed(node, outputs, tangents) if any(given) else [None] * len(outputs)
    except NotImplementedError as error:
        return [error] if len(outputs) == 1 else [each for one in outputs for each in _step(node, [one], given)]


def _batched_step(level: Level, node: Node, outputs: Sequence[Node], given: Sequence[Any]) -> Sequence[Found]:
    if not any(given):
        return [None] * len(outputs)
    if {*map(type, given)} <= _USABLE and (t := pushed_together(node, given, level.size)):
        return [t]

    def inward(t: Tangent) -> Tangent:
        mask = t.reached
        if mask is not None and (t.is_buffer or mask.ndim == t.value.ndim):
            mask = level.example_of(broadcast_mask(mask, (level.size, *mask.shape[1:])), t.is_buffer)
        return Tangent(level.example_of(t.value, t.is_buffer), mask, t.is_buffer)

    def outward(t: Tangent) -> Tangent:
        mask, is_buffer = t.reached, t.is_buffer and level.holds(t.value)
        if mask is not None:
            is_buffer = is_buffer and level.holds(mask)
            mask = level.views.ranked(Mapped(level.spread(mask)), t.value.ndim)
        return kept(Tangent(level.spread(t.value), mask, is_buffer))

    found = level.run(_step, node, outputs, [inward(t) if isinstance(t, Tangent) else t for t in given])
    return [outward(t) if isinstance(t, Tangent) else t for t in found]


def _shared(found: Found) -> Found:
    return Tangent(*found[:2]) if isinstance(found, Tangent) and found.is_buffer else found


def _checked(found: Found) -> Tangent | None:
    if isinstance(found, NotImplementedError):
        raise found
    return found


def _set_up(create_graph: bool) -> None:
    """In a context of its own."""
    grad_mode.enabled.set(create_graph)
    np.errstate(all="ignore").__enter__()


class Sweep:
    """The part of a graph that lies between some sources and some roots."""

    def __init__(self, sources: Collection[Node], roots: Sequence[Node | None]) -> None:
        self.roots, self.nodes, reached = roots, list[Node](), set(sources)
        self.outputs: dict[Node, list[Node]] = {}
        for node in ancestry(filter(None, roots), max([each.order for each in sources], default=0)):
            if node not in reached and not reached.isdisjoint(node.edges):
                reached.add(node)
                if isinstance(node, Projection):
                    self.outputs[node.edges[0]].append(node)  # type: ignore[index]
                else:
                    self.nodes.append(node)
                    self.outputs[node] = [] if isinstance(node, Joint) else [node]
        self.last_users: dict[Node | None, Node | None] = {edge: node for node in self.nodes for edge in node.edges}
        self.last_users |= dict.fromkeys(roots)

    def run(self, seeds: Mapping[Node, Tangent], create_graph: bool) -> list[Tangent | None]:
        return contextvars.copy_context().run(self._run, dict(seeds), create_graph, _step)

    def run_together(self, seeds: Mapping[Node, Tangent], size: int) -> list[Tangent | None]:
        """``vmap`` of ``run`` with no graph. Most nodes are several times quicker outside the mode of ``vmap``."""
        level = Level(size)
        try:
            return contextvars.copy_context().run(
                self._run, dict(seeds), False, functools.partial(_batched_step, level)
            )
        finally:
            level.close()

    def _run(
        self, found: dict[Any, Found], create_graph: bool, step: Callable[..., Sequence[Found]]
    ) -> list[Tangent | None]:
        _set_up(create_graph)
        last_users, outputs = self.last_users, self.outputs
        for node in self.nodes:
            given = [found.get(edge) if last_users[edge] is node else _shared(found.get(edge)) for edge in node.edges]
            for edge in node.edges:
                if last_users[edge] is node:
                    found.pop(edge, None)
            found.update(zip(outputs[node], step(node, outputs[node], given)))
        return [_checked(found.get(root)) for root in self.roots]


class NeedsGraph(BaseException):
    """The function uses the graph that has been dropped. It is no ``Exception``, so that the user's code lets it by."""


class _State(NamedTuple):
    found: Found
    is_dropped: bool  # no backward pass can need the node
    has_outer_graph: bool


class Follower:
    """Gives each new node its tangent, and then drops its saved values and edges, so that memory stays constant."""

    def __init__(self, oldest: int, may_keep_graph: bool, seeds: Mapping[Node, Tangent]) -> None:
        self.oldest, self.may_keep_graph = oldest, may_keep_graph
        self._outer, self._users = observers.get(), graph_users.get()
        for node, tangent in seeds.items():
            has_outer_graph = may_keep_graph and any(node.edges)
            self._set(node, _State(tangent, not has_outer_graph, has_outer_graph))

    def _set(self, node: Node, state: _State | None) -> None:
        node.tangents = {**getattr(node, "tangents", {}), self: state}

    def _state(self, node: Node) -> _State:
        if node.order > self.oldest:
            return _State(None, not self.may_keep_graph, self.may_keep_graph)
        if self not in getattr(node, "tangents", ()):  # it was not announced
            waiting, stack = {node}, [node]
            while stack:
                for edge in stack.pop().edges:
                    if (
                        edge
                        and edge.order < self.oldest
                        and edge not in waiting
                        and self not in getattr(edge, "tangents", ())
                    ):
                        waiting.add(edge)
                        stack.append(edge)
            for each in sorted(waiting, key=lambda each: -each.order):
                if self not in getattr(each, "tangents", ()):
                    self._follow(each)
        if (state := node.tangents[self]) is None:  # a write has taken its buffer
            raise NeedsGraph(self)
        return state  # type: ignore[no-any-return]

    def _follow(self, node: Node) -> None:
        outputs = [node]
        if isinstance(node, Projection) and (joint := node.edges[0]):
            node = joint
        elif isinstance(node, Joint):
            outputs = [each for reference in node.outputs if reference and (each := reference())]
        states = [self._state(edge) if edge else None for edge in node.edges]
        is_dropped = isinstance(node, Call | Joint) and all(state.is_dropped for state in states if state)
        has_outer_graph = isinstance(node, Leaf) or any(state.has_outer_graph for state in states if state)
        given = [_shared(state.found) if state else None for state in states]
        if is_write(node) and (edge := node.edges[0]) and is_dropped and states[0] and given[0] is not states[0].found:
            given[0] = states[0].found
            self._set(edge, None)
        carries_graph = any(isinstance(each, Tangent) and each.value.requires_grad for each in given)
        create_graph = self.may_keep_graph and (has_outer_graph or carries_graph)
        found = contextvars.copy_context().run(self._push, node, outputs, given, create_graph)
        self._set(node, _State(None, is_dropped, has_outer_graph))
        for output, tangent in zip(outputs, found):
            self._set(output, _State(tangent, is_dropped, has_outer_graph))
        if is_dropped and not create_graph:
            node.edges, node.saved = (), None

    def _push(self, node: Node, outputs: Sequence[Node], given: Sequence[Found], create_graph: bool) -> Sequence[Found]:
        _set_up(create_graph)
        observers.set(self._outer)
        graph_users.set(())
        return _step(node, outputs, given)

    def __call__(self, node: Node, out: Tensor) -> None:
        self._follow(node)

    def _check(self, nodes: Iterable[Node] | None, is_hook: bool) -> None:
        """The nodes are about to get a hook, or a pass is to find their gradients: those of all leaves if ``None``."""
        if nodes is None or any(self._state(node).found if is_hook else self._state(node).is_dropped for node in nodes):
            raise NeedsGraph(self)

    def run(self, function: Callable[[], Any]) -> Any:
        tokens = observers.set((self, *self._outer)), graph_users.set((*self._users, self._check))
        try:
            return function()
        finally:
            observers.reset(tokens[0])
            graph_users.reset(tokens[1])

    def tangents_of(self, roots: Sequence[Node | None]) -> list[Tangent | None]:
        found = [self._state(root).found if root else None for root in roots]
        for node in ancestry(filter(None, roots), self.oldest):
            getattr(node, "tangents", {}).pop(self, None)
        return list(map(_checked, found))
