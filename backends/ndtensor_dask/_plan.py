"""From nodes to Dask graphs: where to cut a computation into stages, and which steps share a task."""

from __future__ import annotations

import contextlib
import functools
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from ndtensor_dask import _order, _settings
from ndtensor_dask._nodes import Block, BlockOp, Borrowed, Foreign, TaskNode
from ndtensor_dask._program import Program

P = ParamSpec("P")
R = TypeVar("R")

_FEW = 4
"""This many blocks may wait in memory for a result."""

_MOST_REPEATS = 8
"""A block is computed again for this many passes at most. After that it waits."""

_MINOR = 4
_TRIVIAL = 1 << 10
_EMBEDDED = 1 << 16


class TracedTask(NamedTuple):
    op: BlockOp
    arguments: tuple[Any, ...]
    inputs: tuple[TaskNode, ...]


class _Recalled(Exception):
    """Another thread has written to host memory that a computation was reading."""


def retrying(function: Callable[P, R]) -> Callable[P, R]:
    """Start again after ``check_loans`` has failed, which it can once for each lender."""

    @functools.wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> R:
        while True:
            with contextlib.suppress(_Recalled):
                return function(*args, **options)

    return call


class Trace:
    """The steps that some nodes need, inputs first, and the values that those steps start from."""

    def __init__(self, targets: Iterable[TaskNode], known: Mapping[TaskNode, Any]) -> None:
        self.steps: dict[TaskNode, TracedTask] = {}
        self.values: dict[TaskNode, Any] = {}
        self.loans: dict[Callable[[], Block], Block] = {}  # a result may be a view of these, which will change
        self.borrowed: dict[TaskNode, Borrowed] = {}
        steps, values = self.steps, self.values
        stack: list[tuple[TaskNode, TracedTask | None]] = [(node, None) for node in reversed(list(targets))]
        while stack:
            node, step = stack.pop()
            if step is not None:
                steps[node] = step
            elif node not in steps and node not in values:
                task = node.task
                if task is None or node in known:
                    value = known.get(node, node.value)
                    if type(value) is Borrowed:
                        self.borrowed[node], value = value, self._borrow(value)
                    values[node] = value
                else:
                    inputs = tuple([x for x in task[1] if type(x) is TaskNode])
                    stack.append((node, TracedTask(*task, inputs)))
                    stack += [(x, None) for x in reversed(inputs)]

    def _borrow(self, part: Borrowed) -> Block:
        array: Block = self.loans.setdefault(part.read, part.read())
        return array[part.key]

    def owned(self, result: Any) -> Any:
        """A result in a form that can be kept."""
        return result.copy() if self.loans and type(result) is np.ndarray else result

    def check_loans(self) -> None:
        """Call this after the last read of the values or the results. The lender moves to a copy before any write."""
        if any(read() is not array for read, array in self.loans.items()):
            raise _Recalled

    def is_local(self) -> bool:
        """Whether every value that it starts from is in this process."""
        return not any(map(is_remote, self.values.values()))


def is_remote(value: Any) -> bool:
    """Whether it is a Future or ``Foreign``."""
    return hasattr(value, "client")


def stages(trace: Trace) -> list[list[TaskNode]]:
    """The nodes to compute ahead of the rest, in turn.

    A result that many blocks go into and many blocks then use, like the mean in ``X - mean(X)``, would keep all those
    blocks waiting in memory. It is cheaper to compute it first, and to compute the blocks again afterwards.
    """
    steps = trace.steps
    users: Counter[TaskNode] = Counter()
    for node, step in steps.items():
        if step.inputs and max(node.nbytes, *[x.nbytes for x in step.inputs]) >= _TRIVIAL:
            users.update(step.inputs)
    shared = {node for node, count in users.items() if count > _FEW and node in steps}
    if not shared:
        return []
    totals: Counter[BlockOp] = Counter()
    for node in shared:
        totals[steps[node].op] += node.nbytes
    limit, found = _settings.gather_limit(), list[list[TaskNode]]()
    # For each node: the blocks behind it, their bytes, the stages that it needs, and how many repeat its own work.
    behind = {node: (1, node.nbytes, 0, 0) for node in trace.values}
    for node, (op, _, inputs) in steps.items():
        counts, sizes, depths, repeats = zip(*[behind[x] for x in inputs] or [(1, 0, 0, 0)])
        join = sum if op.wide else max
        count, size, depth = join(counts), max(join(sizes), node.nbytes), max(depths)
        repeated = max([times + (own < depth) for times, own in zip(repeats, depths)])
        if node in shared and count > _FEW and totals[op] <= min(size, limit) and repeated < _MOST_REPEATS:
            if depth == len(found):
                found.append([])
            found[depth].append(node)
            count, size, depth, repeated = 1, node.nbytes, depth + 1, 0
        behind[node] = count, size, depth, repeated
    return found


