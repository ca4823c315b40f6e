"""Nested lists, tuples and dicts, taken apart and put together."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers with ``function`` applied to each leaf. ``None`` is an empty container."""
    if isinstance(tree, dict):
        out = copy.copy(tree)
        for key, value in tree.items():
            out[key] = mapped(function, value)
        return out
    if isinstance(tree, list | tuple):
        items = [mapped(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def rebuilt(tree: Any, values: Iterable[Any]) -> Any:
    """The containers of ``tree`` round other leaves."""
    source = iter(values)
    return mapped(lambda _: next(source), tree)


def matching(name: str, model: Any, tree: Any) -> list[Any]:
    """The parts of ``tree`` that stand where the leaves of ``model`` do."""
    if isinstance(model, dict):
        if not isinstance(tree, dict) or tree.keys() != model.keys():
            raise ValueError(f"{name}: expected a dict with the keys {list(model)}, got {_sketch(tree)}")
        return [leaf for key, part in model.items() for leaf in matching(name, part, tree[key])]
    if isinstance(model, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(model):
            raise ValueError(f"{name}: expected a sequence of {len(model)}, got {_sketch(tree)}")
        return [leaf for pair in zip(model, tree) for leaf in matching(name, *pair)]
    if model is not None and (tree is None or isinstance(tree, dict)):
        raise ValueError(f"{name}: expected an array, got {_sketch(tree)}")
    return [] if model is None else [tree]


def _sketch(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return f"a {type(tree).__name__}" + (f" of {len(tree)}" if isinstance(tree, list | tuple) else "")
