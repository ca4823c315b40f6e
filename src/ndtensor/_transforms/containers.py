"""Pytrees: mapping, flattening and unflattening nested lists, tuples and dicts."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers with ``function`` applied to each leaf. ``None`` is an empty container."""
    if isinstance(tree, dict):
        out = copy.copy(tree)
        for key, value in tree.items():
            out[key] = tree_map(function, value)
        return out
    if isinstance(tree, list | tuple):
        items = [tree_map(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def unflatten(tree: Any, values: Iterable[Any]) -> Any:
    """A tree with the structure of ``tree`` and with ``values`` as its leaves."""
    source = iter(values)
    return tree_map(lambda _: next(source), tree)


def flatten_like(name: str, template: Any, tree: Any) -> list[Any]:
    """The subtrees of ``tree`` at the positions of the leaves of ``template``."""
    if isinstance(template, dict):
        if not isinstance(tree, dict) or tree.keys() != template.keys():
            raise ValueError(f"{name}: expected a dict with the keys {list(template)}, got {describe(tree)}")
        return [leaf for key, part in template.items() for leaf in flatten_like(name, part, tree[key])]
    if isinstance(template, list | tuple):
        if not isinstance(tree, list | tuple) or len(tree) != len(template):
            raise ValueError(f"{name}: expected a sequence of {len(template)}, got {describe(tree)}")
        return [leaf for pair in zip(template, tree) for leaf in flatten_like(name, *pair)]
    if template is not None and (tree is None or isinstance(tree, dict)):
        raise ValueError(f"{name}: expected an array, got {describe(tree)}")
    return [] if template is None else [tree]


def describe(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"the keys {list(tree)}"
    return f"a {type(tree).__name__}" + (f" of {len(tree)}" if isinstance(tree, list | tuple) else "")
