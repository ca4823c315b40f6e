"""The order in which tasks should run, so that few blocks wait in memory.

Dask orders a graph without knowing the size of any result. Given a loss and its gradient, it often does one part of
the work for every chunk before it does the next part for any.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Mapping
from typing import Any


def ranks(needs: Mapping[Any, Iterable[Any]], sizes: Mapping[Any, int], outputs: Iterable[Any]) -> dict[Any, int]:
    """Each task's place in a run that always works toward letting go of the largest result that waits.

    A task's claim is its share of the bytes that wait for it. The claim shrinks with each new source that is opened on
    its behalf, so that a sum over all the chunks gives way to the work that finishes one. What is not a key of
    ``needs`` is at hand already.
    """
    missing = {key: [x for x in inputs if x in needs][::-1] for key, inputs in needs.items()}
    users: dict[Any, list[Any]] = {key: [] for key in needs}
    for key, inputs in missing.items():
        for x in inputs:
            users[x].append(key)
    found, clock = dict[Any, int](), itertools.count()
    claims: list[tuple[float, int, int, Any]] = [(0.0, next(clock), 1, key) for key in outputs if key in needs]
    while claims:
        claim, age, tries, wanted = heapq.heappop(claims)
        path, ran = [] if wanted in found else [wanted], False
        while path:  # down to a task that can run, and back up for as long as the tasks can
            key = path[-1]
            inputs = missing[key]
            while inputs and inputs[-1] in found:
                inputs.pop()
            if not inputs:
                found[path.pop()] = len(found)
                for user in users[key]:
                    heapq.heappush(claims, (-(sizes.get(key) or 1) / len(users[key]), next(clock), 1, user))
                ran = True
            elif not ran:
                path.append(inputs[-1])
            else:
                heapq.heappush(claims, (claim * tries / (tries + 1), age, tries + 1, wanted))
                break
    return found
