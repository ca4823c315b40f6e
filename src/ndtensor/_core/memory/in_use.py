"""The saved values that each thread is computing with right now.

Pointing a saved value at a copy does nothing for a kernel that already has its old array. So a write from another
thread waits until that kernel has finished.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from threading import get_ident
from typing import Any, ParamSpec, TypeVar

from ndtensor.backend._locks import after_fork

P = ParamSpec("P")
R = TypeVar("R")

_POLL_SECONDS = 1e-4  # polling leaves the reading side, which is the hot one, nothing to signal

in_use: dict[int, Any] = {}
"""For a thread's id, saved tensors in nested containers. Never set while the user's code runs: it may await a write."""

after_fork(in_use.clear)


def using(saved: Any, function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
    """Call a function that reads the arrays of saved tensors."""
    thread = get_ident()
    outer = in_use.get(thread)
    try:
        in_use[thread] = outer, saved
        return function(*args, **options)
    finally:
        if outer is None:
            in_use.pop(thread, None)
        else:
            in_use[thread] = outer


def _holds(saved: Any, ids: Collection[int]) -> bool:
    if isinstance(saved, dict):
        saved = list(saved.values())
    return any(_holds(each, ids) for each in saved) if isinstance(saved, list | tuple) else id(saved) in ids


def wait_for_reads(ids: Collection[int]) -> bool:
    """Wait until other threads have finished their present use of the tensors with these ids. True if there was one."""
    has_waited = False
    for thread, saved in in_use.copy().items():
        if thread != get_ident() and _holds(saved, ids):
            has_waited = True
            while _includes(in_use.get(thread), saved):
                time.sleep(_POLL_SECONDS)
    return has_waited


def _includes(entry: Any, saved: Any) -> bool:
    return entry is saved or (type(entry) is tuple and _includes(entry[0], saved))
