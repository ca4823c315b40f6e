"""The installed backends, and the settings that apply to all of them."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ndtensor.backend._contract import Backend

_loaded: dict[str, Backend] = {}
_loading = threading.RLock()


@functools.cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points  # slow to import

    points = sorted(entry_points(group="ndtensor.backends"), key=lambda point: (point.name != "cpu", point.name))
    return {point.name: point for point in points}


def backend_names() -> tuple[str, ...]:
    """The installed device types, ``cpu`` first."""
    return tuple(_entry_points())


def get_backend(name: str) -> Backend:
    """The backend for a device type, loaded on first use."""
    if name not in _loaded:
        with _loading:
            if name not in _entry_points():
                raise RuntimeError(
                    f"no backend is installed for device type {name!r} (found: {list(backend_names())}); "
                    "backends are found by entry point, so install the package with pip"
                )
            if name not in _loaded:
                _loaded[name] = _entry_points()[name].load()()
    return _loaded[name]


def _default_num_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) > 0 else cores


_num_threads = _default_num_threads()
_alone: ContextVar[bool] = ContextVar("ndtensor.one_thread", default=False)


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Keep CPU kernels on the calling thread, for a caller that has threads of its own."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def get_num_threads() -> int:
    """The number of threads that a large op may use."""
    return 1 if _alone.get() else _num_threads


def set_num_threads(count: int, /) -> None:
    """Set the number of threads for ndtensor's own kernels and for BLAS."""
    global _num_threads
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"set_num_threads: the count must be an integer, got {count!r}")
    if count < 1:
        raise ValueError(f"set_num_threads: the count must be at least 1, got {count}")
    _num_threads = operator.index(count)
    get_backend("cpu")
    for backend in list(_loaded.values()):
        backend.set_num_threads(_num_threads)


def empty_cache() -> None:
    """Give back the memory that backends hold for reuse."""
    for backend in list(_loaded.values()):
        backend.empty_cache()
