"""The tensors that a call makes: where they lie in the program's outputs, and which are views of others."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

from ndtensor._core.autograd.graph import Alias, edge_of
from ndtensor._core.devices import Kind
from ndtensor._core.memory.regions import base_of, set_node, view_of
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, new, wrap
from ndtensor._transforms.record.memory import Cell
from ndtensor._transforms.record.recorder import CallRecorder, check_known
from ndtensor._transforms.replay.start import Start
from ndtensor.backend._ir.nodes import Node
from ndtensor.backend._ir.views import View, whole


class Result(NamedTuple):
    """It lies in an output of the program, or else in the memory of an input tensor."""

    kind: Kind
    is_output: bool
    at: int
    view: View | None  # None for the whole of an output
    is_writable: bool


class Results:
    def __init__(self, start: Start, recorder: CallRecorder) -> None:
        # A view follows the history of its base, if the caller can reach their memory in more than one way.
        cells = [recorder.locate(x).cell for x in start.made]
        shared = {cell for cell, count in collections.Counter(cells).items() if count > 1 or cell.input is not None}
        views = [x for x, cell in zip(start.made, cells) if cell in shared and isinstance(x._history, Alias)]
        self.links = [(start.place_of(x), start.place_of(base_of(x))) for x in views]
        self.outputs, self.plan = list[Node](), list[Result]()
        sources, places = (
            {each.cell: each for each in recorder.sources if id(each.tensor) in start.found},
            dict[Cell, int](),
        )
        for x in start.made:
            (cell, view, _), value = recorder.locate(x), recorder.value(x)
            kind, is_writable = x._kind, x._kind.backend.is_writable(x._data)
            check_known([value, cell.value])
            assert view is not None
            if source := sources.get(cell):
                first = source.span.start * source.node.dtype.itemsize // x.dtype.itemsize if source.span else 0
                self.plan.append(Result(kind, False, start.found[id(source.tensor)], view.moved(first), is_writable))
                continue
            is_whole = view == whole(x.shape) and view.size * x.dtype.itemsize == cell.nbytes and cell not in places
            if places.setdefault(cell, len(self.outputs)) == len(self.outputs):
                self.outputs.append(value if is_whole else cell.value)
            self.plan.append(Result(kind, True, places[cell], None if is_whole else view, is_writable))

    def append_to(self, tensors: list[Tensor], outputs: Sequence[Any]) -> None:
        owners: dict[int, Tensor] = {}
        for kind, is_output, at, view, is_writable in self.plan:
            if view is None and is_writable:
                y = owners[at] = new(Tensor)
                y._data, y._kind, y._storage, y._history = outputs[at], kind, None, None
            else:
                if is_output and at not in owners:
                    owners[at] = wrap(outputs[at], kind.place.of(outputs[at].dtype))
                base = owners[at] if is_output else tensors[at]
                y = _view(base, kind, view or whole(base.shape), is_writable)
            tensors.append(y)

    def link(self, tensors: Sequence[Tensor]) -> None:
        """Once they have their histories."""
        for at, base in self.links:
            y = tensors[at]
            y._history = set_node(view_of(tensors[base], y._data, y._kind), edge_of(y))._history


def _view(base: Tensor, kind: Kind, view: View, is_writable: bool) -> Tensor:
    backend, storage, step = kind.backend, storage_of(base), kind.dtype.itemsize
    offset = backend.offset(base._data, storage.anchor) + view.offset * step
    strides = [step * stride for stride in view.strides]
    for axis in reversed(range(len(strides))):  # an axis of length 1 gets the stride that it would have in C order
        if view.shape[axis] == 1:
            strides[axis] = strides[axis + 1] * view.shape[axis + 1] if axis + 1 < len(strides) else step
    data = backend.strided(storage.anchor, kind.dtype, view.shape, tuple(strides), offset)
    if not is_writable or not backend.is_writable(base._data):
        data = backend.read_only(data)
    return wrap(data, kind, storage)
