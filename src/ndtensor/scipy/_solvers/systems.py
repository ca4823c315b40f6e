"""An ODE with its start and the settings of its solver."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.integrate

import ndtensor as xp
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.tensor import Tensor
from ndtensor.autograd._trace import traced_argument
from ndtensor.scipy._namesakes import Host, constant
from ndtensor.scipy._solvers.callbacks import Callback, as_array, as_point, gradients

_EXPLICIT = (scipy.integrate.RK23, scipy.integrate.RK45, scipy.integrate.DOP853)


class System:
    """``options`` are those of the solver class ``method``, with functions of arrays. A solve sets ``failure``."""

    failure: str | None = None
    _broken = 0  # how many derivatives in a row were not finite; a trial step may give a few

    def __init__(
        self, name: str, function: Callable[..., Any], t0: Tensor, y0: Tensor, method: Any, options: dict[str, Any]
    ) -> None:
        def slope(t: Any, y: Tensor) -> Tensor:
            out = xp.asarray(function(t, y))
            return (
                out if out.shape == y.shape else (out.reshape(-1) if out.size > 1 else out.reshape(())).expand(y.shape)
            )

        self.name, self.callback, self.t0, self.y0 = name, Callback(name, slope), t0.clone(), y0.clone()
        self.start, self.place = (t0.item(), as_array(y0)), y0._kind.place
        self.method, self.is_explicit = method, issubclass(method, _EXPLICIT)
        self.options = {key: x for key, x in options.items() if key != "first_step"}
        self.rtol, self.atol = (
            float(np.min(options.get("rtol", 1e-3))),
            np.broadcast_to(options.get("atol", 1e-6), y0.shape),
        )
        self.tolerances = {"rtol": self.rtol, "atol": self.atol, "max_step": options.get("max_step", np.inf)}

    def slope(self, t: float, y: Host) -> Host:
        return self.callback.array(t, as_point(y, self.place))

    def solver(self, start: float, y: Host, stop: float) -> Any:
        return self.method(self.slope, start, y, stop, **self.options)

    def _linearized(self, t: float, y: Host) -> tuple[Tensor, list[Any]]:
        point = traced_argument(self.name, as_point(y, self.place))
        nodes = [edge_of(point), *self.callback.captured]
        return self.callback(t, point), nodes

    def _pulled(self, out: Tensor, nodes: list[Any], cotangent: Host) -> tuple[Host, Host]:
        by_state, *others = gradients(out, constant(cotangent, out), nodes)
        return np.zeros_like(cotangent) if by_state is None else to_host(by_state), self.callback.flattened(others)

    def _checked(self, t: float, *parts: Host) -> Any:
        """SciPy's solvers would go on for ever from a slope that is not finite."""
        self._broken = 0 if all(np.isfinite(part.sum()) for part in parts) else self._broken + 1
        if self._broken and (self._broken > 50 or t == self.start[0]):
            raise RuntimeError(
                f"backward: the function given to {self.name} has no finite derivative near t={t:.6g}, as a square "
                "root has none at 0; start slightly away from that point, or smooth the function there"
            )
        return parts

    def vjp(self, t: float, y: Host, cotangent: Host, with_parameters: bool = True) -> tuple[Host, Host]:
        """In the state, and in the captured tensors."""
        out, nodes = self._linearized(t, y)
        return self._checked(t, *self._pulled(out, nodes if with_parameters else nodes[:1], cotangent))

    def jacobians(self, t: float, y: Host) -> tuple[Host, Host, Host]:
        """The slope, and its Jacobians in the state and in the captured tensors."""
        out, nodes = self._linearized(t, y)
        by_state, by_parameters = zip(*[self._pulled(out, nodes, row) for row in np.eye(len(y))])
        return self._checked(t, to_host(out), np.array(by_state), np.array(by_parameters))

    def transposed_structure(self, trajectory: Callable[[float], Host]) -> dict[str, Any]:
        """What the user has said of the Jacobian, for the adjoint system."""
        options, jac = self.options, self.options.get("jac")
        if options.get("lband") is not None or options.get("uband") is not None:
            return {"lband": options.get("uband"), "uband": options.get("lband")}
        if jac is not None:
            return {"jac": (lambda t, _: -jac(t, trajectory(t)).conj().T) if callable(jac) else -jac.conj().T}
        return {} if options.get("jac_sparsity") is None else {"jac_sparsity": options["jac_sparsity"].T}
