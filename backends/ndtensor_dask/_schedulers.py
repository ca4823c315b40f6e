"""Running a Dask graph on the scheduler that the user has set, with a progress bar for long work."""

from __future__ import annotations

import bisect
import contextlib
import functools
import os
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

from ndtensor.backend import get_num_threads, one_blas_thread
from ndtensor_dask import _cluster
from ndtensor_dask._plan import Graph
from ndtensor_dask._program import Program
from ndtensor_dask._settings import option
from ndtensor_dask._spill import SpillingCache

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


class _Ready(list[Any]):
    """For a local scheduler, which runs the last of its ready tasks: keeps them in order of priority."""

    def __init__(self, ranks: dict[Any, int]) -> None:
        self.priority = functools.partial(_cluster.priority, ranks)

    def install(self, graph: Any, state: dict[str, Any]) -> None:
        self[:] = sorted(state["ready"], key=self.priority)
        state["ready"] = self

    def append(self, key: Any) -> None:
        self.insert(bisect.bisect(self, self.priority(key), key=self.priority), key)


def _compact(graph: Graph) -> None:
    """Dask would keep a converted copy of each task, with an object for each argument, and its own table of needs."""
    from dask.task_spec import Task, TaskRef

    references = {key: TaskRef(key) for key in graph.tasks}
    for key, task in graph.tasks.items():
        if type(task) is tuple and task and type(task[0]) is Program:
            graph.tasks[key] = Task(key, task[0], *[references[x] for x in task[1:]])
    graph.needs.clear()
    graph.sizes.clear()


class Scheduler:
    """The scheduler in force, for one computation. ``held`` are the values that it starts from."""

    def __init__(self, held: Iterable[Any] = ()) -> None:
        import dask.base
        import dask.callbacks
        import dask.local
        import dask.threaded

        chosen = option("scheduler") is not None or "distributed" in sys.modules
        get = dask.base.get_scheduler() if chosen else None
        self.client: Any = next(
            filter(None, [getattr(x, "client", None) for x in held]), getattr(get, "__self__", None)
        )
        if not hasattr(self.client, "gather"):
            self.client = None
        self.is_default = get is None and self.client is None and not dask.callbacks.Callback.active
        self._get: Any = get or dask.threaded.get
        self._threads = self._get is dask.threaded.get
        self.shares_memory = self.client is None and (self._threads or self._get is dask.local.get_sync)
        self._started = time.monotonic()

    def run(self, graph: Graph, label: str, leave: int = 0) -> list[Any]:
        """The value of each output. On a cluster, the first ``leave`` of them stay there, as futures."""
        on_terminal = option("ndtensor.progress", True) and sys.stderr is not None and sys.stderr.isatty()
        bar = _Bar(label, self._started) if on_terminal else None
        try:
            if self.client:
                return one_blas_thread.run(self._on_cluster, graph, bar, leave)
            return one_blas_thread.run(self._here, graph, bar) if len(graph.tasks) > 1 else self._here(graph, bar)
        finally:
            if bar is not None:
                bar.wipe()

    def _here(self, graph: Graph, bar: _Bar | None) -> list[Any]:
        from dask.callbacks import local_callbacks

        options: dict[str, Any] = {}
        _compact(graph)
        if self._threads and not option("num_workers"):
            options["num_workers"] = get_num_threads()
        if not self.shares_memory:
            return list(self._get(graph.tasks, graph.outputs, **options))
        cache = SpillingCache(graph, option("num_workers") or get_num_threads())
        order = None, _Ready(graph.ranks).install, None, bar and bar.after_task, None
        spill = None, cache.install, None, cache.after_task, None
        with local_callbacks() as users, contextlib.closing(cache):
            return list(self._get(graph.tasks, graph.outputs, callbacks=[order, spill, *users], **options))

    def _on_cluster(self, graph: Graph, bar: _Bar | None, leave: int) -> list[Any]:
        futures = _cluster.run(self.client, graph, bar.draw if bar else None)
        return [*futures[:leave], *self.client.gather(futures[leave:])]
