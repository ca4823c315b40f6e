"""Running a graph on a cluster, a batch of tasks at a time.

Given all of it, an idle worker would read ever more chunks while the work that lets go of them waits for another.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ndtensor_dask._plan import Graph

_CHUNKS_PER_THREAD = 3
"""The results of a batch take up this many chunks for each thread."""

_BATCHES_AT_ONCE = 2


def priority(ranks: dict[Any, int], key: Any) -> int:
    return -ranks.get(key, 0)


def _count_done(keys: list[Any], dask_scheduler: Any) -> int:
    """Runs on the scheduler."""
    tasks = (dask_scheduler.tasks.get(key) for key in keys)
    return sum(task is None or task.state in ("memory", "released") for task in tasks)


def _batches(graph: Graph, limit: int) -> Iterator[list[Any]]:
    batch, size, outputs = list[Any](), 0, set(graph.outputs)
    for key in graph.ranks:
        batch.append(key)
        size += 0 if key in outputs else graph.sizes.get(key, 0)
        if size > limit:
            yield batch
            batch, size = [], 0
    yield [*batch, *[key for key in outputs if key not in graph.ranks]]


def _submit(client: Any, graph: Graph, tasks: dict[Any, Any], keys: list[Any]) -> list[Any]:
    from dask.highlevelgraph import HighLevelGraph, MaterializedLayer

    ranks = {key: graph.ranks.get(key, 0) for key in tasks}
    layer = MaterializedLayer(tasks, annotations={"priority": functools.partial(priority, ranks)})
    return list(client.get(HighLevelGraph({"ndtensor": layer}, {"ndtensor": set()}), keys, sync=False))


def run(client: Any, graph: Graph, draw: Callable[[int, int], None] | None) -> list[Any]:
    """The futures of the outputs, once they have finished."""
    import distributed

    def wait(keys: list[Any], futures: list[Any], before: int) -> None:
        while draw is not None and not any(future.status == "error" for future in futures):
            try:
                distributed.wait(futures, timeout=0.5)
                break
            except TimeoutError:
                draw(before + client.run_on_scheduler(_count_done, keys), len(graph.tasks))
        distributed.wait(futures)
        client.gather([future for future in futures if future.status != "finished"][:1])  # raises

    if client.status != "running":
        raise RuntimeError("this tensor was persisted on a cluster whose client has been closed; make it again")
    users = collections.Counter([*graph.outputs, *[x for inputs in graph.needs.values() for x in inputs]])
    limit = _CHUNKS_PER_THREAD * max(sum(client.nthreads().values()), 1) * graph.chunk_size
    held, running, count = dict[Any, Any](), collections.deque[tuple[list[Any], list[Any], int]](), 0
    for batch in _batches(graph, limit):
        inputs = [x for key in batch for x in graph.needs.get(key, ())]
        tasks = {key: held.get(key, graph.tasks[key]) for key in [*inputs, *batch]}
        users.subtract(inputs)
        if kept := [key for key in tasks if users[key] and key not in held]:
            held.update(zip(kept, _submit(client, graph, tasks, kept)))
            running.append((batch, [held[key] for key in kept], count))
        for key in [key for key in tasks if not users[key]]:
            held.pop(key, None)
        tasks.clear()
        count += len(batch)
        if len(running) == _BATCHES_AT_ONCE:
            wait(*running.popleft())
    while running:
        wait(*running.popleft())
    return [held[key] for key in graph.outputs]
