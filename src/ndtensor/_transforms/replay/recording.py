"""One recorded call of a jitted function: what it assumed, its program, and how to give its results."""

from __future__ import annotations

import collections
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.autograd.graph import Alias, Leaf, edge_of
from ndtensor._core.convert import leaf_of
from ndtensor._core.devices import Kind
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.copy_on_write import before_write
from ndtensor._core.memory.regions import base_of, set_node, view_of
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, new, share_memory, wrap
from ndtensor._transforms.record.inputs import Span, as_input, byte_range, gathered, overlap
from ndtensor._transforms.record.memory import Cell, bytes_of
from ndtensor._transforms.record.recorder import CallRecorder, Unrecordable, check_known
from ndtensor._transforms.record.sites import Site
from ndtensor._transforms.record.traced import Traced
from ndtensor._transforms.replay.state import Guards, Slot, Walk, same, snapshot
from ndtensor._transforms.replay.structure import Arguments, Maker, maker
from ndtensor.backend._ir.executable import compiled
from ndtensor.backend._ir.nodes import Failed, Node, Program
from ndtensor.backend._ir.views import View, whole

_MOST_REGIONS = 16
Effect = Callable[[Sequence[Tensor]], None]


class Miss(Exception):
    """A recording does not hold for this call. Nothing has been written."""

    def __init__(self, what: object) -> None:
        self.what = what


class Unsettled(Exception):
    """The call has changed Python state that the next call reads, as a first step of an optimizer does."""


class Start:
    """All that a call finds when it begins."""

    def __init__(self, function: Any, arguments: Arguments) -> None:
        self.walk = walk = Walk(function, arguments.objects)
        self.given = len(arguments.tensors)
        self.number_keys = [arguments.add(slot.get()) for slot in walk.numbers]
        self.held = [(slot, x) for slot, x in zip(walk.slots, walk.values) if isinstance(x, Tensor)]
        self.tensors, self.signature = gathered([*arguments.tensors, *[x for _, x in self.held]])
        self.before = [(x._data, edge_of(x), x.grad) for x in self.tensors]
        self.arrays = [(name, x, snapshot(x)) for name, x in walk.arrays]
        self.streams = [each._live_stream() for each in walk.generators]
        self.counts = [each.count for each in self.streams]
        self.foreign_random_state = walk.foreign_random_state()


class _Result(NamedTuple):
    """A result tensor. It lies in an output of the program, or else in the memory of an input tensor."""

    kind: Kind
    is_output: bool
    at: int
    view: View | None  # None for the whole of an output
    is_writable: bool


class _Borrowed:
    """A NumPy array whose values the program holds as a constant. It is checked for as long as it lives."""

    def __init__(self, x: Tensor, cell: Cell, contents: np.ndarray[Any, Any]) -> None:
        owner = array = x._data
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        self.owner, self.kept = weakref.ref(owner), None if owner.base is None and owner.flags.forc else array
        self.layout = array.ctypes.data - owner.ctypes.data, array.strides
        self.shape, self.kind, self.contents = array.shape, x._kind, None if cell.written else contents

    def array(self) -> Any:
        if self.kept is not None or (owner := self.owner()) is None:
            return self.kept
        return np.ndarray(self.shape, self.kind.dtype, owner.ravel("K").view(np.uint8), *self.layout)


