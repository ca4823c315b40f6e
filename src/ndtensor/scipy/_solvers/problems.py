"""How a solution joins the graph.

A problem gives its VJP as numbers, and its JVP as the solution of another problem. The derivative of the VJP is the
gradient of that JVP, which gives every order.
"""

from __future__ import annotations

import abc
from collections.abc import Sequence
from typing import Any

from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.modes import Unbatchable, is_batching
from ndtensor._core.tensor import Tensor
from ndtensor.autograd import Function
from ndtensor.scipy._namesakes import needs_gradient
from ndtensor.scipy._solvers.callbacks import Callback, Gradients, gradients


def not_converged(name: str, why: str) -> RuntimeError:
    return RuntimeError(
        f"backward: {name} did not converge, so its result has no gradient ({' '.join(str(why).split())}). "
        "Allow more steps, change the tolerance, or start from a better point"
    )


def without_derivative(name: str, value: Tensor, source: Tensor) -> Tensor:
    """A by-product of a solve. It depends on what ``source`` does, so backward must not take it for a constant."""
    return Composite(name, lambda source: value.clone(), None)(source)


class Problem(abc.ABC):
    """Its ``value`` depends on ``inputs``, then on what the callback has captured. Derivatives are so ordered."""

    def __init__(self, callback: Callback, value: Tensor, inputs: Sequence[Tensor] = ()) -> None:
        self.callback, self.value = callback, value
        self.inputs = [x.clone() for x in inputs]  # so that each has a node of its own
        self.operands = [*self.inputs, *callback.stand_ins()]

    @abc.abstractmethod
    def pull(self, g: Tensor) -> Gradients:
        """The VJP, outside the graph."""

    @abc.abstractmethod
    def push(self, tangents: Gradients) -> Tensor:
        """The JVP, which is in the graph if grad mode is on."""

    def solution(self) -> Tensor:
        if not needs_gradient(self.operands):
            return self.value.clone()
        if is_batching():
            raise Unbatchable(f"vmap: cannot map the gradient of {self.callback.name}; call it in a loop")
        self.callback.seal()
        out: Tensor = Solve.apply(self, *self.operands)
        return out


class Solve(Function):
    @staticmethod
    def forward(ctx: Any, problem: Problem, *operands: Tensor) -> Tensor:
        ctx.problem = problem
        ctx.set_materialize_grads(False)
        return problem.value.clone()

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Tensor:
        out: Tensor = ctx.problem.push(list(tangents))
        return out

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> tuple[Tensor | None, ...]:
        problem = ctx.problem
        parts = call_in(False, problem.pull, g.detach())
        parts = [x.new_zeros(x.shape) if part is None else part.to(x) for x, part in zip(problem.operands, parts)]
        if enabled.get():
            parts = SolveGradient.apply(problem, parts, g, *problem.operands)
        return None, *parts


class SolveGradient(Function):
    @staticmethod
    def forward(ctx: Any, problem: Problem, parts: list[Tensor], g: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
        ctx.problem = problem
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(g)
        return tuple(parts)

    @staticmethod
    def backward(ctx: Any, *directions: Tensor | None) -> tuple[Tensor | None, ...]:
        problem, (g,), create = ctx.problem, ctx.saved_tensors, enabled.get()
        own = [None if x is None else x.clone() for x in directions]
        tangent = call_in(True, problem.push, own)
        ends = [edge_of(x) for x in own if x is not None]
        return None, None, tangent, *gradients(tangent, g, list(map(edge_of, problem.operands)), create, ends)
