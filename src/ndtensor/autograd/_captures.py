"""Finds the tensors that a ``Function``'s forward uses without being given them, which would get no gradient."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ndtensor._core.autograd.graph import Alias, Node, edge_of, next_order
from ndtensor._core.dispatch.modes import KernelCall, Mode, Read
from ndtensor._core.memory.regions import base_of
from ndtensor._core.memory.storage import storage_of
from ndtensor._core.tensor import Tensor, array_id
from ndtensor.backend._kernels import KernelClass

if TYPE_CHECKING:
    from ndtensor._core.memory.storage import Storage
    from ndtensor.autograd._function import Function

P = ParamSpec("P")
R = TypeVar("R")


class RefuseCaptured(Mode):
    """Raises if a result or an export depends on a tensor that required grad beforehand and is not an argument.

    Nothing is recorded in ``forward``, so the mode follows such a tensor through the kernels itself.
    """

    def __init__(self, function: type[Function], given: Sequence[Node | None]) -> None:
        self.function, self.given, self.start = function, given, next_order()
        # An entry whose key is an identity keeps that tensor alive.
        self.derived: dict[int, tuple[Tensor, Tensor]] = {}  # by array: the captured tensor behind it
        self.detached: dict[int, Tensor] = {}
        self.restrided: dict[int, Tensor] = {}  # by array: views whose kernel saw only a storage
        self.written: dict[Storage, Tensor] = {}
        self.backward_names = _names_in(function.backward)
        self.trusted: dict[int, Tensor] = {}

    def _is_captured(self, x: Tensor) -> bool:
        if (edge := edge_of(x)) is None or edge in self.given:
            return False
        # The node of a view is made again after a write, so its base tells its age.
        origin = edge_of(x._history.base) if isinstance(x._history, Alias) else None
        return (origin or edge).order > self.start

    def _source(self, x: Tensor) -> Tensor | None:
        """The captured tensor that ``x`` is or depends on."""
        if self._is_captured(x):
            return x
        if not (self.derived or self.restrided or self.written) or id(base_of(x)) in self.detached:
            return None
        if array_id(x) in self.derived:
            return self.derived[array_id(x)][0]
        if array_id(x) in self.restrided and base_of(x) is not x:
            return self._source(base_of(x))
        return self.written.get(x._storage) if x._storage else None

    def _gets_gradient_by_hand(self, x: Tensor) -> bool:
        """Whether ``x`` seems to be the parameter of a reversible block, which has a backward method of its own."""
        if id(x) not in self.trusted and any("backward" in name for name in self.backward_names):
            if _variable_holding(x, self.function.forward) is None:
                self.trusted[id(x)] = x
        return id(x) in self.trusted

    def _first_source(self, tensors: Iterable[Tensor]) -> Tensor | None:
        sources = (x for x in map(self._source, tensors) if x is not None)
        return next((x for x in sources if not self._gets_gradient_by_hand(x)), None)

    def _refuse(self, *tensors: Tensor) -> None:
        if (x := self._first_source(tensors)) is None:
            return
        name = _variable_holding(x, self.function.forward)
        what = f"a tensor of {x.dtype} and shape {x.shape}" if name is None else repr(name)
        error = TypeError(
            f"{self.function.__name__}.forward: reads {what}, which requires grad, from outside, so it would get no "
            f"gradient; pass it to apply as a positional argument, or read {f'{name}.' if name else 'its '}detach()"
        )
        error.__notes__ = []  # so that the op does not put its own name in front
        raise error

    def run(self, function: Callable[P, R], /, *args: P.args, **options: P.kwargs) -> R:
        if not {"backward", "grad"}.isdisjoint(self.backward_names):
            return function(*args, **options)
        returned = super().run(function, *args, **options)
        self._refuse(*[y for y in (returned if isinstance(returned, tuple) else [returned]) if isinstance(y, Tensor)])
        return returned

    def apply(self, call: KernelCall) -> Any:
        tensors, result = list(call.tensors()), call.run()
        if call.kernel.kind is KernelClass.SCATTER:  # to overwrite a tensor is not to use it
            target, source = tensors[0], self._first_source(tensors[1:])
            if source is not None and target._kind.floating and not self._is_captured(target):
                self.written[storage := storage_of(target)] = source
                self.detached = {key: x for key, x in self.detached.items() if x._storage is not storage}
            return result
        source = self._first_source(tensors)
        for out in result if type(result) is tuple else [result]:
            if out is not None and out._kind.floating:
                if call.kernel.name in ("strided", "read_only"):
                    self.restrided[array_id(out)] = out
                elif source is not None:
                    self.derived[array_id(out)] = source, out
        return result

    def on_detach(self, out: Tensor) -> None:
        if self.derived or self.written:
            self.detached[id(out)] = out

    def on_read(self, x: Tensor, reason: Read) -> None:
        if reason is Read.EXPORT or (reason is Read.NUMBER and self._is_captured(x)):
            self._refuse(x)


def _names_in(function: Callable[..., Any]) -> tuple[str, ...]:
    """The globals and attributes that the code of a function names."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return () if code is None else code.co_names


def _variable_holding(x: Tensor, function: Callable[..., Any]) -> str | None:
    """The name of a closure variable or a global that is ``x``."""
    plain = inspect.unwrap(function)
    if not inspect.isfunction(plain):
        return None
    variables = {**plain.__globals__, **inspect.getclosurevars(plain).nonlocals}
    return next((name for name, value in reversed(variables.items()) if value is x), None)
