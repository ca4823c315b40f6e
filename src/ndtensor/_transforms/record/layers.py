"""Runs the formula of a layer, or its backward pass, as generated loops in eager code."""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core.autograd.copies import map_saved, saved_tensors
from ndtensor._core.tensor import Tensor, wrap
from ndtensor._transforms.record.inputs import span_of
from ndtensor._transforms.record.recorder import Recorder, Unrecordable
from ndtensor.backend._ir.executable import compiled
from ndtensor.backend._ir.nodes import Failed

_MOST_KEPT = 512


class _Recorder(Recorder):
    def allows_shortcut(self) -> bool:
        return True


class Loops:
    """A pure function, for tensors of given layouts."""

    def __init__(self, function: Callable[..., Any], tensors: Sequence[Tensor]) -> None:
        recorder = _Recorder()
        # Each gets an array of its own, since the next call's may not be views of each other.
        examples = [wrap(x._data[...], x._kind) for x in tensors]
        sources = [recorder.add_input([x]) for x in examples]
        with np.errstate(all="ignore"):
            returned = recorder.record(function, *examples)
        results = saved_tensors(returned)
        program = recorder.program([each.node for each in sources], list(map(recorder.value, results)))
        if len(recorder.sources) > len(sources):
            recorder.refuse("uses a tensor that is no argument")
        self._executable: Any = compiled(program)
        self._spans = [span_of([x]) for x in tensors]
        self._kinds, self._structure = [y._kind for y in results], map_saved(lambda _: _RESULT, returned)

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        """``None`` if a guard fails, or if there has been a floating-point event, which eager code must report."""
        events: set[str] = set()
        arrays = [x._data if span is None else span.of(x) for x, span in zip(tensors, self._spans)]
        try:
            outputs = map(wrap, self._executable.run(arrays, events), self._kinds)
        except Failed:
            return None
        if events and any(how != "ignore" for event, how in np.geterr().items() if event in events):
            return None
        return map_saved(lambda _: next(outputs), self._structure, _Result)


class _Result:
    """Stands for a tensor in the structure of the results."""


_RESULT = _Result()
_kept = collections.OrderedDict[Any, Loops | None]()


def run(key: Any, function: Callable[..., Any], tensors: Sequence[Tensor]) -> Any:
    """``function(*tensors)``, or ``None`` to have it run as eager code. ``key`` says what the function computes."""
    key = key, *[(x._kind, x._data.shape, x._data.strides) for x in tensors]
    if (loops := _kept.pop(key, _RESULT)) is _RESULT:
        try:
            loops = Loops(function, tensors)
        except (Unrecordable, IndexError):
            loops = None
        while len(_kept) >= _MOST_KEPT:
            _kept.popitem(last=False)
    _kept[key] = loops  # type: ignore[assignment]
    return loops(tensors) if isinstance(loops, Loops) else None
