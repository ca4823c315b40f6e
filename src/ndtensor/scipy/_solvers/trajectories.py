"""The solution of an ODE at given times, as a function of its start, the times and what its right-hand side reads."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import scipy.integrate

import ndtensor as xp
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.tensor import Tensor
from ndtensor._transforms.record.recorder import unseen
from ndtensor.autograd._trace import traced_argument
from ndtensor.scipy._namesakes import Host, constant
from ndtensor.scipy._solvers.adjoint import adjoint
from ndtensor.scipy._solvers.callbacks import Gradients, as_array, as_point, tangent_of
from ndtensor.scipy._solvers.problems import Problem, not_converged
from ndtensor.scipy._solvers.systems import System

_MOST_STATES, _MOST_SENSITIVITIES = 8, 512
"""A system within both gets all its sensitivities from one solve, which needs no restart at each output."""


def _solved(system: System, slope: Any, start: Host, times: Host, options: dict[str, Any]) -> Host:
    """A row for each of the times, which are distinct and in order."""
    if times[-1] == system.start[0]:
        return start[None]
    found = scipy.integrate.solve_ivp(slope, (system.start[0], times[-1]), start, system.method, times, **options)
    if not found.success:
        raise not_converged(f"the derivative of {system.name}", found.message)
    return found.y.T


class States(Problem):
    """The value has a row for each time. The inputs are the initial state, the initial time and the times."""

    def __init__(self, system: System, times: Tensor, values: Host) -> None:
        super().__init__(system.callback, as_point(values, system.place), (system.y0, system.t0, times))
        self.system, self._given, n = system, as_array(times), len(system.y0)
        distances = np.abs(self._given - system.start[0])
        _, self._firsts, self._rows = np.unique(distances, return_index=True, return_inverse=True)
        self._times = self._given[self._firsts]
        is_small = n <= _MOST_STATES and n * (n + self.callback.flat_size()) <= _MOST_SENSITIVITIES
        self._is_small = is_small and not self.value.is_complex()

    def _check(self) -> None:
        if self.system.failure:
            raise not_converged(self.system.name, self.system.failure)
        self.callback.check_unchanged()
        self.callback.check_continuous("solve each side with a function of its own, up to that time or to an event")

    @functools.cached_property
    def _sensitivities(self) -> Host:
        """For each time, the Jacobian in the initial state and then in the captured tensors."""
        system, (_, y0) = self.system, self.system.start
        n, width = len(y0), len(y0) + self.callback.flat_size()

        def slope(t: float, z: Host) -> Host:
            out, by_state, by_parameters = system.jacobians(t, z[:n])
            change = z[n:].reshape(width, n) @ by_state.T
            change[n:] += by_parameters.T
            return np.concatenate([out, change.ravel()])

        self._check()
        options = system.tolerances | {"atol": np.tile(system.atol, width + 1)}
        if not system.is_explicit:
            options["jac"] = lambda t, z: np.kron(np.eye(width + 1), system.jacobians(t, z[:n])[1])
        found = _solved(system, slope, np.concatenate([y0, np.eye(width, n).ravel()]), self._times, options)
        return found[self._rows, n:].reshape(-1, width, n).mT

    def _slopes(self, times: Tensor, states: Tensor) -> Tensor:
        """In the graph only if grad mode is on, and only then does the function get the time as a tensor."""
        if enabled.get():
            return xp.stack([self.callback(t, y.clone()) for t, y in zip(times, states)])
        return constant([self.system.slope(*pair) for pair in zip(times.tolist(), to_host(states))], self.value)

    def pull(self, g: Tensor) -> Gradients:
        (y0, t0, times), host, n = self.inputs, as_array(g), len(self.inputs[0])
        if not len(host):
            return [None] * len(self.operands)
        if self._is_small:
            flat = np.tensordot(host, unseen(lambda: self._sensitivities), 2)
            by_start, by_parameters = flat[:n], flat[n:]
        else:
            self._check()
            np.add.at(merged := np.zeros((len(self._times), n), host.dtype), self._rows, host)
            scale = np.abs(merged).max() or 1.0
            found = unseen(adjoint, self.system, self._times, to_host(self.value)[self._firsts], merged / scale)
            by_start, by_parameters = (each * scale for each in found)
        start = constant(by_start, g)
        return [
            start,
            -xp.vecdot(start, self._slopes(t0[None], y0[None])[0]).real if edge_of(t0) else None,
            xp.vecdot(g, self._slopes(times, self.value)).real if edge_of(times) else None,
            *self.callback.unflattened(by_parameters),
        ]

    def _with_tangent(self, start: Tensor, tangents: Gradients) -> Tensor:
        """Solve for the state and its tangent together, as a system that can be differentiated in turn."""
        system, callback, n = self.system, self.callback, len(start)
        scale = max([float(np.abs(as_array(t)).max(initial=0)) for t in (start, *tangents) if t is not None]) or 1.0
        nodes, scaled = list(callback.captured), [None if t is None else t / scale for t in tangents]

        def slope(t: Any, z: Tensor) -> Tensor:
            y = traced_argument(system.name, z[:n])
            still = [t] if isinstance(t, Tensor) else []
            own, out = [edge_of(y), *nodes, *map(edge_of, still)], callback(t, y)
            return xp.concat([out, tangent_of(out, own, [z[n:], *scaled, *map(xp.zeros_like, still)])])

        options = system.tolerances | {"atol": np.tile(system.atol, 2)}
        both = System(
            system.name, slope, self.inputs[1], xp.concat([self.inputs[0], start / scale]), system.method, options
        )
        values = _solved(both, both.slope, both.start[1], self._times, options)[self._rows]
        return States(both, self.inputs[2], values).solution()[:, n:] * scale

    def push(self, tangents: Gradients) -> Tensor:
        (y0, t0, times), (start, by_t0, by_times, *others) = self.inputs, tangents
        start = xp.zeros_like(y0) if start is None else start
        if not len(times):
            return self.value.clone()
        if by_t0 is not None and edge_of(t0):
            start = start - by_t0 * self._slopes(t0[None], y0[None])[0]
        if self._is_small and not enabled.get() and not any(node.kind.is_complex for node in self.callback.captured):
            parts = [xp.zeros_like(x) if t is None else t for x, t in zip(self.operands[3:], others)]
            out = constant(unseen(lambda: self._sensitivities), y0) @ xp.concat(
                [start, *[t.reshape(-1).to(y0) for t in parts]]
            )
        else:
            self._check()
            out = self._with_tangent(start, others)
        if by_times is not None and edge_of(times):
            out = out + by_times[:, None] * self._slopes(times, self.solution())
        return out
