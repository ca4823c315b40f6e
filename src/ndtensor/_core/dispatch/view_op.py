"""Ops whose result shares the memory of their operand."""

from __future__ import annotations

from typing import Any

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.apply import apply
from ndtensor._core.dispatch.modes import active
from ndtensor._core.dispatch.op import Op, Retrace, Rule
from ndtensor._core.memory.regions import set_node, view_of
from ndtensor._core.tensor import Tensor


class ViewOp(Op):
    """A view kernel and its rule, which gets the kernel's one argument under the name ``parameter``."""

    __slots__ = ("parameter",)

    def __init__(
        self, name: str, rule: Rule, parameter: str = "", *, kernel: str | None = None, retrace: Retrace | None = None
    ) -> None:
        super().__init__(name, rule, kernel=kernel, retrace=retrace)
        self.parameter = parameter

    def view(self, x: Tensor, argument: Any) -> Any:
        """The view, or ``None`` if the kernel says that the strides allow none."""
        kind = x._kind
        if active:
            data = getattr(apply(self.kernel, kind, (x, argument)), "_data", None)
        else:
            data = kind.kernels[self.kernel](x._data, argument)
        if data is None:
            return None
        out = view_of(x, data, kind)
        if x._history is not None and enabled.get() and (edge := edge_of(x)):
            set_node(out, self.node((x,), (edge,), 1, {self.parameter: argument}, out))
        return out

    def component(self, x: Tensor) -> Tensor:
        """The view for a kernel that takes no argument and changes the dtype."""
        part = apply(self.kernel, x._kind, (x,))
        out = view_of(x, part._data, part._kind)
        if x._history is not None and enabled.get() and (edge := edge_of(x)):
            set_node(out, self.node((x,), (edge,), 1, {}, out))
        return out
