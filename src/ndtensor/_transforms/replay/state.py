"""The Python state that a function can reach, through its variables and the attributes that its code names.

A slot that holds a tensor is an input of the program, and any other slot is guarded.
"""

from __future__ import annotations

import collections
import enum
import functools
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import devices
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.dispatch.streams import implicit_generators
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.sites import is_library
from ndtensor._transforms.replay.names import names_in, names_in_class

MISSING: Any = object()
PLAIN = (
    type(None), type(...), int, float, complex, str, bytes, range, slice, frozenset, enum.Enum, np.generic, np.dtype,
    devices.device,
)  # fmt: skip
_LONGEST_BY_ITEM = 64
_NOT_RUN = frozenset({"__del__", "__init__", "__init_subclass__", "__new__", "__post_init__", "__repr__", "__str__"})


class Slot(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], None] | None
    name: str  # of the variable or attribute that leads to it
    holder: Any
    is_private: bool  # whether library code, which is not analysed, may read it


def same(first: Any, second: Any) -> bool:
    """Whether no code can tell two values apart."""
    if first is second or type(first) is not type(second):
        return first is second
    if isinstance(first, float | complex | np.generic):
        return repr(first) == repr(second)
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return isinstance(first, (*PLAIN, types.MethodType)) and bool(first == second)


def _is_library(owner: Any, package: str) -> bool:
    name = getattr(owner, "__name__" if isinstance(owner, types.ModuleType) else "__module__", None) or ""
    if name == "__main__" or name.partition(".")[0] == package:
        return False
    if isinstance(owner, types.FunctionType):
        return is_library(owner.__code__.co_filename)
    return name in sys.modules and is_library(getattr(sys.modules[name], "__file__", None) or "<frozen >")


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _item(sequence: Any, at: int) -> Any:
    return sequence[at] if at < len(sequence) else MISSING


