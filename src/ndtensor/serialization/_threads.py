"""Threads that help with one save or load."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

Start: TypeAlias = Callable[[Callable[[], Any]], Callable[[], Any]]


@contextlib.contextmanager
def helpers(count: int) -> Iterator[Start]:
    """Gives a function that starts a job, and returns another that waits for its result.

    No thread can start while the interpreter exits, which is a natural time to save. A job then runs when awaited.
    """
    pool = None
    if count > 0:
        with contextlib.suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            pool = ThreadPoolExecutor(count)

    def start(job: Callable[[], Any]) -> Callable[[], Any]:
        with contextlib.suppress(RuntimeError):
            if pool is not None:
                return pool.submit(job).result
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
