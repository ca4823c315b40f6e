"""Finds the storages that wrap the same outside memory, so that a write through one is seen by all."""

from __future__ import annotations

import bisect
import os
import threading
import weakref
from operator import itemgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ndtensor._core.tensor import Tensor


class Readers:
    """The saved tensors that still read some memory. It does not keep them alive."""

    __slots__ = ("__weakref__", "_merged", "_tensors")

    def __init__(self) -> None:
        self._tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._merged: Readers | None = None

    def _current(self) -> Readers:
        while self._merged is not None:
            self = self._merged
        return self

    def add(self, tensor: Tensor) -> None:
        self._current()._tensors[id(tensor)] = tensor

    def drain(self) -> list[Tensor]:
        tensors, found = self._current()._tensors, []
        try:
            while tensors:
                found.append(tensors.popitem()[1])
        except KeyError:  # the last ones died, or another thread took them
            pass
        return found

    def absorb(self, other: Readers) -> None:
        for tensor in other.drain():
            self.add(tensor)
        other._merged = self


# Disjoint address ranges in order. A range lives as long as a storage holds its readers.
_ranges: list[tuple[int, int, weakref.ref[Readers]]] = []
_sweep_at = 64
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_lock)


def readers_of(start: int, stop: int) -> Readers:
    """The one set of readers for all known memory that overlaps these addresses."""
    global _sweep_at
    if start == stop:
        return Readers()
    with _lock:
        if len(_ranges) >= _sweep_at:
            _ranges[:] = [entry for entry in _ranges if entry[2]() is not None]
            _sweep_at = 2 * len(_ranges) + 64
        first = bisect.bisect_right(_ranges, start, key=itemgetter(1))
        last = bisect.bisect_left(_ranges, stop, key=itemgetter(0))
        readers = None
        for low, high, reference in _ranges[first:last]:
            if (other := reference()) is not None:
                start, stop = min(start, low), max(stop, high)
                if readers is None:
                    readers = other
                else:
                    readers.absorb(other)
        readers = readers or Readers()
        _ranges[first:last] = [(start, stop, weakref.ref(readers))]
        return readers
