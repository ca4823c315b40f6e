"""The nodes of the graph. A node stands for one value, and points only at the nodes it was computed from."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.devices import Kind
from ndtensor._core.tensor import Tensor
from ndtensor.backend._locks import new_lock

if TYPE_CHECKING:
    from ndtensor._core.autograd.engine import Flow, Pass

Masked = tuple[Tensor, Tensor | None]
"""A tangent or a cotangent, and its mask."""

next_order = itertools.count(0, -1).__next__
"""Later nodes get lower numbers, so taking the lowest first visits a node after all that use it."""


class ArbitraryChoice(NotImplementedError):
    """A cotangent depends on something that an op leaves arbitrary. Forward mode cannot tell whether a result does."""


class Hooks:
    """What has been asked of one node beyond its derivative."""

    __slots__ = ("__weakref__", "before", "functions", "origin", "retained")

    def __init__(self) -> None:
        self.functions: dict[object, Callable[[Tensor], Tensor | None]] = {}
        self.retained: Leaf | None = None  # takes a copy of the gradient
        self.before: Callable[[], None] | None = None  # restores the saved values
        self.origin: str | None = None  # the forward call stack; the result is then checked for NaN


class Node:
    """One step of the computation, as a tensor's ``grad_fn``."""

    __slots__ = ("chunks", "edges", "hooks", "kind", "order", "saved", "shape", "tangents")

    runs_user_code = False

    chunks: tuple[tuple[int, ...], ...] | None  # set only for a lazy tensor that is read or written in part
    edges: Sequence[Node | None]  # one for each operand; None where no gradient is needed
    hooks: Hooks | None
    kind: Kind
    order: int
    saved: dict[str, Any] | None  # None once a backward pass has freed it
    shape: tuple[int, ...]
    tangents: dict[object, Any]  # set only in forward mode

    def __init__(self, like: Tensor, edges: Sequence[Node | None], saved: dict[str, Any]) -> None:
        self.edges = edges
        self.hooks = None
        self.kind = like._kind
        self.order = next_order()
        self.saved = saved
        self.shape = like.shape

    def name(self) -> str:
        """The name of the op."""
        raise NotImplementedError

    def backward(self, flow: Flow, run: Pass) -> None:
        """Send each edge its share of ``flow``."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{self.name()}>"

    def hooked(self) -> Hooks:
        if self.hooks is None:
            self.hooks = Hooks()
        return self.hooks

    def freed(self) -> RuntimeError:
        return RuntimeError(
            f"backward: this graph has been through backward already, and the values that {self.name()} saved "
            "were freed; pass retain_graph=True the first time, or compute the result again"
        )


class Leaf(Node):
    """Where the gradient of a leaf tensor collects."""

    __slots__ = ("frozen", "grad", "lock")

    def __init__(self, like: Tensor) -> None:
        super().__init__(like, (), {})
        self.frozen = False  # the tensor has stopped requiring grad, though older graphs still lead here
        self.grad: Tensor | None = None
        self.lock = new_lock()

    def name(self) -> str:
        return "leaf"

    def backward(self, flow: Flow, run: Pass) -> None:
        if run.targets is None and not self.frozen:
            run.collected.append((self, flow))


class Joint(Node):
    """An op with several results. Each result has a ``Projection`` node, and their flows meet here."""

    __slots__ = ("outputs",)

    def __init__(self, results: Sequence[Tensor], edges: Sequence[Node | None], saved: dict[str, Any]) -> None:
        super().__init__(results[0], edges, saved)
        self.outputs: list[weakref.ref[Projection] | None] = [None] * len(results)

    def output(self, index: int, like: Tensor) -> Projection:
        known = self.outputs[index]
        node = None if known is None else known()
        if node is None:
            node = Projection(like, (self,), {"index": index})
            self.outputs[index] = weakref.ref(node)
        return node

    def backward(self, flow: Flow, run: Pass) -> None:
        parts = run.parts.pop(self.order)
        self.backward_all([parts.get(index) for index in range(len(self.outputs))], run)

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        raise NotImplementedError

    def forward_all(self, tangents: Sequence[Masked | None], wanted: Sequence[int]) -> Sequence[Masked | None] | None:
        """The tangents of the results that are ``wanted``, or ``None`` to have ``backward_all`` transposed."""
        return None


class Projection(Node):
    __slots__ = ("__weakref__",)

    def name(self) -> str:
        assert self.edges[0] is not None and self.saved is not None
        return f"{self.edges[0].name()}[{self.saved['index']}]"

    def backward(self, flow: Flow, run: Pass) -> None:
        assert self.edges[0] is not None and self.saved is not None
        run.send_part(self.edges[0], self.saved["index"], flow)


class Alias:
    """The history of a view. It follows the base's, which a write through any view replaces."""

    __slots__ = ("base", "node", "seen")

    base: Tensor
    node: Node | None
    seen: object  # the base's history when `node` was made

    def refresh(self, view: Tensor) -> Node | None:
        raise NotImplementedError


def edge_of(x: Tensor) -> Node | None:
    """The node for the present value of ``x``, or ``None`` if it does not require grad."""
    history = x._history
    if history is None or isinstance(history, Node):
        return history
    return history.node if history.seen is history.base._history else history.refresh(x)


def is_recorded(x: Tensor) -> bool:
    """Whether an op on ``x`` is recorded now."""
    return x._history is not None and enabled.get() and edge_of(x) is not None


departures: ContextVar[list[str] | None] = ContextVar("ndtensor.departures", default=None)
"""If set, ``float`` of a tensor that requires grad raises, and leaves its message here in case that is caught."""

Observer = Callable[[Node, Tensor], None]
observers: ContextVar[tuple[Observer, ...]] = ContextVar("ndtensor.observers", default=())

graph_users: ContextVar[tuple[Callable[[Collection[Node] | None, bool], None], ...]] = ContextVar(
    "ndtensor.graph_users", default=()
)
"""Forward mode drops nodes, so it hears of a backward pass's targets, and with ``True`` of a node that gets a hook."""


def announce(node: Node, out: Tensor) -> None:
    """Tell forward mode, and the debugging and checkpointing contexts, of a new node."""
    for observer in observers.get():
        observer(node, out)
