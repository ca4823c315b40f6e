"""Finds the state that a function can reach, through its variables and the attributes that its code names."""

from __future__ import annotations

import array
import builtins
import collections
import enum
import gc
import operator
import random
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core import devices
from ndtensor._core.dispatch.streams import implicit_generators
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.sites import is_library
from ndtensor._transforms.state.names import Names, names_in, names_in_class

MISSING: Any = object()
PLAIN = (
    type(None), type(...), int, float, complex, str, bytes, range, slice, frozenset, enum.Enum, np.generic, np.dtype,
    devices.device,
)  # fmt: skip
_CONTAINERS = (
    dict, list, set, tuple, collections.Counter, collections.OrderedDict, collections.defaultdict, collections.deque,
)  # fmt: skip
_LONGEST_BY_ITEM = 64
_NOT_RUN = frozenset({"__del__", "__init_subclass__", "__repr__", "__str__"})
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_CONSTRUCTING = ("__class__", "classmethod", "replace", "type")  # ways to make an object without naming its class
_REFLECTIVE = frozenset(
    {"__dict__", "__getattribute__", "asdict", "astuple", "attrgetter", "eval", "getattr", "methodcaller", "vars"}
)
_REFLECTION = "any attribute"
_UNSEEDED = frozenset({"Random", "RandomState", "SystemRandom", "default_rng"})
_WORKERS = frozenset({"Parallel", "Pool", "ProcessPoolExecutor", "Thread", "ThreadPool", "ThreadPoolExecutor"})
_USES_WORKERS = "hands work to other threads or processes (jit the function that they run)"
_DRAWS_ENTROPY = "makes a random generator with no seed (draw from an xp.random.Generator made outside)"


class Slot(NamedTuple):
    """A variable, an attribute or an item. One that cannot be ``set`` may also be the length or keys of its holder."""

    get: Callable[[], Any]
    set: Callable[[Any], None] | None
    name: str  # of the variable or attribute that leads to it
    holder: Any
    is_private: bool  # whether code that is not analysed, such as a library's, may use it


def is_input(x: Any) -> bool:
    """Whether a slot with this value is read on every call. Any other is guarded."""
    return isinstance(x, Tensor) or (isinstance(x, tuple) and bool(x) and all(map(is_input, x)))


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


def _count(attributes: Mapping[str, Any]) -> int:
    return len(attributes) - ("__slotnames__" in attributes)  # copy and pickle add that to a class


def _has_keys(keys: list[Any], mapping: dict[Any, Any]) -> bool:
    return len(mapping) == len(keys) and all(map(operator.is_, mapping, keys))


