"""Which ops are deferred inside ``fuse``, and their nodes.

The function runs afresh on every call and records the usual graph, so nothing is traced and nothing can go stale.
A node saves formulas in place of values, and its rules are deferred in turn: that is the fused backward pass.
"""

from __future__ import annotations

import math
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ndtensor._core import checks, dtypes
from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.graph import Node, observers
from ndtensor._core.dispatch.deferred import (
    MOST_INPUTS,
    Deferred,
    Group,
    Value,
    deferred,
    keep,
    value_of,
)
from ndtensor._core.dispatch.modes import KernelCall, active, scope
from ndtensor._core.dispatch.op import Call, Op
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.storage import Storage
from ndtensor._core.tensor import Tensor, wrap
from ndtensor.backend._kernels import KernelClass

P = ParamSpec("P")
R = TypeVar("R")

_REDUCTIONS = frozenset({"all", "any", "max", "min", "sum"})
"""The reductions that ``Backend.fused`` may be given."""

_CAN_WAIT = frozenset({"ignore", "warn"})
_DEEPEST = 100


def exposed_storage(x: Tensor) -> Storage | None:
    """The storage of ``x``, if code outside ndtensor can write to it."""
    storage = x._storage
    return storage if storage and storage.exposed and not x._kind.backend.lazy else None


class Scope:
    """A stretch of code whose large ops are deferred into ``group``.

    NumPy may write to memory that it shares, unseen. A ``wary`` scope reads that at once, unless it is trusted.
    """

    __slots__ = ("filters", "group", "is_open", "used", "wary")

    def __init__(self, group: Group, *, wary: bool = False) -> None:
        self.group, self.wary, self.used = group, wary, False

    def run(self, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call ``function`` in this scope. Ctrl-C could skip an ``__exit__``, and leave it open for good."""
        outer, self.is_open = scope.get(), True
        self.filters = warnings.filters  # `catch_warnings` puts another list in its place
        try:
            active.append(self)
            scope.set(self)
            return function(*args, **kwargs)
        finally:
            self.is_open = False  # a copy of the context may outlive it
            try:
                active.remove(self)
            finally:
                scope.set(outer)

    def _errors_if_open(self) -> dict[str, Any] | None:
        """The ``np.errstate`` for an op that is deferred now, or ``None`` if something expects to see it run."""
        if not self.is_open or observers.get() or warnings.filters is not self.filters:
            return None
        errors: dict[str, Any] = dict(np.geterr())
        return errors if _CAN_WAIT.issuperset(errors.values()) else None

    def _may_change(self, x: Tensor) -> bool:
        return self.wary and (storage := exposed_storage(x)) is not None and storage not in self.group.trusted

    def _operand(self, x: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(x, Tensor):
            return x
        value = value_of(x)
        if value and not value.options and value.shape == shape:
            if value.depth < _DEEPEST and len(value.inputs) < MOST_INPUTS:
                return value
        return wrap(x._kind.backend.copy(x._data), x._kind) if self._may_change(x) else save(x, None)

    def defer(self, call: KernelCall) -> Tensor | None:
        """The deferred result of a kernel, or ``None`` if it is to run now."""
        kernel = call.kernel
        if kernel.kind is KernelClass.ELEMENTWISE and not kernel.is_optional:
            value = self._elementwise(call)
        else:
            value = self._reduction(call) if kernel.name in _REDUCTIONS else None
        if value is None:
            return None
        out, self.used = deferred(value), True
        if value.options is not None:
            self.group.wanted.append(weakref.ref(out))
        self.group.add(out)
        return out

    def _elementwise(self, call: KernelCall) -> Value | None:
        kernel, work, operands, options, _ = call
        tensors = [x for x in operands if isinstance(x, Tensor)]
        shapes, least = {x.shape for x in tensors}, work.backend.fusing_size
        if least is None or math.prod(map(math.prod, shapes)) < least:
            return None
        if work.category == dtypes.INTEGER and not options:  # all but a cast can fail, which must show at the call
            return None
        if any(type(x) is int and x.bit_length() > 63 for x in operands):  # and so can this one's conversion
            return None
        try:
            shape = checks.broadcast(kernel.name, *shapes) if len(shapes) > 1 else shapes.pop()
        except ValueError:
            return None
        if math.prod(shape) < least or (errors := self._errors_if_open()) is None:
            return None
        if any(self._may_change(x) and x._data.size >= least for x in tensors):
            return None
        kind = work.place.of(kernel.dtype(work.dtype, *operands, **options))
        return Value(self.group, kernel.name, [self._operand(x, shape) for x in operands], work, kind, shape, errors)

    def _reduction(self, call: KernelCall) -> Value | None:
        """A reduction is deferred only as the last step of a formula."""
        kernel, work, (x,), options, _ = call
        operand = value_of(x)
        if operand is None or operand.options or not operand.operands or not options["axis"]:
            return None
        if dtypes.is_half(work.dtype) or (errors := self._errors_if_open()) is None:
            return None
        kind = work.place.of(kernel.dtype(work.dtype, x, **options))
        if kind.category == dtypes.INTEGER:  # a sum of these widens as it goes
            return None
        value = Value(self.group, kernel.name, [operand], work, kind, operand.shape, errors)
        value.options, value.shape = dict(options), kernel.shape(x, **options)
        return value

    @staticmethod
    def node(op: Op, operands: Sequence[Any], edges: Sequence[Node | None], saved: dict[str, Any], out: Tensor) -> Node:
        """``Op.node`` for a deferred result."""
        values = {"y": keep(out, None), "x_shape": getattr(operands[0], "shape", None)}
        for name, at in op.saves[sum([1 << at for at, edge in enumerate(reversed(edges)) if edge])]:
            x = operands[at] if at >= 0 else values[name]
            saved[name] = keep(x, edges[at]) if at >= 0 and isinstance(x, Tensor) else x
        return _FusedCall(op, out, edges, saved)


class _FusedCall(Call):
    __slots__ = ()

    def __init__(self, op: Op, out: Tensor, edges: Sequence[Node | None], saved: dict[str, Any]) -> None:
        Node.__init__(self, out, edges, saved)
        self.op = op

    def backward(self, flow: Flow, run: Pass) -> None:
        fused_backward(self, flow, run)


def fused_backward(node: Call, flow: Flow, run: Pass) -> None:
    """Run the rules of a node with their large ops deferred."""
    run.group = run.group or Group()
    if (storage := exposed_storage(flow.value)) and storage not in run.group.trusted:
        if any(x._history is node for x in run.results):  # the caller's own gradient
            run.group.trusted.add(storage)
        else:  # the hook or Function that gave it may use its buffer again
            flow.value = flow.value.clone()
    Scope(run.group).run(Call.backward, node, flow, run)
    for edge in node.edges:  # what leaves the formula is computed in one pass
        leaving = None if edge is None or type(edge) is _FusedCall else run.flows.get(edge.order)
        if leaving is not None and (value := value_of(leaving.value)):
            if not leaving.owned:
                leaving.value, leaving.owned = deferred(value, leaving.value.grad_fn), True
                run.group.made.append(weakref.ref(leaving.value))
            run.group.wanted += [weakref.ref(x) for x in (leaving.value, leaving.reached) if type(x) is Deferred]
