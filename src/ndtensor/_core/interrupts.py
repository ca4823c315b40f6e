"""Updates that Ctrl-C must not leave half done."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enum lookups that outlast a small update
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def uninterrupted(update: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
    """Call ``update``, and raise a Ctrl-C only when it has finished. A second Ctrl-C is raised at once.

    A handler that the program has installed is left alone.
    """
    usual = _signal.default_int_handler
    if _signal.getsignal(_signal.SIGINT) is not usual or threading.get_ident() != threading.main_thread().ident:
        return update(*args, **options)
    presses = 0

    def hold(*_: object) -> None:
        nonlocal presses
        presses += 1
        if presses > 1:
            raise KeyboardInterrupt

    try:
        _signal.signal(_signal.SIGINT, hold)
        return update(*args, **options)
    finally:
        _signal.signal(_signal.SIGINT, usual)
        if presses == 1:
            raise KeyboardInterrupt
