"""What makes a public module. Its code lives in a private one, so that it has no attribute but its public names."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any, NoReturn

from ndtensor._core.naming import is_private, publish_methods


def not_offered(module: str, name: str) -> NoReturn:
    """The body of a module's ``__getattr__``."""
    raise AttributeError(
        f"module {module!r} has no attribute {name!r}: if PyTorch has this name, it is not offered here. "
        "dir() of the module lists what is"
    )


def offer(namespace: dict[str, Any]) -> None:
    """Finish a public module, given its ``globals()``.

    The functions and classes that it took from private modules get its path, which ``help``, errors and pickles use.
    A class that gets pickled but has no public name in PyTorch is imported with an underscore, and must then stay.
    """
    module = namespace["__name__"]
    for name, thing in namespace.items():
        if isinstance(thing, FunctionType | type) and thing is not offer:
            if is_private(thing.__module__):
                thing.__module__ = module
                is_alias = namespace.get(thing.__name__) is thing
                thing.__qualname__ = thing.__name__ if is_alias else name
                if not name.startswith("_"):
                    thing.__name__ = thing.__qualname__
            if isinstance(thing, type) and thing.__module__ == module:
                publish_methods(thing)
    namespace.setdefault("__getattr__", functools.partial(not_offered, module))
