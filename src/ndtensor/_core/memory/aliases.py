"""Finds the storages that wrap the same outside memory, so that a write through one is seen by all."""

from __future__ import annotations

import bisect
import weakref
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import TYPE_CHECKING

from ndtensor.backend._locks import new_lock

if TYPE_CHECKING:
    from ndtensor._core.tensor import Tensor


class Readers:
    """The saved tensors that still read some memory. It does not keep them alive."""

    __slots__ = ("__weakref__", "_merged", "_references", "_sweep_at")

    def __init__(self) -> None:
        # Adding takes no lock: each change is one dict operation, and the key lives as long as its entry.
        self._references: dict[int, weakref.ref[Tensor]] = {}
        self._merged: Readers | None = None
        self._sweep_at = 16

    def current(self) -> Readers:
        """The set that has absorbed this one, or else this one."""
        while self._merged is not None:
            self = self._merged
        return self

    def add(self, reference: weakref.ref[Tensor]) -> None:
        references = self._references
        references[id(reference)] = reference
        if len(references) > self._sweep_at:
            for key, other in references.copy().items():
                if other() is None:
                    references.pop(key, None)
            self._sweep_at = 2 * len(references) + 16

    def alive(self) -> list[weakref.ref[Tensor]]:
        references = self._references
        found = []
        for key, reference in references.copy().items():
            if reference() is None:
                references.pop(key, None)
            else:
                found.append(reference)
        return found

    def forget(self, references: Iterable[weakref.ref[Tensor]]) -> None:
        for reference in references:
            self._references.pop(id(reference), None)

    def distribute(self, home_of: Callable[[Tensor], Readers | None]) -> None:
        """Move each reader to another set. It is never in neither, whatever other threads or Ctrl-C do."""
        references = self._references
        for key, reference in references.copy().items():
            if (tensor := reference()) is not None and (home := home_of(tensor)) is not None:
                home.add(reference)
            references.pop(key, None)

    def absorb(self, other: Readers) -> None:
        if other is not self:
            self._references.update(other._references)
            other._merged = self


# Disjoint address ranges in order. A range lives as long as a storage holds its readers.
_ranges: list[tuple[int, int, weakref.ref[Readers]]] = []
_sweep_at = 64
lock = new_lock()
"""Guards the ranges and their sets of readers."""


def readers_of(start: int, stop: int) -> Readers:
    """The one set of readers for all known memory that overlaps these addresses."""
    global _sweep_at
    if start == stop:
        return Readers()
    with lock:
        if len(_ranges) >= _sweep_at:
            _ranges[:] = [entry for entry in _ranges if entry[2]() is not None]
            _sweep_at = 2 * len(_ranges) + 64
        first = bisect.bisect_right(_ranges, start, key=itemgetter(1))
        last = bisect.bisect_left(_ranges, stop, key=itemgetter(0))
        readers: Readers | None = None
        for low, high, reference in _ranges[first:last]:
            if (other := reference()) is not None:
                start, stop = min(start, low), max(stop, high)
                if readers is None:
                    readers = other.current()
                else:
                    readers.absorb(other.current())
        readers = readers or Readers()
        _ranges[first:last] = [(start, stop, weakref.ref(readers))]
        return readers
