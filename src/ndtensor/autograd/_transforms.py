"""Functions that turn a function into its derivative."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np

from ndtensor._core import checks
from ndtensor._core.autograd.backward import Root, gradients_at, seed_for
from ndtensor._core.autograd.engine import Flow, Pass, ancestry
from ndtensor._core.autograd.grad_mode import enable_grad, enabled, set_grad_enabled
from ndtensor._core.autograd.graph import Leaf, Node, edge_of, is_recorded, next_order
from ndtensor._core.convert import asarray
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.manipulation import stack
from ndtensor._transforms import containers

Argnums: TypeAlias = int | Sequence[int]
_nested: ContextVar[bool] = ContextVar("ndtensor.inside_transform", default=False)


class _Argument(Node):
    """One argument of one call. It is apart from other uses of the same tensor, so derivatives are partial."""

    __slots__ = ()

    def name(self) -> str:
        return "argument"

    def backward(self, flow: Flow, run: Pass) -> None:
        if self.edges and (edge := run.wanted(self.edges[0])):
            run.send(edge, flow.value, flow.reached, flow.owned)


def _argument(name: str, value: Any) -> Tensor:
    source = asarray(float(value) if type(value) is int else value)
    if not source._kind.floating:
        raise TypeError(
            f"{name}: cannot differentiate with respect to {source.dtype}; "
            "make the argument floating-point, or leave it out of argnums"
        )
    copy = source.detach().clone()  # the function may write to it
    copy._history = _Argument(copy, (edge_of(source),) if is_recorded(source) else (), {})
    return copy


def _node(x: Tensor) -> Node:
    edge = edge_of(x)
    assert edge is not None
    return edge


def _check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise TypeError(f"{name}: takes a function, got a {type(function).__name__}; for tensors use autograd.grad")


class _Trace:
    """One recorded call of a function."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        argnums: Argnums,
        args: Sequence[Any],
        options: dict[str, Any],
    ) -> None:
        self.name = name
        _check_callable(name, function)
        numbers = checks.integers(name, "argnums", argnums)
        if not numbers or any(not -len(args) <= number < len(args) for number in numbers):
            raise TypeError(f"{name}: argnums is {argnums}, but there are {len(args)} positional arguments")
        numbers = tuple(number % len(args) for number in numbers)
        if len(set(numbers)) < len(numbers):
            raise ValueError(f"{name}: argnums {argnums} names one argument twice")
        chosen = tuple(args[number] for number in numbers)
        self.given = chosen if np.ndim(argnums) else chosen[0]
        raw = containers.leaves(chosen)
        start, outer_mode, nested = next_order(), enabled.get(), _nested.get()
        self.inputs = [_argument(name, value) for value in raw]
        self.targets = [_node(x) for x in self.inputs]
        replaced = dict(zip(numbers, containers.rebuilt(chosen, self.inputs)))
        token = _nested.set(True)
        try:
            with enable_grad():
                self.returned = function(*(replaced.get(at, x) for at, x in enumerate(args)), **options)
        finally:
            _nested.reset(token)
        self.outputs: list[Tensor] = containers.leaves(self.returned)
        for y in self.outputs or [self.returned]:
            if not isinstance(y, Tensor) or not y._kind.floating:
                got = f"one of {y.dtype}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
                raise TypeError(
                    f"{name}: the function must return floating-point tensors, got {got}; "
                    "a value that went through float(), item() or NumPy has left the graph"
                )
        self.edges = [edge_of(y) for y in self.outputs]
        self._check_parameters_are_used(raw)
        self.plain = not any(isinstance(value, Tensor) for value in raw)
        self.scalars = [not hasattr(value, "__len__") for value in raw]
        self.may_keep = outer_mode and (nested or not self.plain)
        self.depends = self.may_keep and any(
            isinstance(node, Leaf) or node.order > start or any(edge and edge.order > start for edge in node.edges)
            for node in ancestry(filter(None, self.edges), start)
        )

    def _check_parameters_are_used(self, given: Sequence[Any]) -> None:
        """Refuse a function that reads a module's parameters and ignores their copies, whose gradients would be 0."""
        pairs = [
            (edge_of(x), copy)
            for x, copy in zip(given, self.targets)
            if isinstance(x, Tensor) and type(x) is not Tensor
        ]
        used = set(ancestry(filter(None, self.edges))) if pairs else set()
        if any(isinstance(own, Leaf) and own in used and copy not in used for own, copy in pairs):
            raise ValueError(
                f"{self.name}: the function reads a Parameter from its module, and not the copy that it gets as an "
                "argument; compute with the argument, or call autograd.grad(loss, parameters)"
            )

    def keeps_graph(self, others: Sequence[Any] = ()) -> bool:
        """Whether something outside may differentiate what this call gives."""
        return self.depends or any(isinstance(x, Tensor) and is_recorded(x) for x in others)

    def pull(self, seeds: list[Root], retain: bool, create: bool, targets: list[Node] | None = None) -> list[Tensor]:
        targets = self.targets if targets is None else targets
        return [
            self.outputs[0].new_zeros(node.shape, dtype=node.kind.dtype, device=node.kind.place.device)
            if g is None
            else g
            for node, g in zip(targets, gradients_at(targets, seeds, retain or create, create, self.outputs))
        ]

    def seeds(self, tensors: Sequence[Tensor], gradients: Sequence[Any], edges: Sequence[Node | None]) -> list[Root]:
        checked = [seed_for(self.name, y, g) for y, g in zip(tensors, gradients)]
        return [(edge, g, None) for edge, g in zip(edges, checked) if edge is not None]

    def deliver(self, x: Tensor, keep: bool, scalar: bool = True) -> Any:
        """A result as the caller wants it: in the graph, as a plain tensor, or in NumPy."""
        if keep:
            return x
        if not self.plain:
            return x.detach()
        array = x.numpy(force=True)
        return array[()] if scalar else array

    def like_inputs(self, values: Sequence[Tensor], keep: bool) -> Any:
        return containers.rebuilt(self.given, (self.deliver(x, keep, s) for x, s in zip(values, self.scalars)))

    def like_outputs(self, values: Sequence[Tensor], keep: bool) -> Any:
        return containers.rebuilt(self.returned, (self.deliver(y, keep) for y in values))

    def gradient(self, create: bool) -> list[Tensor]:
        y = self.returned
        if not isinstance(y, Tensor) or y.size != 1 or y.is_complex():
            got = f"{y.dtype} of shape {y.shape}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise TypeError(
                f"{self.name}: the function must return a real scalar, got {got}; reduce it, or use jacobian"
            )
        return self.pull(self.seeds([y], [None], self.edges), False, create)


