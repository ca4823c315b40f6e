"""What makes a public module. Its code lives in a private one, so that it has no attribute but its public names."""

from __future__ import annotations

import functools
from types import FunctionType
from typing import Any, NoReturn


def not_offered(module: str, name: str) -> NoReturn:
    """The body of a module's ``__getattr__``."""
    raise AttributeError(
        f"module {module!r} has no attribute {name!r}: if PyTorch has this name, it is not offered here. "
        "dir() of the module lists what is"
    )


def offer(namespace: dict[str, Any]) -> None:
    """Finish a public module, given its ``globals()``.

    The functions and classes that it took from private modules get its path, which ``help``, errors and pickles use.
    """
    for name, thing in namespace.items():
        if isinstance(thing, FunctionType | type) and thing is not offer and _is_private(thing.__module__):
            thing.__module__ = namespace["__name__"]
            if not name.startswith("_"):
                is_alias = namespace.get(thing.__name__) is thing
                thing.__name__ = thing.__qualname__ = thing.__name__ if is_alias else name
    namespace.setdefault("__getattr__", functools.partial(not_offered, namespace["__name__"]))


def _is_private(module: str) -> bool:
    return module.startswith("ndtensor.torch.") and "._" in module
