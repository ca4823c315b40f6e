"""Updates that Ctrl-C must not leave half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enum lookups that outlast a small update
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_SIGNALS = [getattr(_signal, name) for name in ("SIGINT", "SIGTERM", "SIGALRM") if hasattr(_signal, name)]
"""Ctrl-C, and those that programs make act like it, by giving them its handler."""


def uninterrupted(update: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
    """Call ``update``, and raise a Ctrl-C only when it has finished. A second Ctrl-C is raised at once.

    A handler that the program has written is left alone.
    """
    usual = _signal.default_int_handler
    held = [number for number in _SIGNALS if _signal.getsignal(number) is usual]
    if not held or threading.get_ident() != threading.main_thread().ident:
        return update(*args, **options)
    presses = 0

    def hold(*_: object) -> None:
        nonlocal presses
        presses += 1
        if presses > 1:
            raise KeyboardInterrupt

    restoring = map(_signal.signal, held, [usual] * len(held))
    try:
        for number in held:
            _signal.signal(number, hold)
        return update(*args, **options)
    finally:
        list(restoring)  # one call, so that Ctrl-C cannot come between them
        if presses == 1:
            raise KeyboardInterrupt
