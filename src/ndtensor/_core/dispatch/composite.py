"""Ops that are defined by a formula of other ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.dispatch.modes import active, current, is_recording
from ndtensor._core.dispatch.op import Op, Rule, RuleFunction
from ndtensor._core.tensor import Tensor
from ndtensor.backend._kernels import KERNELS, KernelClass, offers

FALLBACKS: dict[str, Callable[..., Any]] = {}
"""For each optional kernel of the table, the formula that stands in for it."""


_FUSIBLE = (KernelClass.COPY, KernelClass.REDUCTION, KernelClass.SOFTMAX)


def is_offered(name: str, x: Tensor) -> bool:
    """Whether the backend of ``x`` has the optional kernel ``name``, and no compiler wants the formula."""
    if active and is_recording() and (KERNELS[name].kind in _FUSIBLE or name == "linalg_trace") and name != "prod_vjp":
        return False
    if active and any(mode.prefers_formula(name) for mode in current()):
        return False
    return offers(x._kind.backend, name, x._kind.dtype)


class OptionalKernel(Op):
    """A kernel with any number of results that a backend may offer, and its fallback. Call it only unrecorded."""

    __slots__ = ("fallback",)

    def __init__(self, name: str, fallback: Callable[..., Any]) -> None:
        super().__init__(name)
        self.fallback = FALLBACKS[name] = fallback

    def __call__(self, *operands: Any, **options: Any) -> Any:
        if is_offered(self.kernel, operands[0]):
            return self.compute(operands, options)
        return self.fallback(*operands, **options)


class Composite(Op):
    """A formula that goes on the graph as one node, with rules of its own. An operand may be ``None``.

    ``forward`` runs unrecorded and returns new memory. With ``residuals`` it returns a tuple: the result, then values
    that the rules get under those names. They are constants, so a recorded backward pass must compute them again.

    If the op is ``replaceable``, its name is that of an optional kernel, and ``forward`` is the fallback.
    """

    __slots__ = ("forward", "replaceable", "residuals")

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        *rules: Rule | None,
        residuals: Sequence[str] = (),
        derived: dict[str, RuleFunction] | None = None,
        holomorphic: bool = False,
        replaceable: bool = False,
        is_linear: bool = False,
    ) -> None:
        super().__init__(name, *rules, derived=derived, holomorphic=holomorphic, is_linear=is_linear)
        self.forward, self.replaceable, self.residuals = forward, replaceable, residuals
        self.holds = self.holds or bool(residuals)
        if replaceable:
            FALLBACKS[name] = forward

    def __call__(self, *operands: Any, **options: Any) -> Tensor:
        if self.residuals:
            return self.with_residuals(*operands, **options)[0]
        if self.replaceable and is_offered(self.kernel, operands[0]):
            return self.run(operands, options)
        is_tracking = enabled.get()
        forward = self.forward
        out: Tensor = call_in(False, forward, *operands, **options) if is_tracking else forward(*operands, **options)
        out._history = None  # it may be a view of a temporary
        if is_tracking and self.rules and out._kind.floating:
            out._history = self.record(operands, options, out)
        return out

    def with_residuals(self, *operands: Any, **options: Any) -> tuple[Tensor, ...]:
        """The result, followed by the residuals."""
        results: tuple[Tensor, ...] = call_in(False, self.forward, *operands, **options)
        options.update(zip(self.residuals, results[1:]))
        results[0]._history = self.record(operands, options, results[0]) if enabled.get() else None
        return results