class Recording:
    def __init__(self, start: Start, recorder: CallRecorder, numbers: Sequence[Tensor], result: Any, line: str) -> None:
        """It raises ``Unrecordable`` or ``Unsettled``."""
        self.line, self.notes, self.replays = line, recorder.notes, 0
        tensors, self._reads_grad = start.tensors, recorder.reads_grad
        self._signature, self._number_keys = start.signature, start.number_keys
        self._held, self._numbers = [slot.get for slot, _ in start.held], [slot.get for slot in start.walk.numbers]
        places, made = {id(x): at for at, x in enumerate(tensors)}, list[Tensor]()

        def place_of(x: Tensor) -> int:
            if id(x) not in places:
                places[id(x)] = len(tensors) + len(made)
                made.append(x)
            return places[id(x)]

        self._effects = [*self._slot_effects(start, place_of), *self._tensor_effects(start, place_of)]
        self.make: Maker = maker(result, place_of, start.walk.seen)
        self._plan_links(recorder, made, place_of)
        self.first_tensors, self._results = [*tensors, *made], list[_Result]()
        outputs = self._plan_results(recorder, {id(x): at for at, x in enumerate(tensors)}, made)
        traced = self._plan_gradients(recorder, tensors, made)
        self._plan_writes(recorder)
        self._plan_inputs(start, recorder, numbers, outputs, traced.needs if traced else ())
        if traced is not None:
            traced.inputs = self.program.inputs
        self._traced = traced
        self._borrowed = [_Borrowed(*each) for each in recorder.borrowed]
        self.executable = compiled(self.program)

    def _refuse(self, what: str) -> Any:
        raise Unrecordable(Site(f"{what}; it is called", self.line))

    # What the call has done, besides computing

    def _slot_effects(self, start: Start, place_of: Callable[[Tensor], int]) -> list[Effect]:
        walk, effects, tallies = start.walk, list[Effect](), set[int]()
        for slot, old in zip(walk.slots, walk.values):
            if same(now := slot.get(), old):
                continue
            if slot.set and all(x is None or isinstance(x, Tensor) for x in (old, now)):
                effects.append(functools.partial(_store, slot, None if now is None else place_of(now)))
            elif slot.is_private or slot.name in walk.read:
                raise Unsettled(slot.name)
            else:
                tallies.add(id(slot.holder) if isinstance(slot.holder, list) else id(slot))
        if walk.foreign_random_state() != start.foreign_random_state:
            self._refuse("draws from NumPy's or Python's random generator, where xp.random.Generator would do")
        arrays = [each for each in start.arrays if each[0] in walk.read or snapshot(each[1]) == each[2]]
        if changed := next((name for name, x, contents in arrays if snapshot(x) != contents), None):
            raise Unsettled(changed)
        guarded = [
            (slot, value)
            for slot, value in zip(walk.slots, walk.values)
            if not isinstance(value, Tensor) and tallies.isdisjoint((id(slot), id(slot.holder)))
        ]
        self.guards = Guards(guarded, arrays)
        return effects

    def _tensor_effects(self, start: Start, place_of: Callable[[Tensor], int]) -> list[Effect]:
        effects = list[Effect]()
        for at, (x, (data, edge, grad)) in enumerate(zip(start.tensors, start.before)):
            if (now := edge_of(x)) is not edge:
                if now is not None and not (edge is None and isinstance(now, Leaf)):
                    self._refuse("writes a value that requires grad into a tensor from outside")
                effects.append(functools.partial(_set_requires_grad, at, now is not None))
            if x._data is not data:
                if (x.shape, x.dtype) != (data.shape, data.dtype):
                    raise Unsettled("the shape or dtype of a tensor")
                effects.append(functools.partial(_rebind, at, place_of(wrap(x._data, x._kind, x._storage))))
            if x.grad is not grad:
                effects.append(functools.partial(_set_grad, at, None if x.grad is None else place_of(x.grad)))
        return effects

    # The program

    def _plan_links(self, recorder: CallRecorder, made: list[Tensor], place_of: Callable[[Tensor], int]) -> None:
        """A view follows the history of its base, if the caller can reach their memory in more than one way."""
        cells = [recorder.locate(x).cell for x in made]
        shared = {cell for cell, count in collections.Counter(cells).items() if count > 1 or cell.input is not None}
        views = [x for x, cell in zip(made, cells) if cell in shared and isinstance(x._history, Alias)]
        self._links = [(place_of(x), place_of(base_of(x))) for x in views]

    def _plan_results(self, recorder: CallRecorder, places: dict[int, int], made: list[Tensor]) -> list[Node]:
        """Gives the outputs of the program."""
        sources = {each.cell: each for each in recorder.sources if id(each.tensor) in places}
        outputs, cells = list[Node](), dict[Cell, int]()
        for x in made:
            (cell, view, _), value = recorder.locate(x), recorder.value(x)
            kind, is_writable = x._kind, x._kind.backend.is_writable(x._data)
            check_known([value, cell.value])
            assert view is not None
            if source := sources.get(cell):
                start = source.span.start * source.node.dtype.itemsize // x.dtype.itemsize if source.span else 0
                self._results.append(_Result(kind, False, places[id(source.tensor)], view.moved(start), is_writable))
                continue
            is_whole = view == whole(x.shape) and view.size * x.dtype.itemsize == cell.nbytes and cell not in cells
            if cells.setdefault(cell, len(outputs)) == len(outputs):
                outputs.append(value if is_whole else cell.value)
            self._results.append(_Result(kind, True, cells[cell], None if is_whole else view, is_writable))
        return outputs

    def _plan_gradients(self, recorder: CallRecorder, tensors: list[Tensor], made: list[Tensor]) -> Traced | None:
        leaves = [at for at, x in enumerate(made) if isinstance(edge_of(x), Leaf)]
        self._effects += [functools.partial(_set_requires_grad, len(tensors) + at, True) for at in leaves]
        if not any(map(edge_of, made)):
            return None
        owners = {edge: at for at, x in enumerate(tensors) if (edge := edge_of(x))}
        traced = Traced(recorder, made, [*owners])
        if traced.take_edges(len(owners)):
            self._refuse("returns a result whose gradient goes to a tensor that its variables do not lead to")
        for at, (x, reach, is_spent) in enumerate(zip(made, traced.reach, traced.is_spent)):
            if leaves and at not in leaves and edge_of(x) and not is_spent:
                self._refuse("returns both a new leaf and a result that requires grad")
            traced.is_spent[at] |= at not in leaves and not reach and edge_of(x) is not None
        self._owners = list(owners.values())
        return traced

    def _plan_writes(self, recorder: CallRecorder) -> None:
        """Every new value is computed before the first is stored."""
        builder, writes = recorder.builder, []
        builder.site = None
        for node, x, _, cell in recorder.sources:
            regions = [view for dtype, view in cell.written if dtype == node.dtype]
            if len(regions) < len(cell.written) or len(regions) > _MOST_REGIONS:
                if node.size > x._data.size and any(dtype != node.dtype for dtype, _ in cell.written):
                    self._refuse("writes to a strided argument through a view of another dtype")
                regions = regions if node.size > x._data.size else [whole(node.shape)]
            regions = [next((view for view in regions if view.size == node.size), None) or view for view in regions]
            writes += [(node, view, recorder.memory.read(cell, node.dtype, view)) for view in dict.fromkeys(regions)]
        for node, view, value in writes:
            builder.assign(node, view, value)

    def _plan_inputs(
        self,
        start: Start,
        recorder: CallRecorder,
        numbers: Sequence[Tensor],
        outputs: list[Node],
        saved: Sequence[Node],
    ) -> None:
        used = {*recorder.program((), outputs).nodes, *saved}
        places = {id(x): at for at, x in enumerate(start.tensors)}
        sources = [each for each in recorder.sources if each.node in used and id(each.tensor) in places]
        floats = {id(x): at for at, x in enumerate(numbers)}
        scalars = [each for each in recorder.sources if each.node in used and id(each.tensor) in floats]
        self._sources: list[tuple[int, Span | None]] = [(places[id(each.tensor)], each.span) for each in sources]
        self._floats = [floats[id(each.tensor)] for each in scalars]
        self._scalar_kinds = [each.tensor._kind for each in scalars]
        written = [each.cell for each in sources if each.cell.written]
        self._written = [
            at
            for at, (data, _, _) in enumerate(start.before)
            if (found := recorder.memory.find(data)) and found.cell in written
        ]
        self._writable = [
            at for at in self._written if start.tensors[at]._kind.backend.is_writable(start.before[at][0])
        ]
        self._streams = [
            (generator, stream.count - count)
            for generator, stream, count in zip(start.walk.generators, start.streams, start.counts)
        ]
        if any(each._live_stream() is not stream for (each, _), stream in zip(self._streams, start.streams)):
            self._refuse("seeds a random generator from outside")
        if not recorder.counts.keys() <= set(start.streams):
            self._refuse("draws from a generator that has no seed, or that its variables do not lead to")
        drawn = {
            stream: {
                at for node, own, first in recorder.draws if own is stream for at in range(first, first + node.shape[0])
            }
            for stream in start.streams
        }
        if any(len(drawn[stream]) != total for stream, (_, total) in zip(start.streams, self._streams)):
            self._refuse("advances a random generator without drawing from it")
        order = [
            at for at, (_, total) in enumerate(self._streams) if total and start.streams.index(start.streams[at]) == at
        ]
        self._draws = [
            (order.index(start.streams.index(stream)), first, node.shape[0]) for node, stream, first in recorder.draws
        ]
        self._streams = [self._streams[at] for at in order]
        self._scalar_kinds += [node.place.of(node.dtype) for node, _, _ in recorder.draws]  # type: ignore[attr-defined]
        inputs = [*[each.node for each in (*sources, *scalars)], *[each.node for each in recorder.draws]]
        self.program = Program(inputs, outputs, recorder.builder.effects)

    # Later calls

    def _check_memory(self, tensors: Sequence[Tensor]) -> None:
        """Storages that wrap outside memory may overlap, which the signature does not tell."""
        others = [x for x in tensors if x._storage and x._storage.exposed]
        for each in self._borrowed:
            if (array := each.array()) is not None:
                if each.contents is None or not np.array_equal(bytes_of(array), each.contents):
                    raise Miss("a NumPy array has changed")
                others.append(wrap(array, each.kind))
        if not all(tensors[at]._kind.backend.is_writable(tensors[at]._data) for at in self._writable):
            raise Miss("a tensor is read-only")
        for x in [tensors[at] for at in self._written] if len(others) > 1 else ():
            if x._storage and x._storage.exposed:
                if any(each._storage is not x._storage and overlap(byte_range(x), byte_range(each)) for each in others):
                    raise Miss("tensors overlap in memory")

    def replay(self, arguments: Arguments) -> Any:
        """The function's result. It raises ``Miss``."""
        if (name := self.guards.changed()) is not None:
            raise Miss(f"`{name}` has changed")
        given, floats = arguments.tensors.copy(), arguments.floats
        if self._numbers:
            live = Arguments()
            if [live.add(get()) for get in self._numbers] != self._number_keys:
                raise Miss("an option of an optimizer has changed")
            given, floats = given + live.tensors, floats + live.floats
        for get in self._held:
            given.append(x := get())
            if not isinstance(x, Tensor):
                raise Miss("a variable no longer holds a tensor")
        tensors, signature = gathered(given)
        if signature != self._signature:
            raise Miss("the layout, aliasing or gradient of a tensor has changed")
        if self._written or self._borrowed:
            self._check_memory(tensors)
        arrays = [tensors[at]._data if span is None else span.of(tensors[at]) for at, span in self._sources]
        if self._floats:
            arrays += [np.array(floats[at]) for at in self._floats]
        if not (self._streams or self._effects or self._written):
            return self._run(tensors, arrays)
        streams = [(each._live_stream(), total) for each, total in self._streams]
        firsts = [stream.advance(total) for stream, total in streams]
        arrays += [streams[at][0].rows(firsts[at] + first, count) for at, first, count in self._draws]
        try:
            return self._run(tensors, arrays)
        except Miss:
            for (stream, total), first in zip(streams, firsts):
                stream.rewind(first, total)
            raise

    def _run(self, tensors: list[Tensor], arrays: list[Any]) -> Any:
        traced, node, count = self._traced, None, len(tensors)
        if traced is not None:
            edges = [edge_of(tensors[at]) or leaf_of(tensors[at]) for at in self._owners]
            node = traced.node_for(functools.partial(self._input_tensors, tensors, arrays), edges)
        for at in self._written:
            before_write(tensors[at])
        try:
            outputs = self.executable.run(arrays)
        except Failed as failure:
            raise Miss(failure.node.site) from None
        owners: dict[int, Tensor] = {}
        for kind, is_output, at, view, is_writable in self._results:
            if view is None and is_writable:
                y = owners[at] = new(Tensor)
                y._data, y._kind, y._storage, y._history = outputs[at], kind, None, None
            else:
                base = (
                    owners.setdefault(at, wrap(outputs[at], kind.place.of(outputs[at].dtype)))
                    if is_output
                    else tensors[at]
                )
                y = _view(base, kind, view or whole(base.shape), is_writable)
            tensors.append(y)
        if traced is not None:
            traced.attach(tensors[count:], node)
        for at, base in self._links:
            y = tensors[at]
            y._history = set_node(view_of(tensors[base], y._data, y._kind), edge_of(y))._history
        if self._effects:
            uninterrupted(_apply, self._effects, tensors)
        self.replays += 1
        return self.make(tensors)

    def pure_plan(self) -> tuple[int, tuple[int, ...], list[Kind]] | None:
        """For a pure function of separate tensors with no gradients: their number, those used, and the results' kinds."""
        if self._held or self._numbers or self._streams or self._effects or self._written or self._borrowed:
            return None
        if self._traced or self._reads_grad or any(span for _, span in self._sources):
            return None
        if any(type(each) is not tuple or type(each[0]) is not Kind for each in self._signature):
            return None
        if not all(each.view is None and each.is_writable for each in self._results):
            return None
        return len(self._signature), tuple([at for at, _ in self._sources]), [each.kind for each in self._results]

    def _input_tensors(self, tensors: Sequence[Tensor], arrays: Sequence[Any]) -> list[Tensor]:
        for at, _ in self._sources:
            storage_of(tensors[at])
        extra = map(wrap, arrays[len(self._sources) :], self._scalar_kinds)
        return [*[as_input(tensors[at], span) for at, span in self._sources], *extra]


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


def _apply(effects: Sequence[Effect], tensors: Sequence[Tensor]) -> None:
    for effect in effects:
        effect(tensors)


def _store(slot: Slot, at: int | None, tensors: Sequence[Tensor]) -> None:
    assert slot.set is not None
    slot.set(None if at is None else tensors[at])


def _set_grad(owner: int, at: int | None, tensors: Sequence[Tensor]) -> None:
    leaf_of(tensors[owner]).grad = None if at is None else tensors[at]


def _set_requires_grad(at: int, flag: bool, tensors: Sequence[Tensor]) -> None:
    if flag:
        tensors[at].requires_grad_()
    else:
        tensors[at].detach_()


def _rebind(owner: int, at: int, tensors: Sequence[Tensor]) -> None:
    share_memory(tensors[owner], tensors[at], storage_of(tensors[at]), edge_of(tensors[owner]))
