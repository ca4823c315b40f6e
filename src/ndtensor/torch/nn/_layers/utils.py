"""``_pair`` and its kin, which programs import from this path."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]


def _ntuple(n: int) -> Callable[[Any], tuple[Any, ...]]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: MutableMapping[str, Any], prefix: str) -> None:
    """Take a prefix, such as the "module." of ``DataParallel``, off the keys of a state dict in place."""
    metadata = getattr(state_dict, "_metadata", {})
    for table in (state_dict, metadata):
        for key in [key for key in table if key.startswith(prefix) or (table is metadata and f"{key}." == prefix)]:
            table[key[len(prefix) :]] = table.pop(key)
