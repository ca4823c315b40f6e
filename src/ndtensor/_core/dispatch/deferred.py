"""Tensors whose values are a formula, until something reads them.

Inside ``fuse`` an elementwise op gives a ``Deferred``. Any code that touches its array computes it and makes it an
ordinary tensor, so no other op has to know. Inputs are saved as a graph's are, so later writes cannot reach them.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndtensor._core.devices import Kind
from ndtensor._core.memory.copy_on_write import save
from ndtensor._core.memory.in_use import using
from ndtensor._core.memory.storage import Storage
from ndtensor._core.tensor import ElementCount, Tensor, new
from ndtensor.backend import Array, Formula, Output, Step
from ndtensor.backend._locks import new_lock

if TYPE_CHECKING:
    from ndtensor._core.autograd.graph import Node

_MOST_REPEATED = 32
"""Past this many steps that have been run before, storing the live tensors among them is the cheaper way."""

MOST_INPUTS = 16
"""A formula keeps its inputs alive, where eager code would have freed them. This bounds one formula, and one group."""

_MOST_REDUCTIONS = 32
"""Each one in a pass takes a tile of scratch memory on every thread."""

_SWEEP_EVERY = 16
_QUIET = dict.fromkeys(("divide", "over", "under", "invalid"), "ignore")
_numbers = itertools.count().__next__
_slot: Any = Tensor.__dict__["_data"]


class Group:
    """The deferred tensors of one fused call or one backward pass."""

    def __init__(self, trusted: Iterable[Storage] = ()) -> None:
        self.trusted = set(trusted)  # memory that NumPy shares, but leaves alone until the group has finished
        self.made: list[weakref.ref[Tensor]] = []
        self.wanted: list[weakref.ref[Tensor]] = []  # these join any pass over their shape
        self.lock = new_lock()  # the function may hand its tensors to other threads
        self._since_sweep = 0

    def add(self, x: Tensor) -> None:
        """Note a new tensor. Now and then, compute the oldest ones if together they hold too much."""
        self.made.append(weakref.ref(x))
        self._since_sweep += 1
        if self._since_sweep < _SWEEP_EVERY:
            return
        with self.lock:
            self._since_sweep, waiting = 0, _waiting(self.made)
        held, reductions = set[int](), 0
        while waiting:
            if value := value_of(waiting[-1]):
                held |= value.inputs
                reductions += value.options is not None
            if len(held) > MOST_INPUTS or reductions > _MOST_REDUCTIONS:
                break
            waiting.pop()
        self._settle(waiting)

    def finish(self) -> None:
        """Compute those that are still alive."""
        with self.lock:
            waiting = _waiting(self.made)
        self._settle(waiting)

    def _settle(self, tensors: list[Tensor]) -> None:
        self.wanted += map(weakref.ref, tensors)
        for x in tensors:
            x._data  # noqa: B018


class Value:
    """A step of a formula or a closing reduction. An operand is another step, a saved tensor or a Python scalar."""

    __slots__ = (
        "depth", "domain", "errors", "group", "inputs", "kind", "name", "number", "operands", "options", "shape",
        "source", "work",
    )  # fmt: skip

    def __init__(
        self,
        group: Group,
        name: str,
        operands: Sequence[Any],
        work: Kind,
        kind: Kind,
        shape: tuple[int, ...],
        errors: dict[str, Any],
    ) -> None:
        self.group, self.name, self.operands, self.number = group, name, operands, _numbers()
        self.work, self.kind, self.errors = work, kind, errors  # `work` is the kind of the operands
        self.shape = self.domain = shape
        self.options: dict[str, Any] | None = None  # of a reduction
        self.source: Tensor | None = None  # a reduction's result, once it is known
        steps = [x for x in operands if type(x) is Value]
        self.depth: int = max([x.depth for x in steps], default=0) + 1
        self.inputs: frozenset[int] = frozenset(
            [id(x._data) for x in operands if isinstance(x, Tensor) and x._data.shape == shape]
        ).union(*[x.inputs for x in steps])


class Deferred(Tensor):
    __slots__ = ()

    @property
    def _data(self) -> Array:
        if (value := value_of(self)) is not None:
            with value.group.lock:
                if value_of(self) is value:
                    _compute(self, value)
        return _slot.__get__(self)

    @_data.setter
    def _data(self, data: Array) -> None:
        _slot.__set__(self, data)
        self.__class__ = Tensor  # type: ignore[assignment]

    @property
    def shape(self) -> tuple[int, ...]:
        shape: tuple[int, ...] = _slot.__get__(self).shape
        return shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> ElementCount:
        count = ElementCount(math.prod(self.shape))
        count._shape = self.shape
        return count


Deferred.__name__ = Tensor.__name__  # for error messages


def value_of(x: Any) -> Value | None:
    """The formula of a tensor that has not been computed."""
    found = _slot.__get__(x) if type(x) is Deferred else None
    return found if type(found) is Value else None


def deferred(value: Value, history: Node | None = None) -> Tensor:
    out = new(Deferred)
    out._kind, out._storage, out._history = value.kind, None, history
    redefine(out, value)
    return out


def redefine(x: Tensor, value: Value) -> None:
    _slot.__set__(x, value)


def keep(x: Tensor, history: Node | None) -> Tensor:
    """``save``, which keeps the formula of a deferred tensor in place of its values."""
    value = value_of(x)
    return save(x, history) if value is None else deferred(value, history)


def _waiting(references: list[weakref.ref[Tensor]]) -> list[Tensor]:
    """The tensors that are alive and deferred. The others are dropped from the list."""
    known = references.copy()  # another thread may be adding to it
    found = [x for reference in known if type(x := reference()) is Deferred]
    references[: len(known)] = map(weakref.ref, found)
    return list(found)


def _steps_of(values: Sequence[Value]) -> list[Value]:
    found, stack = dict[Value, None](), list(values)
    while stack:
        value = stack.pop()
        if value not in found:
            found[value] = None
            stack += [x for x in value.operands if type(x) is Value]
    return sorted([value for value in found if value.options is None], key=lambda value: value.number)


def _run(steps: Sequence[Value], values: Sequence[Value]) -> Sequence[Array]:
    inputs: dict[int, Any] = {}
    operands = [[x._data if isinstance(x, Tensor) else x for x in step.operands] for step in steps]
    for x in itertools.chain.from_iterable(operands):
        if type(x) is not Value:
            inputs[id(x)] = x
    at = {key: number for number, key in enumerate([*inputs, *map(id, steps)])}
    outputs = [
        Output(at[id(value)], value.kind.dtype)
        if value.options is None
        else Output(at[id(value.operands[0])], value.work.dtype, value.name, **value.options)
        for value in values
    ]
    program = [
        Step(step.name, step.work.dtype, tuple([at[id(x)] for x in own]), step.kind.dtype, step.errors)
        for step, own in zip(steps, operands)
    ]
    return values[0].kind.backend.fused(Formula(tuple(program), tuple(outputs)), *inputs.values())


def _compute(x: Tensor, value: Value) -> None:
    """Give ``x`` its values, and in the same pass the tensors that will be wanted anyway."""
    if value.source is not None:
        x._data = value.kind.backend.copy(value.source._data)
        return
    targets = {id(x): (x, value)}
    errors = value.errors if value.options else None  # the reductions of one pass share their `np.errstate`
    for other in _waiting(value.group.wanted):
        own = value_of(other)
        if own and own.source is None and own.domain == value.domain and own.kind.place is value.kind.place:
            if own.options and own.errors != (errors := errors or own.errors):
                continue
            targets[id(other)] = other, own
    steps = _steps_of([own for _, own in targets.values()])
    if sum([step.errors is _QUIET for step in steps]) > _MOST_REPEATED:
        among = set(steps)
        targets |= {
            id(other): (other, own) for other in _waiting(value.group.made) if (own := value_of(other)) in among
        }
    with np.errstate(**errors or {}):
        results = using([step.operands for step in steps], _run, steps, [own for _, own in targets.values()])
    for step in steps:
        step.errors = _QUIET  # it has given its warnings
    for (target, own), data in zip(targets.values(), results):
        target._data = data
        if own.options is not None:
            own.source, own.operands = save(target, None), ()
