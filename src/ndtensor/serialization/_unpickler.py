"""Two unpicklers: one that runs nothing but an allow-list, and one for trusted files."""

from __future__ import annotations

import _compat_pickle
import collections
import datetime
import functools
import pickle
import struct
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.legacy_names import current_name
from ndtensor.serialization import _names, _values
from ndtensor.serialization._errors import LoadError, corrupt, printable, require, users_own
from ndtensor.serialization._stand_ins import StandIn, entry, refusal

MAX_DEPTH = 1000
_FREE_WORK, _WORK_PER_BYTE = 1 << 22, 32
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_COMPOUND = (tuple, frozenset, complex, range, datetime.timedelta)
_SIZED = (str, bytes, bytearray, list, tuple, dict)
_GETS = pickle.GET + pickle.BINGET + pickle.LONG_BINGET
_LISTS = (list, collections.deque)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)


class Context(NamedTuple):
    """What a checkpoint adds to pickle."""

    names: Mapping[str, Any]  # the functions among them check their own arguments
    persistent_load: Callable[[Any], Any]
    settle: Callable[[], None]  # reads the data, before code that may look at it
    options: Mapping[str, Any]


def _full_name(module: str, name: str) -> str:
    module, name = _compat_pickle.NAME_MAPPING.get((module, name), (module, name))
    module = _compat_pickle.IMPORT_MAPPING.get(module, module)
    return f"{module}.{name}".replace("numpy.core.", "numpy._core.", module.startswith("numpy.core."))


