"""Several steps as one task."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtensor.backend import one_thread
from ndtensor_dask._nodes import TaskNode

if TYPE_CHECKING:
    from ndtensor_dask._plan import Trace


class _Slot(int):
    """An argument that is an input of the program, or the result of an earlier step."""

    __slots__ = ()


_slot = functools.lru_cache(maxsize=1024)(_Slot)


@functools.lru_cache(maxsize=1024)
def _shared(slots: tuple[_Slot, ...]) -> tuple[_Slot, ...]:
    """One object for equal tuples, since the programs of a large graph differ in little but their constants."""
    return slots


def _last_readers(trace: Trace, nodes: Sequence[TaskNode], outputs: Sequence[TaskNode]) -> dict[TaskNode, int]:
    """For each node, the last step that may read its memory, through a view too."""
    last = dict.fromkeys(outputs, len(nodes))
    for at in reversed(range(len(nodes))):
        op, _, inputs = trace.steps[nodes[at]]
        until = at if op.allocates else last.get(nodes[at], at)
        for x in inputs:
            last[x] = max(last.get(x, at), until)
    return last


class Program:
    """Each value is dropped after its last use. If this program has allocated it, that step may write to it."""

    __slots__ = ("alone", "outputs", "steps")

    def __init__(
        self,
        trace: Trace,
        nodes: Sequence[TaskNode],
        inputs: Sequence[TaskNode],
        outputs: Sequence[TaskNode],
        alone: bool,
    ) -> None:
        slots = {node: _slot(at) for at, node in enumerate([*inputs, *nodes])}
        self.outputs, self.alone = [slots[node] for node in outputs], alone
        self.steps: list[tuple[Any, ...]] = []
        last, allocated = _last_readers(trace, nodes, outputs), {x for x in nodes if trace.steps[x].op.allocates}
        last_named = {x: at for at, node in enumerate(nodes) for x in trace.steps[node].inputs}
        last_named.update(dict.fromkeys(outputs, len(nodes)))
        for at, node in enumerate(nodes):
            op, arguments, needs = trace.steps[node]
            done = [x for x in needs if x in slots and last_named[x] == at]
            function = op.function
            for place, reusing in op.reusing.items():
                if type(x := arguments[place]) is TaskNode and x in allocated and last[x] == at:
                    function = reusing
            given = [(slots[x] if x in slots else trace.values[x]) if type(x) is TaskNode else x for x in arguments]
            kept = _shared(tuple(given)) if all(type(x) is _Slot for x in given) else tuple(given)
            self.steps.append((function, op.errors, kept, _shared(tuple([slots[x] for x in done]))))

    def results(self, *inputs: Any) -> list[Any]:
        slots = list(inputs)
        with contextlib.nullcontext() if self.alone else one_thread():
            for function, errors, arguments, done in self.steps:
                with np.errstate(**errors):
                    slots.append(function(*[slots[x] if type(x) is _Slot else x for x in arguments]))
                if isinstance(slots[-1], np.generic):
                    slots[-1] = np.asarray(slots[-1])
                for at in done:
                    slots[at] = None
        return [slots[at] for at in self.outputs]

    def __call__(self, *inputs: Any) -> Any:
        return self.results(*inputs)[0]
