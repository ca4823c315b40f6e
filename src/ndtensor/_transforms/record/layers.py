"""Runs the formula of a layer, or its backward pass, as generated loops in eager code."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core.autograd.copies import map_saved, saved_tensors, tracked
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.tensor import Tensor, element_count, wrap
from ndtensor._transforms.record.inputs import as_input, span_of
from ndtensor._transforms.record.recorder import Recorder, Unrecordable
from ndtensor._transforms.record.traced import Traced
from ndtensor.backend._ir.executable import compiled
from ndtensor.backend._ir.nodes import Failed
from ndtensor.backend._ir.views import whole

_MOST_KEPT = 512
_COST = 1 << 24
"""Compiling a layer takes about as long as its loops save on this many elements."""

_COST_WITH_HISTORY = 12 * _COST
_MOST_CREDIT = 96 * _COST


class _Recorder(Recorder):
    def allows_shortcut(self) -> bool:
        return True


class _Result:
    """Stands for a tensor in the structure of the results."""


def _memory_order(x: Tensor) -> list[int]:
    steps, axes = x._kind.backend.strides(x._data), list(range(x.ndim))
    return axes if x.is_contiguous() or 0 in steps else sorted(axes, key=lambda axis: -abs(steps[axis]))


class _Loops:
    """A pure function, for tensors of given layouts. Its results have a history if any tensor ``has_history``."""

    def __init__(self, function: Callable[..., Any], tensors: Sequence[Tensor], has_history: Sequence[bool]) -> None:
        # Each gets an array of its own, since the next call's may not be views of each other.
        examples = [wrap(x._kind.backend.index(x._data, (...,)), x._kind) for x in tensors]
        edges = [edge_of(tracked(x)) if is_tracked else None for x, is_tracked in zip(examples, has_history)]
        recorder = _Recorder()
        inputs = [recorder.add_input([x]).node for x in examples]
        with np.errstate(all="ignore"):
            returned = call_in(any(edges), recorder.record, function, *examples)
        results = saved_tensors(returned)
        self._traced = Traced(recorder, results, edges) if any(edges) else None
        orders = list(map(_memory_order, results))  # each result is laid out as the plain path would have it
        outputs = [
            recorder.builder.view(recorder.value(y), whole(y.shape).permuted(order))
            for y, order in zip(results, orders)
        ]
        self._axes = [None if order == sorted(order) else tuple(np.argsort(order).tolist()) for order in orders]
        program = recorder.program(inputs, outputs)
        if len(recorder.sources) > len(inputs):
            recorder.refuse("uses a tensor that is no argument")
        if self._traced:
            self._traced.inputs, self._traced.outer = inputs, []
        self._executable: Any = compiled(program)
        self._spans = [span_of([x]) for x in tensors]
        self._kinds, self._structure = [y._kind for y in results], map_saved(lambda _: _Result(), returned)

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        """``None`` if a guard fails, or if there has been a floating-point event, which eager code must report."""
        events: set[str] = set()
        inputs = list(map(as_input, tensors, self._spans))
        try:
            arrays = self._executable.run([x._data for x in inputs], events)
        except Failed:
            return None
        if events and any(how != "ignore" for event, how in np.geterr().items() if event in events):
            return None
        results = [
            wrap(kind.kernels["permute_dims"](data, axes) if axes else data, kind)
            for data, axes, kind in zip(arrays, self._axes, self._kinds)
        ]
        if self._traced:
            self._traced.attach(results, inputs, list(map(edge_of, tensors)))
        rest = iter(results)
        return map_saved(lambda _: next(rest), self._structure, _Result)


class _Library:
    """The loops made so far. A layout's first call settles whether it gets any, so later ones round as that did.

    Compiling is paid from a credit that use refills, so that a program whose shapes keep changing does little of it.
    """

    def __init__(self) -> None:
        self._kept = collections.OrderedDict[Any, _Loops | None]()
        self._credit = _MOST_CREDIT

    def find(
        self, name: Any, function: Callable[..., Any], tensors: Sequence[Tensor], has_history: Sequence[bool]
    ) -> _Loops | None:
        key = name, *has_history, *[(x._kind, x._data.shape, x._data.strides) for x in tensors]
        size = max(map(element_count, tensors)) + tensors[0]._kind.backend._launch_cost
        cost = _COST_WITH_HISTORY if any(has_history) else _COST
        try:
            self._kept.move_to_end(key)
            loops = self._kept[key]
        except KeyError:
            loops = None
            if self._credit + size >= cost:
                self._credit -= cost
                try:
                    loops = _Loops(function, tensors, has_history)
                except IndexError:  # eager code reports it
                    return None
                except Unrecordable:
                    pass
            self._kept[key] = loops
            if len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
        self._credit = min(self._credit + (size if loops else size // 8), _MOST_CREDIT)
        return loops


_library = _Library()


def run(name: Any, function: Callable[..., Any], tensors: Sequence[Tensor], is_recorded: bool) -> Any:
    """``function(*tensors)``, or ``None`` to have it run as eager code. ``name`` says what the function computes."""
    is_recorded = is_recorded and enabled.get()
    loops = _library.find(name, function, tensors, [is_recorded and edge_of(x) is not None for x in tensors])
    return loops(tensors) if loops else None
