"""Limited-memory BFGS."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import ndtensor as xp
from ndtensor._core import checks
from ndtensor._core.tensor import Tensor
from ndtensor._core.widening import widened
from ndtensor.torch._pointwise import view_as_real
from ndtensor.torch.optim._line_search import Trial, strong_wolfe
from ndtensor.torch.optim.optimizer import Optimizer, ParamsT

_LEAST_CURVATURE = 1e-10


def _as_real(x: Tensor) -> Tensor:
    return view_as_real(x) if x._kind.is_complex else x


def _direction(state: dict[str, Any], gradient: Tensor, history_size: int) -> Tensor:
    """Note the last step in the history, and apply the inverse Hessian that it implies by the two-loop recursion."""
    if "d" not in state:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -gradient
    change, step = gradient - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := change.dot(step)) > _LEAST_CURVATURE:
        for key, entry in (("old_dirs", change), ("old_stps", step), ("ro", 1 / curvature)):
            state[key] = [*state[key], entry][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history, out, shares = list(zip(state["old_dirs"], state["old_stps"], state["ro"])), -gradient, []
    for change, step, weight in reversed(history):
        shares.append(step.dot(out) * weight)
        out -= shares[-1] * change
    out *= state["H_diag"]
    for change, step, weight in history:
        out += (shares.pop() - change.dot(out) * weight) * step
    return out


class LBFGS(Optimizer):
    """Limited-memory BFGS on all parameters as one vector. A step makes up to ``max_iter`` iterations.

    It needs a closure that clears the gradients, computes the loss, calls ``backward`` and returns the loss.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    @property
    def _params(self) -> list[Tensor]:
        found: list[Tensor] = self.param_groups[0]["params"]
        return found

    def _check_group(self, group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: takes one parameter group, since it treats all parameters as one vector")
        if not group["lr"] >= 0:
            raise ValueError(f"LBFGS: lr must not be negative, got {group['lr']}")
        checks.count("LBFGS", "history_size", group["history_size"], 1)
        checks.choice("LBFGS", "line_search_fn", group["line_search_fn"], (None, "strong_wolfe"))

    def _state_dtype(self, parameter: Tensor, key: object) -> Any:
        return xp.result_type(*[widened(_as_real(x.detach())) for x in self._params])

    def _gradient(self) -> Tensor:
        parts = [xp.zeros_like(x) if x.grad is None else x.grad for x in self._params]
        return xp.concat([widened(_as_real(x.contiguous())).reshape(-1) for x in parts])

    def _move(self, step: float, direction: Tensor) -> None:
        parameters = [_as_real(x.detach()) for x in self._params]
        for x, part in zip(parameters, direction.split([x.numel() for x in parameters])):
            x.add_(part.view(x.shape), alpha=step)

    def _searched(self, loss_of: Callable[[], Any], start: Trial, direction: Tensor, step: float, most: int) -> Trial:
        origin = [x.clone() for x in self._params]

        def evaluate(step: float) -> Trial:
            try:
                self._move(step, direction)
                loss, gradient = float(loss_of()), self._gradient()
            finally:
                for x, old in zip(self._params, origin):
                    x.copy_(old)
            return Trial(step, loss, gradient.dot(direction).item(), gradient)

        return strong_wolfe(evaluate, start, step, 1e-9 / direction.abs().max().item(), most)

    @xp.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Iterate until a tolerance or a limit is reached. It returns the closure's first result."""
        if not callable(closure):
            raise TypeError("LBFGS: step needs a closure that computes the loss and its gradient")
        group = self.param_groups[0]
        state = self.state[self._params[0]]
        state.setdefault("n_iter", 0)
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]

        def loss_of() -> Any:
            state["func_evals"] += 1
            with xp.enable_grad():
                if (found := closure()) is None:
                    raise TypeError("LBFGS: the closure must return the loss")
            return found

        first = loss_of()
        loss, gradient = float(first), self._gradient()
        for left in reversed(range(group["max_iter"])):
            if gradient.abs().max() <= group["tolerance_grad"]:
                break
            state["n_iter"] += 1
            shortening = 1.0 if "d" in state else min(1.0, 1 / gradient.abs().sum().item())
            direction, step = _direction(state, gradient, group["history_size"]), shortening * float(group["lr"])
            state.update(d=direction, t=step, prev_flat_grad=gradient, prev_loss=loss)
            if (slope := gradient.dot(direction).item()) > -group["tolerance_change"]:
                break
            if group["line_search_fn"] is not None and math.isfinite(slope):
                start, most = Trial(0.0, loss, slope, gradient), last_evaluation - state["func_evals"]
                step, loss, _, gradient = self._searched(loss_of, start, direction, step, most)
                self._move(step, direction)
                state["t"] = step
            else:
                self._move(step, direction)
                if left:
                    loss, gradient = float(loss_of()), self._gradient()
            moved, gained = direction.abs().max().item() * step, abs(loss - state["prev_loss"])
            if state["func_evals"] >= last_evaluation or min(moved, gained) < group["tolerance_change"]:
                break
        return first
