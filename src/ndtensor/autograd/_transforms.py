"""Function transforms: ``grad``, ``value_and_grad``, ``jacobian``, ``hessian``, ``vjp``, ``jvp`` and ``hvp``."""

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
from ndtensor._core.dispatch.numbers import Number
from ndtensor._core.tensor import Tensor
from ndtensor._ops.shape.manipulation import stack
from ndtensor._transforms import containers

Argnums: TypeAlias = int | Sequence[int]
_inside_transform: ContextVar[bool] = ContextVar("ndtensor.inside_transform", default=False)


class _Argument(Node):
    """One argument of one call. The node is separate from other uses of the tensor, so derivatives are partial."""

    __slots__ = ()

    def name(self) -> str:
        return "argument"

    def backward(self, flow: Flow, run: Pass) -> None:
        if self.edges and (edge := run.wanted(self.edges[0])):
            run.send(edge, flow.value, flow.reached, flow.owned)


def _traced_argument(name: str, value: Any) -> Tensor:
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
        self.primals = chosen if np.ndim(argnums) else chosen[0]
        leaves = containers.leaves(chosen)
        start, outer_mode, nested = next_order(), enabled.get(), _inside_transform.get()
        self.inputs = [_traced_argument(name, value) for value in leaves]
        self.targets = [_node(x) for x in self.inputs]
        replaced = dict(zip(numbers, containers.unflatten(chosen, self.inputs)))
        token = _inside_transform.set(True)
        try:
            with enable_grad():
                self.returned = function(*(replaced.get(at, x) for at, x in enumerate(args)), **options)
        finally:
            _inside_transform.reset(token)
        self.outputs: list[Tensor] = containers.leaves(self.returned)
        for y in self.outputs or [self.returned]:
            if not isinstance(y, Tensor) or not y._kind.floating:
                got = f"one of {y.dtype}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
                raise TypeError(
                    f"{name}: the function must return floating-point tensors, got {got}; "
                    "a value that went through float(), item() or NumPy has left the graph"
                )
        self.edges = [edge_of(y) for y in self.outputs]
        self._check_parameters_are_used(leaves)
        self.returns_numpy = not any(issubclass(type(value), Tensor | Number) for value in leaves)
        self.is_scalar = [not hasattr(value, "__len__") for value in leaves]
        self.may_keep_graph = outer_mode and (nested or not self.returns_numpy)
        self.depends_on_outer_graph = self.may_keep_graph and any(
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
        if any(isinstance(original, Leaf) and original in used and copy not in used for original, copy in pairs):
            raise ValueError(
                f"{self.name}: the function reads a Parameter from its module, and not the copy that it gets as an "
                "argument; compute with the argument, or call autograd.grad(loss, parameters)"
            )

    def keeps_graph(self, others: Sequence[Any] = ()) -> bool:
        """Whether something outside may differentiate the results of this call."""
        return self.depends_on_outer_graph or any(isinstance(x, Tensor) and is_recorded(x) for x in others)

    def backward(
        self, seeds: list[Root], retain: bool, create: bool, targets: list[Node] | None = None
    ) -> list[Tensor]:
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

    def gradient(self, create: bool) -> list[Tensor]:
        y = self.returned
        if not isinstance(y, Tensor) or y.size != 1 or y.is_complex():
            got = f"{y.dtype} of shape {y.shape}" if isinstance(y, Tensor) else f"a {type(y).__name__}"
            raise TypeError(
                f"{self.name}: the function must return a real scalar, got {got}; reduce it, or use jacobian"
            )
        return self.backward(self.seeds([y], [None], self.edges), False, create)


def _named(
    function: Callable[..., Any], name: str, argnums: Argnums, transformed: Callable[..., Any]
) -> Callable[..., Any]:
    _check_callable(name, function)
    vars(transformed)["_argnums"] = argnums  # for `jit`, which must give NumPy's results when this function would
    transformed.__name__ = transformed.__qualname__ = f"{name}_of_{getattr(function, '__name__', 'function')}"
    return transformed


def _value_and_grad(name: str, function: Callable[..., Any], argnums: Argnums, /, *args: Any, **options: Any) -> Any:
    trace = _Trace(name, function, argnums, args, options)
    keep_graph = trace.keeps_graph()
    gradient = trace.gradient(keep_graph)
    return trace.to_result(trace.returned, keep_graph), trace.like_inputs(gradient, keep_graph)


def value_and_grad(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the value of a real scalar function and its gradient.

    ``argnums`` picks the arguments, each an array, a number, or nested lists, tuples and dicts of them.
    If none of them is a tensor, the results are NumPy's, as ``scipy.optimize.minimize(jac=True)`` needs.
    """
    return _named(
        function,
        "value_and_grad",
        argnums,
        lambda *args, **options: _value_and_grad("value_and_grad", function, argnums, *args, **options),
    )


def grad(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives the gradient of a real scalar function. ``argnums`` is as in ``value_and_grad``."""
    return _named(
        function,
        "grad",
        argnums,
        lambda *args, **options: _value_and_grad("grad", function, argnums, *args, **options)[1],
    )


def _jacobian_blocks(trace: _Trace, y: Tensor, edge: Node | None, keep_graph: bool) -> Any:
    if y.is_complex():
        raise TypeError(f"{trace.name}: the function must return real tensors; stack the real and imaginary parts")
    rows = []
    for position in range(y.size):
        one_hot = asarray((np.arange(y.size) == position).reshape(y.shape), device=y.device)
        rows.append(trace.backward([(edge, one_hot.to(y.dtype), one_hot)] if edge else [], True, keep_graph))
    with set_grad_enabled(keep_graph):
        blocks = [
            (stack([row[at] for row in rows]) if rows else x.new_zeros(0)).reshape(y.shape + x.shape)
            for at, x in enumerate(trace.inputs)
        ]
    return trace.like_inputs(blocks, keep_graph)


def _jacobian(name: str, function: Callable[..., Any], argnums: Argnums, /, *args: Any, **options: Any) -> Any:
    trace = _Trace(name, function, argnums, args, options)
    blocks = (_jacobian_blocks(trace, y, edge, trace.keeps_graph()) for y, edge in zip(trace.outputs, trace.edges))
    return containers.unflatten(trace.returned, blocks)


def jacobian(function: Callable[..., Any], argnums: Argnums = 0) -> Callable[..., Any]:
    """A function that gives, for each result and each argument, an array of shape ``result.shape + argument.shape``.

    ``argnums`` is as in ``value_and_grad``.
    """
    return _named(
        function,
        "jacobian",
        argnums,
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
        argnums,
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
        given = containers.flatten_like("vjp", trace.returned, cotangent)
        keep_graph = enabled.get() and trace.keeps_graph(given)
        return trace.like_inputs(
            trace.backward(trace.seeds(trace.outputs, given, trace.edges), True, keep_graph), keep_graph
        )

    return trace.like_outputs(trace.outputs, trace.keeps_graph()), pullback


def _trace_with_tangents(
    name: str, function: Callable[..., Any], primals: Any, tangents: Any, argnums: Argnums | None
) -> tuple[_Trace, list[Any], bool]:
    args = primals if isinstance(primals, tuple) else (primals,)
    if argnums is None:
        argnums = range(len(args)) if isinstance(primals, tuple) else 0
    trace = _Trace(name, function, argnums, args, {})
    tangent_leaves = containers.flatten_like(name, trace.primals, tangents)
    return trace, tangent_leaves, trace.keeps_graph(tangent_leaves)


def jvp(
    function: Callable[..., Any], primals: Any, tangents: Any, *, argnums: Argnums | None = None
) -> tuple[Any, Any]:
    """The value of ``function`` at ``primals``, and its derivative along ``tangents``.

    ``primals`` is a tuple of arguments, or the only one. ``tangents`` is like the part that ``argnums`` picks.
    """
    trace, tangent_leaves, keep_graph = _trace_with_tangents("jvp", function, primals, tangents, argnums)
    # The double-VJP trick: a VJP is linear in its cotangent, so its VJP with respect to that cotangent is the JVP.
    cotangents = [_traced_argument("jvp", y.new_ones(y.shape)) for y in trace.outputs]
    with enable_grad():
        input_cotangents = trace.backward(trace.seeds(trace.outputs, cotangents, trace.edges), True, True)
    seeds = trace.seeds(input_cotangents, tangent_leaves, [edge_of(g) for g in input_cotangents])
    output_tangents = trace.backward(seeds, True, keep_graph, [_node(cotangent) for cotangent in cotangents])
    return trace.like_outputs(trace.outputs, trace.keeps_graph()), trace.like_outputs(output_tangents, keep_graph)


def hvp(function: Callable[..., Any], primals: Any, tangents: Any, *, argnums: Argnums | None = None) -> Any:
    """The Hessian of a real scalar function at ``primals`` times ``tangents``. The arguments are as for ``jvp``."""
    trace, tangent_leaves, keep_graph = _trace_with_tangents("hvp", function, primals, tangents, argnums)
    gradient = trace.gradient(True)
    return trace.like_inputs(
        trace.backward(trace.seeds(gradient, tangent_leaves, [edge_of(g) for g in gradient]), False, keep_graph),
        keep_graph,
    )
