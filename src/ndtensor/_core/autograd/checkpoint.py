"""Trading computation for memory.

The function runs once. What is repeated is its tape: the kernels that it ran, on the values that they had.
So random draws, closure variables and branches come out as they did, and no side effect happens twice.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

from ndtensor._core.autograd.graph import Node, Recipe, observers
from ndtensor._core.dispatch.apply import apply
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.in_use import using
from ndtensor._core.tensor import Tensor, wrap

P = ParamSpec("P")
R = TypeVar("R")


class _Earlier(NamedTuple):
    """An operand that is the result of an earlier step."""

    step: int


class _Replay:
    """The steps of a finished forward pass, and the emptied tensors that wait for their results."""

    def __init__(self, steps: list[Recipe], waiting: dict[int, list[weakref.ref[Tensor]]]) -> None:
        self.waiting = waiting
        self.last_use: dict[int, int] = {}
        self.steps: dict[int, Recipe] = {}
        for at in reversed(range(len(steps))):
            if at in waiting or at in self.last_use:
                self.steps[at] = steps[at]
                for x in steps[at].operands:
                    if isinstance(x, _Earlier):
                        self.last_use.setdefault(x.step, at)

    def __call__(self) -> None:
        using([step.operands for step in self.steps.values()], self._run)

    def _run(self) -> None:
        values: dict[int, Tensor] = {}
        for at, (function, operands) in reversed(self.steps.items()):
            given = [values[x.step] if isinstance(x, _Earlier) else x for x in operands]
            result: Tensor | None = function(*given)
            # A reshape has no view if its operand has come out in another layout this time.
            values[at] = function(apply("copy", given[0]._kind, given)) if result is None else result
            for reference in self.waiting.get(at, ()):
                if (emptied := reference()) is not None:
                    emptied._data = values[at]._data
            for step in {at, *(x.step for x in operands if isinstance(x, _Earlier))}:
                if self.last_use.get(step, at) == at:
                    del values[step]
        self.steps = {}


class _Tape:
    """Watches a forward pass. A value is known by its array, which a saved tensor keeps safe from writes."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.log: list[tuple[Recipe, Tensor, bool]] = []

    def __call__(self, node: Node, out: Tensor, recipe: Recipe | None) -> None:
        self.nodes.append(node)
        if recipe is not None:
            operands = [save(x, None) if isinstance(x, Tensor) else x for x in recipe.operands]
            is_view = any(isinstance(x, Tensor) and x._storage is out._storage for x in operands)
            self.log.append((Recipe(recipe.function, operands), save(out, None), is_view))

    def forget_values(self) -> None:
        steps: list[Recipe] = []
        made: dict[int, _Earlier] = {}
        for (function, operands), result, is_view in self.log:
            sources = [made.get(id(x._data), x) if isinstance(x, Tensor) else x for x in operands]
            if not is_view or isinstance(sources[0], _Earlier):  # a view of an input costs nothing to keep
                made.setdefault(id(result._data), _Earlier(len(steps)))
                steps.append(Recipe(function, sources))
        waiting: dict[int, list[weakref.ref[Tensor]]] = {}
        emptied_nodes = []
        for node in self.nodes:
            saved = node.saved or {}
            for name, kept in saved.items():
                if isinstance(kept, Tensor) and (source := made.get(id(kept._data))) is not None:
                    saved[name] = emptied = wrap(None, kept._kind)
                    emptied._history = kept._history
                    waiting.setdefault(source.step, []).append(weakref.ref(emptied))
                    emptied_nodes.append(node)
        replay = _Replay(steps, waiting)
        for node in emptied_nodes:
            node.hooked().before = replay


def checkpoint(function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
    """Call ``function``, and let backward compute its intermediate values again instead of keeping them.

    The function itself runs once, so its side effects and random draws happen once.
    """
    tape = _Tape()
    token = observers.set((*(each for each in observers.get() if not isinstance(each, _Tape)), tape))
    try:
        result = function(*args, **options)
    finally:
        observers.reset(token)
    tape.forget_values()
    return result
