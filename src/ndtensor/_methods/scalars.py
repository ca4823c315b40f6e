"""Python's protocols: conversion to numbers and lists, iteration, ``repr`` and ``format``."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from types import ModuleType
from typing import Any, overload

from ndtensor._core import dtypes
from ndtensor._core.autograd.graph import Leaf, departures, edge_of, is_recorded
from ndtensor._core.dispatch.elementwise import is_operand
from ndtensor._core.dispatch.host import as_html, as_text, to_host
from ndtensor._core.dispatch.modes import Read
from ndtensor._core.memory.export_errors import departure
from ndtensor._core.memory.regions import read
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.elementwise.logic import equal

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_REDUCE = "index or reduce it first"


def _only(
    name: str, x: Tensor, error: type[Exception] = TypeError, advice: str = _REDUCE, reason: Read = Read.VALUES
) -> Any:
    if element_count(x) != 1:
        raise error(f"{name}: needs a tensor with one element, got shape {x.shape}; {advice}")
    return to_host(x, reason).item()


def item(x: Tensor, /) -> Any:
    """The only element, as a Python number."""
    return _only("item", x, ValueError)


def tolist(x: Tensor, /) -> Any:
    """The elements as nested lists of Python numbers."""
    return to_host(x).tolist()


def to_bool(x: Tensor, /) -> bool:
    return bool(_only("bool", x, ValueError, "its truth value is ambiguous, so use any() or all()"))


def is_nonzero(x: Tensor, /) -> bool:
    """Whether the only element is not zero."""
    return bool(_only("is_nonzero", x, ValueError))


def _real(name: str, x: Tensor, reason: Read = Read.VALUES) -> Any:
    if x._kind.is_complex:
        raise TypeError(f"{name}: cannot convert a tensor of {x.dtype}; use real() or abs() first")
    return _only(name, x, TypeError, _REDUCE, reason)


def _warn_if_tracked(name: str, x: Tensor) -> None:
    if is_recorded(x):
        message = departure(f"{name}() leaves the graph", "item() or detach()")
        if (noted := departures.get()) is not None:
            noted.append(message)
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=3)


def to_int(x: Tensor, /) -> int:
    return int(_real("int", x))


def to_float(x: Tensor, /) -> float:
    value = float(_real("float", x, Read.NUMBER))
    _warn_if_tracked("float", x)
    return value


def to_complex(x: Tensor, /) -> complex:
    value = complex(_only("complex", x, reason=Read.NUMBER))
    _warn_if_tracked("complex", x)
    return value


@overload
def rounded(x: Tensor, ndigits: None = None, /) -> int: ...
@overload
def rounded(x: Tensor, ndigits: int, /) -> float: ...
def rounded(x: Tensor, ndigits: int | None = None, /) -> Any:
    value = round(_real("round", x), ndigits)
    if ndigits is not None:
        _warn_if_tracked("round", x)
    return value


def to_index(x: Tensor, /) -> int:
    if x._kind.category != dtypes.INTEGER or x.ndim:
        raise TypeError(f"only a 0-d integer tensor can be used as an integer, got {x.dtype} of shape {x.shape}")
    return int(_only("index", x))


def length(x: Tensor, /) -> int:
    if not x.ndim:
        raise TypeError("a 0-d tensor has no len() and cannot be iterated; use item()")
    return x.shape[0]


def iterate(x: Tensor, /) -> Iterator[Tensor]:
    return (read(x, (at, ...), False) for at in range(length(x)))


def contains(x: Tensor, value: Any, /) -> bool:
    return is_operand(value) and bool(equal(x, value).any())


def represent(x: Tensor, /) -> str:
    prefix, notes = "Tensor(", []
    if element_count(x) == 0 and x.ndim > 1 and not x._kind.backend.lazy:
        notes.append(f"shape={x.shape}")
    notes.append(f"dtype={x.dtype}")
    if not x._kind.place.is_cpu:
        notes.append(f"device={str(x.device)!r}")
    if edge := edge_of(x):
        notes.append("requires_grad=True" if isinstance(edge, Leaf) else f"grad_fn={edge!r}")
    return f"{prefix}{as_text(x, prefix)}, {', '.join(notes)})"


def represent_in_html(x: Tensor, /) -> str | None:
    import html  # slow to import

    picture = as_html(x)
    return picture and f"<div><pre>{html.escape(represent(x))}</pre>{picture}</div>"


def format_with(x: Tensor, spec: str, /) -> str:
    if x.ndim == 0 or spec:
        return format(_only("format", x), spec)
    return represent(x)


def namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in API_VERSIONS:
        raise ValueError(f"__array_namespace__: version {api_version!r} is not one of {', '.join(API_VERSIONS)}")
    return sys.modules["ndtensor"]
