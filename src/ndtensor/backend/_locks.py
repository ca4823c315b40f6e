"""Locks that survive ``fork``."""

from __future__ import annotations

import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_live: set[weakref.ref[Any]] = set()


def new_lock() -> threading.RLock:
    """A reentrant lock that a forked child finds released, if another thread held it.

    What it guards must be consistent at every step, as Ctrl-C demands anyway. It is reentrant because from Python 3.14,
    Ctrl-C on the way into ``with`` can leave it held.
    """
    lock = threading.RLock()
    _live.add(weakref.ref(lock, _live.discard))  # a WeakSet's callback is Python code, which would swallow Ctrl-C
    return lock


def cached_property(function: Callable[[Any], T]) -> functools.cached_property[T]:
    """The standard library's, which before Python 3.12 holds a lock."""
    cached = functools.cached_property(function)
    vars(cached)["lock"] = new_lock()
    return cached


def after_fork(function: Callable[[], None]) -> None:
    """Call a function in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _release_orphans() -> None:
    for reference in _live.copy():
        if (lock := reference()) is None:
            continue
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()  # as the standard library's `logging` does


after_fork(_release_orphans)
