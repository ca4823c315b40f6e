"""The recording behind ``checkpoint``.

Backward runs the recorded kernels again, on the values that they had. So nothing needs a guard, and random draws,
closure variables and branches come out as they did.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ndtensor._core import devices
from ndtensor._core.autograd import graph
from ndtensor._core.autograd.engine import Pass
from ndtensor._core.autograd.graph import observers
from ndtensor._core.dispatch.modes import KernelCall, Read
from ndtensor._core.dtypes import int64
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.in_use import using
from ndtensor._core.tensor import Tensor, wrap
from ndtensor._transforms.record.recorder import Recorder, type_of
from ndtensor._transforms.record.traced import Runner
from ndtensor.backend._ir.builder import new_input
from ndtensor.backend._ir.nodes import Node, Program, ancestry, root_of
from ndtensor.backend._kernels import KernelClass

R = TypeVar("R")


class _Refill:
    """Gives emptied tensors their values, the first time that a node needs one."""

    def __init__(self, inputs: dict[Node, Tensor], waiting: list[tuple[Node, weakref.ref[Tensor]]]) -> None:
        self.inputs, self.waiting = inputs, waiting

    def __call__(self) -> None:
        wanted = [(value, x) for value, reference in self.waiting if (x := reference()) is not None]
        if outputs := list(dict.fromkeys([value for value, _ in wanted])):
            inputs, runner = list(self.inputs.values()), Runner(Program(list(self.inputs), outputs), is_reused=False)
            found = dict(zip(outputs, using(inputs, runner, inputs)))
            for value, x in wanted:
                x._data = found[value]._data
        self.inputs, self.waiting = {}, []


class Tape(Recorder):
    """It follows the memory that the function has made, for as long as nothing else can change that.

    Any other tensor is saved as an input wherever it is read, so a later write to it does no harm.
    """

    records = follows_indices = False

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[graph.Node] = []
        self.inputs: dict[Node, Tensor] = {}

    def call(self, function: Callable[..., R], /, *args: Any, **options: Any) -> R:
        others = [each for each in observers.get() if not isinstance(each, Tape)]
        token = observers.set((*others, self))
        try:
            result = self.run(function, *args, **options)
        finally:
            observers.reset(token)
        self._empty_saved_values()
        return result

    def __call__(self, node: graph.Node, out: Tensor) -> None:
        self.nodes.append(node)

    def _follows(self, x: Tensor) -> bool:
        found = self.memory.find(x._data)
        return found is not None and found.view is not None and found.cell.input is None

    def value(self, x: Tensor) -> Node:
        if self._follows(x):
            return super().value(x)
        self.inputs[node := new_input(type_of(x))] = save(x, None)
        return node

    def prepare(self, call: KernelCall) -> Callable[[Any], None]:
        kind, operands = call.kernel.kind, call.operands
        if kind in (KernelClass.SCATTER, KernelClass.VIEW) and not self._follows(next(call.tensors())):
            return lambda result: None
        if kind is KernelClass.TRANSFER or call.kernel.name in ("persist", "program", "rechunk"):
            return lambda result: None
        if kind is KernelClass.RANDOM and not isinstance(operands[0], Tensor):
            call = call._replace(operands=(wrap(np.array(operands[0], int64), devices.cpu().of(int64)), *operands[1:]))
        return super().prepare(call)

    def on_read(self, x: Tensor, reason: Read) -> None:
        if reason is Read.EXPORT and (found := self.memory.find(x._data)):
            found.cell.input = found.cell.value

    def allows_shortcut(self) -> bool:
        return True

    def on_backward(self, run: Pass, roots: Sequence[graph.Node]) -> None:
        pass

    def on_hidden_state(self, what: str) -> None:
        pass

    def _empty_saved_values(self) -> None:
        waiting, emptied_nodes = [], []
        for node in self.nodes:
            for name, kept in (node.saved or {}).items():
                if isinstance(kept, Tensor) and kept._data is not None and self._follows(kept):
                    if root_of(value := self.value(kept)).op != "input":
                        emptied = wrap(None, kept._kind)
                        node.saved = {**(node.saved or {}), name: emptied}  # a copy of the node may share the old dict
                        emptied._history = kept._history
                        waiting.append((value, weakref.ref(emptied)))
                        emptied_nodes.append(node)
        needed = ancestry([value for value, _ in waiting])
        refill = _Refill({node: self.inputs[node] for node in needed if node.op == "input"}, waiting)
        for node in emptied_nodes:
            node.hooked().before = refill
