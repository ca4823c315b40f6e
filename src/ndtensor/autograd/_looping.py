"""Under ``vmap``, runs a Python function of tensors that cannot see examples: once for each element, or by its rule."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ndtensor._core.autograd.engine import Flow, Pass
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import Joint, announce, edge_of
from ndtensor._core.dispatch.modes import current
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.storage import alias
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.batch.level import Level, outside, stacked
from ndtensor.autograd._transforms import vjp


class Opaque(NamedTuple):
    name: str
    function: Callable[..., Sequence[Tensor]]
    batched: Callable[[Sequence[bool], int], Opaque] | None = None
    """From which arguments have a batch axis, and its length, to a function whose results all have one."""


def evaluate(op: Opaque, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The results, with no history."""
    levels = [mode for mode in current() if isinstance(mode, Level) and any(map(mode.holds, tensors))]
    if not levels:
        return [alias(y).clone() for y in call_in(False, op.function, *map(alias, tensors))]
    return outside(levels[-1], _for_each, levels[-1], op, tensors)


def _for_each(level: Level, op: Opaque, tensors: Sequence[Tensor]) -> list[Tensor]:
    flags, values = list(map(level.holds, tensors)), [level.value_of(x) if level.holds(x) else x for x in tensors]
    if op.batched is not None:
        return list(map(level.example_of, evaluate(op.batched(flags, level.size), values)))
    level.looped.append(op.name)
    rows = [
        tuple(evaluate(op, [level.views.element(x, at) if flag else x for x, flag in zip(values, flags)]))
        for at in range(level.size)
    ]
    return list(map(level.example_of, stacked(op.name, rows)))


def _pullback(op: Opaque, wanted: list[int], used: list[int]) -> Opaque:
    """It takes the arguments, and then the cotangents of the results that are ``used``."""

    def function(*tensors: Tensor) -> Sequence[Tensor]:
        def chosen(*args: Tensor) -> list[Tensor]:
            return list(map(op.function(*args).__getitem__, used))

        return vjp(chosen, *tensors[: -len(used)], argnums=wanted)[1](list(tensors[-len(used) :]))  # type: ignore[no-any-return]

    def batched(rule: Callable[[Sequence[bool], int], Opaque], flags: Sequence[bool], size: int) -> Opaque:
        """Each element needs a gradient of its own, so every argument gets a batch axis."""
        whole = _pullback(rule([True] * (len(flags) - len(used)), size), wanted, used)
        return Opaque(
            op.name,
            lambda *xs: whole.function(*[x if flag else x.expand(size, *x.shape) for x, flag in zip(xs, flags)]),
        )

    return Opaque(op.name, function, op.batched and functools.partial(batched, op.batched))


class _Looped(Joint):
    __slots__ = ("op",)
    op: Opaque
    runs_user_code = True

    def name(self) -> str:
        return self.op.name

    def backward_all(self, flows: list[Flow | None], run: Pass) -> None:
        if self.saved is None:
            raise self.freed()
        wanted = {at: edge for at, edge in enumerate(map(run.wanted, self.edges)) if edge}
        cotangents = {at: flow.value for at, flow in enumerate(flows) if flow}
        found = call(_pullback(self.op, [*wanted], [*cotangents]), [*self.saved["inputs"], *cotangents.values()])
        for edge, g in zip(wanted.values(), found):
            run.send(edge, g, None, False)
        if not run.retain:
            self.saved = None


def call(op: Opaque, tensors: Sequence[Tensor]) -> list[Tensor]:
    """``evaluate`` as an op, whose backward pass calls the function again."""
    results, edges = evaluate(op, tensors), [edge_of(x) if enabled.get() else None for x in tensors]
    if any(edges):
        node = _Looped(results, edges, {"inputs": list(map(save, tensors, edges))})
        node.op = op
        for at, y in enumerate(results):
            y._history = node.output(at, y) if y._kind.floating else None
        announce(node, results[0])
    return results
