"""Modules that hold others, or parameters, as a list or a dict does."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from typing import Any, Self

from ndtensor._core.tensor import Tensor
from ndtensor.torch.nn._layers.module import Module
from ndtensor.torch.nn._parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


def _position(owner: Any, index: int) -> int:
    index, length = operator.index(index), len(owner)
    if not -length <= index < length:
        raise IndexError(f"{type(owner).__name__}: index {index} is out of range for {length} items")
    return index % length


def _pairs(owner: Module, items: Any) -> list[tuple[str, Any]]:
    if hasattr(items, "items"):
        return list(items.items())
    pairs = [tuple(pair) if isinstance(pair, tuple | list) else () for pair in items]
    if any(len(pair) != 2 for pair in pairs):
        raise TypeError(f"{type(owner).__name__}: needs a mapping, or pairs of a name and a value")
    return pairs


class _Row(Module):
    """Children that are found by position."""

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def _part(self, members: list[tuple[str, Module]]) -> Self:
        raise NotImplementedError

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._part(list(self._modules.items())[index])
        return list(self._modules.values())[_position(self, index)]

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, list(self._modules)[_position(self, index)], module)

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(at): module for at, module in enumerate(modules)}

    def __delitem__(self, index: int | slice) -> None:
        kept = list(self)
        del kept[index if isinstance(index, slice) else _position(self, index)]
        self._renumber(kept)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def __add__(self, modules: Iterable[Module]) -> Self:
        return self._part([]).extend([*self, *modules])

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        self.add_module(next(str(at) for at in itertools.count(len(self)) if str(at) not in self._modules), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        if not isinstance(modules, Iterable):
            raise TypeError(f"{type(self).__name__}: needs an iterable of modules, got a {type(modules).__name__}")
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        """Add a module before a position, and number all afresh."""
        index = operator.index(index)
        *modules, last = self.append(module)
        modules.insert(index, last)
        self._renumber(modules)
        return self

    def pop(self, key: int | slice) -> Any:
        """Take out and return what is at a position."""
        found = self[key]
        del self[key]
        return found


class Sequential(_Row):
    """Calls its children in turn. Give it modules, or one ``OrderedDict`` that names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def _part(self, members: list[tuple[str, Module]]) -> Self:
        return type(self)(OrderedDict(members))

    def __mul__(self, count: int) -> Sequential:
        if operator.index(count) < 1:
            raise ValueError(f"Sequential: can be repeated only a positive number of times, got {count}")
        return Sequential(*list(self) * count)

    __rmul__ = __mul__

    def extend(self, sequential: Iterable[Module]) -> Self:
        return super().extend(sequential)

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_Row):
    """A list whose modules are registered as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _part(self, members: list[tuple[str, Module]]) -> Self:
        return type(self)([module for _, module in members])

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class _Named(Module):
    """Members that are found by name."""

    _table: Callable[[], dict[str, Any]]
    __setitem__: Callable[[str, Any], None]

    def __getitem__(self, key: str) -> Any:
        return self._table()[key]

    def __delitem__(self, key: str) -> None:
        self[key]
        delattr(self, key)

    def __len__(self) -> int:
        return len(self._table())

    def __iter__(self) -> Iterator[str]:
        return iter(self._table())

    def __contains__(self, key: str) -> bool:
        return key in self._table()

    def keys(self) -> KeysView[str]:
        """The names."""
        return self._table().keys()

    def values(self) -> ValuesView[Any]:
        """The members."""
        return self._table().values()

    def items(self) -> ItemsView[str, Any]:
        """The names with the members."""
        return self._table().items()

    def pop(self, key: str) -> Any:
        """Take out and return a member."""
        found = self[key]
        del self[key]
        return found

    def clear(self) -> None:
        """Take out every member."""
        for key in list(self):
            del self[key]

    def _update(self, members: Any) -> None:
        for key, member in _pairs(self, members):
            self[key] = member


class ModuleDict(_Named):
    """A dict whose modules are registered as children."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(() if modules is None else modules)

    def _table(self) -> dict[str, Any]:
        return self._modules

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules, from a mapping or from pairs."""
        self._update(modules)


def _as_member(value: Any) -> Any:
    return Parameter(value) if isinstance(value, Tensor) and not isinstance(value, Parameter) else value


def _described(members: Iterable[tuple[Any, Any]], type_of: Callable[[Tensor], object]) -> str:
    def describe(x: Any) -> str:
        if not isinstance(x, Tensor):
            return f"Object of type: {type(x).__name__}"
        where = "" if x._kind.place.is_cpu else f" ({x.device})"
        return f"Parameter containing: [{type_of(x)} of size {'x'.join(map(str, x.shape))}{where}]"

    return "\n".join(f"  ({key}): {describe(x)}" for key, x in members)


class ParameterList(Module):
    """A list whose tensors become registered parameters."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self._size = 0
        self.extend(() if values is None else values)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_size": len(state.get("_parameters", ()))} | state)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return type(self)(list(self)[index])
        return getattr(self, str(_position(self, index)))

    def __setitem__(self, index: int, value: Any) -> None:
        setattr(self, str(_position(self, index)), _as_member(value))

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __iadd__(self, values: Iterable[Any]) -> Self:
        return self.extend(values)

    def append(self, value: Any) -> Self:
        """Add a value at the end."""
        setattr(self, str(self._size), _as_member(value))
        self._size += 1
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        """Add values at the end."""
        if isinstance(values, Tensor) or not isinstance(values, Iterable):
            raise TypeError(f"ParameterList: needs a list of tensors, got a {type(values).__name__}")
        for value in list(values):
            self.append(value)
        return self

    def extra_repr(self) -> str:
        return _described(enumerate(self), lambda x: f"torch.{x.dtype}")


class ParameterDict(_Named):
    """A dict whose tensors become registered parameters. As in PyTorch, a plain dict is taken in sorted order."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self._keys: dict[str, None] = {}
        self.update(() if parameters is None else parameters)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_keys": dict.fromkeys(state.get("_parameters", ()))} | state)

    def _table(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._keys}

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, _as_member(value))
        self._keys[key] = None

    def __delitem__(self, key: str) -> None:
        del self._keys[key]
        delattr(self, key)

    def get(self, key: str, default: Any = None) -> Any:
        """A member, or ``default``."""
        return self._table().get(key, default)

    def update(self, parameters: Any) -> None:
        """Add or replace members, from a mapping or from pairs."""
        unordered = isinstance(parameters, Mapping) and not isinstance(parameters, OrderedDict)
        self._update(sorted(parameters.items()) if unordered else parameters)

    def extra_repr(self) -> str:
        return _described(self.items(), lambda x: x.type().replace("ndtensor", "torch"))
