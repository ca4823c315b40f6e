"""What a call finds when it begins, and how a recording of it is turned down."""

from __future__ import annotations

from typing import Any, NoReturn

from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.inputs import gathered
from ndtensor._transforms.record.recorder import Unrecordable
from ndtensor._transforms.record.sites import Site, user_line
from ndtensor._transforms.replay.structure import Arguments
from ndtensor._transforms.state.snapshot import Snapshot
from ndtensor._transforms.state.walk import Walk, is_input


class Unsettled(Exception):
    """The call has changed Python state in a way that cannot be replayed, as the first step of an optimizer does."""


def refuse(what: str) -> NoReturn:
    raise Unrecordable(Site(f"{what}; it is called", user_line()))


class Start:
    """A replay has one list of tensors: those that it finds, and then those that it makes. This gives their places."""

    def __init__(self, function: Any, arguments: Arguments) -> None:
        self.walk = walk = Walk(function, arguments.objects)
        self.snapshot, inputs = Snapshot(walk), [pair for pair in zip(walk.slots, walk.values) if is_input(pair[1])]
        self.held = [slot for slot, x in inputs if isinstance(x, Tensor)]
        self.nested = [*walk.numbers, *[slot for slot, x in inputs if not isinstance(x, Tensor)]]
        self.keys = [arguments.add(slot.get()) for slot in self.nested]
        self.tensors, self.signature = gathered([*arguments.tensors, *[slot.get() for slot in self.held]])
        self.before = [(x._data, edge_of(x), x.grad) for x in self.tensors]
        self.streams = [each._live_stream() for each in walk.generators]
        self.counts = [each.count for each in self.streams]
        self.found = {id(x): at for at, x in enumerate(self.tensors)}
        self.made: list[Tensor] = []
        self._places = self.found.copy()

    def place_of(self, x: Tensor) -> int:
        if id(x) not in self._places:
            self._places[id(x)] = len(self.tensors) + len(self.made)
            self.made.append(x)
        return self._places[id(x)]