class Guarded(pickle._Unpickler):
    """Pickle's own machine, with every opcode that calls or changes an object replaced by one that checks first.

    Shared references let a short pickle describe a vast structure, so hashing and copying are charged against its
    length. Depth is limited because Python hashes and frees some containers by recursion in C.

    With ``stand_ins``, other names and values that fail to load are not refused. With ``inert``, only the
    context's names are real.
    """

    dispatch: dict[int, Callable[[Any], None]]  # type: ignore[misc]
    stack: list[Any]
    load_build: Callable[[], None]
    pop_mark: Callable[[], list[Any]]
    read: Callable[[int], bytes]

    def __init__(self, file: Any, context: Context, *, stand_ins: bool = False, inert: bool = False) -> None:
        super().__init__(file, **context.options)
        self._context, self._stand_ins, self._file, self._first = context, stand_ins or inert, file, file.tell()
        self._allowed = {} if self._stand_ins else _names.allowed()
        self._tables = context.names, {} if inert else _values.NAMES, self._allowed
        self._rebuilders = {
            id(f) for f in context.names.values() if isinstance(f, types.FunctionType | types.MethodType)
        }
        self._users = {id(obj): obj for obj in self._allowed.values()}
        self._made_by_users: dict[int, Any] = {}
        self._unfinished: dict[int, Any] = {}
        self._depths: dict[int, tuple[int, Any]] = {}  # the object is kept, so that its id stays its own
        self._weights: dict[int, int] = {}
        self._held: set[int] = set()
        self._hashes = collections.defaultdict[int, collections.Counter[int]](collections.Counter)
        self._work = 0
        self._lenient = stand_ins
        if stand_ins:
            gets = {code: functools.partial(Guarded._recall, get=self.dispatch[code]) for code in _GETS}
            self.dispatch = self.dispatch | gets
        self._failed: dict[int, tuple[StandIn, Any]] = {}  # for an object that is in the memo already

    def persistent_load(self, pid: Any) -> Any:
        return entry(self._lenient, self._context.persistent_load, pid)

    def find_class(self, module: str, name: str) -> Any:
        self._charge(len(module) + len(name))
        full = _full_name(module, name)
        for table in self._tables:
            if full in table:
                return table[full]
        full = current_name(module, name) or full
        if full in self._allowed:
            return self._allowed[full]
        if self._stand_ins:
            return StandIn(full)
        raise refusal(full)

    def get_extension(self, code: int) -> None:
        raise corrupt("its pickle uses an extension code")

    # Limits

    def _charge(self, work: int) -> None:
        self._work += work
        if self._work > _FREE_WORK + _WORK_PER_BYTE * (self._file.tell() - self._first):
            raise LoadError("it repeats its own parts beyond the limit; if you trust the file, pass weights_only=False")

    def _weight(self, items: Iterable[Any]) -> int:
        """The steps that hashing takes."""
        total = 0
        for x in items:
            if type(x) is int:
                total += 1 + x.bit_length() // 64
            else:
                total += self._weights.get(id(x), 1)
        return total

    def _hashing(self, keys: list[Any], holder: Any = None) -> None:
        """Small numbers and text cannot be chosen to collide. Other keys can, and then each meets all the others."""
        chosen = [key for key in keys if isinstance(key, _COMPOUND) or (type(key) is int and abs(key) >> 60)]
        if chosen:
            self._charge(weight := self._weight(chosen))
            counts = collections.Counter[int]() if holder is None else self._hashes[id(holder)]
            counts.update(hashes := list(map(hash, chosen)))
            self._charge(weight * (max(map(counts.__getitem__, hashes)) - 1))

    def _holds(self, holder: Any, items: Iterable[Any]) -> Any:
        depths, deepest = self._depths, 0
        for x in items:
            if type(x) not in _ATOMS:
                self._held.add(id(x))
                deepest = max(deepest, depths.get(id(x), (0,))[0])
        if deepest >= depths.get(id(holder), (0,))[0]:
            if deepest >= MAX_DEPTH:
                raise LoadError(f"it is nested more than {MAX_DEPTH} deep, which is over the limit")
            if id(holder) in depths and id(holder) in self._held and deepest:
                if type(holder) in (collections.deque, collections.defaultdict):  # its holders' depths would be stale
                    raise LoadError("it has a cycle through a deque or a defaultdict; pass weights_only=False")
            depths[id(holder)] = deepest + 1, holder
        return holder

    def _frozen(self, value: Any) -> Any:
        self._weights[id(value)] = 1 + self._weight(value)
        return self._holds(value, value)

    # Calls

    def _call(self, function: Any, arguments: Any, keywords: Any = None, *, new: bool = False) -> Any:
        require(type(arguments) is tuple and type(keywords or {}) is dict, "a call in its pickle has bad arguments")
        self._charge(sum(1 + len(x) if type(x) in _SIZED else 1 for x in arguments))
        if type(function) is StandIn:
            return self._holds(function.holding(*arguments), arguments)
        if id(function) in self._rebuilders and not keywords:
            for x in arguments[6:7] + arguments[:1]:  # the dtype, and the storage or the inner tensor
                if type(x) is StandIn:
                    return x.as_tensor()
            return self._holds(entry(self._lenient, function, *arguments), arguments)
        if id(function) in _values.CALLS and not keywords:
            for x in arguments:
                if type(x) is StandIn:  # such as a defaultdict of a class that is not allowed
                    return self._holds(x.holding(*arguments), arguments)
            made = entry(self._lenient, self._call_listed, *_values.CALLS[id(function)], arguments, is_tensor=False)
            return self._holds(made.holding(*arguments) if type(made) is StandIn else made, arguments)
        if id(function) not in self._users:
            if self._lenient and isinstance(function, type):  # one that may only be named, such as Tensor
                return self._holds(StandIn(f"{function.__module__}.{function.__name__}", *arguments), arguments)
            raise corrupt(f"its pickle calls a {type(function).__name__} that may not be called")
        self._context.settle()
        with users_own():
            made = function.__new__(function, *arguments, **keywords or {}) if new else function(*arguments)
        self._made_by_users[id(made)] = made
        return self._holds(made, arguments)

    def _call_listed(self, function: Any, expected: tuple[Any, ...] | None, arguments: tuple[Any, ...]) -> Any:
        if expected is not None:
            if len(arguments) > len(expected) or any(type(x) not in kinds for x, kinds in zip(arguments, expected)):
                raise LoadError(f"it is corrupt, or calls {function.__name__} with arguments that are not allowed")
        if arguments and function is collections.OrderedDict:
            require(all(type(pair) in (list, tuple) for pair in arguments[0]), "an OrderedDict has bad items")
            self._hashing([pair[0] for pair in arguments[0]])
        elif arguments and function in (set, frozenset, collections.Counter):
            self._hashing(list(arguments[0]))
        made = function(*arguments)
        if function in _values.STARTERS:
            self._unfinished[id(made)] = made
        return self._frozen(made) if type(made) in (tuple, frozenset) else made

    def _instantiate(self, kind: Any, arguments: list[Any]) -> None:
        self.stack.append(self._call(kind, tuple(arguments)))

    def _reduce(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self._call(self.stack[-1], arguments)

    def _newobj(self, keywords: Any = None) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self._call(self.stack[-1], arguments, keywords, new=True)

    def _newobj_ex(self) -> None:
        self._newobj(self.stack.pop())

    # Changes

    def _is_users(self, target: Any, what: str, listed: tuple[type, ...], items: list[Any]) -> bool:
        """Whether a change goes to a class that the user allowed. If not, the type must be listed."""
        self._holds(target, items)
        if type(target) in listed or type(target) is StandIn:
            return False
        if id(target) not in self._made_by_users or isinstance(target, type | types.FunctionType | types.ModuleType):
            raise corrupt(f"its pickle {what} a {type(target).__name__}, which is not allowed")
        self._context.settle()
        return True

    def _build(self) -> None:
        target, state = self.stack[-2:]
        self._charge(sum(len(x) for x in (state, *(state if type(state) is tuple else ())) if type(x) in _SIZED))
        if type(failure := entry(self._lenient, self._set_state, target, state, is_tensor=False)) is StandIn:
            self._failed[id(target)] = (made := self._holds(failure.holding(state), [state])), target
            self.stack[-2:] = [made]

    def _recall(self, get: Callable[[Guarded], None]) -> None:
        get(self)
        if self._failed and id(self.stack[-1]) in self._failed:
            self.stack[-1] = self._failed[id(self.stack[-1])][0]

    def _set_state(self, target: Any, state: Any) -> None:
        if self._unfinished.pop(id(target), None) is not None:
            for part in state if type(state) is tuple else ():
                if type(part) is StandIn:  # such as the dtype of an array
                    raise part.error()
            if isinstance(target, np.dtype):
                require(id(target) not in self._held, "a NumPy dtype is used before it is finished")
                _values.finish_dtype(target, state, lambda part: id(part) not in self._unfinished)
            else:
                _values.finish_array(target, state)
        elif self._is_users(target, "sets the state of", _values.WITH_ATTRIBUTES, [state]):
            with users_own():
                self.load_build()
            return
        elif type(target) is StandIn:
            target.contents.append(state)
        else:
            _values.set_attributes(target, state)
        self.stack.pop()

    def _extend(self, items: list[Any]) -> None:
        target = self.stack[-1]
        self._is_users(target, "appends to", _LISTS, items)
        for item in [items] if type(target) is StandIn else items:
            (target.contents if type(target) is StandIn else target).append(item)

    def _update(self, items: list[Any]) -> None:
        target, keys = self.stack[-1], items[::2]
        require(len(items) % 2 == 0, "a key in its pickle has no value")
        self._is_users(target, "sets an item of", _DICTS, items)
        self._hashing(keys, target)
        if type(target) is StandIn:
            target.contents.append(target := {})
        for key, value in zip(keys, items[1::2]):
            target[key] = value

    def _additems(self) -> None:
        items = self.pop_mark()
        target = self.stack[-1]
        require(type(target) is set, "its pickle adds to what is not a set")
        self._hashing(items, target)
        self._holds(target, items).update(items)

    def _pop(self, count: int) -> list[Any]:
        require(len(self.stack) >= count, "its pickle takes from an empty stack")
        items, self.stack[-count:] = self.stack[-count:], []
        return items

    def _push(self, value: Any) -> None:
        self.stack.append(value)

    def _dict(self) -> None:
        items = self.pop_mark()
        self.stack.append({})
        self._update(items)

    def _list(self) -> None:
        items = self.pop_mark()
        self.stack.append(self._holds(items, items))

    def _bytearray(self) -> None:
        self.stack.append(bytearray(self.read(struct.unpack("<Q", self.read(8))[0])))

    def _frozenset(self) -> None:
        items = self.pop_mark()
        self._hashing(items)
        self.stack.append(self._frozen(frozenset(items)))

    def _readonly(self) -> None:
        raise corrupt("its pickle refers to a buffer outside it")


_REPLACED: dict[bytes, Callable[[Guarded], None]] = {
    pickle.REDUCE: Guarded._reduce,
    pickle.NEWOBJ: Guarded._newobj,
    pickle.NEWOBJ_EX: Guarded._newobj_ex,
    pickle.BUILD: Guarded._build,
    pickle.APPEND: lambda self: self._extend(self._pop(1)),
    pickle.APPENDS: lambda self: self._extend(self.pop_mark()),
    pickle.SETITEM: lambda self: self._update(self._pop(2)),
    pickle.SETITEMS: lambda self: self._update(self.pop_mark()),
    pickle.ADDITEMS: Guarded._additems,
    pickle.DICT: Guarded._dict,
    pickle.LIST: Guarded._list,
    pickle.FROZENSET: Guarded._frozenset,
    pickle.TUPLE: lambda self: self._push(self._frozen(tuple(self.pop_mark()))),
    pickle.TUPLE1: lambda self: self._push(self._frozen(tuple(self._pop(1)))),
    pickle.TUPLE2: lambda self: self._push(self._frozen(tuple(self._pop(2)))),
    pickle.TUPLE3: lambda self: self._push(self._frozen(tuple(self._pop(3)))),
    pickle.BYTEARRAY8: Guarded._bytearray,
    pickle.READONLY_BUFFER: Guarded._readonly,
}
Guarded.dispatch = pickle._Unpickler.dispatch | {opcode[0]: action for opcode, action in _REPLACED.items()}


def load_trusted(file: Any, context: Context, module: Any) -> Any:
    """Unpickle with no restriction. PyTorch's names still mean ndtensor's objects."""

    class Unpickler(module.Unpickler):  # type: ignore[misc]
        def __init__(self, context: Context) -> None:
            super().__init__(file, **context.options)
            self.__context = context  # a class lives until the collector runs, so it must not hold the storages

        def persistent_load(self, pid: Any) -> Any:
            found = self.__context.persistent_load(pid)
            self.__context.settle()
            return found

        def find_class(self, module: str, name: str) -> Any:
            full = _full_name(module, name)
            for table in (self.__context.names, _values.RENAMED, _names.allowed()):
                if full in table:
                    return table[full]
            if not full.startswith("torch."):
                renamed = full.startswith("numpy._core.")
                return super().find_class(full.removesuffix(f".{name}") if renamed else module, name)
            _names.meet_torch(needed=True)
            if full not in _names.torch_objects:
                raise LoadError(
                    f"it needs {printable(full)}, which ndtensor does not have; name a class to use for it with "
                    "ndtensor.serialization.add_safe_globals([(cls, name)])"
                )
            return _names.torch_objects[full]

    try:
        with users_own():
            return Unpickler(context).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise error if isinstance(error, LoadError) else corrupt(f"its pickle cannot be read ({error})") from None
