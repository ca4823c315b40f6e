"""Threads that help with one save or load."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

Start: TypeAlias = Callable[[Callable[[], Any]], Callable[[], Any]]


@contextlib.contextmanager
def helpers(count: int) -> Iterator[Start]:
    """Gives a function that starts a job, and returns another that waits for its result.

    No thread can start while the interpreter exits, which is a natural time to save. A job then runs when awaited.
    """
    pool, handled = None, sys.exception()
    if count > 0:
        with contextlib.suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(count)

    def start(job: Callable[[], Any]) -> Callable[[], Any]:
        try:
            if pool is not None:
                return pool.submit(job).result
        except RuntimeError as error:
            # Ctrl-C inside `threading` can come out as the failure to release a lock.
            if isinstance(error.__context__, KeyboardInterrupt) and error.__context__ is not handled:
                raise error.__context__ from None
        return job

    with pool or contextlib.nullcontext():
        yield start


def run_all(jobs: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    results: list[Any] = [None] * len(jobs)
    waiting = iter(range(len(jobs)))

    def work() -> None:
        try:
            for at in waiting:
                results[at] = jobs[at]()
        finally:
            list(waiting)  # after a failure the others stop too

    with helpers(threads - 1) as start:
        others = [start(work) for _ in range(threads - 1)]
        work()
        for wait in others:
            wait()
    return results
