"""The fast lane of backward: runs of small, real, elementwise ops, taken on the backend's own arrays.

On a few elements, wrapping each intermediate in a Tensor costs more than the arithmetic. A rule that uses only
operators and elementwise functions means the same on bare arrays, so it is run on them, and the gradient goes
straight on to the op before. Anything else takes the general ``Call.backward``, fused if it is large.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.fusion import fused_backward
from ndtensor._core.dispatch.op import SAME_REACH, Call, Op, Rule, unchanged
from ndtensor._core.memory.in_use import in_use
from ndtensor._core.tensor import Tensor, wrap

KERNEL_NAMES: dict[int, str] = {}
"""The kernel behind each elementwise function that a rule may call, by the function's id."""

_WORTH_FUSING = 1 << 22
_Lowered = tuple[Callable[..., Any] | None, tuple[str, ...]]


def _lower(rule: Rule | None, kind: Kind) -> _Lowered | None:
    """The rule as a function of arrays (``None`` if it passes the gradient on), and what it needs saved."""
    if rule is None or rule.picks is not None or rule.reach is not SAME_REACH:
        return None
    if rule.formula is unchanged:
        return None, ()
    code, scope = rule.formula.__code__, rule.formula.__globals__
    names = {
        name: KERNEL_NAMES.get(id(scope.get(name))) for name in code.co_names if name != "size"
    }  # arrays have it too
    if code.co_freevars or not all(names.values()):
        return None
    kernels = {name: kind.kernels[kernel] for name, kernel in names.items() if kernel}
    return FunctionType(code, kernels), code.co_varnames[1 : code.co_argcount]


class Lowered(dict[Kind, list[_Lowered] | None]):
    """The rules of one op for bare arrays of each kind, or ``None`` if there are none."""

    def __init__(self, op: Op) -> None:
        self.rules = op.rules

    def __missing__(self, kind: Kind) -> list[_Lowered] | None:
        found = [lowered for rule in self.rules if kind.direct_size and (lowered := _lower(rule, kind))]
        return self.setdefault(kind, found if len(found) == len(self.rules) else None)


class ElementwiseCall(Call):
    __slots__ = ()
    op: Any

    def backward(self, flow: Flow, run: Pass) -> None:
        node: Any = self
        kind, shape, g = self.kind, self.shape, flow.value._data
        rules = self.op.lowered[kind]
        watched = self.hooks or run.advice or run.parked
        if rules is None or run.create or g.size >= kind.direct_size or watched:
            is_large = kind.direct_size and g.size >= _WORTH_FUSING
            (fused_backward if is_large and self.op.holds else Call.backward)(self, flow, run)
            return
        needed, flows, free, as_array = run.needed, run.flows, not run.retain, kind.backend.wrap
        thread = run.thread
        reached, tainted = flow.reached, False  # outside `reached`, `g` may hold NaN until it leaves the lane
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
                formula, names = rules[at]
                if formula is None:
                    part = g
                elif len(names) == 1:
                    x = saved[names[0]]
                    part = formula(g, x._data if isinstance(x, Tensor) else x)
                else:
                    part = formula(g, *[getattr(saved[name], "_data", saved[name]) for name in names])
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
                rules = following.op.lowered[kind]
                if rules is not None and (run.targets is None or following not in run.targets):
                    node, g = following, carried
                    continue
            if tainted and reached is not None:
                carried = kind.kernels["zero_unreached"](as_array(carried)[0], reached._data)
            run.send(following, wrap(as_array(carried)[0], kind), reached, carried is not g)
            return
