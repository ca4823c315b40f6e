"""The fast path of backward: chains of small, real, elementwise ops, run on the backend's own arrays.

On a few elements, wrapping each intermediate in a Tensor costs more than the arithmetic. So each rule is traced once
into a function of bare arrays, and the cotangent goes straight on to the op before. Any other op takes
``Call.backward``, fused if it is large, and so does every op while a mode is active.
"""

from __future__ import annotations

from typing import Any

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.tracing import TracedRules, traced_rules
from ndtensor._core.dispatch.fusion import fused_backward
from ndtensor._core.dispatch.op import Call
from ndtensor._core.memory.in_use import in_use
from ndtensor._core.tensor import Tensor, wrap

_WORTH_FUSING = 1 << 22


class ElementwiseCall(Call):
    __slots__ = ()
    op: Any

    def backward(self, flow: Flow, run: Pass) -> None:
        node: Any = self
        kind, shape, g = self.kind, self.shape, flow.value._data
        rules, size = None, g.size
        if size < kind.direct_size and run.is_plain and not (self.hooks or run.parked):
            traced: TracedRules = traced_rules[kind, size.bit_length()]
            rules = traced[self.op]
        if rules is None:
            is_large = kind.direct_size and size >= _WORTH_FUSING
            (fused_backward if is_large and self.op.holds else Call.backward)(self, flow, run)
            return
        needed, flows, free, as_array = run.needed, run.flows, not run.retain, kind.backend.wrap
        thread = run.thread
        reached, tainted = flow.reached, False  # outside `reached`, `g` may hold NaN until the chain ends
        while True:
            saved, following, at = node.saved, None, -1
            if saved is None:
                raise node.freed()
            in_use[thread] = saved
            if free and node.op.holds:
                node.saved = None
            for edge in node.edges:
                at += 1
                if edge is None or (needed is not None and edge not in needed):
                    continue
                rule, names = rules[at]
                if rule is None:
                    part = g
                elif len(names) == 1:
                    x = saved[names[0]]
                    part = rule(g, x._data if isinstance(x, Tensor) else x)
                else:
                    part = rule(g, *[getattr(saved[name], "_data", saved[name]) for name in names])
                total = flows.get(edge.order) if (alike := edge.kind is kind and edge.shape == shape) else None
                if alike and total is None and edge.order == node.order + 1 and following is None:
                    following, carried = edge, part  # no other user of it can be waiting
                    continue
                if reached is not None and (tainted or part is not g):
                    part = kind.kernels["zero_unreached"](as_array(part)[0], reached._data)
                if total is not None and total.owned and total.value._storage is None:
                    if total.reached is None or total.reached is reached:
                        total.value._data += part
                        continue
                run.send(edge, wrap(as_array(part)[0], kind), reached, part is not g)
            if following is None:
                return
            tainted = reached is not None and (tainted or carried is not g)
            if type(following) is ElementwiseCall and not following.hooks and following.order not in flows:
                rules = traced[following.op]
                if rules is not None and (run.targets is None or following not in run.targets):
                    node, g = following, carried
                    continue
            if tainted and reached is not None:
                carried = kind.kernels["zero_unreached"](as_array(carried)[0], reached._data)
            run.send(following, wrap(as_array(carried)[0], kind), reached, carried is not g)
            return
