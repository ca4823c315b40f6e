"""Keeps BLAS from starting threads of its own underneath ours.

OpenBLAS has one thread count for the process. From threadpoolctl 3.8, the first thread to set it through
``set_num_threads`` owns it, and other threads' calls silently do nothing. So we set it without becoming its owner.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from threading import get_ident
from typing import Any, ParamSpec, TypeVar

from ndtensor.backend._locks import after_fork, new_lock

P = ParamSpec("P")
R = TypeVar("R")


def _loaded() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def _with_scope(library: Any) -> tuple[Any, bool]:
    api = library.internal_api
    return library, api == "mkl" or (api == "openblas" and library.threading_layer == "openmp")


@functools.cache
def _libraries() -> list[tuple[Any, bool]]:
    """Each with whether it keeps a count for each thread."""
    return list(map(_with_scope, _loaded()))


def _set(library: Any, count: int) -> None:
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def _owner(library: Any) -> object:
    """The thread that is inside ``threadpool_limits``, if any."""
    thread = getattr(getattr(library, "_SHARED_STATE", None), "controlling_thread", None)
    return thread if thread is not None and thread.is_alive() else None


class _OneBlasThread:
    """Each step can be repeated, so that Ctrl-C cannot leave BLAS on one thread."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._users: dict[object, int] = {}  # with the id of each one's thread
        self._taken: dict[tuple[Any, int | None], tuple[int, object]] = {}  # the count and owner that we found

    def _enter(self, user: object) -> None:
        with self._lock:
            if self._taken:
                self._give_back()
            thread = self._users[user] = get_ident()
            for library, is_local in _libraries():
                key = library, thread if is_local else None
                if key not in self._taken and (count := library.num_threads) != 1:
                    self._taken[key] = count, _owner(library)
                    _set(library, 1)

    def _leave(self, user: object) -> None:
        with self._lock:
            self._users.pop(user, None)
            self._give_back()

    def _give_back(self) -> None:
        """A limit that was set meanwhile stays. If it is still in force, it will restore our 1, so the debt waits."""
        thread = get_ident()
        for (library, scope), (count, owner) in list(self._taken.items()):
            is_free = not self._users if scope is None else scope == thread and thread not in self._users.values()
            if is_free and _owner(library) in (None, owner):
                if library.num_threads == 1:
                    _set(library, count)
                del self._taken[library, scope]

    def __enter__(self) -> None:
        with self._lock:
            self._enter(("with", get_ident(), self._depth() + 1))

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._leave(("with", get_ident(), self._depth()))

    def _depth(self) -> int:
        return list(self._users.values()).count(get_ident())

    def run(self, function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
        """Call a function in this context. Ctrl-C can skip the end of a ``with`` block, but not of this."""
        user = object()
        try:
            self._enter(user)
            result = function(*args, **options)
            self._leave(user)
        except BaseException:
            self._leave(user)
            raise
        return result

    def _set_count(self, count: int) -> None:
        with self._lock:
            self._taken = {key: found for key, found in self._taken.items() if key[1] not in (None, get_ident())}
            for library in _loaded():
                _set(library, count)

    def _find_libraries_again(self) -> None:
        with self._lock:
            known = {each.filepath for each, _ in _libraries()}
            _libraries().extend([_with_scope(each) for each in _loaded() if each.filepath not in known])

    def _forget_other_threads(self) -> None:
        self._users = {user: thread for user, thread in self._users.items() if thread == get_ident()}
        self._give_back()


one_blas_thread = _OneBlasThread()
"""A context that holds BLAS to one thread, for a caller whose own threads each call it. Uses may overlap."""

set_blas_threads = one_blas_thread._set_count
after_fork(one_blas_thread._forget_other_threads)
