"""The order in which tasks should run, so that few blocks wait in memory.

Dask orders a graph without knowing the size of any result. Given a loss and its gradient, it often does one part of
the work for every chunk before it does the next part for any.

Here a *source* is a task that brings new data into memory: it has no inputs, or only ones that are small for all that
is made from them. Sources are opened one at a time, for the task that a block has waited for longest. Any other task
is *reachable* once its sources are open. It runs then if it frees as much as it takes, and otherwise when it is needed.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from ndtensor_dask._chunks import weighted_median

_EXPANSION = 8
_SMALL_SHARE = 64
_PATIENCE = 64
"""The sources that are opened for one task, before the next has its turn."""


class _Simulation:
    def __init__(self, inputs: list[tuple[int, ...]], sizes: list[int], wide: Collection[int]) -> None:
        self.inputs, self.sizes, self.wide, count = inputs, sizes, wide, len(sizes)
        self.users: list[list[int]] = [[] for _ in sizes]
        for task, own in enumerate(inputs):
            for x in own:
                self.users[x].append(task)
        self.expands = [sum([sizes[x] for x in own]) > _EXPANSION * size for own, size in zip(self.users, sizes)]
        self.is_source = [all(self.expands[x] for x in own) for own in inputs]
        self.is_reachable, self.reached_inputs, self.looked_at = [False] * count, [0] * count, [0] * count
        self.held = [0.0] * count  # each task's share of the bytes that wait for it
        self.usual, self.clock = weighted_median(sizes), itertools.count()
        self.urgent: list[tuple[int, int, int]] = []  # roughly by the size of what waits, and then by age
        self.patient: list[tuple[float, int]] = []  # those for which little waits, and sums over many chunks
        self.ranks: dict[int, int] = {}

    def next_source(self, task: int) -> int:
        while self.reached_inputs[task] < len(inputs := self.inputs[task]):
            while self.is_reachable[inputs[self.looked_at[task]]]:
                self.looked_at[task] += 1
            task = inputs[self.looked_at[task]]
        return task

    def run(self, task: int) -> None:
        path = [(task, iter(self.inputs[task]))]
        while path:
            if (x := next((x for x in path[-1][1] if x not in self.ranks), None)) is None:
                self.ranks[path.pop()[0]] = len(self.ranks)
            else:
                path.append((x, iter(self.inputs[x])))

    def open_for(self, wanted: int) -> None:
        reached = [source := self.next_source(wanted)]
        while reached:
            task = reached.pop()
            self.is_reachable[task], held, users = True, self.held[task], self.users[task]
            if task == source or held >= self.sizes[task] or not users:
                self.run(task)
                held = self.sizes[task]
            for user in reversed(users):
                self.held[user] += (share := held / len(users))
                self.reached_inputs[user] += 1
                if self.reached_inputs[user] == len(self.inputs[user]) and not self.is_source[user]:
                    reached.append(user)
                elif share * _SMALL_SHARE >= self.usual and not self.expands[task] and user not in self.wide:
                    smallness = max(round(math.log(self.usual / self.sizes[task], 4)), 0)
                    heapq.heappush(self.urgent, (smallness, next(self.clock), user))
                else:
                    heapq.heappush(self.patient, (-share, user))

    def finish(self, output: int) -> None:
        while not self.is_reachable[output]:
            if self.urgent:
                task, left = heapq.heappop(self.urgent)[-1], _PATIENCE
                while left and not self.is_reachable[task]:
                    self.open_for(task)
                    left -= 1
                if not self.is_reachable[task]:
                    heapq.heappush(self.patient, (-self.held[task], task))
            elif self.patient and self.is_reachable[self.patient[0][1]]:
                heapq.heappop(self.patient)
            else:
                self.open_for(self.patient[0][1] if self.patient else output)
        if output not in self.ranks:
            self.run(output)


def ranks(
    needs: Mapping[Any, Iterable[Any]], sizes: Mapping[Any, int], wide: Iterable[Any], outputs: Iterable[Any]
) -> dict[Any, int]:
    """Each task's place in the order. What is not a key of ``needs`` is at hand already."""
    keys, numbers = list(needs), {key: at for at, key in enumerate(needs)}
    usual = weighted_median(sizes.values())  # for the tasks of a `dask.array`
    simulation = _Simulation(
        [tuple([numbers[x] for x in each if x in numbers]) for each in needs.values()],
        [sizes.get(key, usual) or 1 for key in needs],
        {numbers[key] for key in wide},
    )
    for key in outputs:
        if key in numbers:
            simulation.finish(numbers[key])
    return {keys[task]: rank for task, rank in simulation.ranks.items()}
