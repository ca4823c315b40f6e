"""Whether ops are recorded. The mode belongs to the current thread or asyncio task."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, ClassVar, Self, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")

enabled: ContextVar[bool] = ContextVar("ndtensor.grad_enabled", default=True)
_outer: ContextVar[tuple[Any, ...]] = ContextVar("ndtensor.outer_grad_modes", default=())
"""The mode to go back to, paired with what this variable held before."""


def is_grad_enabled() -> bool:
    """Whether ops on tensors that require grad are being recorded."""
    return enabled.get()


def call_in(mode: bool, function: Callable[..., R], /, *args: Any, **options: Any) -> R:
    """Call a function in a grad mode."""
    previous = enabled.get()
    try:
        enabled.set(mode)  # inside the block, because Ctrl-C can be raised as any call returns
        return function(*args, **options)
    finally:
        enabled.set(previous)


def _drive(mode: bool, steps: Any) -> Generator[Any, Any, Any]:
    """Run a generator with the mode set only while its body runs."""
    resume, value = steps.send, None
    while True:
        try:
            item = call_in(mode, resume, value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = steps.send, (yield item)
        except BaseException as error:
            resume, value = steps.throw, error


def _decorate(mode: bool, function: F) -> F:
    if inspect.isasyncgenfunction(function) or inspect.isclass(function) or not callable(function):
        raise TypeError(f"a grad mode cannot decorate {function!r}; use it in a `with` block inside")

    def plain(*args: Any, **options: Any) -> Any:
        return call_in(mode, function, *args, **options)

    def generator(*args: Any, **options: Any) -> Any:
        return (yield from _drive(mode, function(*args, **options)))

    async def coroutine(*args: Any, **options: Any) -> Any:
        with set_grad_enabled(mode):
            return await function(*args, **options)

    if inspect.iscoroutinefunction(function):
        return cast(F, functools.wraps(function)(coroutine))
    return cast(F, functools.wraps(function)(generator if inspect.isgeneratorfunction(function) else plain))


class _Mode:
    _mode: ClassVar[bool]

    @overload
    def __new__(cls, /) -> Self: ...
    @overload
    def __new__(cls, function: F, /) -> F: ...  # type: ignore[misc]
    def __new__(cls, function: Any = None, /) -> Any:
        return super().__new__(cls) if function is None else _decorate(cls._mode, function)

    def __call__(self, function: F, /) -> F:
        return _decorate(self._mode, function)

    def __enter__(self) -> None:
        previous, rest = enabled.get(), _outer.get()
        try:
            _outer.set((previous, rest))
            enabled.set(self._mode)
        except KeyboardInterrupt:  # __exit__ will not run
            enabled.set(previous)
            _outer.set(rest)
            raise

    def __exit__(self, *exception: object) -> None:
        outer = None
        try:
            outer = _outer.get()
        finally:  # Ctrl-C can be raised as any call returns
            previous, rest = outer or _outer.get()
            try:
                enabled.set(previous)
            finally:
                _outer.set(rest)


class no_grad(_Mode):
    """Stop recording, in a ``with`` block or a decorated function."""

    _mode = False


class enable_grad(_Mode):
    """Record again inside ``no_grad``, in a ``with`` block or a decorated function."""

    _mode = True


class set_grad_enabled:
    """Set the mode: for good as a plain call, or for a ``with`` block or a decorated function."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: the mode must be True or False, got {mode!r}")
        self._mode, self._previous = mode, enabled.get()
        enabled.set(mode)

    def __call__(self, function: F, /) -> F:
        enabled.set(self._previous)
        return _decorate(self._mode, function)

    def __enter__(self) -> None:
        enabled.set(self._mode)

    def __exit__(self, *exception: object) -> None:
        enabled.set(self._previous)
