"""Function transforms: ``grad``, ``value_and_grad``, ``jacobian``, ``hessian``, ``vjp``, ``jvp`` and ``hvp``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ndtensor._core import checks
from ndtensor._core.autograd.backward import seed_for
from ndtensor._core.autograd.grad_mode import enabled, set_grad_enabled
from ndtensor._core.autograd.graph import ArbitraryChoice, edge_of
from ndtensor._core.tensor import Tensor
from ndtensor._transforms import containers
from ndtensor.autograd._trace import Argnums, Trace, check_callable

if TYPE_CHECKING:  # `import ndtensor` does without forward mode, Jacobians and the check
    from ndtensor._transforms.forward.rules import Tangent

_GRAPH_USES = ("autograd", "register_hook")
"""A function that names one of these keeps its graph under ``jvp``. Another is run again if it turns out to need it."""


def _transformed(
    name: str, function: Callable[..., Any], argnums: Argnums, result: Callable[..., Any], **flags: bool
) -> Callable[..., Any]:
    """The function that gives ``result(trace, **flags)``."""
    check_callable(name, function)
    checks.booleans(name, **flags)

    def transformed(*args: Any, **options: Any) -> Any:
        return result(Trace(name, function, argnums, args, options), **flags)

    vars(transformed)["_argnums"] = argnums  # for `jit`, which must give NumPy's results when this function would
    transformed.__name__ = transformed.__qualname__ = f"{name}_of_{getattr(function, '__name__', 'function')}"
    return transformed


def _check(trace: Trace, blocks: Sequence[Sequence[Tensor]]) -> None:
    from ndtensor.autograd._checking import check_derivative

    check_derivative(trace, blocks)


def _gradient(trace: Trace, has_aux: bool, check: bool) -> Any:
    keep_graph = trace.run(has_aux, check).keeps_graph()
    gradient = trace.gradient(keep_graph)
    if check:
        _check(trace, [gradient])
    return trace.like_inputs(gradient, keep_graph)


def _value_and_grad(trace: Trace, has_aux: bool, check: bool) -> Any:
    gradient = _gradient(trace, has_aux, check)
    return trace.with_aux(trace.to_result(trace.returned, trace.keeps_graph())), gradient


def _grad(trace: Trace, has_aux: bool, check: bool = False) -> Any:
    return trace.with_aux(_gradient(trace, has_aux, check))


def value_and_grad(
    function: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, check: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that gives the value of a real scalar function and its gradient.

    ``argnums`` picks the arguments, each an array, a number, or nested lists, tuples and dicts of them.
    If none of them is a tensor, the results are NumPy's, as ``scipy.optimize.minimize(jac=True)`` needs.
    With ``has_aux`` the function returns ``(value, aux)``, and this gives ``((value, aux), gradient)``.
    ``check`` raises ``RuntimeError`` if finite differences in one random direction disagree.
    """
    return _transformed("value_and_grad", function, argnums, _value_and_grad, has_aux=has_aux, check=check)


def grad(
    function: Callable[..., Any], argnums: Argnums = 0, *, has_aux: bool = False, check: bool = False
) -> Callable[..., Any]:
    """A function that gives the gradient of a real scalar function, or ``(gradient, aux)``. See ``value_and_grad``."""
    return _transformed("grad", function, argnums, _grad, has_aux=has_aux, check=check)


def _jacobian(
    mode: str, chunk_size: int | None, forward_on_ties: bool, trace: Trace, has_aux: bool, check: bool
) -> Any:
    from ndtensor.autograd._jacobians import jacobian_blocks

    blocks = jacobian_blocks(trace.run(has_aux, check), mode, chunk_size, forward_on_ties)
    if check:
        _check(trace, blocks)
    rows = [trace.like_inputs(row, trace.keeps_graph()) for row in blocks]
    return trace.with_aux(containers.unflatten(trace.returned, rows))


def _chunk_size(name: str, chunk_size: int | None) -> int | None:
    return None if chunk_size is None else checks.count(name, "chunk_size", chunk_size, 1)


def jacobian(
    function: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    mode: Literal["auto", "forward", "reverse"] = "auto",
    chunk_size: int | None = None,
    has_aux: bool = False,
    check: bool = False,
) -> Callable[..., Any]:
    """A function that gives, for each result and each argument, an array of shape ``result.shape + argument.shape``.

    The function runs once. ``"auto"`` takes forward mode if there are fewer inputs than outputs. ``chunk_size`` columns
    or rows are computed at a time, by default as many as fit in bounded memory. The rest is as in ``grad``.
    """
    if mode not in ("auto", "forward", "reverse"):
        raise ValueError(f"jacobian: mode must be 'auto', 'forward' or 'reverse', got {mode!r}")
    result = functools.partial(_jacobian, mode, _chunk_size("jacobian", chunk_size), False)
    return _transformed("jacobian", function, argnums, result, has_aux=has_aux, check=check)


