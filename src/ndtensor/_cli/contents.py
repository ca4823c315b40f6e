"""Walking a loaded object."""

from __future__ import annotations

import argparse
import collections
import types
from collections.abc import Iterator, Mapping
from typing import Any

from ndtensor import Tensor
from ndtensor.serialization import SparseTensor
from ndtensor.serialization._stand_ins import StandIn
from ndtensor.serialization._unpickler import MAX_DEPTH

Path = tuple[Any, ...]
_SIMPLE = (bool, int, float, complex, str, bytes, type(None))
_MOST_REPEATS = 1 << 18
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


def children(obj: Any) -> list[tuple[Any, Any]] | None:
    """The keys and values in a container, or ``None`` for anything else."""
    if isinstance(obj, Mapping):
        return list(obj.items())
    if isinstance(obj, list | tuple | collections.deque):
        return list(enumerate(obj))
    if isinstance(obj, argparse.Namespace | types.SimpleNamespace):
        return list(vars(obj).items())
    if isinstance(obj, StandIn) and not obj.is_tensor:
        found: list[tuple[Any, Any]] = []
        for at, part in enumerate(obj.contents):
            found += part.items() if type(part) is dict else [(at, part)]
        tables = [
            table for key, table in found if type(key) is str and key in _MODULE_TABLES and isinstance(table, Mapping)
        ]
        return [item for table in tables for item in table.items()] if tables else found
    return None


def walk(obj: Any, again: bool = False) -> Iterator[tuple[Path, Any]]:
    """The leaves and the stand-ins, in order. A list of plain values is a leaf, and so is a container met before.

    With ``again``, a container is entered under each of its names, unless it is inside itself.
    """
    stack: list[tuple[Path, tuple[int, ...], Any]] = [((), (), obj)]
    seen: set[int] = set()
    repeats = 0
    while stack:
        path, holders, value = stack.pop()
        inside = None if id(value) in (holders if again else seen) else children(value)
        if inside and isinstance(value, list | tuple) and all(isinstance(each, _SIMPLE) for each in value):
            inside = None
        if not inside or isinstance(value, StandIn):
            yield path, value
        if inside:
            repeats += len(inside) * (id(value) in seen)
            if repeats > _MOST_REPEATS or len(path) > MAX_DEPTH:
                raise ValueError("the file nests or repeats its own parts beyond the limit")
            seen.add(id(value))
            stack += [((*path, key), (*holders, id(value)), each) for key, each in reversed(inside)]


def dotted(path: Path) -> str:
    return ".".join(key if isinstance(key, str) else brief(key) for key in path)


def brief(value: Any) -> str:
    """A short description, whose cost does not grow with what the value holds."""
    if isinstance(value, StandIn):
        return f"<{value.name}>" if value.cause is None else f"<{value.name}: {in_flags(value.cause)}>"
    if isinstance(value, int) and value.bit_length() > 256:
        return f"<an integer of {value.bit_length()} bits>"
    if isinstance(value, str | bytes | bytearray):
        return repr(value[:60]) + "..." * (len(value) > 60)
    if isinstance(value, list | tuple | set | frozenset | dict | collections.deque):
        if len(value) > 8 or not all(isinstance(each, _SIMPLE) for each in value) or isinstance(value, dict):
            return f"<{type(value).__name__} of {len(value)}>"
        form = "[{}]" if not isinstance(value, tuple) else "({},)" if len(value) == 1 else "({})"
        return form.format(", ".join(map(brief, value)))
    if isinstance(value, Tensor | SparseTensor | argparse.Namespace | types.SimpleNamespace):
        return f"<{type(value).__name__}>"
    try:
        return str(value)
    except ValueError:  # it holds an integer that is too long to print
        return f"<{type(value).__name__}>"


def in_flags(message: str) -> str:
    """A message with the command's flags in place of the keywords of ``load``."""
    return message.replace("weights_only=False", "--trust to convert").replace("decode=True", "--decode")


def dense_parts(value: Any) -> tuple[Tensor, ...]:
    return value._parts if isinstance(value, SparseTensor) else (value,) if isinstance(value, Tensor) else ()


def in_units(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
