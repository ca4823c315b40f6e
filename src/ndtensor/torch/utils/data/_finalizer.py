"""A finalizer that does not swallow Ctrl-C."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import functools
import multiprocessing.util  # noqa: F401  # its exit hook, which waits for workers, is then older and runs after ours
import operator
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from ndtensor._core.interrupts import uninterrupted

_pending: set[Finalizer] = set()


class Finalizer:
    """Runs ``action`` once, in this process alone: when called, when ``owner`` is collected, or at exit.

    Python prints and drops an exception in a weakref callback, so ``weakref.finalize`` loses a Ctrl-C that comes
    while it runs, or just before. This callback is built-in functions around a generator that waits inside ``try``.
    It catches the Ctrl-C, and has it sent again once no Python code of the callback is left to run.
    """

    def __init__(self, owner: object, action: Callable[[], None]) -> None:
        self._action, self._pid = action, os.getpid()
        calls = self._on_collection()
        next(calls)
        self._callback = functools.partial(next, map(operator.call, calls))
        vars(self._callback)["reference"] = weakref.ref(owner, self._callback)  # CPython only lends it to the call
        _pending.add(self)

    @property
    def alive(self) -> bool:
        """Whether the action is still to be run by this process."""
        return self in _pending and os.getpid() == self._pid

    def __call__(self) -> None:
        if self.alive:
            uninterrupted(self._run)

    def _run(self) -> None:
        _pending.discard(self)
        self._action()

    def _on_collection(self) -> Iterator[Any]:
        try:
            yield None
            self()
            return
        except KeyboardInterrupt:
            with contextlib.suppress(KeyboardInterrupt):
                self()
        yield _thread.interrupt_main


@atexit.register
def _finalize_all() -> None:
    for finalizer in _pending.copy():
        finalizer()
