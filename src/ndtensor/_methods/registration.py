"""Puts a table's members on ``Tensor``, under the names and signatures that ``help`` and errors should show."""

from __future__ import annotations

from types import FunctionType

from ndtensor._core.dispatch.elementwise import declaration
from ndtensor._core.naming import wraps_signature
from ndtensor._core.tensor import Tensor

_METHOD_MODULES = (
    "ndtensor._methods",
    "ndtensor._ops.chunking",
    "ndtensor._core.memory.exchange",
    "ndtensor._core.dispatch.in_place",
)


def _is_only_a_method(function: FunctionType) -> bool:
    """False for a function of the namespace that serves as a method too, and for one that has its name already."""
    is_derived = "<locals>" in function.__code__.co_qualname and declaration(function) is None
    return function.__module__ != "ndtensor" and (is_derived or function.__module__.startswith(_METHOD_MODULES))


def attach(table: type) -> None:
    members = vars(table)
    for name, member in members.items():
        if isinstance(member, FunctionType) and _is_only_a_method(member):
            plain = members.get(name[:-1]) if name.endswith("_") else None
            if plain is not None and "<locals>" in member.__code__.co_qualname:
                member.__doc__ = f"``{name[:-1]}`` in place. Returns the tensor itself."
                wraps_signature(member, plain)
            member.__module__, member.__name__, member.__qualname__ = "ndtensor", name, f"Tensor.{name}"
        if callable(member) or isinstance(member, property):
            setattr(Tensor, name, member)
