"""One recorded call of a function that a transform differentiates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from ndtensor._core import checks
from ndtensor._core.autograd.backward import Root, gradients_at, seed_for
from ndtensor._core.autograd.copies import Boundary
from ndtensor._core.autograd.engine import ancestry
from ndtensor._core.autograd.grad_mode import enable_grad, enabled
from ndtensor._core.autograd.graph import Leaf, Node, departures, edge_of, is_recorded, next_order
from ndtensor._core.convert import asarray
from ndtensor._core.dispatch.modes import is_batching
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers

Argnums: TypeAlias = int | Sequence[int]
_inside_transform: ContextVar[bool] = ContextVar("ndtensor.inside_transform", default=False)


def traced_argument(name: str, value: Any) -> Tensor:
    """Its node is separate from other uses of the tensor, so derivatives are partial."""
    source = asarray(float(value) if type(value) is int else value)
    if not source._kind.floating:
        raise TypeError(
            f"{name}: cannot differentiate with respect to {source.dtype}; "
            "make the argument floating-point, or leave it out of argnums"
        )
    copy = source.detach().clone()  # the function may write to it
    copy._history = Boundary(copy, (edge_of(source),) if is_recorded(source) else (), {})
    return copy


def _node(x: Tensor) -> Node:
    edge = edge_of(x)
    assert edge is not None
    return edge


def check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{name}: takes a function, got a {type(function).__name__}; for tensors use autograd.grad")


class Trace:
    def __init__(
        self, name: str, function: Callable[..., Any], argnums: Argnums, args: Sequence[Any], options: dict[str, Any]
    ) -> None:
        """It takes the arguments. ``run`` then calls the function."""
        self.name, self._call = name, (function, args, options)
        check_callable(name, function)
        numbers = checks.integers(name, "argnums", argnums)
        if not numbers or any(not -len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"{name}: argnums is {argnums}, but there are {len(args)} positional arguments")
        numbers = tuple(number % len(args) for number in numbers)
        if len(set(numbers)) < len(numbers):
            raise ValueError(f"{name}: argnums {argnums} names one argument twice")
        self._numbers, self._chosen = numbers, tuple(args[number] for number in numbers)
        self.primals = self._chosen if np.ndim(argnums) else self._chosen[0]
        leaves, self.start = containers.leaves(self._chosen), next_order()
        self.inputs = [traced_argument(name, value) for value in leaves]
        self.targets = [_node(x) for x in self.inputs]
        self.returns_numpy = not (any(issubclass(type(value), Tensor | Number) for value in leaves) or is_batching())
        self.is_scalar = [not hasattr(value, "__len__") for value in leaves]
        self.may_keep_graph = enabled.get() and (_inside_transform.get() or not self.returns_numpy)

    def call(self, inputs: Sequence[Tensor]) -> tuple[Any, Any]:
        """What the function returns for other values of the chosen arguments, and its auxiliary result."""
        (function, args, options), token = self._call, _inside_transform.set(True)
        replaced = dict(zip(self._numbers, containers.unflatten(self._chosen, inputs)))
        try:
            returned = function(*(replaced.get(at, x) for at, x in enumerate(args)), **options)
        finally:
            _inside_transform.reset(token)
        if not self.has_aux:
            return returned, None
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(
                f"{self.name}: with has_aux=True the function must return a pair (result, aux), "
                f"got {containers.describe(returned)}"
            )
        return returned[0], returned[1]

    def run(self, has_aux: bool = False, check: bool = False) -> Trace:
        self.has_aux, noted = has_aux, list[str]()
        self.point = [x.detach().clone() for x in self.inputs] if check else []
        token = departures.set(noted if check else departures.get())
        try:
            with enable_grad():
                self.returned, self._aux = self.call(self.inputs)
        except Exception:
            if not noted:
                raise
        finally:
            departures.reset(token)
        if noted:
            raise RuntimeError(f"{self.name}: check=True has found that {noted[0]}")
        self.outputs: list[Tensor] = containers.leaves(self.returned)
        for y in self.outputs or [self.returned]:
            if not isinstance(y, Tensor) or not y._kind.floating:
                got = f"one of {y.dtype}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
                raise TypeError(
                    f"{self.name}: the function must return floating-point tensors, got {got}; "
                    "a value that went through float(), item() or NumPy has left the graph"
                )
        self.edges = [edge_of(y) for y in self.outputs]
        self._check_parameters_are_used(containers.leaves(self._chosen))
        self.depends_on_outer_graph = self._depends_on_outer_graph(self.edges)
        return self

    def _depends_on_outer_graph(self, roots: Sequence[Node | None]) -> bool:
        start = self.start
        return self.may_keep_graph and any(
            isinstance(node, Leaf) or node.order > start or any(edge and edge.order > start for edge in node.edges)
            for node in ancestry(filter(None, roots), start)
        )

    def _check_parameters_are_used(self, given: Sequence[Any]) -> None:
        """Refuse a function that reads a module's parameters and ignores their copies, whose gradients would be 0."""
        pairs = [
            (edge_of(x), copy)
            for x, copy in zip(given, self.targets)
            if isinstance(x, Tensor) and type(x) is not Tensor
        ]
        used = set(ancestry(filter(None, self.edges))) if pairs else set()
        if any(isinstance(original, Leaf) and original in used and copy not in used for original, copy in pairs):
            raise ValueError(
                f"{self.name}: the function reads a Parameter from its module, and not the copy that it gets as an "
                "argument; compute with the argument, or call autograd.grad(loss, parameters)"
            )

    def keeps_graph(self, others: Sequence[Any] = ()) -> bool:
        """Whether something outside may differentiate the results of this call."""
        return self.depends_on_outer_graph or any(isinstance(x, Tensor) and is_recorded(x) for x in others)

    def backward(self, seeds: list[Root], retain: bool, create: bool) -> list[Tensor]:
        found = gradients_at(self.targets, seeds, retain or create, create, self.outputs)
        return [
            self.outputs[0].new_zeros(node.shape, dtype=node.kind.dtype, device=node.kind.place.device)
            if g is None
            else g
            for node, g in zip(self.targets, found)
        ]

    def seeds(self, tensors: Sequence[Tensor], gradients: Sequence[Any], edges: Sequence[Node | None]) -> list[Root]:
        checked = [seed_for(self.name, y, g) for y, g in zip(tensors, gradients)]
        return [(edge, g, None) for edge, g in zip(edges, checked) if edge is not None]

    def to_result(self, x: Tensor, keep_graph: bool, scalar: bool = True) -> Any:
        """A result as the caller gets it: in the graph, detached, or converted to NumPy."""
        if keep_graph:
            return x
        if not self.returns_numpy:
            return x.detach()
        array = x.numpy(force=True)
        return array[()] if scalar else array

    def like_inputs(self, values: Sequence[Tensor], keep_graph: bool) -> Any:
        return containers.unflatten(
            self.primals, (self.to_result(x, keep_graph, s) for x, s in zip(values, self.is_scalar))
        )

    def like_outputs(self, values: Sequence[Tensor], keep_graph: bool) -> Any:
        return containers.unflatten(self.returned, (self.to_result(y, keep_graph) for y in values))

    def with_aux(self, *results: Any) -> Any:
        """The results, followed by the auxiliary one if there is any. One result alone is no tuple."""

        def converted(x: Any) -> Any:
            return self.to_result(x, self._depends_on_outer_graph([edge_of(x)])) if isinstance(x, Tensor) else x

        if self.has_aux:
            return *results, containers.tree_map(converted, self._aux)
        return results if len(results) > 1 else results[0]

    def gradient(self, create: bool) -> list[Tensor]:
        y = self.returned
        if not isinstance(y, Tensor) or y.size != 1 or y.is_complex():
            got = f"{y.dtype} of shape {y.shape}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise TypeError(
                f"{self.name}: the function must return a real scalar, got {got}; reduce it, or use jacobian"
            )
        return self.backward(self.seeds([y], [None], self.edges), False, create)
