"""``fuse``: one pass over memory for the large elementwise ops of a function."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from ndtensor._core.dispatch.deferred import Group
from ndtensor._core.dispatch.fusion import Scope, exposed_storage
from ndtensor._core.dispatch.modes import active, is_recording, scope
from ndtensor._core.tensor import Tensor, element_count

P = ParamSpec("P")
R = TypeVar("R")

_CONTAINERS = (list, tuple, dict)
_SKIPPED_CALLS = 63
"""After a call that had nothing large to defer, this many whose arguments are no larger run plainly."""


def _tensors_in(arguments: Iterable[Any]) -> list[Tensor]:
    found = []
    for x in arguments:
        if isinstance(x, Tensor):
            found.append(x)
        elif isinstance(x, _CONTAINERS):
            found += [each for each in (x.values() if isinstance(x, dict) else x) if isinstance(each, Tensor)]
    return found


def _small_size(arguments: Iterable[Any]) -> float:
    """How many elements the tensors have in all, or infinity if one of them is large."""
    total: float = 0
    for x in arguments:
        if isinstance(x, Tensor):
            size = element_count(x)
            total += size if size < (x._kind.backend.fusing_size or math.inf) else math.inf
        elif isinstance(x, _CONTAINERS):
            total += _small_size(_tensors_in([x]))
    return total


def fuse(function: Callable[P, R], /) -> Callable[P, R]:
    """Decorate a function so that its elementwise ops and closing reductions make one pass over memory.

    The function runs on every call, and gives what it gives undecorated, up to rounding. Its backward pass is fused
    too, and computes the intermediate values again, so they are never stored.
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"fuse: expected a function, got {function!r}; write @fuse above its definition")
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        raise TypeError(f"fuse: the body of {function!r} runs after its call returns; fuse a function that it calls")
    skips, idle_size = 0, 0.0

    @functools.wraps(function)
    def fused(*args: P.args, **kwargs: P.kwargs) -> R:
        nonlocal skips, idle_size
        if active and (((outer := scope.get()) and outer.is_open) or is_recording()):
            return function(*args, **kwargs)
        arguments = (*args, *kwargs.values()) if kwargs else args
        size = _small_size(arguments)
        if skips > 0 and size <= idle_size:
            skips -= 1
            return function(*args, **kwargs)
        own = Scope(Group(filter(None, map(exposed_storage, _tensors_in(arguments)))), wary=True)
        try:
            result = own.run(function, *args, **kwargs)
        finally:
            own.group.finish()  # after an error too: what has escaped must not follow later writes by NumPy
        skips, idle_size = 0 if own.used or size == math.inf else _SKIPPED_CALLS, size
        return result

    return fused
