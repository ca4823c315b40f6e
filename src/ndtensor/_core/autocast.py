"""The state of ``torch.autocast``, and the casts that it makes. It belongs to the current thread or asyncio task."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ndtensor._core import dtypes, operands
from ndtensor._core.dtypes import DType
from ndtensor._core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")

regions: ContextVar[tuple[tuple[str, DType], ...]] = ContextVar("ndtensor.autocast", default=())
"""The types of device on which autocast is enabled, each with its half type."""


def _converted(x: Any, halves: dict[str, DType], to: DType | None) -> Any:
    if type(x) is list or type(x) is tuple:
        return type(x)([_converted(each, halves, to) for each in x])
    if isinstance(x, Tensor) and x._kind.category == dtypes.REAL and x.dtype != dtypes.float64:
        if (half := halves.get(x.device.type)) is not None:
            return operands.cast(x, half if to is None else to)
    return x


def call_as(to: DType | None, function: Callable[..., R], /, *args: Any, **options: Any) -> R:
    """Call a function with autocast off, and its eligible tensors as ``to``, by default the half type."""
    outer = regions.get()
    halves = dict(outer)
    args, options = _converted(args, halves, to), {name: _converted(x, halves, to) for name, x in options.items()}
    try:
        regions.set(())
        return function(*args, **options)
    finally:
        regions.set(outer)


def _casting(function: F, to: DType | None) -> F:
    @functools.wraps(function)
    def casting(*args: Any, **options: Any) -> Any:
        return call_as(to, function, *args, **options) if regions.get() else function(*args, **options)

    return cast(F, casting)


def lowered(function: F) -> F:
    """A product, which autocast runs in the half type."""
    return _casting(function, None)


def in_float32(function: F) -> F:
    """A loss, which autocast runs in float32."""
    return _casting(function, dtypes.float32)
