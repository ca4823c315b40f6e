"""The adjoint method for an ODE, in memory that does not follow the number of steps.

The trajectory is solved again from checkpoints, a few steps at a time and last to first. Over each such piece the
cotangent of the state is integrated backwards, with the method and the tolerances of the forward solve.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.integrate

from ndtensor.scipy._namesakes import Host
from ndtensor.scipy._solvers.problems import not_converged
from ndtensor.scipy._solvers.systems import System

_OUTPUTS_PER_CHECKPOINT = 16
_COARSE, _FINE = np.polynomial.legendre.leggauss(3), np.polynomial.legendre.leggauss(4)


def _steps(name: str, solver: Any) -> Iterator[Any]:
    while solver.status == "running":
        message = solver.step()
        if solver.status == "failed":
            raise not_converged(f"the derivative of {name}", message)
        yield solver
    solver.__dict__ = {"y": solver.y}  # its closures form a cycle, which would keep the trajectory alive


def _pieces(system: System, start: float, y: Host, stop: float) -> Iterator[Any]:
    """The dense solution in pieces, last to first. If it is too long to keep, so many checkpoints are kept instead."""
    room = min(max((1 << 24) // len(y), 16), 64)
    times, interpolants, checkpoints, stride, count = [start], [], [(start, y)], room // 2, 0
    for count, solver in enumerate(_steps(system.name, system.solver(start, y, stop)), 1):
        if count <= room:
            times.append(solver.t)
            interpolants.append(solver.dense_output())
        else:
            interpolants.clear()
        if count % stride == 0 and solver.status == "running":
            checkpoints.append((solver.t, solver.y.copy()))
            if len(checkpoints) > room:
                checkpoints, stride = checkpoints[::2], stride * 2
    if count <= room:
        yield start, scipy.integrate.OdeSolution(times, interpolants)
        return
    while checkpoints:
        start, y = checkpoints.pop()
        yield from _pieces(system, start, y, stop)
        stop = start


def _quadrature(sample: Callable[[float], Host], a: float, b: float, rtol: float, floor: float, depth: int = 10) -> Any:
    coarse, fine = (
        sum(w * sample((a + b + x * (b - a)) / 2) for x, w in zip(*rule)) * (b - a) / 2 for rule in (_COARSE, _FINE)
    )
    if not depth or not np.abs(fine - coarse).max() > 10 * rtol * max(np.abs(fine).max(), floor):
        return fine
    floor = max(floor, np.abs(fine).max()) / 2
    return sum(_quadrature(sample, *ends, rtol, floor, depth - 1) for ends in ((a, (a + b) / 2), ((a + b) / 2, b)))


class _Adjoint:
    """An explicit method carries the parameters' gradient in its state. An implicit one would need its Jacobian."""

    def __init__(self, system: System, g: Host, values: Host) -> None:
        self.system, self.state = system, np.zeros_like(g[0])
        self.parameters = np.zeros(system.callback.flat_size())
        self.step: float | None = None
        sizes = system.atol / system.rtol + np.abs(values).max(axis=0) + 1e-300
        floor = max(np.min(system.atol / sizes), 1e-8 * system.rtol) * (np.abs(g) * sizes).max()
        self.atol = np.concatenate([floor / sizes, np.full(len(self.parameters) * system.is_explicit, floor)])

    def integrate(self, trajectory: Callable[[float], Host], start: float, stop: float) -> None:
        system, n = self.system, len(self.state)
        if abs(stop - start) <= 1e-13 * abs(start):
            return
        if system.is_explicit:
            first = self.step and min(self.step, abs(stop - start))
            solver = system.method(
                lambda t, z: -np.concatenate(system.vjp(t, trajectory(t), z[:n])),
                start, np.concatenate([self.state, self.parameters]), stop,
                **system.tolerances | {"atol": self.atol, "first_step": first},
            )  # fmt: skip
            for _ in _steps(system.name, solver):
                self.step = solver.h_abs
            self.state, self.parameters = solver.y[:n], solver.y[n:].real
            return
        options = system.tolerances | system.transposed_structure(trajectory) | {"atol": self.atol}
        solver = system.method(
            lambda t, z: -system.vjp(t, trajectory(t), z, False)[0], start, self.state, stop, **options
        )
        for _ in _steps(system.name, solver):
            if len(self.parameters):
                cotangents, floor = solver.dense_output(), np.abs(self.parameters).max() / 10

                def sample(t: float, cotangents: Any = cotangents) -> Host:
                    return system.vjp(t, trajectory(t), cotangents(t))[1]

                self.parameters = self.parameters + _quadrature(sample, solver.t, solver.t_old, system.rtol, floor)
        self.state = solver.y


def adjoint(system: System, times: Host, values: Host, g: Host) -> tuple[Host, Host]:
    """The gradients of the start and of the captured tensors. The times are distinct, and in the order of the solve."""
    t0, y0 = system.start
    jumps, run = list(np.flatnonzero(np.abs(g).max(axis=1) != 0)), _Adjoint(system, g, values)
    t = times[jumps[-1]] if jumps else t0
    direction = np.sign(t - t0)
    checkpoints = [(t0, y0), *list(zip(times, values))[_OUTPUTS_PER_CHECKPOINT::_OUTPUTS_PER_CHECKPOINT]]
    for checkpoint in reversed(checkpoints):
        for start, trajectory in (
            _pieces(system, checkpoint[0], checkpoint[1], t) if (t - checkpoint[0]) * direction > 0 else ()
        ):
            while jumps and (times[jumps[-1]] - start) * direction > 0:
                run.integrate(trajectory, t, t := times[jumps[-1]])
                run.state = run.state + g[jumps.pop()]
            run.integrate(trajectory, t, t := start)
    return run.state + g[jumps].sum(axis=0), run.parameters
