"""Jacobians, Hessians and their products with vectors, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ndtensor._core.autograd.grad_mode import set_grad_enabled
from ndtensor.autograd import _transforms

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

_Function = Callable[..., Any]


def _of_one(func: _Function, inputs: Any) -> _Function:
    """``func`` as a function of one tensor or one tuple."""
    return (lambda several: func(*several)) if isinstance(inputs, tuple) else func


def _scalar(func: _Function, inputs: Any) -> _Function:
    return lambda given: _of_one(func, inputs)(given).reshape(())


def _direction(name: str, v: Any, like: Any) -> Any:
    if v is not None:
        return v
    if isinstance(like, tuple) or like.numel() != 1:
        raise TypeError(f"{name}: needs v, unless it would have just one element")
    return like.new_ones(like.shape)


def jacobian(func: _Function, inputs: Any, create_graph: bool = False, *, vectorize: bool = False) -> Any:
    """For each result and each input, the derivatives in shape ``result.shape + input.shape``.

    ``vectorize`` allows another order of work, and does not change the result.
    """
    with set_grad_enabled(create_graph):
        return _transforms.jacobian(_of_one(func, inputs))(inputs)


def hessian(func: _Function, inputs: Any, create_graph: bool = False, *, vectorize: bool = False) -> Any:
    """The second derivatives of a scalar function. ``vectorize`` is as for ``jacobian``."""
    with set_grad_enabled(create_graph):
        return _transforms.hessian(_scalar(func, inputs))(inputs)


def vjp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    """The value of ``func``, and ``v`` times its Jacobian."""
    with set_grad_enabled(create_graph):
        value, pull = _transforms.vjp(_of_one(func, inputs), inputs, argnums=0)
        return value, pull(_direction("vjp", v, value))


def jvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    """The value of ``func``, and its Jacobian times ``v``."""
    with set_grad_enabled(create_graph):
        value, tangent = _transforms.jvp(_of_one(func, inputs), (inputs,), (_direction("jvp", v, inputs),))
    return value, tangent


def hvp(func: _Function, inputs: Any, v: Any = None, create_graph: bool = False) -> tuple[Any, Any]:
    """The value of a scalar function, and its Hessian times ``v``."""
    with set_grad_enabled(create_graph):
        (product,) = _transforms.hvp(_scalar(func, inputs), (inputs,), (_direction("hvp", v, inputs),))
        return _of_one(func, inputs)(inputs), product


vhp = hvp  # a Hessian is symmetric
