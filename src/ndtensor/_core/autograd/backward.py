"""The two ways to start a backward pass: into ``.grad``, or returning the gradients."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias, overload

from ndtensor._core.autograd.engine import Pass, accumulate
from ndtensor._core.autograd.grad_mode import set_grad_enabled
from ndtensor._core.autograd.graph import Node, edge_of
from ndtensor._core.convert import as_tensor, cast_real, leaf_of
from ndtensor._core.dispatch.apply import create
from ndtensor._core.memory.transfers import transfer
from ndtensor._core.tensor import Tensor

Tensors: TypeAlias = Tensor | Iterable[Tensor]
Gradients: TypeAlias = Tensor | Iterable[Tensor | None] | None
Root: TypeAlias = tuple[Node, Tensor, Tensor | None]


def _tracked(name: str, role: str, given: Any) -> list[tuple[Tensor, Node]]:
    found = []
    for at, x in enumerate(given if isinstance(given, Iterable) and not hasattr(given, "shape") else [given]):
        if not isinstance(x, Tensor):
            raise TypeError(f"{name}: {role} {at} must be a tensor, got a {type(x).__name__}")
        if (edge := edge_of(x)) is None:
            cause = "it was made under no_grad or detach(), or from no tensor with requires_grad=True"
            if not x._kind.floating:
                cause = f"a tensor of {x.dtype} cannot; use a floating-point dtype"
            raise RuntimeError(f"{name}: {role} {at} does not require grad: {cause}")
        found.append((x, edge))
    if not found:
        raise ValueError(f"{name}: needs at least one {role}")
    return found


def seed_for(name: str, out: Tensor, gradient: Any) -> Tensor:
    """The gradient that a pass starts from at ``out``."""
    if gradient is None:
        if out._data.size != 1:
            raise RuntimeError(
                f"{name}: the result has shape {out.shape}, not that of a scalar; reduce it with sum(), "
                "or pass a gradient of that shape"
            )
        if out._kind.is_complex:
            raise RuntimeError(f"{name}: the result is complex; take real() or abs() of it, or pass a gradient")
        return create("ones", out._kind, out.shape)
    found = as_tensor(gradient, name)
    if found.shape != out.shape:
        raise RuntimeError(f"{name}: the gradient has shape {found.shape}, but its tensor has shape {out.shape}")
    return transfer(cast_real(name, found, out.dtype), out._kind.place)


def _seeds(name: str, outputs: Any, gradients: Any) -> tuple[list[Root], list[Tensor]]:
    if isinstance(outputs, Tensor) and gradients is None and (edge := edge_of(outputs)):
        return [(edge, seed_for(name, outputs, None), None)], [outputs]
    results = _tracked(name, "result", outputs)
    if gradients is None:
        gradients = [None] * len(results)
    gradients = [gradients] if hasattr(gradients, "shape") or not isinstance(gradients, Iterable) else list(gradients)
    if len(gradients) != len(results):
        raise ValueError(f"{name}: got {len(gradients)} gradients for {len(results)} results")
    seeds: list[Root] = [(edge, seed_for(name, out, g), None) for (out, edge), g in zip(results, gradients)]
    return seeds, [out for out, _ in results]


def gradients_at(
    targets: list[Node], seeds: list[Root], retain: bool, create_graph: bool, results: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient of each target, or ``None`` if the seeds do not lead to it."""
    run = Pass(set(targets), retain, create_graph, results)
    run.run(seeds)
    return [run.found[target].value if target in run.found else None for target in targets]


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradient of ``tensors`` to ``.grad`` of every leaf, or only of the tensors in ``inputs``."""
    seeds, results = _seeds("backward", tensors, grad_tensors)
    retain = create_graph if retain_graph is None else retain_graph
    if inputs is None:
        Pass(None, retain, create_graph, results).run(seeds)
        return
    targets = {edge: leaf_of(x) for x, edge in _tracked("backward", "input", inputs)}
    found = gradients_at(list(targets), seeds, retain, create_graph, results)
    with set_grad_enabled(bool(create_graph)):
        accumulate([(leaf, gradient) for leaf, gradient in zip(targets.values(), found) if gradient is not None])


@overload
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: Literal[False] = False,
    materialize_grads: bool = False,
) -> tuple[Tensor, ...]: ...
@overload
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]: ...
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
    materialize_grads: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradient of ``outputs`` with respect to each input. No ``.grad`` changes.

    With ``create_graph`` the gradients can be differentiated in turn. An input that the outputs do not
    depend on is an error; it gives ``None`` with ``allow_unused``, and zeros with ``materialize_grads``.
    """
    (seeds, results), wanted = _seeds("grad", outputs, grad_outputs), _tracked("grad", "input", inputs)
    retain = create_graph if retain_graph is None else retain_graph
    found = gradients_at([edge for _, edge in wanted], seeds, retain, create_graph, results)
    for at, (x, _) in enumerate(wanted):
        if found[at] is None and materialize_grads:
            found[at] = x.new_zeros(x.shape)
        elif found[at] is None and not allow_unused:
            raise RuntimeError(
                f"grad: the outputs do not depend on the present value of input {at}; "
                "pass allow_unused=True to get None for it"
            )
    return tuple(found)
