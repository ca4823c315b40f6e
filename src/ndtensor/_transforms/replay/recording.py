"""One recorded call of a jitted function: what it assumed, its program, and how to replay it."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor._core.devices import Kind
from ndtensor._core.interrupts import uninterrupted
from ndtensor._core.memory.copy_on_write import before_write, save
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, wrap
from ndtensor._transforms.record.inputs import Span, as_input, byte_range, gathered, overlap
from ndtensor._transforms.record.memory import Cell, bytes_of
from ndtensor._transforms.record.recorder import CallRecorder, kind_of
from ndtensor._transforms.record.sites import Site
from ndtensor._transforms.replay import effects, histories
from ndtensor._transforms.replay.draws import Draws
from ndtensor._transforms.replay.results import Results
from ndtensor._transforms.replay.start import Start, refuse
from ndtensor._transforms.replay.structure import Arguments, Maker, maker
from ndtensor.backend._ir.executable import Executable, compiled
from ndtensor.backend._ir.nodes import Failed, Program
from ndtensor.backend._ir.views import whole

_MOST_REGIONS = 16


class Miss(Exception):
    """A recording does not hold for this call. Nothing has been written."""

    def __init__(self, what: str, site: Site | None = None) -> None:
        self.what, self.site = what, site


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


def _assign_writes(recorder: CallRecorder) -> None:
    """Every new value is computed before the first is stored."""
    builder, writes = recorder.builder, []
    builder.site = None
    for node, x, _, cell in recorder.sources:
        regions = [view for dtype, view in cell.written if dtype == node.dtype]
        if len(regions) < len(cell.written) or len(regions) > _MOST_REGIONS:
            if node.size > x._data.size and any(dtype != node.dtype for dtype, _ in cell.written):
                refuse("writes to a strided argument through a view of another dtype")
            regions = regions if node.size > x._data.size else [whole(node.shape)]
        regions = [next((view for view in regions if view.size == node.size), None) or view for view in regions]
        writes += [(node, view, recorder.memory.read(cell, node.dtype, view)) for view in dict.fromkeys(regions)]
    for node, view, value in writes:
        builder.assign(node, view, value)


class Recording:
    def __init__(self, start: Start, recorder: CallRecorder, numbers: Sequence[Tensor], result: Any, line: str) -> None:
        """It raises ``Unrecordable`` or ``Unsettled``."""
        self.line, self.notes, self.replays = line, recorder.notes, 0
        self._signature, self._keys, self._reads_grad = start.signature, start.keys, recorder.reads_grad
        self._held, self._nested = [slot.get for slot in start.held], [slot.get for slot in start.nested]
        self._effects = [*effects.stores(start), *effects.tensor_changes(start)]
        self.guards, self._draws = start.snapshot.guards(), Draws(start, recorder)
        self.make: Maker = maker(result, start.place_of, start.walk.seen)
        self._results, self._stages = Results(start, recorder), histories.stages_of(start, recorder)
        self._saves_inputs = any(any(each.traced.reach) for each in self._stages)
        self._effects += effects.new_leaves(start)
        self._borrowed = [_Borrowed(*each) for each in recorder.borrowed]
        _assign_writes(recorder)
        self.program = self._plan_inputs(start, recorder, numbers)
        for stage in self._stages:
            stage.traced.inputs = self.program.inputs

    @functools.cached_property
    def executable(self) -> Executable:
        return compiled(self.program)

    def _plan_inputs(self, start: Start, recorder: CallRecorder, numbers: Sequence[Tensor]) -> Program:
        outputs, floats = self._results.outputs, {id(x): at for at, x in enumerate(numbers)}
        used = {*recorder.program((), outputs).nodes, *[node for each in self._stages for node in each.traced.needs]}
        sources = [each for each in recorder.sources if each.node in used and id(each.tensor) in start.found]
        scalars = [each for each in recorder.sources if each.node in used and id(each.tensor) in floats]
        self._sources: list[tuple[int, Span | None]] = [(start.found[id(each.tensor)], each.span) for each in sources]
        self._floats = [floats[id(each.tensor)] for each in scalars]
        written, arrays = {each.cell for each in sources if each.cell.written}, [data for data, _, _ in start.before]
        self._written = [at for at, x in enumerate(map(recorder.memory.find, arrays)) if x and x.cell in written]
        self._writable = [at for at in self._written if start.tensors[at]._kind.backend.is_writable(arrays[at])]
        inputs = [*[each.node for each in (*sources, *scalars)], *[each.node for each in recorder.draws]]
        return Program(inputs, outputs, recorder.builder.effects)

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
        if self._nested:
            live = Arguments()
            if [live.add(get()) for get in self._nested] != self._keys:
                raise Miss("an option of an optimizer, or a tuple of tensors, has changed")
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
        if not self._draws.generators:
            return self._run(tensors, arrays)
        keys, firsts = self._draws.take()
        try:
            return self._run(tensors, arrays + keys)
        except Miss:
            self._draws.put_back(firsts)
            raise

    def _run(self, tensors: list[Tensor], arrays: list[Any]) -> Any:
        inputs = self._saved_inputs(tensors, arrays) if self._saves_inputs else ()
        for at in self._written:
            before_write(tensors[at])
        try:
            outputs = self.executable.run(arrays)
        except Failed as failure:
            raise Miss(f"{failure.node.site} gives another result", failure.node.site) from None
        self._results.append_to(tensors, outputs)
        if self._stages:
            histories.attach(self._stages, tensors, inputs)
        self._results.link(tensors)
        if self._effects:
            uninterrupted(effects.apply_all, self._effects, tensors)
        self.replays += 1
        return self.make(tensors)

    def _saved_inputs(self, tensors: Sequence[Tensor], arrays: Sequence[Any]) -> list[Tensor]:
        for at, _ in self._sources:
            storage_of(tensors[at])
        count = len(self._sources)
        extra = [wrap(data, kind_of(node.type)) for data, node in zip(arrays[count:], self.program.inputs[count:])]
        return [*[save(as_input(tensors[at], span), None) for at, span in self._sources], *extra]

    def pure_plan(self) -> tuple[int, tuple[int, ...], list[Kind]] | None:
        """For a pure function of separate tensors with no gradients: their count, those used, the results' kinds."""
        if self._held or self._nested or self._draws.generators or self._effects or self._written or self._borrowed:
            return None
        if self._stages or self._reads_grad or any(span for _, span in self._sources):
            return None
        if any(type(each) is not tuple or type(each[0]) is not Kind for each in self._signature):
            return None
        if not all(each.view is None and each.is_writable for each in self._results.plan):
            return None
        return len(self._signature), tuple([at for at, _ in self._sources]), [x.kind for x in self._results.plan]
