"""Copies of nodes, for transforms that run part of a graph again on other values."""

from __future__ import annotations

import copy
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ndtensor._core.autograd.graph import Joint, Node, Projection, next_order
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.tensor import Tensor

if TYPE_CHECKING:
    from ndtensor._core.autograd.engine import Flow, Pass


class Boundary(Node):
    """Where part of a graph begins. It passes a flow on to its edge, if it has one.

    With no edges it stands for a leaf, and so needs no mask.
    """

    __slots__ = ()

    def name(self) -> str:
        return "argument"

    def backward(self, flow: Flow, run: Pass) -> None:
        if self.edges and (edge := self.edges[0]) and run.wanted(edge):
            run.send(edge, flow.value, flow.reached, flow.owned)


def boundary(like: Node, edges: Sequence[Node | None]) -> Boundary:
    node = object.__new__(Boundary)
    node.edges, node.hooks, node.saved = edges, None, {}
    node.kind, node.order, node.shape = like.kind, next_order(), like.shape
    return node


def tracked(x: Tensor) -> Tensor:
    """Give a new tensor a boundary as its history."""
    x._history = Boundary(x, (None,), {})
    return x


class Context:
    """A saved value whose attributes may hold tensors."""


def map_saved(function: Callable[[Any], Any], saved: Any, kind: type = Tensor) -> Any:
    """A copy of a node's saved values, with ``function`` applied to each instance of ``kind``."""
    if type(saved) is Number:
        return Number(function(saved._tensor), saved._type)
    if isinstance(saved, kind):
        return function(saved)
    if type(saved) is dict:
        return {name: map_saved(function, each, kind) for name, each in saved.items()}
    if type(saved) is tuple or type(saved) is list or hasattr(saved, "_make"):
        return getattr(saved, "_make", type(saved))([map_saved(function, each, kind) for each in saved])
    if isinstance(saved, Context):
        vars(twin := copy.copy(saved)).update(map_saved(function, vars(saved), kind))
        return twin
    return saved


def saved_tensors(saved: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_saved(found.append, saved)
    return found


def copied(node: Node, edges: Sequence[Node | None], saved: dict[str, Any] | None) -> Node:
    """A newer node that does what ``node`` does."""
    twin = object.__new__(type(node))
    for cls in type(node).__mro__[:-2]:
        for name in set(cls.__slots__) - {"__weakref__"}:  # type: ignore[attr-defined]
            setattr(twin, name, getattr(node, name))
    twin.edges, twin.hooks, twin.saved = edges, node.hooks, saved
    twin.kind, twin.order, twin.shape = node.kind, next_order(), node.shape
    if isinstance(twin, Joint):
        twin.outputs = [None] * len(twin.outputs)
    elif isinstance(twin, Projection) and isinstance(joint := edges[0], Joint) and saved:
        joint.outputs[saved["index"]] = weakref.ref(twin)
    return twin
