"""Takes the arguments of a jitted function apart, and puts its results together."""

from __future__ import annotations

import collections
import copy
import dataclasses
import operator
import types
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ndtensor._core import devices
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.recorder import Unrecordable
from ndtensor._transforms.record.sites import Site, user_line
from ndtensor._transforms.state.walk import PLAIN

_DICTS = (dict, collections.OrderedDict)
_HASHABLE = frozenset({type(None), bool, int, str})
_DEEPEST = 32
Maker = Callable[[Sequence[Tensor]], Any]


class _Identity:
    """Stands in a key for an object that may change, or has no hash."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def _items(x: Any) -> dict[Any, Any] | None:
    """The children of a container that counts by its contents."""
    kind = type(x)
    if kind is tuple or kind is list or (isinstance(x, tuple) and hasattr(x, "_fields")):
        return dict(enumerate(x))
    if kind in _DICTS:
        return dict(x)
    if dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[attr-defined]
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)} | getattr(x, "__dict__", {})
    return None


def _with_items(x: Any, items: dict[Any, Any]) -> Any:
    if isinstance(x, tuple):
        return _fill(tuple.__new__(type(x), items.values()), {}, getattr(x, "__dict__", {}))
    if isinstance(x, list | dict):
        return list(items.values()) if type(x) is list else type(x)(items)
    out = copy.copy(x)
    for name, value in items.items():
        object.__setattr__(out, name, value)
    return out


def with_floats(x: Any, depth: int = _DEEPEST) -> Any:
    """``x``, or a copy of it with a float for each ``Number``."""
    if type(x) is Number:
        return x._peek()
    old = (depth and _items(x)) or {}
    new = {name: with_floats(each, depth - 1) for name, each in old.items()}
    return x if all(map(operator.is_, new.values(), old.values())) else _with_items(x, new)


def _is_numeric(x: Any) -> bool:
    return type(x) is np.ndarray and (x.dtype in devices.cpu().kinds or x.dtype.char in "?bBhHiIlLqQefdFD")


class Arguments:
    """The leaves of nested values: tensors, which NumPy arrays become; floats; and other objects."""

    __slots__ = ("floats", "objects", "tensors")

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.floats: list[float] = []
        self.objects: list[Any] = []

    def add(self, x: Any) -> Any:
        """Collect the leaves of ``x``, and give the rest of it as a key."""
        kind = type(x)
        if kind is Tensor:
            self.tensors.append(x)
            return x._kind, x._data.shape
        if kind is tuple:
            return tuple(map(self.add, x))
        if kind is float or kind is np.float64:
            self.floats.append(x)
            return kind
        if kind in _HASHABLE:
            return kind, x
        if kind is Number:
            return self.add(x._peek())
        if isinstance(x, Tensor) or _is_numeric(x):
            self.objects += [x] * isinstance(x, Tensor)  # a subclass may have attributes
            self.tensors.append(x := asarray(x))
            if getattr(x, "__dict__", None):
                return _Identity(x)
            return x._kind, x.shape
        if (items := _items(x)) is not None:
            if kind not in (list, *_DICTS):
                self.objects.append(kind)
            return kind, *[
                (self.add(name) if type(name) in _HASHABLE else name, self.add(each)) for name, each in items.items()
            ]
        if isinstance(x, PLAIN):
            return kind, x if isinstance(x, frozenset) else repr(x)
        self.objects.append(x)
        return (_Identity(x.__func__), _Identity(x.__self__)) if kind is types.MethodType else _Identity(x)


class Substitution:
    """Gives the function tensors and ``Number``s in the order of ``Arguments.add``, in copies of their containers."""

    def __init__(self, tensors: Iterator[Tensor], numbers: Iterator[Any]) -> None:
        self.tensors, self.numbers = tensors, numbers
        self._lent: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._originals: dict[int, Any] = {}

    def __call__(self, x: Any) -> Any:
        if type(x) in (float, np.float64, Number):
            out = next(self.numbers)
        elif isinstance(x, Tensor) or _is_numeric(x):
            out = next(self.tensors)
        elif (items := _items(x)) is None:
            return x
        else:
            items = {name: self(each) for name, each in items.items()}
            self._lent.append((x, out := _with_items(x, items), items))
        self._originals[id(out)] = x
        return out

    def write_back(self) -> bool:
        """Repeat in the caller's containers what the function has changed in the copies. True if there was any."""
        has_changed = False
        for original, lent, before in self._lent:
            now = _items(lent) or {}
            if list(now) != list(before) or not all(map(operator.is_, now.values(), before.values())):
                values = {name: self._originals.get(id(x), with_floats(x)) for name, x in now.items()}
                original.clear()
                if type(original) is list:
                    original.extend(values.values())
                else:
                    original.update(values)
                has_changed = True
        return has_changed


def maker(x: Any, place_of: Callable[[Tensor], int], lasting: Collection[int], depth: int = 0) -> Maker:
    """The function that builds a result like ``x`` from tensors. Objects with their ids in ``lasting`` are kept."""
    if type(x) is Number:
        at, kind = place_of(x._tensor), x._type
        return lambda tensors: kind(tensors[at]._data.item())
    if isinstance(x, Tensor):
        return operator.itemgetter(place_of(x))
    if isinstance(x, (*PLAIN, type, types.ModuleType, np.ufunc)) or id(x) in lasting:
        return lambda tensors: x
    if isinstance(x, np.ndarray) and not x.dtype.hasobject:
        kept = x.copy()
        return lambda tensors: kept.copy()
    attributes = getattr(x, "__dict__", None)
    items = dict(enumerate(x)) if isinstance(x, tuple | list) else dict(x) if isinstance(x, dict) else None
    if depth > _DEEPEST or isinstance(x, types.FunctionType | types.MethodType) or (items is None and not attributes):
        if (items := None if depth > _DEEPEST else _items(x)) is None:
            raise Unrecordable(Site(f"returns a {type(x).__name__}, which cannot be built again", user_line()))
    parts = {name: maker(each, place_of, lasting, depth + 1) for name, each in (items or {}).items()}
    if type(x) is tuple or type(x) is list:
        kind, makers = type(x), list(parts.values())
        return lambda tensors: kind([each(tensors) for each in makers])
    fields = {
        name: maker(each, place_of, lasting, depth + 1)
        for name, each in (attributes or {}).items()
        if attributes is not x
    }
    is_tuple = isinstance(x, tuple)  # the shell of any other is emptied, so that it keeps no tensor alive
    shell = type(x) if is_tuple else _fill(copy.copy(x), dict.fromkeys(parts), dict.fromkeys(fields))

    def make(tensors: Sequence[Tensor]) -> Any:
        values = {name: each(tensors) for name, each in parts.items()}
        out = tuple.__new__(shell, values.values()) if is_tuple else copy.copy(shell)
        return _fill(out, {} if is_tuple else values, {name: each(tensors) for name, each in fields.items()})

    return make


def _fill(x: Any, items: dict[Any, Any], attributes: dict[str, Any]) -> Any:
    for name, value in items.items():
        (operator.setitem if isinstance(x, list | dict) else object.__setattr__)(x, name, value)
    if attributes:
        vars(x).update(attributes)
    return x