def hessian(
    function: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    chunk_size: int | None = None,
    has_aux: bool = False,
    check: bool = False,
) -> Callable[..., Any]:
    """A function that gives the second derivatives of a real scalar function: the Jacobian of its gradient.

    It is forward mode over reverse. The arguments are as in ``jacobian``.
    """
    gradient = _transformed("hessian", function, argnums, _grad, has_aux=has_aux, check=check)
    result = functools.partial(_jacobian, "auto", _chunk_size("hessian", chunk_size), True)
    found = _transformed("hessian", gradient, argnums, result, has_aux=has_aux, check=check)
    found.__name__ = found.__qualname__ = gradient.__name__
    return found


def vjp(function: Callable[..., Any], *primals: Any, argnums: Argnums | None = None, has_aux: bool = False) -> Any:
    """The value of ``function(*primals)``, a function from a cotangent like it to the gradients, and any ``aux``.

    The gradients are a tuple with one for each of ``argnums``, by default all; an integer gives just one.
    """
    checks.booleans("vjp", has_aux=has_aux)
    trace = Trace("vjp", function, range(len(primals)) if argnums is None else argnums, primals, {}).run(has_aux)

    def pullback(cotangent: Any) -> Any:
        given = containers.flatten_like("vjp", trace.returned, cotangent)
        keep_graph = enabled.get() and trace.keeps_graph(given)
        return trace.like_inputs(
            trace.backward(trace.seeds(trace.outputs, given, trace.edges), True, keep_graph), keep_graph
        )

    return trace.with_aux(trace.like_outputs(trace.outputs, trace.keeps_graph()), pullback)


def _with_tangents(
    name: str, function: Callable[..., Any], primals: Any, tangents: Any, argnums: Argnums | None
) -> tuple[Trace, dict[Any, Tangent]]:
    from ndtensor._transforms.forward.rules import Tangent

    args = primals if isinstance(primals, tuple) else (primals,)
    if argnums is None:
        argnums = range(len(args)) if isinstance(primals, tuple) else 0
    trace = Trace(name, function, argnums, args, {})
    given = containers.flatten_like(name, trace.primals, tangents)
    return trace, {node: Tangent(seed_for(name, x, t)) for node, x, t in zip(trace.targets, trace.inputs, given)}


def _as_results(likes: Sequence[Tensor], tangents: Sequence[Tangent | None], keep_graph: bool) -> list[Tensor]:
    with set_grad_enabled(keep_graph):
        return [t.value.clone() if t else y.new_zeros(y.shape) for y, t in zip(likes, tangents)]


def jvp(
    function: Callable[..., Any], primals: Any, tangents: Any, *, argnums: Argnums | None = None, has_aux: bool = False
) -> Any:
    """The value of ``function`` at ``primals``, its derivative along ``tangents``, and any ``aux``.

    ``primals`` is a tuple of arguments, or the only one. ``tangents`` is like the part that ``argnums`` picks.
    It is forward mode, whose memory does not grow with the length of the computation.
    """
    from ndtensor._transforms.forward.rules import transpose
    from ndtensor._transforms.forward.sweep import Follower, NeedsGraph, Sweep
    from ndtensor._transforms.state.walk import Walk

    checks.booleans("jvp", has_aux=has_aux)
    trace, seeds = _with_tangents("jvp", function, primals, tangents, argnums)
    found: Sequence[Tangent | None] | None = None
    if Walk(function, ()).read.names.isdisjoint(_GRAPH_USES):
        follower = Follower(trace.start, trace.may_keep_graph, seeds)
        try:
            follower.run(functools.partial(trace.run, has_aux))
            found = follower.tangents_of(trace.edges)
        except (ArbitraryChoice, NeedsGraph) as need:
            if isinstance(need, NeedsGraph) and need.args[0] is not follower:
                raise
            trace, seeds = _with_tangents("jvp", function, primals, tangents, argnums)
    if found is None:
        trace.run(has_aux)
    keep_graph = trace.keeps_graph([t.value for t in seeds.values()])
    if found is None:
        try:
            found = Sweep(seeds, trace.edges).run(seeds, keep_graph)
        except ArbitraryChoice:
            with set_grad_enabled(keep_graph):
                found = transpose(trace.edges, seeds)
    values = trace.like_outputs(trace.outputs, trace.keeps_graph())
    return trace.with_aux(values, trace.like_outputs(_as_results(trace.outputs, found, keep_graph), keep_graph))


def hvp(
    function: Callable[..., Any], primals: Any, tangents: Any, *, argnums: Argnums | None = None, has_aux: bool = False
) -> Any:
    """The Hessian of a real scalar function at ``primals`` times ``tangents``. The arguments are as for ``jvp``."""
    from ndtensor._transforms.forward.sweep import Sweep

    checks.booleans("hvp", has_aux=has_aux)
    trace, seeds = _with_tangents("hvp", function, primals, tangents, argnums)
    keep_graph = trace.run(has_aux).keeps_graph([t.value for t in seeds.values()])
    gradient = trace.gradient(True)
    edges = list(map(edge_of, gradient))
    try:
        found = _as_results(gradient, Sweep(seeds, edges).run(seeds, keep_graph), keep_graph)
    except NotImplementedError:  # a Function that cannot be transposed; the Hessian is symmetric
        found = trace.backward(trace.seeds(gradient, [t.value for t in seeds.values()], edges), False, keep_graph)
    return trace.with_aux(trace.like_inputs(found, keep_graph))
