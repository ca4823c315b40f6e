"""Ops whose forward pass is a formula of other ops, and which go on the tape as one node with compact rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core.grad_mode import enabled
from ndtensor._core.op import Formula, Op, Rule
from ndtensor._core.tensor import Tensor, wrap, wrap_result


class Composite(Op):
    """``forward`` runs unrecorded and returns new memory. An operand may be ``None``.

    A backend may take over with a method of the op's name, if the op is ``replaceable``.
    """

    __slots__ = ("composed", "forward")

    def __init__(
        self,
        name: str,
        forward: Callable[..., Tensor],
        *rules: Rule | None,
        holomorphic: bool = False,
        replaceable: bool = False,
    ) -> None:
        super().__init__(name, *rules, holomorphic=holomorphic)
        self.composed = forward
        self.forward: Callable[..., Tensor] = self._by_backend if replaceable else forward

    def _by_backend(self, *operands: Tensor, **options: Any) -> Tensor:
        kind = operands[0]._kind
        if not hasattr(kind.backend, self.name):
            return self.composed(*operands, **options)
        return wrap_result(self.compute(operands, options), kind)

    def __call__(self, *operands: Tensor | None, **options: Any) -> Tensor:
        first = operands[0]
        if self.forward is not self.composed and first is not None and hasattr(first._kind.backend, self.name):
            return self.run(operands, options)  # type: ignore[arg-type]
        if not enabled.get():
            out = self.forward(*operands, **options)
            out._history = None  # it may be a view of a temporary
            return out
        out = self._unrecorded(operands, options)
        out._history = self.record(operands, options, out) if self.rules and out._kind.floating else None
        return out

    def _unrecorded(self, operands: Sequence[Any], options: dict[str, Any]) -> Tensor:
        token = enabled.set(False)
        try:
            return self.forward(*operands, **options)
        finally:
            enabled.reset(token)

    def _bound(self, operands: Sequence[Any], options: dict[str, Any]) -> Formula:
        kinds, options = [None if x is None else x._kind for x in operands], dict(options)
        return lambda *arrays: (
            self._unrecorded([kind and wrap(x, kind) for x, kind in zip(arrays, kinds)], options)._data
        )
