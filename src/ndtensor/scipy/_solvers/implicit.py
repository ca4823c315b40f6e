"""The derivatives of a root, by the implicit function theorem."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse.linalg

import ndtensor as xp
from ndtensor._core.autograd.grad_mode import call_in, enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.host import anywhere, to_host
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.recorder import unseen
from ndtensor.autograd._jacobians import jacobian_blocks
from ndtensor.autograd._trace import Trace
from ndtensor.scipy._namesakes import Host, constant
from ndtensor.scipy._solvers.callbacks import Callback, Gradients, gradients, tangent_of
from ndtensor.scipy._solvers.problems import Problem, not_converged

_MOST_FOR_A_MATRIX = 2048
_WORST_CONDITION = 1e14
_SINGULAR = "its Jacobian or Hessian is singular there, so the solution is not unique"
_ROUGH = "its derivatives are not finite there, as those of a square root are not at 0"


def _is_settled(step: Any, x: Any, has_succeeded: Any, next_step: Callable[[], Any]) -> Any:
    """From Newton's next steps. A solver that has failed may only have been asked for more digits than there are.

    One that claims success at some distance is believed if the steps shrink fast. At a kink they do not.
    """
    is_there, is_near = (step <= 1e-7 * x) | (step <= 1e-10), has_succeeded & ((step <= 1e-4 * x) | (step <= 1e-6))
    is_doubtful = has_succeeded & ((step <= 0.05 * x) | (step <= 0.05)) & ~is_near
    return is_there | is_near | (is_doubtful & (next_step() <= 0.1 * step) if is_doubtful.any() else is_doubtful)


class _Root(Problem):
    """The callback is zero at the value. The graph of that call is kept, so a gradient does not call it again."""

    def __init__(self, callback: Callback, value: Tensor, failure: str | None) -> None:
        if value.is_complex():
            raise NotImplementedError(f"{callback.name}: a complex root has no gradient here; solve for its two parts")
        self.trace, self.failure = Trace(callback.name, callback, 0, (value,), {}).run(), failure
        self.trace.depends_on_outer_graph = False  # its Jacobian is wanted only as numbers
        self.residual = self.trace.outputs[0]
        super().__init__(callback, value)

    @functools.cached_property
    def inverse(self) -> Host:
        n = self.value.size
        matrix = to_host(unseen(jacobian_blocks, self.trace, "auto", None, False)[0][0]).reshape(n, n).astype(float)
        if not np.isfinite(matrix).all():
            raise not_converged(self.callback.name, self.failure or _ROUGH)
        rows = np.abs(matrix).max(axis=1, keepdims=True) + 1e-300
        columns = np.abs(matrix / rows).max(axis=0) + 1e-300
        if np.linalg.cond(scaled := matrix / rows / columns, 1) > _WORST_CONDITION:
            raise not_converged(self.callback.name, self.failure or _SINGULAR)
        inverse: Host = np.linalg.inv(scaled) / columns[:, None] / rows.T
        step = np.abs(move := inverse @ to_host(self.residual).ravel()).max()

        def next_step() -> Any:
            return np.abs(inverse @ self._residual_after(constant(move, self.value)).ravel()).max()

        if not _is_settled(step, np.abs(to_host(self.value)).max(), np.bool(self.failure is None), next_step):
            why = f"it stopped {step:.2g} from the solution, or at a kink"
            raise not_converged(self.callback.name, self.failure or why)
        return inverse

    def _residual_after(self, step: Tensor) -> Host:
        with np.errstate(all="ignore"):
            return unseen(call_in, False, self.callback.array, self.value - step.reshape(self.value.shape))

    def _iterated(self, g: Host) -> Host:
        """For a system that is too large for its Jacobian."""

        def product(vector: Host) -> Any:
            seed = constant(vector.reshape(self.residual.shape), self.residual)
            (found,) = gradients(self.residual, seed, self.trace.targets)
            return np.zeros(g.size) if found is None else to_host(found).ravel()

        if self.failure:
            raise not_converged(self.callback.name, self.failure)
        operator = scipy.sparse.linalg.LinearOperator((g.size, g.size), product, dtype=float)
        found, info = scipy.sparse.linalg.gcrotmk(operator, g.ravel(), rtol=1e-10, m=40)
        if info:
            raise not_converged(f"the adjoint system of {self.callback.name}", "it is too ill-conditioned")
        return found

    def pull(self, g: Tensor) -> Gradients:
        if g.size > _MOST_FOR_A_MATRIX:
            multipliers = constant(self._iterated(to_host(g)), g)
        else:
            multipliers = g.reshape(-1) @ constant(self.inverse, g)
        return gradients(self.residual, -multipliers.reshape(self.residual.shape), list(self.callback.captured))

    def _change(self, tangents: Gradients) -> tuple[Tensor, Tensor]:
        """The solution with its graph, and the tangent of the residual there at a fixed solution."""
        if not enabled.get():
            return self.value, tangent_of(self.residual, list(self.callback.captured), tangents)
        self.callback.check_unchanged()
        x, nodes = self.solution(), list(self.callback.captured)
        return x, tangent_of(self.callback(x), [edge_of(x), *nodes], [xp.zeros_like(x), *tangents])

    def push(self, tangents: Gradients) -> Tensor:
        (x, change), inverse = self._change(tangents), self.inverse
        if not enabled.get():
            return (constant(inverse, x) @ -change.reshape(-1)).reshape(x.shape)
        return xp.linalg.solve(xp.jacobian(self.callback)(x).reshape(x.size, x.size), -change.reshape(-1)).reshape(
            x.shape
        )


class _Roots(_Root):
    """Each element solves an equation of its own. One that has failed matters only if the result depends on it."""

    has_succeeded: Tensor

    def _slopes(self) -> tuple[Tensor, Tensor]:
        (slopes,) = gradients(self.residual, xp.ones_like(self.residual), self.trace.targets)
        slopes = xp.zeros_like(self.value) if slopes is None else slopes
        steps = self.residual.detach() / slopes

        def next_steps() -> Tensor:
            return (constant(self._residual_after(steps.where(steps.isfinite(), 0.0)), slopes) / slopes).abs()

        return slopes, _is_settled(steps.abs(), self.value.abs(), self.has_succeeded, next_steps) & (slopes != 0)

    def _check(self, is_wrong: Tensor) -> None:
        if anywhere(is_wrong):
            why = "it has failed" if anywhere(is_wrong & ~self.has_succeeded) else "the function is flat or jumps there"
            raise not_converged(self.callback.name, self.failure or why)

    def pull(self, g: Tensor) -> Gradients:
        slopes, is_sound = self._slopes()
        self._check((g != 0) & ~is_sound)
        seed = (-g / slopes).where(is_sound, 0.0)
        return gradients(self.residual, seed, list(self.callback.captured), reached=is_sound)

    def push(self, tangents: Gradients) -> Tensor:
        (slopes, is_sound), (x, change) = self._slopes(), self._change(tangents)
        self._check((change != 0) & ~is_sound)
        if enabled.get():
            slopes = xp.grad(lambda x: self.callback(x).sum())(x)
        return (-change / slopes).where(is_sound, 0.0)


def _depends_on_tensors(callback: Callback, x: Tensor) -> bool:
    if enabled.get():
        with np.errstate(all="ignore"):
            callback.array(x.clone())
    return bool(callback.captured)


def root_of(name: str, residual: Callable[[Tensor], Any], x: Tensor, failure: str | None) -> Tensor:
    """``x``, in the graph as the point at which ``residual`` is zero. ``failure`` is the solver's complaint, if any."""
    callback = Callback(name, residual)
    return _Root(callback, x, failure).solution() if _depends_on_tensors(callback, x) else x


def elementwise_root(
    name: str,
    residual: Callable[[Tensor], Any],
    x: Tensor,
    has_succeeded: Tensor,
    start: Any,
    failure: str | None = None,
) -> Tensor:
    """``root_of`` for an elementwise function. It is called at ``start`` where ``x`` is not finite."""
    callback = Callback(name, lambda x: xp.asarray(residual(x)).expand(x.shape))
    point = call_in(False, x.where, x.isfinite(), start)
    if not _depends_on_tensors(callback, point):
        return x
    with np.errstate(all="ignore"):
        problem = _Roots(callback, point, failure)
    problem.has_succeeded = has_succeeded
    out = problem.solution()
    return out + (x - point)
