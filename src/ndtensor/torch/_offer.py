"""What makes a public module. Its code lives in a private one, so that it has no attribute but its public names."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, ModuleType
from typing import Any

from ndtensor._core.naming import is_private, publish_methods, rehome

last_resorts: list[Callable[[str], Any]] = []
"""Each gives the object for a dotted path that no module has, or raises ``KeyError``. ``install`` adds one."""


def not_offered(module: str, name: str) -> Any:
    """The body of a module's ``__getattr__``."""
    for look_up in last_resorts:
        try:
            return look_up(f"{module}.{name}")
        except KeyError:
            pass
    raise AttributeError(
        f"module {module!r} has no attribute {name!r}: if PyTorch has this name, it is not offered here. "
        "dir() of the module lists what is"
    )


def offer(namespace: dict[str, Any]) -> None:
    """Finish a public module, given its ``globals()``.

    The functions and classes that it took from private modules get its path, which ``help``, errors and pickles use.
    A class that gets pickled but has no public name in PyTorch is imported with an underscore, and must then stay.
    """
    module, sources = namespace["__name__"], []
    for name, thing in namespace.items():
        if isinstance(thing, FunctionType | type) and thing not in (offer, offer_in_parts):
            if is_private(thing.__module__):
                sources += [sys.modules[thing.__module__].__file__] * (isinstance(thing, type) and name[0] != "_")
                rehome(thing, module)
                is_alias = namespace.get(thing.__name__) is thing
                thing.__qualname__ = thing.__name__ if is_alias else name
                if not name.startswith("_"):
                    thing.__name__ = thing.__qualname__
            if isinstance(thing, type) and thing.__module__ == module:
                publish_methods(thing)
    if sources and "__path__" not in namespace:  # `inspect.getsource` looks for a class in its module's file
        namespace["__file__"] = max(sources, key=sources.count)
    namespace.setdefault("__getattr__", functools.partial(not_offered, module))


def offer_in_parts(namespace: dict[str, Any], parts: Mapping[str, Sequence[type]]) -> None:
    """``offer``, with some classes in submodules of their own, as PyTorch has for each optimizer and distribution."""
    for name, classes in parts.items():
        path = f"{namespace['__name__']}.{name}"
        module = namespace[name] = sys.modules[path] = ModuleType(path, classes[0].__doc__)
        members = {cls.__name__: cls for cls in classes}
        vars(module).update(members, __all__=sorted(members))
        offer(vars(module))
    offer(namespace)
