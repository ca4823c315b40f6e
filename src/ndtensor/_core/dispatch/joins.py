"""``concat`` and ``stack``, the ops with any number of operands."""

from __future__ import annotations

from collections.abc import Sequence

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import Node, Recipe, announce, edge_of, observers
from ndtensor._core.dispatch.op import whole
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend import Key


class _Join(Node):
    __slots__ = ()

    def name(self) -> str:
        assert self.saved is not None
        return str(self.saved["name"])

    def backward(self, flow: Flow, run: Pass) -> None:
        assert self.saved is not None
        lead = (slice(None),) * self.saved["axis"]
        g, reached = flow.value, None if flow.reached is None else whole(flow.reached, self.shape)
        for edge, part in zip(map(run.wanted, self.edges), self.saved["parts"]):
            if edge is not None:
                key = (*lead, part, ...)
                mask = None if reached is None else _part(reached, key)
                run.send(edge, g[key] if run.create else _part(g, key), mask, False)


def _part(x: Tensor, key: Key) -> Tensor:
    """A view with no history."""
    return wrap(x._kind.kernels["index"](x._data, key), x._kind, storage_of(x))


def join(name: str, tensors: Sequence[Tensor], axis: int, parts: Sequence[int | slice]) -> Tensor:
    """Run ``concat`` or ``stack`` on matching tensors, each of which becomes one part along ``axis``."""
    kind, arrays, has_history = tensors[0]._kind, [], False
    for x in tensors:
        arrays.append(x._data)
        has_history = has_history or x._history is not None
    kernel = kind.kernels[name]
    out = wrap(kernel(arrays, axis=axis), kind)
    if has_history and enabled.get() and any(edges := list(map(edge_of, tensors))):
        out._history = _Join(out, edges, {"name": name, "axis": axis, "parts": parts})
        if observers.get():
            announce(out._history, out, Recipe(lambda *arrays: kernel(list(arrays), axis=axis), tensors))
    return out
