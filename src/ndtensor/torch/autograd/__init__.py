"""``ndtensor.autograd``, with the rest of what PyTorch programs ask of ``torch.autograd``."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from ndtensor import autograd as _autograd
from ndtensor._core.grad_mode import enable_grad, no_grad, set_grad_enabled
from ndtensor._core.tensor import Tensor
from ndtensor.autograd import Function, backward, detect_anomaly, gradcheck, gradgradcheck
from ndtensor.torch._front import not_offered
from ndtensor.torch.autograd import function, functional
from ndtensor.torch.autograd._anomalies import set_detect_anomaly

__all__ = [
    "Function", "Variable", "backward", "detect_anomaly", "enable_grad", "function", "functional", "grad", "gradcheck",
    "gradgradcheck", "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip


class _VariableType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """For old code. Every tensor is an instance, and a call gives a leaf on the same memory."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: needs a tensor, got a {type(data).__name__}; use torch.tensor")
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
    return _autograd.grad(outputs, inputs, grad_outputs, retain_graph, create_graph, **options)


__getattr__ = functools.partial(not_offered, __name__)
