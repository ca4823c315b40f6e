"""Computing nodes and grids."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ndtensor_dask import _chunks, _plan, _settings
from ndtensor_dask._grid import Grid, build
from ndtensor_dask._nodes import Block, BlockOp, TaskNode, known
from ndtensor_dask._plan import Trace
from ndtensor_dask._program import Program
from ndtensor_dask._schedulers import Scheduler

_KEPT_EACH_TIME = 32 << 20
_NOT_WORTH_THREADS = 4 << 20


def _worth_keeping(trace: Trace) -> list[TaskNode]:
    found, left = [], _KEPT_EACH_TIME
    for node in reversed(trace.steps):
        if node.holder is not None and node.holder() is not None and node.nbytes <= left:
            found.append(node)
            left -= node.nbytes
    return found


def _results(
    scheduler: Scheduler, trace: Trace, outputs: list[TaskNode], label: str, leave: int
) -> dict[TaskNode, Any]:
    if scheduler.is_default and trace.is_local() and sum([x.nbytes for x in trace.steps]) <= _NOT_WORTH_THREADS:
        return dict(zip(outputs, Program(trace, list(trace.steps), [], outputs, True).results()))
    graph = _plan.graph_of(trace, outputs)
    trace.steps.clear()  # to make room for the scheduler's tables
    return dict(zip(outputs, scheduler.run(graph, label, leave)))


def _settle(trace: Trace, results: dict[TaskNode, Any]) -> None:
    results = {node: trace.owned(value) for node, value in results.items()}
    trace.check_loans()
    for node, value in results.items():
        node.settle(value)


def _run(
    scheduler: Scheduler, trace: Trace, wanted: Sequence[TaskNode], label: str, leave: bool
) -> dict[TaskNode, Any]:
    first = {
        node: None for node in wanted if node in trace.steps or type(trace.values[node]) is not np.ndarray or leave
    }
    kept = _worth_keeping(trace)
    outputs = list({**first, **dict.fromkeys(kept)})
    try:
        found = _results(scheduler, trace, outputs, label, len(first) * leave)
    except Exception as error:
        error.add_note("This came from a chunk of a lazy tensor, so the op at fault was called earlier.")
        raise
    _settle(trace, {node: found[node] for node in kept if not _plan.is_remote(found[node])})
    return {node: found[node] if node in found else trace.values[node] for node in wanted}


def _compute(trace: Trace, scheduler: Scheduler, targets: Sequence[TaskNode], leave: bool = False) -> list[Any]:
    stages, early = _plan.stages(trace), dict[TaskNode, Any]()
    if stages:  # each is traced anew
        trace.steps.clear()
    for number, nodes in enumerate(stages, 1):
        results = _run(scheduler, Trace(nodes, early), nodes, f"pass {number} of {len(stages) + 1}", False)
        if sum([node.nbytes for node in nodes]) <= _settings.chunk_size():
            _settle(trace, results)
        else:
            early.update(results)
    label = f"pass {len(stages) + 1} of {len(stages) + 1}" if stages else "computing"
    found = _run(scheduler, Trace(targets, early) if stages else trace, targets, label, leave)
    return [found[node] for node in targets]


def _values(trace: Trace, targets: Sequence[TaskNode]) -> list[Any]:
    if not trace.steps and trace.is_local():
        return [trace.values[node] for node in targets]
    return _compute(trace, Scheduler(trace.values.values()), targets)


@_plan.retrying
def compute(targets: Sequence[TaskNode]) -> list[Any]:
    """The values of nodes, which must not be written to."""
    trace = Trace(targets, {})
    found = list(map(trace.owned, _values(trace, targets)))
    trace.check_loans()
    return found


def _store(out: Block, block: Block) -> None:
    out[...] = block


@_plan.retrying
def to_host(grids: Sequence[Grid]) -> list[Block]:
    """Each grid in a new NumPy array, all in one computation."""
    arrays: list[Block] = [np.empty(grid.shape, grid.dtype) for grid in grids]
    jobs: list[tuple[TaskNode, Block, bool]] = []
    for grid, out in zip(grids, arrays):
        keys = itertools.product(*[_chunks.slices(each) if each else [slice(None)] for each in grid.chunks])
        large = len(grid.nodes) > 1 and out.nbytes > _settings.SMALL
        jobs += [(node, out[*key, ...], large) for key, node in zip(keys, grid.nodes.values()) if out.size]
    nodes = [node for node, _, _ in jobs]
    if any(large for _, _, large in jobs) and Scheduler(Trace(nodes, {}).values.values()).shares_memory:
        store = BlockOp("store", _store)  # so that the blocks need not all wait for the last
        nodes = [store(part, node) if large else node for node, part, large in jobs]
    trace = Trace(nodes, {})
    for (_, part, _), value in zip(jobs, _values(trace, nodes)):
        if value is not None:
            part[...] = value
    trace.check_loans()
    return arrays


@_plan.retrying
def persist(grid: Grid) -> Grid:
    """The same blocks, computed. On a cluster they stay on the workers."""
    nodes = list(grid.nodes.values())
    trace = Trace(nodes, {})
    scheduler = Scheduler(trace.values.values())
    results = iter(_compute(trace, scheduler, nodes, leave=scheduler.client is not None))
    kept = build(grid.chunks, grid.dtype, lambda *_: known(trace.owned(next(results))), grid.shape)
    trace.check_loans()
    return kept