def _is_free(trace: Trace, node: TaskNode) -> bool:
    """Whether it only repeats its input, and so takes neither time nor memory."""
    return node in trace.steps and trace.steps[node].op.function is np.broadcast_to


def _tasks(trace: Trace, outputs: Collection[TaskNode]) -> dict[TaskNode, list[TaskNode]]:
    """The steps of each task, under its last. A task follows one block; steps that join blocks start another.

    An input that is small beside another, such as a halo, joins nothing.
    """
    lanes = {node: node for node, value in trace.values.items() if is_remote(value)}
    for node, step in trace.steps.items():
        if _is_free(trace, node):
            continue
        largest = 0 if step.op.wide else max([x.nbytes for x in step.inputs if x in lanes], default=0)
        joined = {lanes[x] for x in step.inputs if x in lanes and _MINOR * x.nbytes >= largest}
        lanes[node] = joined.pop() if len(joined) == 1 else node
    owners: dict[TaskNode, TaskNode] = {node: node for node in outputs}
    tasks: dict[TaskNode, list[TaskNode]] = {}
    for node in reversed(trace.steps):
        owner = owners[node]
        tasks.setdefault(owner, []).append(node)
        for x in trace.steps[node].inputs:
            follows = lanes.get(x) is lanes.get(node) or _is_free(trace, x)
            owners[x] = owner if follows and owners.get(x, owner) is owner else x
    return {last: nodes[::-1] for last, nodes in reversed(tasks.items())}


def _as_it_is(value: Any) -> Any:
    return value


class Graph(NamedTuple):
    tasks: dict[Any, Any]
    outputs: list[Any]
    ranks: dict[Any, int]  # in order. Of the tasks that are ready, the lowest should run first
    needs: dict[Any, Iterable[Any]]
    sizes: dict[Any, int]
    chunk_size: int  # the setting, or the largest block that it starts from


def graph_of(trace: Trace, outputs: Sequence[TaskNode]) -> Graph:
    """A Dask graph under keys that no other graph has."""
    token, graph, keys = uuid.uuid4().hex[:16], dict[Any, Any](), dict[TaskNode, Any]()
    wanted, foreign = set(outputs), dict[Any, list[Any]]()
    needs: dict[Any, Iterable[Any]] = {}
    for node, value in trace.values.items():
        if type(value) is Foreign:
            keys[node] = value.key
            foreign.setdefault(value.graph, []).append(value.key)
        elif node in wanted or node.nbytes > _EMBEDDED or is_remote(value):
            keys[node] = f"data-{token}", len(keys)
            graph[keys[node]] = value if type(value) is np.ndarray else (_as_it_is, value)
    for source, needed in foreign.items():
        from dask.optimization import cull

        culled, dependencies = cull(source(), needed)
        graph.update(culled)
        needs.update({key: inputs for key, inputs in dependencies.items() if not is_remote(culled[key])})
    tasks, names = _tasks(trace, wanted), dict[BlockOp, str]()
    for last, nodes in tasks.items():
        inputs = list({x: None for node in nodes for x in trace.steps[node].inputs if x in keys})
        op = trace.steps[last].op
        keys[last] = names.setdefault(op, f"{op.name}-{token}{len(names):08x}"), len(keys)
        needs[keys[last]] = given = [keys[x] for x in inputs]
        graph[keys[last]] = Program(trace, nodes, inputs, [last], len(tasks) == 1), *given
    results = [keys[node] for node in outputs]
    sizes = {key: 0 if _is_free(trace, node) else node.nbytes for node, key in keys.items()}
    ranks = _order.ranks(needs, sizes, [keys[last] for last in tasks if trace.steps[last].op.wide], results)
    sources = [*trace.values, *[node for node, step in trace.steps.items() if not step.inputs]]
    return Graph(graph, results, ranks, needs, sizes, max([_settings.chunk_size(), *[x.nbytes for x in sources]]))
