"""Finds the variables that a function reads from outside itself, by its bytecode."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

_WITHOUT_GRADIENT = frozenset(
    {"data", "detach", "device", "dim", "dtype", "grad", "item", "ndim", "new_empty", "new_full", "new_ones"}
    | {"new_tensor", "new_zeros", "numel", "requires_grad", "shape", "size", "tolist"}
)
"""Attributes of a tensor that would not carry a gradient anywhere."""


def _names(code: CodeType, free: frozenset[str]) -> Iterator[tuple[str, bool]]:
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for step, following in itertools.pairwise(steps):
        is_global = step.opname == "LOAD_GLOBAL"
        if is_global or (step.opname == "LOAD_DEREF" and step.argval in free):
            if following.opname not in ("LOAD_ATTR", "LOAD_METHOD") or following.argval not in _WITHOUT_GRADIENT:
                yield step.argval, is_global
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner, free.intersection(inner.co_freevars))


@functools.lru_cache(256)
def _outside_names(code: CodeType) -> tuple[tuple[str, bool], ...]:
    """Each name, and whether it is a global."""
    return tuple(dict.fromkeys(_names(code, frozenset(code.co_freevars))))


def captured(function: Callable[..., Any]) -> Iterator[tuple[str, object]]:
    """The globals and closure variables whose values ``function`` computes with, by name."""
    plain = inspect.unwrap(function) if hasattr(function, "__wrapped__") else function
    if not isinstance(plain, FunctionType):
        return
    for name, is_global in _outside_names(plain.__code__):
        if is_global:
            yield name, plain.__globals__.get(name)
        elif plain.__closure__:
            try:
                yield name, plain.__closure__[plain.__code__.co_freevars.index(name)].cell_contents
            except ValueError:  # it has no value yet
                continue


def may_set_gradients(function: Callable[..., Any]) -> bool:
    """Whether ``function`` names ``.grad`` or ``backward``, as one does that adds up gradients by its own means."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and not {"backward", "grad"}.isdisjoint(code.co_names)
