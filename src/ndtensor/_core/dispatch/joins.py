"""``concat`` and ``stack``, the ops with any number of operands."""

from __future__ import annotations

from collections.abc import Sequence

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.apply import apply, plain_view
from ndtensor._core.dispatch.modes import active
from ndtensor._core.dispatch.op import Call, Op, broadcast_mask
from ndtensor._core.tensor import Tensor, wrap


def _split(node: Call, flow: Flow, run: Pass) -> None:
    """Each operand gets a view of its part of the cotangent."""
    assert node.saved is not None
    lead = (slice(None),) * node.saved["axis"]
    g, reached = flow.value, None if flow.reached is None else broadcast_mask(flow.reached, node.shape)
    for edge, part in zip(map(run.wanted, node.edges), node.saved["parts"]):
        if edge is not None:
            key = (*lead, part, ...)
            mask = None if reached is None else plain_view("index", reached, key)
            run.send(edge, g[key] if run.create else plain_view("index", g, key), mask, False)


class Join(Op):
    __slots__ = ()

    def join(self, tensors: list[Tensor], axis: int, parts: Sequence[int | slice]) -> Tensor:
        """Join tensors of one kind and matching shapes, each of which becomes one of ``parts`` along ``axis``."""
        kind, arrays, has_history = tensors[0]._kind, [], False
        for x in tensors:
            arrays.append(x._data)
            has_history = has_history or x._history is not None
        if active:
            out: Tensor = apply(self.kernel, kind, (tensors,), {"axis": axis})
        else:
            out = wrap(kind.kernels[self.kernel](arrays, axis=axis), kind)
        if has_history and enabled.get() and any(edges := list(map(edge_of, tensors))):
            out._history = self.node(tensors, edges, 0, {"axis": axis, "parts": parts}, out)
        return out


CONCAT, STACK = Join("concat", vjp=_split), Join("stack", vjp=_split)
