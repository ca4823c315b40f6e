"""The installed backends, and the settings that apply to all of them."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from ndtensor.backend._blas import set_blas_threads
from ndtensor.backend._contract import Backend
from ndtensor.backend._cores import default_num_threads
from ndtensor.backend._locks import new_lock

_loaded: dict[str, Backend] = {}
_loading = new_lock()
_LONGEST_LOAD_SECONDS = 5


def _finish_loading() -> None:
    """A child that is forked in the middle of another thread's import would wait for that import for ever."""
    if _loading.acquire(timeout=_LONGEST_LOAD_SECONDS):
        _loading.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_finish_loading)


@functools.cache
def _entry_points() -> dict[str, Any]:
    with _loading:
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


_num_threads = default_num_threads()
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
    set_blas_threads(_num_threads)
    for backend in list(_loaded.values()):
        backend.set_num_threads(_num_threads)


def empty_cache() -> None:
    """Give back the memory that backends hold for reuse."""
    for backend in list(_loaded.values()):
        backend.empty_cache()
