"""Ops with a derivative of your own."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor.autograd import Function, FunctionCtx

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a ``backward`` that cannot itself be differentiated. It then refuses ``create_graph=True``."""

    @functools.wraps(fn)
    def checked(*args: Any) -> Any:
        if enabled.get():
            raise RuntimeError(f"{fn.__qualname__} is once_differentiable, so it cannot run with create_graph")
        return fn(*args)

    return checked
