"""Finds the tensors that a ``Function``'s forward uses without being given them, which would get no gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from ndtensor._core.autograd.graph import Alias, Node, edge_of, next_order
from ndtensor._core.dispatch.modes import KernelCall, Mode, Read
from ndtensor._core.tensor import Tensor
from ndtensor.backend._kernels import KernelClass

P = ParamSpec("P")
R = TypeVar("R")


class RefuseCaptured(Mode):
    """Raises when a tensor that required grad beforehand, and is not an argument, is computed with or exported."""

    def __init__(self, name: str, forward: Callable[..., Any], given: Sequence[Node | None]) -> None:
        self.name, self.forward, self.given, self.start = name, forward, given, next_order()

    def _is_captured(self, x: Tensor) -> bool:
        if (edge := edge_of(x)) is None or edge in self.given:
            return False
        # The node of a view is made again after a write, so its base tells its age.
        origin = edge_of(x._history.base) if isinstance(x._history, Alias) else None
        return (origin or edge).order > self.start

    def run(self, function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
        returned = super().run(function, *args, **options)
        self._check(*[y for y in (returned if isinstance(returned, tuple) else [returned]) if isinstance(y, Tensor)])
        return returned

    def _check(self, *tensors: Tensor) -> None:
        for x in filter(self._is_captured, tensors):
            name = _variable_holding(x, self.forward)
            what = f"a tensor of {x.dtype} and shape {x.shape}" if name is None else repr(name)
            error = TypeError(
                f"{self.name}.forward: reads {what}, which requires grad, from outside, so it would get no gradient; "
                f"pass it to apply as a positional argument, or read {f'{name}.' if name else 'its '}detach()"
            )
            error.__notes__ = []  # so that the op does not put its own name in front
            raise error

    def apply(self, call: KernelCall) -> Any:
        tensors = list(call.tensors())
        if call.kernel.kind is KernelClass.SCATTER:  # to overwrite a tensor is not to use it
            self._check(*tensors[1:] if tensors[0]._kind.floating else ())
            return call.run()
        result = call.run()
        if any(x is not None and x._kind.floating for x in (result if type(result) is tuple else [result])):
            self._check(*tensors)
        return result

    def on_read(self, x: Tensor, reason: Read) -> None:
        if reason is Read.EXPORT or reason is Read.NUMBER:
            self._check(x)


def _variable_holding(x: Tensor, function: Callable[..., Any]) -> str | None:
    """The name of a closure variable or a global that is ``x``, for the message."""
    plain = inspect.unwrap(function)
    if not inspect.isfunction(plain):
        return None
    variables = {**plain.__globals__, **inspect.getclosurevars(plain).nonlocals}
    return next((name for name, value in reversed(variables.items()) if value is x), None)


def sets_gradients(backward: Callable[..., Any]) -> bool:
    """Whether ``backward`` names ``.grad`` or another backward pass, as a reversible layer's does.

    It then takes care of the gradients of the tensors that forward finds by itself.
    """
    code = getattr(inspect.unwrap(backward), "__code__", None)
    return code is not None and any(name == "grad" or "backward" in name for name in code.co_names)
