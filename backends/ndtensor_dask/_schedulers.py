"""Running a Dask graph on the scheduler that the user has set, with a progress bar for long work."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

from ndtensor.backend import get_num_threads, one_blas_thread
from ndtensor_dask._settings import option

_QUIET_SECONDS = 2.0
_BAR_WIDTH = 30


def _forget_threads() -> None:
    """A forked child has Dask's pools but not their threads, and would wait on them for ever."""
    if threaded := sys.modules.get("dask.threaded"):
        threaded.pools.clear()
        vars(threaded).update(default_pool=None, pools_lock=threading.Lock())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


class _Bar:
    """One line on the terminal, which appears after a while and is wiped at the end."""

    def __init__(self, label: str, started: float) -> None:
        self.label, self.started, self.drawn, self.width = label, started, 0.0, 0

    def draw(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self.started > _QUIET_SECONDS and now - self.drawn > 0.1:
            share = done / (total or 1)
            line = (
                f"{self.label} [{'#' * int(share * _BAR_WIDTH):{_BAR_WIDTH}}] {share:4.0%} {now - self.started:.0f} s"
            )
            self.drawn, self.width = now, max(self.width, len(line))
            print(f"\r{line}", end="", file=sys.stderr, flush=True)

    def after_task(self, key: Any, result: Any, graph: Any, state: dict[str, Any], worker: Any) -> None:
        done = len(state["finished"])
        self.draw(done, done + sum(len(state[part]) for part in ("ready", "waiting", "running")))

    def wipe(self) -> None:
        if self.width:
            print(f"\r{' ' * self.width}\r", end="", file=sys.stderr, flush=True)


def _count_done(keys: list[Any], dask_scheduler: Any) -> int:
    """Runs on a cluster's scheduler."""
    tasks = (dask_scheduler.tasks.get(key) for key in keys)
    return sum(task is None or task.state in ("memory", "released") for task in tasks)


class Scheduler:
    """The scheduler in force, for one computation. ``held`` are the values that it starts from."""

    def __init__(self, held: Iterable[Any] = ()) -> None:
        import dask.base
        import dask.callbacks
        import dask.local
        import dask.threaded

        chosen = option("scheduler") is not None or "distributed" in sys.modules
        get = dask.base.get_scheduler() if chosen else None
        self.client: Any = next((x.client for x in held if hasattr(x, "client")), getattr(get, "__self__", None))
        if not hasattr(self.client, "gather"):
            self.client = None
        self._callbacks = list(dask.callbacks.Callback.active)
        self.is_default = get is None and self.client is None and not self._callbacks
        self._get: Any = get or dask.threaded.get
        self._threads = self._get is dask.threaded.get
        self.shares_memory = self.client is None and (self._threads or self._get is dask.local.get_sync)
        self._started = time.monotonic()

    def run(self, graph: dict[Any, Any], keys: list[Any], label: str, leave: int = 0) -> list[Any]:
        """The value of each key. On a cluster, the first ``leave`` of them stay there, as futures."""
        on_terminal = option("ndtensor.progress", True) and sys.stderr is not None and sys.stderr.isatty()
        bar = _Bar(label, self._started) if on_terminal else None
        try:
            with one_blas_thread if len(graph) > 1 else contextlib.nullcontext():
                return self._on_cluster(graph, keys, bar, leave) if self.client else self._here(graph, keys, bar)
        finally:
            if bar is not None:
                bar.wipe()

    def _here(self, graph: dict[Any, Any], keys: list[Any], bar: _Bar | None) -> list[Any]:
        options: dict[str, Any] = {}
        if self._threads and not option("num_workers"):
            options["num_workers"] = get_num_threads()
        if bar is not None and self.shares_memory:
            options["callbacks"] = [*self._callbacks, (None, None, None, bar.after_task, None)]
        return list(self._get(graph, keys, **options))

    def _on_cluster(self, graph: dict[Any, Any], keys: list[Any], bar: _Bar | None, leave: int) -> list[Any]:
        import distributed

        if self.client.status != "running":
            raise RuntimeError("this tensor was persisted on a cluster whose client has been closed; make it again")
        futures = list(self.client.get(graph, keys, sync=False))
        while bar is not None and not any(future.status == "error" for future in futures):
            try:
                distributed.wait(futures, timeout=0.5)
                break
            except TimeoutError:
                bar.draw(self.client.run_on_scheduler(_count_done, list(graph)), len(graph))
        gathered = self.client.gather(futures[leave:])
        if leave:
            distributed.wait(futures[:leave])
            self.client.gather([future for future in futures[:leave] if future.status != "finished"][:1])  # raises
        return [*futures[:leave], *gathered]
