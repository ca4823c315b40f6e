"""Tells what has changed in a function's Python state."""

from __future__ import annotations

import collections
import copy
import operator
import pickle
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ndtensor._transforms.state.walk import MISSING, PLAIN, Slot, Walk, is_input


def same(first: Any, second: Any) -> bool:
    """Whether no code can tell two values apart."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, float | complex | np.generic):
        return repr(first) == repr(second)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return isinstance(first, (*PLAIN, types.MethodType)) and bool(first == second)


def _contents(buffer: Any) -> tuple[Any, Any, bytes]:
    array = np.asarray(buffer)
    return array.shape, array.dtype, array.tobytes()


def _random_state(generator: Any) -> bytes:
    if isinstance(generator, np.random.Generator):
        return pickle.dumps(generator.bit_generator.state)
    return pickle.dumps(generator.getstate() if hasattr(generator, "getstate") else generator.get_state())


def _set_random_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        (generator.setstate if hasattr(generator, "setstate") else generator.set_state)(state)


class Change(NamedTuple):
    slot: Slot
    old: Any
    new: Any


class Guards:
    """Tells whether slots and NumPy arrays are as they were."""

    def __init__(self, slots: Iterable[tuple[Slot, Any]], arrays: Iterable[tuple[str, Any, Any]]) -> None:
        pairs = list(slots)
        self.names, self.getters = [slot.name for slot, _ in pairs], [slot.get for slot, _ in pairs]
        self.values, self.arrays = [value for _, value in pairs], list(arrays)

    def changed(self) -> str | None:
        """The name of one that is not."""
        if not all(map(operator.is_, map(operator.call, self.getters), self.values)):
            for at, get in enumerate(self.getters):
                if not same(now := get(), self.values[at]):
                    return self.names[at]
                self.values[at] = now
        for name, array, contents in self.arrays:
            if _contents(array) != contents:
                return name
        return None


class Snapshot:
    """The state of a walk, before its function runs."""

    def __init__(self, walk: Walk) -> None:
        self.walk, self._random_states = walk, list(map(_random_state, walk.foreign_generators))
        self._arrays = [(name, x, _contents(x)) for name, x in walk.arrays]

    def _is_read(self, slot: Slot) -> bool:
        return slot.is_private or slot.name in self.walk.read

    def changes(self) -> list[Change]:
        """Without the tallies, which count as effects like ``print``."""
        pairs = zip(self.walk.slots, self.walk.values)
        found = [Change(slot, old, new) for slot, old in pairs if not same(new := slot.get(), old)]
        return [each for each in found if self._is_read(each.slot) or each.slot.name in self.walk.stored]

    def tallies(self) -> tuple[Any, ...]:
        """What ``changes`` leaves out, as it is now."""
        unread = [slot for slot in self.walk.slots if not (self._is_read(slot) or slot.name in self.walk.stored)]
        logs = [tuple(log.items() if isinstance(log, dict) else log) for log in self.walk.logs]
        return (*[slot.get() for slot in unread], *logs)

    def changed_array(self) -> str | None:
        return Guards((), self._arrays).changed()

    def has_drawn(self) -> bool:
        """From a random generator of NumPy's or Python's."""
        return list(map(_random_state, self.walk.foreign_generators)) != self._random_states

    def guards(self) -> Guards:
        """For all that the function, which has now run, may have depended on."""
        pairs = [pair for pair in zip(self.walk.slots, self.walk.values) if not is_input(pair[1])]
        return Guards(
            [(slot, old) for slot, old in pairs if self._is_read(slot) or same(slot.get(), old)], self._arrays
        )


class Savepoint(Snapshot):
    """A snapshot that can take back what the function has changed."""

    def __init__(self, walk: Walk) -> None:
        super().__init__(walk)
        holders = {id(slot.holder): slot.holder for slot in walk.slots if slot.set is None}
        self._copies = {
            at: copy.copy(x) for at, x in holders.items() if isinstance(x, dict | list | set | collections.deque)
        }

    def restore(self) -> None:
        for slot, _, _ in self.changes():
            if (old := self._copies.get(id(slot.holder))) is not None:
                slot.holder.clear()
                if isinstance(old, dict):
                    for key, value in old.items():
                        slot.holder[key] = value
                else:
                    (slot.holder.update if isinstance(old, set) else slot.holder.extend)(old)
        for slot, old, _ in self.changes():
            if slot.set and old is not MISSING:
                slot.set(old)
        for _, x, (shape, dtype, data) in self._arrays:
            if (now := _contents(x))[:2] == (shape, dtype) and now[2] != data and not dtype.hasobject:
                np.asarray(x)[...] = np.frombuffer(data, dtype).reshape(shape)
        for generator, state in zip(self.walk.foreign_generators, self._random_states):
            if _random_state(generator) != state:
                _set_random_state(generator, pickle.loads(state))
