"""Ops whose forward pass is a formula of other ops, and which go on the tape as one node with compact rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.dispatch.op import Op, Rule, RuleFunction
from ndtensor._core.tensor import Tensor, wrap


class Composite(Op):
    """``forward`` runs unrecorded and returns new memory. An operand may be ``None``.

    A backend may take over with a method of the op's name, if the op is ``replaceable``.
    """

    __slots__ = ("forward", "replaceable")

    def __init__(
        self,
        name: str,
        forward: Callable[..., Tensor],
        *rules: Rule | None,
        holomorphic: bool = False,
        replaceable: bool = False,
    ) -> None:
        super().__init__(name, *rules, holomorphic=holomorphic)
        self.forward, self.replaceable = forward, replaceable

    def __call__(self, *operands: Any, **options: Any) -> Tensor:
        if self.replaceable and hasattr(operands[0]._kind.backend, self.name):
            return self.run(operands, options)
        if not enabled.get():
            out = self.forward(*operands, **options)
            out._history = None  # it may be a view of a temporary
            return out
        out = call_in(False, self.forward, *operands, **options)
        out._history = self.record(operands, options, out) if self.rules and out._kind.floating else None
        return out

    def _bound(self, operands: Sequence[Any], options: dict[str, Any]) -> RuleFunction:
        kinds, options = [None if x is None else x._kind for x in operands], dict(options)
        return lambda *arrays: (
            call_in(False, self, *[kind and wrap(x, kind) for x, kind in zip(arrays, kinds)], **options)._data
        )
