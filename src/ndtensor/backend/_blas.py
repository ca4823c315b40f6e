"""Keeps BLAS from starting threads of its own underneath ours."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any


@functools.cache
def _libraries() -> list[Any]:
    import threadpoolctl

    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


class _OneBlasThread:
    def __init__(self) -> None:
        self._lock, self._users = threading.RLock(), 0
        self._counts: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._counts = [(library, count) for library in _libraries() if (count := library.num_threads) != 1]
                for library, _ in self._counts:
                    library.set_num_threads(1)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for library, count in self._counts:
                    library.set_num_threads(count)

    def renew_lock(self) -> None:
        self._lock = threading.RLock()


one_blas_thread = _OneBlasThread()
"""A context that holds BLAS to one thread, for a caller whose own threads each call it. Uses may overlap."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=one_blas_thread.renew_lock)