class _Waiting:
    """A growing set of names, with actions that wait for one of them."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = set(names)
        self._actions = collections.defaultdict[str, list[Callable[[], None]]](list)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def when(self, name: str, action: Callable[..., None], *arguments: Any) -> None:
        if name in self:
            action(*arguments)
        else:
            self._actions[name].append(partial(action, *arguments))

    def add(self, names: Iterable[str]) -> None:
        self.names.update(names := sorted(names))
        for name in names:
            for action in self._actions.pop(name, ()):
                action()


class Walk:
    """Everything that ``function`` and the objects in ``roots`` lead to, as it is now.

    ``read`` has names that other code reads, so that they are no mere tallies.
    """

    def __init__(self, function: Any, roots: Iterable[Any], read: Iterable[str] = ()) -> None:
        self.slots: list[Slot] = []
        self.values: list[Any] = []
        self.numbers: list[Slot] = []  # floats, or tuples of them, that are inputs
        self.arrays: list[tuple[str, Any]] = []
        self.logs: list[Any] = []  # containers that may be only added to
        self.generators: list[Any] = [each() for each in implicit_generators]
        self.foreign_generators: list[Any] = [random, np.random]
        self.obstacle: str | None = None  # completes "The function ...", if it has state that cannot be guarded
        self.read, self.stored, self._named = _Waiting(read), set[str](), _Waiting(["forward"])
        self.seen: dict[Any, Any] = {}
        self._live = set[tuple[int, Any]]()
        self._package = (getattr(function, "__module__", None) or "").partition(".")[0]
        self._package = "" if self._package == "ndtensor" else self._package
        self._todo = collections.deque[tuple[Any, str, bool]]([(x, "", True) for x in (function, *roots)])
        while self._todo:
            self._visit(*self._todo.popleft())

    def _is_new(self, key: Any, x: Any = None) -> bool:
        is_new, self.seen[key] = key not in self.seen, x
        return is_new

    def _refuse(self, obstacle: str) -> None:
        self.obstacle = self.obstacle or obstacle

    def _add(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.values.append(value := slot.get())
        if not is_input(value):
            self._todo.append((value, slot.name, slot.is_private))
        elif isinstance(value, tuple):
            self._class(type(value))
        elif type(value) is not Tensor:  # a subclass may have attributes
            self._todo.append((value, slot.name, False))

    def _entry(self, holder: dict[Any, Any], key: Any, name: str, is_private: bool) -> None:
        get, store = partial(dict.get, holder, key, MISSING), partial(operator.setitem, holder, key)
        if (id(holder), key) in self._live:
            self.numbers.append(Slot(get, store, name, holder, is_private))
        else:
            self._add(Slot(get, store, name, holder, is_private))

    def _visit(self, x: Any, name: str, is_private: bool) -> None:
        kind = type(x)
        if x is MISSING or isinstance(x, PLAIN) or kind is Tensor:
            return
        if isinstance(x, type):
            self._class(x)
            self._constructors(x)
        elif (kind in _CONTAINERS or kind is np.ndarray) and not is_private and name not in self.read:
            self.logs += [x] * (kind is not np.ndarray)
            self.read.when(name, self._todo.append, (x, name, False))
        elif self._is_new(id(x), x):
            self._value(x, name, is_private)

    def _value(self, x: Any, name: str, is_private: bool) -> None:
        kind = type(x)
        if isinstance(x, np.ndarray | array.array | bytearray | memoryview):
            self.arrays.append((name, x))
            if isinstance(x, np.ndarray) and x.dtype == object:
                self._todo.append((tuple(np.asarray(x).flat), name, True))
        elif isinstance(x, random.SystemRandom):
            self._refuse(_DRAWS_ENTROPY)
        elif isinstance(x, np.random.Generator | np.random.RandomState | random.Random):
            self.foreign_generators.append(x)
        elif hasattr(kind, "_live_stream"):
            self.generators.append(x)
        elif isinstance(x, Executor):
            self.read.when(name, self._refuse, _USES_WORKERS)
        elif hasattr(kind, "__next__") and not kind.__dictoffset__:
            obstacle = f"uses the iterator `{name or kind.__name__}` (pass its items as arguments)"
            self.read.when(name or "next", self._refuse, obstacle)
        elif kind is types.FunctionType:
            self._function(x)
        elif kind is types.MethodType:
            self._todo += [(x.__func__, name, False), (x.__self__, name, False)]
        elif kind is types.BuiltinMethodType or kind is types.MethodWrapperType:
            self._todo.append((x.__self__, name, is_private))
        elif kind is property or kind is staticmethod or kind is classmethod:
            self._named.add([kind.__name__])
            self._todo += [(each, name, False) for each in ((x.fget, x.fset) if kind is property else (x.__func__,))]
        elif kind is operator.attrgetter or kind is operator.methodcaller:
            self._named.add([_REFLECTION])
        elif kind is types.MappingProxyType:
            self._todo += [(each, name, is_private) for each in gc.get_referents(x)]
        elif isinstance(x, partial):
            self._todo += [(part, name, True) for part in (x.func, x.args, x.keywords)]
        elif isinstance(x, types.ModuleType):
            for key in () if _is_library(x, self._package) else list(vars(x)):
                if not key.startswith("__"):
                    self._attribute(key, frozenset(), True, partial(self._global, vars(x), key))
        else:
            self._container(x, name, is_private)
            self._object(x)

    def _container(self, x: Any, name: str, is_private: bool) -> None:
        def guard(test: Callable[..., Any], *arguments: Any) -> None:
            self._add(Slot(partial(test, *arguments), None, name, x, is_private))

        if isinstance(x, dict):
            keys = list(x)
            guard(partial(_has_keys, keys) if len(keys) > 1 else len, x)
            for key in keys:
                if isinstance(key, Tensor):
                    guard(operator.getitem, (key,), 0)
                self._entry(x, key, name, is_private)
        elif isinstance(x, set):
            guard(operator.eq, x, frozenset(x))
        elif isinstance(x, list | tuple | collections.deque):
            if len(x) > _LONGEST_BY_ITEM and set(map(type, x)) <= {bool, int, float, str}:
                guard(operator.eq, x, x[:] if isinstance(x, list | tuple) else x.copy())
                return
            if not isinstance(x, tuple):
                guard(len, x)
            for at, each in enumerate(x):
                store = None if isinstance(x, tuple) else partial(operator.setitem, x, at)
                if store or not isinstance(each, PLAIN):
                    self._add(Slot(partial(_item, x, at), store, name, x, is_private))

    # Code

    def _global(self, variables: dict[str, Any], name: str) -> None:
        if self._is_new((id(variables), name)):
            self._entry(variables, name, name, False)

    def _code(self, names: Names, variables: dict[str, Any]) -> None:
        self.stored |= names.stored
        self.read.add(names.read)
        self._named.add(names.named)
        if names.read & _REFLECTIVE:
            self._named.add([_REFLECTION])
        if names.called_bare & _UNSEEDED:
            self._refuse(_DRAWS_ENTROPY)
        if names.read & _WORKERS:
            self._refuse(_USES_WORKERS)
        for name in sorted(names.named & variables.keys() if "globals" in names.globals else names.globals):
            if name in variables or not hasattr(builtins, name):
                self._global(variables, name)
        for name in names.imports:
            for module in (name, name.partition(".")[0], f"{variables.get('__package__')}.{name}".rstrip(".")):
                self._add(Slot(partial(sys.modules.get, module), None, module, None, True))

    def _function(self, function: types.FunctionType) -> None:
        code, is_own = function.__code__, not _is_library(function, self._package)
        if is_own:
            self._code(names_in(code), function.__globals__)
            self._todo += [(function.__defaults__, code.co_name, True), (function.__kwdefaults__, code.co_name, True)]
            self._attributes(vars(function), frozenset(), True)
        elif "__wrapped__" in vars(function):  # a decorator's own variables are its own affair
            self._todo.append((vars(function)["__wrapped__"], code.co_name, True))
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            if self._is_new(id(cell), cell):
                self._add(
                    Slot(partial(_contents, cell), partial(setattr, cell, "cell_contents"), name, cell, not is_own)
                )

    # Classes and their instances

    def _own_classes(self, cls: type) -> list[type]:
        return [base for base in cls.__mro__ if not _is_library(base, self._package)]

    def _constructors(self, cls: type) -> None:
        """They name every attribute, so they count only if the function may call them."""
        for base in self._own_classes(cls):
            self._todo += [(vars(base)[key], key, False) for key in sorted(_CONSTRUCTORS & vars(base).keys())]

    def _class(self, cls: type) -> None:
        if not self._is_new(id(cls), cls):
            return
        for base in cls.__mro__[1:]:
            self._class(base)
        if _is_library(cls, self._package):
            return
        for name in _CONSTRUCTING:
            self._named.when(name, self._constructors, cls)
        private = self._private_names(cls)
        self._add(Slot(partial(_count, vars(cls)), None, f"the attributes of {cls.__name__}", cls, True))
        for key, value in vars(cls).items():
            slot = Slot(partial(vars(cls).get, key, MISSING), partial(setattr, cls, key), key, cls, key in private)
            if key.startswith("__"):
                if key not in _NOT_RUN | _CONSTRUCTORS and type(value) is types.FunctionType:
                    self._add(slot)
            elif type(value) is not types.MemberDescriptorType:
                self._attribute(key, private, True, partial(self._add, slot))

    def _private_names(self, cls: type) -> frozenset[str]:
        """What the code of a class's library bases names. In the standard library, only containers matter."""
        return frozenset[str]().union(
            *[
                names_in_class(base)
                for base in cls.__mro__
                if base.__module__ == "collections" or base.__module__.partition(".")[0] not in sys.stdlib_module_names
                if _is_library(base, self._package)
            ]
        )

    def _attribute(self, key: str, private: frozenset[str], is_open: bool, add: Callable[[], None]) -> None:
        """Reflection counts only for an object that ``is_open``: one of the user's classes, or a plain namespace."""
        if key in private:
            add()
            return
        self._named.when(key, add)
        if is_open:
            self._named.when(_REFLECTION, self._name, key)

    def _name(self, key: str) -> None:
        if key not in self._named:
            self.read.add([key])
            self._named.add([key])

    def _attributes(self, attributes: dict[str, Any], private: frozenset[str], is_open: bool) -> None:
        for key in list(attributes):
            self._attribute(key, private, is_open, partial(self._entry, attributes, key, key, key in private))

    def _object(self, x: Any) -> None:
        kind = type(x)
        if kind in _CONTAINERS:
            return
        attributes = object.__getattribute__(x, "__dict__") if kind.__dictoffset__ else {}
        if "__wrapped__" in attributes and _is_library(kind, self._package):
            self._todo.append((attributes["__wrapped__"], "", True))
            return
        if hasattr(kind, "_live_numbers"):
            self._live.update([(id(holder), key) for holder, key in x._live_numbers()])
        self._class(kind)
        private = frozenset[str]() if isinstance(x, Tensor) else self._private_names(kind)
        is_open = kind.__module__ in ("argparse", "types") or bool(self._own_classes(kind))
        if kind.__dictoffset__ and (attributes or not isinstance(x, Tensor)):
            self._add(Slot(attributes.__len__, None, f"the attributes of a {kind.__name__}", attributes, True))
            self._attributes(attributes, private, is_open)
        for base in () if isinstance(x, Tensor) else kind.__mro__:
            for key, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    slot = Slot(partial(_member, member, x), partial(member.__set__, x), key, x, key in private)
                    self._attribute(key, private, is_open, partial(self._add, slot))
