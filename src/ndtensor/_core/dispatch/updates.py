"""In-place elementwise updates of many tensors, such as an optimizer's step, in one pass over each."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.devices import Kind
from ndtensor._core.dispatch.modes import active, current
from ndtensor._core.dtypes import DType
from ndtensor._core.memory.copy_on_write import before_write
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened, working_dtype
from ndtensor.backend import Formula, Output, Step

_Call = tuple[str, tuple[Any, ...]]


def _method(name: str, is_swapped: bool = False, is_in_place: bool = False) -> Callable[..., _Symbol]:
    def method(x: _Symbol, *others: Any) -> _Symbol:
        operands = [each.at if type(each) is _Symbol else [each] for each in (x, *others)]
        x.calls.append((name, tuple(operands[::-1] if is_swapped else operands)))
        out = x if is_in_place else _Symbol(x.calls)
        out.at = len(x.calls) - 1
        return out

    return method


class _Symbol:
    """Stands for an array, and notes what is done to it. In ``calls``, a scalar is a list that holds it."""

    __slots__ = ("at", "calls")

    def __init__(self, calls: list[_Call], at: int = 0) -> None:
        self.calls, self.at = calls, at  # an input's place is negative

    __add__, __radd__, __iadd__ = _method("add"), _method("add", True), _method("add", False, True)
    __sub__, __rsub__, __isub__ = _method("subtract"), _method("subtract", True), _method("subtract", False, True)
    __mul__, __rmul__, __imul__ = _method("multiply"), _method("multiply", True), _method("multiply", False, True)
    __truediv__, __neg__, __abs__, sqrt, maximum = map(_method, ("divide", "negative", "abs", "sqrt", "maximum"))

    def __array_namespace__(self) -> type:
        return _Symbol

    def __setitem__(self, everything: Any, x: _Symbol) -> None:
        self.at = x.at


_astype = _method("astype")


def _traced(function: Callable[..., None], dtypes: Sequence[DType]) -> tuple[Formula, list[float]]:
    """The formula of a function of arrays. Its scalars are the inputs that follow them."""
    count, work, calls = len(dtypes), working_dtype(dtypes[0]), list[_Call]()
    symbols = [_Symbol(calls, at - count) for at in range(count)]
    symbols = [x if dtype is work else _astype(x) for x, dtype in zip(symbols, dtypes)]
    casts, starts = len(calls), [x.at for x in symbols]
    function(*symbols)
    computed, changed = len(calls), [at for at, x in enumerate(symbols) if x.at != starts[at]]
    results = [symbols[at] if dtypes[at] is work else _astype(symbols[at]) for at in changed]
    scalars = [x[0] for _, operands in calls for x in operands if type(x) is list]
    numbers, first, errors = iter(range(count, count + len(scalars))), count + len(scalars), dict(np.geterr())

    def place(x: Any) -> int:
        return next(numbers) if type(x) is list else int(x + (count if x < 0 else first))

    steps = [
        Step(
            name,
            dtypes[0] if at < casts else work,
            tuple(map(place, own)),
            work if at < computed else dtypes[0],
            errors,
        )
        for at, (name, own) in enumerate(calls)
    ]
    outputs = [Output(place(x.at), dtypes[at], into=at) for at, x in zip(changed, results)]
    return Formula(tuple(steps), tuple(outputs)), scalars


def _is_plain(tensors: Sequence[Tensor], kinds: Sequence[Kind]) -> bool:
    """Whether the tensors are distinct, writable, of one shape and of these kinds."""
    shape, storages = tensors[0].shape, [x._storage for x in tensors if x._storage]
    return len(set(storages)) == len(storages) and all(
        x._kind is kind and x._data.shape == shape and kind.backend.is_writable(x._data)
        for x, kind in zip(tensors, kinds)
    )


def _on_tensors(function: Callable[..., None], first: Tensor, *others: Tensor) -> None:
    function(wide := widened(first), *map(widened, others))
    if wide is not first:
        first.copy_(wide)


def update_each(function: Callable[..., None], groups: Sequence[Sequence[Tensor]], **numbers: Any) -> None:
    """Call ``function(*tensors, **numbers)`` on each group. The groups' first tensors are of one kind.

    The function changes the tensors in place. It may be given their bare arrays or symbols, so it may use only
    arithmetic operators, and ``sqrt`` and ``maximum`` of ``__array_namespace__()``. No two groups share memory.
    Half types are computed in float32. Of them, only the first of a group may be changed, and it is rounded once.
    """
    kind, bound, large = groups[0][0]._kind, functools.partial(function, **numbers), []
    backend, is_watched = kind.backend, enabled.get() or bool(active and current())
    least, work = (
        math.inf if backend.lazy else backend._smallest_fused_update(),
        kind.place.of(working_dtype(kind.dtype)),
    )
    kinds = [kind if x._kind is kind else work for x in groups[0]]
    for tensors in groups:
        is_large = tensors[0]._data.size >= least
        if is_watched or not (is_large or kind.direct_size) or not _is_plain(tensors, kinds):
            _on_tensors(bound, *tensors)
            continue
        for x in tensors:
            before_write(x)
        if is_large:
            large.append([x._data for x in tensors])
        else:
            backend.in_parts(bound, [x._data for x in tensors])
    if large:
        formula, scalars = _traced(bound, [each.dtype for each in kinds])
        backend._fused_each(formula, large, scalars)