def _named(function: Callable[..., Any], name: str, transformed: Callable[..., Any]) -> Callable[..., Any]:
    _check_callable(name, function)
    transformed.__name__ = transformed.__qualname__ = f"{name}_of_{getattr(function, '__name__', 'function')}"
    return transformed


def _value_and_grad(name: str, function: Callable[..., Any], argnums: Argnums, /, *args: Any, **options: Any) -> Any:
    trace = _Trace(name, function, argnums, args, options)
    keep = trace.keeps_graph()
    gradient = trace.gradient(keep)
    return trace.deliver(trace.returned, keep), trace.like_inputs(gradient, keep)


def value_and_grad(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the value of a real scalar function and its gradient.

    ``argnums`` picks the arguments, each an array, a number, or nested lists, tuples and dicts of them.
    If none of them is a tensor, the results are NumPy's, as ``scipy.optimize.minimize(jac=True)`` needs.
    """
    return _named(
        function,
        "value_and_grad",
        lambda *args, **options: _value_and_grad("value_and_grad", function, argnums, *args, **options),
    )


def grad(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the gradient of a real scalar function. ``argnums`` is as in ``value_and_grad``."""
    return _named(
        function,
        "grad",
        lambda *args, **options: _value_and_grad("grad", function, argnums, *args, **options)[1],
    )


def _jacobian_blocks(trace: _Trace, y: Tensor, edge: Node | None, keep: bool) -> Any:
    if y.is_complex():
        raise TypeError(f"{trace.name}: the function must return real tensors; stack the real and imaginary parts")
    rows = []
    for position in range(y.size):
        unit = asarray((np.arange(y.size) == position).reshape(y.shape), device=y.device)
        rows.append(trace.pull([(edge, unit.to(y.dtype), unit)] if edge else [], True, keep))
    with set_grad_enabled(keep):
        blocks = [
            (stack([row[at] for row in rows]) if rows else x.new_zeros(0)).reshape(y.shape + x.shape)
            for at, x in enumerate(trace.inputs)
        ]
    return trace.like_inputs(blocks, keep)


def _jacobian(name: str, function: Callable[..., Any], argnums: Argnums, /, *args: Any, **options: Any) -> Any:
    trace = _Trace(name, function, argnums, args, options)
    blocks = (_jacobian_blocks(trace, y, edge, trace.keeps_graph()) for y, edge in zip(trace.outputs, trace.edges))
    return containers.rebuilt(trace.returned, blocks)


def jacobian(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives, for each result and each argument, an array of shape ``result.shape + argument.shape``.

    ``argnums`` is as in ``value_and_grad``.
    """
    return _named(
        function,
        "jacobian",
        lambda *args, **options: _jacobian("jacobian", function, argnums, *args, **options),
    )


def hessian(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of a real scalar function: the Jacobian of its gradient.

    ``argnums`` is as in ``value_and_grad``.
    """

    def gradient(*args: Any, **options: Any) -> Any:
        return _value_and_grad("hessian", function, argnums, *args, **options)[1]

    return _named(
        function,
        "hessian",
        lambda *args, **options: _jacobian("hessian", gradient, argnums, *args, **options),
    )


def vjp(
    function: Callable[..., Any], *primals: Any, argnums: Argnums | None = None
) -> tuple[Any, Callable[[Any], Any]]:
    """The value of ``function(*primals)``, and a function from a cotangent like it to the gradients.

    The gradients are a tuple with one for each of ``argnums``, by default all; an integer gives just one.
    """
    trace = _Trace("vjp", function, range(len(primals)) if argnums is None else argnums, primals, {})

    def pullback(cotangent: Any) -> Any:
        given = containers.matching("vjp", trace.returned, cotangent)
        keep = enabled.get() and trace.keeps_graph(given)
        return trace.like_inputs(trace.pull(trace.seeds(trace.outputs, given, trace.edges), True, keep), keep)

    return trace.like_outputs(trace.outputs, trace.keeps_graph()), pullback


def _along(
    name: str, function: Callable[..., Any], primals: Any, tangents: Any, argnums: Argnums | None
) -> tuple[_Trace, list[Any], bool]:
    args = primals if isinstance(primals, tuple) else (primals,)
    if argnums is None:
        argnums = range(len(args)) if isinstance(primals, tuple) else 0
    trace = _Trace(name, function, argnums, args, {})
    directions = containers.matching(name, trace.given, tangents)
    return trace, directions, trace.keeps_graph(directions)


def jvp(
    function: Callable[..., Any], primals: Any, tangents: Any, *, argnums: Argnums | None = None
) -> tuple[Any, Any]:
    """The value of ``function`` at ``primals``, and its derivative along ``tangents``.

    ``primals`` is a tuple of arguments, or the only one. ``tangents`` is like the part that ``argnums`` picks.
    """
    trace, directions, keep = _along("jvp", function, primals, tangents, argnums)
    # The pullback is linear in its cotangent, so its own pullback is the Jacobian.
    probes = [_argument("jvp", y.new_ones(y.shape)) for y in trace.outputs]
    with enable_grad():
        pulled = trace.pull(trace.seeds(trace.outputs, probes, trace.edges), True, True)
    seeds = trace.seeds(pulled, directions, [edge_of(g) for g in pulled])
    pushed = trace.pull(seeds, True, keep, [_node(probe) for probe in probes])
    return trace.like_outputs(trace.outputs, trace.keeps_graph()), trace.like_outputs(pushed, keep)


def hvp(function: Callable[..., Any], primals: Any, tangents: Any, *, argnums: Argnums | None = None) -> Any:
    """The Hessian of a real scalar function at ``primals`` times ``tangents``. The arguments are as for ``jvp``."""
    trace, directions, keep = _along("hvp", function, primals, tangents, argnums)
    gradient = trace.gradient(True)
    return trace.like_inputs(
        trace.pull(trace.seeds(gradient, directions, [edge_of(g) for g in gradient]), False, keep), keep
    )
