"""Layers whose formulas become generated loops, even in eager code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from ndtensor._core.autograd.copies import copied
from ndtensor._core.autograd.engine import Flow, Pass, fit
from ndtensor._core.autograd.graph import Node, observers
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.composite import Composite, OptionalKernel
from ndtensor._core.dispatch.deferred import Deferred
from ndtensor._core.dispatch.modes import active, current
from ndtensor._core.dispatch.op import Call
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._transforms.fuse import fuse

P = ParamSpec("P")
R = TypeVar("R")

SMALLEST = 1 << 14
"""In elements. A smaller layer would seldom repay the time to compile it."""

_SMALLEST_ON_A_GPU = 1 << 9


def _is_large(kind: Kind, size: int) -> bool:
    return size >= SMALLEST or (size >= _SMALLEST_ON_A_GPU and bool(kind.backend._launch_cost))


def is_worthwhile(x: Tensor, size: int) -> bool:
    """Whether to compile work on tensors like ``x`` that takes as long as a few passes over ``size`` elements."""
    kind = x._kind
    if not _is_large(kind, size):
        return False
    if not kind.floating or kind.is_complex or kind.dtype.itemsize < 4 or (active and current()):
        return False
    return kind.backend._compiles()


def in_loops(name: Any, function: Callable[..., Any], values: dict[str, Any], is_recorded: bool = False) -> Any:
    """``function(**values)`` for a pure function, or ``None``. Its results have a history if it ``is_recorded``."""
    from ndtensor._transforms.record.layers import run  # `import ndtensor` does without the recorder

    tensors = {name: x for name, x in values.items() if isinstance(x, Tensor)}
    if any(type(x) is Deferred for x in tensors.values()):
        return None  # it joins the group of a fused caller
    if len({x._kind.place for x in tensors.values()}) > 1:
        return None
    if is_recorded and observers.get():
        return None
    key = name, *[name if name in tensors else (name, repr(x)) for name, x in values.items()]
    return run(key, lambda *given: function(**values | dict(zip(tensors, given))), [*tensors.values()], is_recorded)


def fused_unless_compiled(function: Callable[Concatenate[Tensor, P], R]) -> Callable[Concatenate[Tensor, P], R]:
    """``fuse`` for a function whose large ops are layers on its first argument. Their loops need no such scope."""
    fused = fuse(function)

    def either(x: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return (function if is_worthwhile(x, element_count(x)) else fused)(x, *args, **kwargs)

    return functools.wraps(function)(either)


class _Collector(Pass):
    """Stands in for a backward pass, and keeps what one node sends."""

    __slots__ = ("sent",)
    sent: list[tuple[Tensor, Tensor | None]]

    def send(self, edge: Node, value: Tensor, reached: Tensor | None, owned: bool) -> None:
        self.sent.append(fit(edge, value, reached if edge.edges else None))


class LayerCall(Call):
    """All its rules run as one program, with their masks and the sums that undo broadcasting."""

    __slots__ = ()

    def backward(self, flow: Flow, run: Pass) -> None:
        edges, saved, sent = list(map(run.wanted, self.edges)), self.saved, None
        if run.is_plain and saved is not None and is_worthwhile(flow.value, SMALLEST):
            if all(edge.kind is self.kind for edge in edges if edge):
                key = self.op, *[edge and (edge.shape, not edge.edges) for edge in edges]
                values = {**saved, "_g": flow.value, "_reached": flow.reached}
                sent = in_loops(key, functools.partial(self._sent, edges), values)
        if sent is None:
            super().backward(flow, run)
            return
        if self.op.holds and not run.retain:
            self.saved = None
        for edge, (value, reached) in zip(filter(None, edges), sent):
            run.send(edge, value, reached, True)

    def _sent(
        self, edges: Sequence[Node | None], /, _g: Tensor, _reached: Tensor | None, **saved: Any
    ) -> list[tuple[Tensor, Tensor | None]]:
        flow, collector = Flow(), _Collector(None, True, False)
        flow.value, flow.reached, collector.sent = _g, _reached, []
        twin: Any = copied(self, edges, saved)
        Call.backward(twin, flow, collector)
        return collector.sent


def _first_size(operands: Sequence[Any]) -> int:
    return element_count(operands[0])


class Layer(Composite):
    """A composite whose formula and rules are pure, and read no values but to choose a quicker way.

    ``size`` weighs the work of a call on some operands, for ``is_worthwhile``. If the layer is ``replaceable``, the
    loops are made from its optional kernel.
    """

    __slots__ = ("formula", "size")

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Any,
        size: Callable[[Sequence[Any]], int] = _first_size,
        replaceable: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(name, self._forward, *rules, **options)
        self.formula, self.size = OptionalKernel(name, forward) if replaceable else forward, size

    def _forward(self, *operands: Any, **options: Any) -> Any:
        if is_worthwhile(operands[0], self.size(operands)):
            names = list(map(str, range(len(operands))))

            def formula(**values: Any) -> Any:
                given = list(map(values.pop, names))
                return self.formula(*given, **values)

            if (found := in_loops(self, formula, dict(zip(names, operands)) | options)) is not None:
                return found
        return self.formula(*operands, **options)

    def node(self, operands: Sequence[Any], *rest: Any) -> Node:
        node = super().node(operands, *rest)
        if _is_large(node.kind, self.size(operands)):
            node.__class__ = LayerCall
        return node
