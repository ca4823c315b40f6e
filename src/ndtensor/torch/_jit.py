"""TorchScript's questions and annotations. There is no TorchScript, so all code is ordinary Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeVar

__all__ = ["Final", "annotate", "export", "ignore", "interface", "is_scripting", "is_tracing", "unused"]

T = TypeVar("T")


def is_scripting() -> bool:
    """Always false."""
    return False


def is_tracing() -> bool:
    """Always false."""
    return False


def annotate(the_type: Any, the_value: T) -> T:
    """The value itself."""
    return the_value


def export(fn: T) -> T:
    """The method itself."""
    return fn


def unused(fn: T) -> T:
    """The function itself."""
    return fn


def interface(obj: T) -> T:
    """The class itself."""
    return obj


def ignore(drop: bool | Callable[..., Any] = False) -> Any:
    """A decorator, with or without a call, that gives the function itself."""
    return drop if callable(drop) else unused
