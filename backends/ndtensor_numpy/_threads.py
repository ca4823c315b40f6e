"""The thread pool.

The caller works through the tasks itself and only invites the workers to join. So a call never waits for a
busy pool, and nested or concurrent calls cannot deadlock.
"""

from __future__ import annotations

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import TypeVar

from ndtensor.backend import get_num_threads

T = TypeVar("T")


class _Job:
    __slots__ = ("error", "results", "stops")

    def __init__(self, results: Iterator[object], stops: bool) -> None:
        self.results: Iterator[object] | None = results  # each step runs one task
        self.stops = stops
        self.error: BaseException | None = None

    def work(self) -> None:
        try:
            for _ in self.results or ():
                if self.stops and self.error is not None:
                    break
        except BaseException as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        """Keep the first error, but Ctrl-C above all."""
        if self.error is None or not isinstance(error, Exception):
            self.error = error


_Invitations = SimpleQueue[Callable[[], object]]
_invitations = _Invitations()
_workers = 0

before_job: list[Callable[[], None]] = []
"""Each calls back workers that are waiting in native code."""


def _serve(invitations: _Invitations) -> None:
    while True:
        invitations.get()()


def _join(job: _Job, seat: threading.RLock, context: contextvars.Context) -> None:
    if seat.acquire(blocking=False):  # or else the caller has finished, and taken the seat for good
        try:
            context.run(job.work)
        finally:
            seat.release()


def _hire(wanted: int) -> int:
    global _workers
    while _workers < wanted:
        try:
            threading.Thread(target=_serve, args=(_invitations,), name="ndtensor", daemon=True).start()
        except RuntimeError:  # the interpreter is exiting, or the system has no thread to give
            return _workers
        _workers += 1
    return wanted


def post(task: Callable[[], object], workers: int) -> None:
    """Have one of so many workers call ``task``, which must not raise. Nothing waits for it."""
    if _hire(workers):
        _invitations.put(task)


def _forget_workers() -> None:
    global _invitations, _workers
    _invitations, _workers = _Invitations(), 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


@functools.lru_cache(maxsize=256)
def shares(length: int, count: int, head_start: int, grain: int) -> Sequence[slice]:
    """``count`` parts of a range, cut at multiples of ``grain``. The first is longer, and ``run`` keeps it.

    So the workers, which start late, still finish first, and the caller need not fall asleep and be woken.
    """
    head_start = min(head_start, length // (2 * count))
    cuts = [(head_start + (length - head_start) * at // count) // grain * grain for at in range(1, count)]
    return list(map(slice, [0, *cuts], [*cuts, length]))


def run(task: Callable[[T], object], items: Sequence[T]) -> None:
    """Call ``task`` on every item. On an error or Ctrl-C, stop early; no task is running on return."""
    _share(_Job(map(task, items), stops=True), len(items))


def run_to_end(task: Callable[[T], object], items: Sequence[T]) -> None:
    """``run`` for work that must not be left half done: Ctrl-C waits until each item has had exactly one call.

    The task must run no Python code, where Ctrl-C could come between taking an item and working on it.
    """
    results = map(task, items)
    try:
        _share(_Job(results, stops=False), len(items))
    finally:
        deque(results, maxlen=0)


def _share(job: _Job, count: int) -> None:
    seats = [threading.RLock() for _ in range(_hire(min(get_num_threads(), count) - 1))]
    try:
        for recall in before_job:
            recall()
        for seat in seats:  # np.errstate is a context variable
            _invitations.put(functools.partial(_join, job, seat, contextvars.copy_context()))
        job.work()
    except BaseException as error:
        job.fail(error)
    while True:
        try:
            job.results = None  # a worker that comes late does nothing, and pins no array
            for seat in seats:
                seat.acquire()  # it is reentrant, so this is safe to repeat
            break
        except BaseException as interrupt:
            job.fail(interrupt)
    if job.error is not None:
        try:
            raise job.error
        finally:
            job.error = None