def _member(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return MISSING


class Walk:
    """Everything that ``function`` and the objects in ``roots`` lead to, as it is now."""

    def __init__(self, function: Any, roots: Iterable[Any]) -> None:
        self.slots: list[Slot] = []
        self.values: list[Any] = []
        self.numbers: list[Slot] = []  # floats, or tuples of them, that are inputs
        self.arrays: list[tuple[str, np.ndarray[Any, Any]]] = []
        self.generators: list[Any] = [each() for each in implicit_generators]
        self.foreign_generators: list[Any] = [random, np.random]
        self.read = set[str]()
        self.seen: dict[int, Any] = {}
        self._named, self._live = {"forward"}, set[tuple[int, Any]]()
        self._until_named = collections.defaultdict[str, list[Callable[[], None]]](list)
        self._until_read = collections.defaultdict[str, list[Callable[[], None]]](list)
        self._package = (getattr(function, "__module__", None) or "").partition(".")[0]
        self._package = "" if self._package == "ndtensor" else self._package
        self._todo = collections.deque[tuple[Any, str, bool]]([(x, "", True) for x in (function, *roots)])
        while self._todo:
            self._visit(*self._todo.popleft())

    def _add(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.values.append(value := slot.get())
        self._todo.append((value, slot.name, slot.is_private))

    def _entry(self, holder: Any, key: Any, name: str, is_private: bool) -> None:
        get = functools.partial(
            dict.get if isinstance(holder, dict) else types.MappingProxyType.get, holder, key, MISSING
        )
        slot = Slot(
            get,
            functools.partial(operator.setitem, holder, key) if isinstance(holder, dict) else None,
            name,
            holder,
            is_private,
        )
        if (id(holder), key) in self._live:
            self.numbers.append(slot)
        else:
            self._add(slot)

    def _when_named(self, name: str, action: Callable[[], None]) -> None:
        if name in self._named:
            action()
        else:
            self._until_named[name].append(action)

    def _visit(self, x: Any, name: str, is_private: bool) -> None:
        if x is MISSING or isinstance(x, (*PLAIN, Tensor)) or id(x) in self.seen:
            return
        if type(x) in (list, set) and not is_private and name not in self.read:  # a log, unless some code reads it
            self._until_read[name].append(lambda: self._todo.append((x, name, False)))
            return
        self.seen[id(x)], kind = x, type(x)
        if isinstance(x, np.ndarray):
            self.arrays.append((name, x))
        elif isinstance(x, np.random.Generator | np.random.RandomState | random.Random):
            self.foreign_generators.append(x)
        elif hasattr(kind, "_live_stream"):
            self.generators.append(x)
        elif kind is types.FunctionType:
            self._function(x)
        elif kind is types.MethodType:
            self._todo += [(x.__func__, name, False), (x.__self__, name, False)]
        elif kind is types.BuiltinMethodType:
            self._todo.append((x.__self__, name, is_private))
        elif kind is property or kind is staticmethod or kind is classmethod:
            self._todo.append((x.fget if kind is property else x.__func__, name, False))
        elif isinstance(x, functools.partial):
            self._todo += [(part, name, True) for part in (x.func, x.args, x.keywords)]
        elif isinstance(x, type):
            self._class(x)
        elif isinstance(x, types.ModuleType):
            for key in () if _is_library(x, self._package) else list(vars(x)):
                self._when_named(key, functools.partial(self._entry, vars(x), key, key, False))
        else:
            self._container(x, name, is_private)
            self._object(x)

    def _container(self, x: Any, name: str, is_private: bool) -> None:
        def guard(get: Callable[[], Any]) -> None:
            self._add(Slot(get, None, name, x, is_private))

        if isinstance(x, dict):
            guard(functools.partial(len, x))
            for key in list(dict.keys(x)):
                if isinstance(key, Tensor):
                    guard(functools.partial(operator.getitem, (key,), 0))
                self._entry(x, key, name, is_private)
        elif isinstance(x, set):
            guard(functools.partial(operator.eq, x, frozenset(x)))
        elif isinstance(x, list | tuple | collections.deque):
            if len(x) > _LONGEST_BY_ITEM and set(map(type, x)) <= {bool, int, float, str}:
                guard(functools.partial(operator.eq, x, x[:] if isinstance(x, list | tuple) else x.copy()))
                return
            if not isinstance(x, tuple):
                guard(functools.partial(len, x))
            for at, each in enumerate(x):
                store = None if isinstance(x, tuple) else functools.partial(operator.setitem, x, at)
                if store or not isinstance(each, PLAIN):
                    self._add(Slot(functools.partial(_item, x, at), store, name, x, is_private))

    def _function(self, function: types.FunctionType) -> None:
        code, is_own = function.__code__, not _is_library(function, self._package)
        if is_own:
            named, read = names_in(code)
            self._named |= named
            self.read |= read
            for action in [each for name in named for each in self._until_named.pop(name, ())]:
                action()
            for action in [each for name in read for each in self._until_read.pop(name, ())]:
                action()
            for name in named:
                if name in function.__globals__ and (key := (id(function.__globals__), name)) not in self.seen:
                    self.seen[key] = None  # type: ignore[index]
                    self._entry(function.__globals__, name, name, False)
            self._todo += [(function.__defaults__, code.co_name, True), (function.__kwdefaults__, code.co_name, True)]
            self._attributes(vars(function), frozenset())
        elif "__wrapped__" in vars(function):  # a decorator's own variables are its own affair
            self._todo.append((vars(function)["__wrapped__"], code.co_name, True))
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if id(cell) not in self.seen:
                self.seen[id(cell)] = cell
                store = functools.partial(setattr, cell, "cell_contents")
                self._add(Slot(functools.partial(_contents, cell), store, name, cell, not is_own))

    def _class(self, cls: type) -> None:
        self._todo += [(base, "", False) for base in cls.__mro__[1:]]
        if _is_library(cls, self._package):
            return
        for key, value in vars(cls).items():
            slot = Slot(
                functools.partial(vars(cls).get, key, MISSING), functools.partial(setattr, cls, key), key, cls, False
            )
            if key.startswith("__"):
                if key not in _NOT_RUN and type(value) is types.FunctionType:
                    self._add(slot)
            elif key in self._private_names(cls):  # library code may call or read it
                self._add(slot)
            elif type(value) is not types.MemberDescriptorType:
                self._when_named(key, functools.partial(self._add, slot))

    def _private_names(self, cls: type) -> frozenset[str]:
        """What the code of a class's library bases names. The standard library's classes hold no state of interest."""
        bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] not in sys.stdlib_module_names]
        return frozenset[str]().union(*[names_in_class(base) for base in bases if _is_library(base, self._package)])

    def _attributes(self, attributes: dict[str, Any], private: frozenset[str]) -> None:
        for key in list(attributes):
            if key in private:
                self._entry(attributes, key, key, True)
            else:
                self._when_named(key, functools.partial(self._entry, attributes, key, key, False))

    def _object(self, x: Any) -> None:
        kind = type(x)
        if kind in (dict, list, tuple, set, collections.OrderedDict, collections.defaultdict):
            return
        attributes = object.__getattribute__(x, "__dict__") if kind.__dictoffset__ else {}
        if "__wrapped__" in attributes and _is_library(kind, self._package):
            self._todo.append((attributes["__wrapped__"], "", True))
            return
        if hasattr(kind, "_live_numbers"):
            self._live.update([(id(holder), key) for holder, key in x._live_numbers()])
        self._todo.append((kind, "", False))
        private = self._private_names(kind)
        if kind.__dictoffset__:
            self._add(
                Slot(functools.partial(len, attributes), None, f"the attributes of a {kind.__name__}", attributes, True)
            )
            self._attributes(attributes, private)
        for base in kind.__mro__:
            for key, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    slot = Slot(
                        functools.partial(_member, member, x),
                        functools.partial(member.__set__, x),
                        key,
                        x,
                        key in private,
                    )
                    self._add(slot) if key in private else self._when_named(key, functools.partial(self._add, slot))

    def foreign_random_state(self) -> str:
        states = [x.bit_generator.state if isinstance(x, np.random.Generator) else x for x in self.foreign_generators]
        return repr([x.getstate() if hasattr(x, "getstate") else _legacy(x) for x in states])

    def restore_numbers(self) -> None:
        """Put floats in the place of any ``Number`` that the function has left behind."""
        for slot, value in zip(self.slots, self.values):
            if type(value) is Number and slot.set:
                slot.set(value._peek())


def _legacy(x: Any) -> Any:
    return x if isinstance(x, dict) else [np.asarray(part).tobytes() for part in x.get_state()]


class Guards:
    """Tells whether slots and NumPy arrays are as they were."""

    def __init__(self, slots: Iterable[tuple[Slot, Any]], arrays: Iterable[tuple[str, Any, bytes]]) -> None:
        pairs = list(slots)
        self.names, self.getters = [slot.name for slot, _ in pairs], [slot.get for slot, _ in pairs]
        self.values, self.arrays = [value for _, value in pairs], list(arrays)

    def changed(self) -> str | None:
        """The name of one that is not."""
        if not all(map(operator.is_, map(operator.call, self.getters), self.values)):
            for at, get in enumerate(self.getters):
                if not same(now := get(), self.values[at]):
                    return self.names[at]
                self.values[at] = now
        for name, array, contents in self.arrays:
            if snapshot(array) != contents:
                return name
        return None


def snapshot(array: np.ndarray[Any, Any]) -> Any:
    return array.shape, array.dtype, array.tobytes()
