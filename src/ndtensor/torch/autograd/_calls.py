"""The names whose arguments differ from those of ``ndtensor.autograd``."""

from __future__ import annotations

import warnings
from typing import Any

from ndtensor import autograd
from ndtensor._core.tensor import Tensor


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """For old code. Every tensor is an instance, and a call gives a leaf on the same memory."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: needs a tensor, got a {type(data).__name__}; convert it with torch.tensor")
        if volatile:
            warnings.warn("Variable: volatile has no effect, as in PyTorch; use `with torch.no_grad():`", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    *,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of ``outputs`` with respect to each input. No ``.grad`` changes."""
    if not only_inputs:
        raise ValueError("grad: only_inputs must be true; use backward() to fill .grad of the other leaves")
    options = {"allow_unused": bool(allow_unused), "materialize_grads": materialize_grads}
    return autograd.grad(outputs, inputs, grad_outputs, retain_graph, create_graph, **options)
