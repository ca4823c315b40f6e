"""Layers whose formulas become generated loops on the CPU, even in eager code."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core.autograd.copies import copied
from ndtensor._core.autograd.engine import Flow, Pass, fit
from ndtensor._core.autograd.graph import Node
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.deferred import Deferred
from ndtensor._core.dispatch.modes import active, current
from ndtensor._core.dispatch.op import Call
from ndtensor._core.tensor import Tensor, element_count

SMALLEST = 1 << 14
"""In elements. A smaller layer would seldom repay the time to compile it."""


def _is_worthwhile(x: Tensor, smallest: int) -> bool:
    kind = x._kind
    return (
        bool(kind.direct_size)
        and element_count(x) >= smallest
        and not (active and current())
        and kind.backend._compiles()
    )


def _in_loops(name: Any, function: Callable[..., Any], values: dict[str, Any]) -> Any:
    """``function(values)``, or ``None``."""
    from ndtensor._transforms.record.layers import run  # `import ndtensor` does without the recorder

    tensors = {name: x for name, x in values.items() if isinstance(x, Tensor)}
    if any(type(x) is Deferred or not x._kind.place.is_cpu for x in tensors.values()):
        return None  # it joins the group of a fused caller
    key = name, *[name if name in tensors else (name, repr(x)) for name, x in values.items()]
    return run(key, lambda *examples: function(values | dict(zip(tensors, examples))), list(tensors.values()))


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
        op: Any = self.op
        edges, saved, sent = list(map(run.wanted, self.edges)), self.saved, None
        if run.is_plain and saved is not None and self.kind.direct_size:
            largest = max([flow.value, *[x for x in saved.values() if isinstance(x, Tensor)]], key=element_count)
            if _is_worthwhile(largest, op.smallest) and all(edge.kind is self.kind for edge in edges if edge):
                key = op, *[edge and (edge.shape, not edge.edges) for edge in edges]
                values = {**saved, "": flow.value, " ": flow.reached}
                sent = _in_loops(key, functools.partial(self._sent, edges), values)
        if sent is None:
            super().backward(flow, run)
            return
        if op.holds and not run.retain:
            self.saved = None
        for edge, (value, reached) in zip(filter(None, edges), sent):
            run.send(edge, value, reached, True)

    def _sent(self, edges: Sequence[Node | None], values: dict[str, Any]) -> list[tuple[Tensor, Tensor | None]]:
        flow, collector = Flow(), _Collector(None, True, False)
        flow.value, flow.reached, collector.sent = values.pop(""), values.pop(" "), []
        twin: Any = copied(self, edges, values)
        Call.backward(twin, flow, collector)
        return collector.sent


class Layer(Composite):
    """A composite whose formula and rules are pure, and read no values but to choose a quicker way."""

    __slots__ = ("formula", "smallest")

    def __init__(
        self, name: str, forward: Callable[..., Any], *rules: Any, smallest: int = SMALLEST, **options: Any
    ) -> None:
        super().__init__(name, self._forward, *rules, **options)
        self.formula, self.node_type, self.smallest = forward, LayerCall, smallest

    def _forward(self, *operands: Any, **options: Any) -> Any:
        if _is_worthwhile(operands[0], self.smallest):
            names = list(map(str, range(len(operands))))

            def formula(values: dict[str, Any]) -> Any:
                given = list(map(values.pop, names))
                return self.formula(*given, **values)

            if (found := _in_loops(self, formula, dict(zip(names, operands)) | options)) is not None:
                return found
        return self.formula(*operands, **options)
