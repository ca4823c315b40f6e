"""Gives public functions and classes their public module, which ``help`` and tracebacks show and pickles store."""

from __future__ import annotations

import inspect
from types import FunctionType, ModuleType
from typing import Any, ForwardRef


def is_private(module: str | None) -> bool:
    """Whether this is the name of one of ndtensor's private modules."""
    return module is not None and "._" in module and module.startswith("ndtensor.")


def rehome(thing: Any, module: str) -> None:
    """Set ``__module__``. The annotations of a class are text, so they are told where their names are defined."""
    if isinstance(thing, type):
        home, notes, line = thing.__module__, inspect.get_annotations(thing), vars(thing).get("__firstlineno__")
        for name, note in notes.items():
            text = getattr(note, "__forward_arg__", note)
            if isinstance(text, str):
                thing.__annotations__[name] = ForwardRef(text, module=home, is_class=True)
        thing.__module__ = module
        if line is not None:  # Python 3.13 forgets it
            thing.__firstlineno__ = line  # type: ignore[attr-defined]
    else:
        thing.__module__ = module


def wraps_signature(wrapper: Any, function: Any) -> None:
    """Have ``help`` and ``get_type_hints`` describe a wrapper by the function that it calls."""
    wrapper.__wrapped__, wrapper.__annotations__ = function, function.__annotations__


def publish_methods(cls: type) -> None:
    """Name the functions that a class holds after the class. One that has a public path already keeps it."""
    for name, member in vars(cls).items():
        if type(member) is staticmethod:
            member = member.__func__
        if type(member) is FunctionType and is_private(member.__module__):
            member.__module__, member.__qualname__ = cls.__module__, f"{cls.__qualname__}.{name}"


def publish(*modules: ModuleType) -> None:
    """What several of the modules export belongs to the first."""
    classes = []
    for module in modules:
        for name in module.__all__:
            found = getattr(module, name)
            if isinstance(found, (FunctionType, type)):
                if is_private(found.__module__) and found.__name__ == name:
                    rehome(found, module.__name__)
                if isinstance(found, type) and found.__module__ == module.__name__:
                    classes.append(found)
    for cls in classes:  # last, since a function of any of the modules may also serve as a method
        publish_methods(cls)
