"""Finds the storages that wrap the same outside memory, so that a write through one is seen by all."""

from __future__ import annotations

import bisect
import os
import threading
import weakref
from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ndtensor._core.tensor import Tensor


class Readers:
    """The saved tensors that still read some memory. It does not keep them alive."""

    __slots__ = ("__weakref__", "_merged", "_references", "_sweep_at")

    def __init__(self) -> None:
        # There is no lock: each change is one dict operation, and the key lives as long as its entry.
        self._references: dict[int, weakref.ref[Tensor]] = {}
        self._merged: Readers | None = None
        self._sweep_at = 16

    def _current(self) -> Readers:
        while self._merged is not None:
            self = self._merged
        return self

    def add(self, reference: weakref.ref[Tensor]) -> None:
        if self._merged is not None:
            self = self._current()
        references = self._references
        references[id(reference)] = reference
        if len(references) > self._sweep_at:
            for key, other in references.copy().items():
                if other() is None:
                    references.pop(key, None)
            self._sweep_at = 2 * len(references) + 16

    def drain(self) -> list[Tensor]:
        references = self._current()._references
        taken = (references.pop(key, None) for key in list(references))
        return [tensor for reference in taken if reference and (tensor := reference()) is not None]

    def distribute(self, home_of: Callable[[Tensor], Readers | None]) -> None:
        """Move each reader to another set. It is never in neither, whatever other threads or Ctrl-C do."""
        references = self._references
        for key, reference in references.copy().items():
            if (tensor := reference()) is not None and (home := home_of(tensor)) is not None:
                home.add(reference)
            references.pop(key, None)

    def absorb(self, other: Readers) -> None:
        for tensor in other.drain():
            self.add(weakref.ref(tensor))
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
