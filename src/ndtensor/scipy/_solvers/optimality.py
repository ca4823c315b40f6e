"""A minimum as the root of its optimality conditions, with the bounds and constraints that hold it in place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import ndtensor as xp
from ndtensor._core.autograd.grad_mode import call_in
from ndtensor._core.tensor import Tensor
from ndtensor.scipy._namesakes import ArrayLike, Host, constant, needs_gradient
from ndtensor.scipy._solvers.callbacks import as_array, strictly
from ndtensor.scipy._solvers.implicit import root_of

_NEAR = 1e-2
"""Relative to the solution. An interior method may stop so far from a limit that holds it."""


class Limits(NamedTuple):
    """``low <= function(x) <= high``."""

    function: Callable[[Tensor], Any]
    low: ArrayLike
    high: ArrayLike


def _slacks(limits: Limits, x: Tensor) -> Tensor:
    """How far inside its lower limit each element is, and then how far inside its upper one."""
    values = xp.asarray(limits.function(x)).reshape(-1)
    low, high = (xp.asarray(each, device=x.device) for each in limits[1:])
    return xp.concat([values - low, high - values])


def _numbers(function: Callable[..., Any], *arguments: Any) -> Host:
    return as_array(call_in(False, function, *arguments))


def _binding(hessian: Host, gradient: Host, normals: Host, slacks: Host, is_equality: Host) -> tuple[Host, Host]:
    """Which limits hold the minimum of the quadratic model in place, and their multipliers."""
    kept, n = np.arange(len(slacks)), len(gradient)
    while True:
        rows = normals[kept]
        system = np.block([[hessian, -rows.T], [rows, np.zeros((len(kept),) * 2)]])
        multipliers = np.linalg.lstsq(system, -np.concatenate([gradient, slacks[kept]]))[0][n:]
        pulls = np.where(is_equality[kept], math.inf, multipliers * np.linalg.norm(rows, axis=1))
        if not len(kept) or pulls.min() >= 0:
            return kept, multipliers
        kept = np.delete(kept, pulls.argmin())


def minimum_of(
    name: str,
    objective: Callable[[Tensor], Any],
    x: Tensor,
    failure: str | None,
    bounds: tuple[ArrayLike, ArrayLike] = (-math.inf, math.inf),
    constraints: Sequence[Limits] = (),
    lands_on_bounds: bool = False,
) -> Tensor:
    """The vector ``x``, in the graph as a local minimum. Some solvers end exactly on the bounds that bind."""
    if not xp.is_grad_enabled():
        return x
    box, n, point = Limits(lambda x: x, *bounds), len(x), as_array(x)
    if not needs_gradient(
        strictly(objective, x.clone()), bounds, [strictly(_slacks, c, x.clone()) for c in constraints]
    ):
        return x

    def value(x: Tensor) -> Tensor:
        return strictly(objective, x).reshape(())

    def slacks(x: Tensor) -> Tensor:
        return xp.concat([strictly(_slacks, each, x) for each in (box, *constraints)])

    gradient, room = _numbers(xp.grad(value), x), _numbers(slacks, x)
    is_pressed = (room[: 2 * n] <= 0) & (np.concatenate([gradient, -gradient]) > 0)
    is_pressed[:n] |= (room[:n] + room[n : 2 * n] == 0) & ~is_pressed[n:]
    if not constraints and (lands_on_bounds or not (room[~is_pressed] < _NEAR * max(np.abs(point).max(), 1)).any()):
        rows, multipliers = np.zeros(0, int), np.zeros(0)
    else:
        normals, sizes = (
            _numbers(xp.jacobian(slacks), x),
            [len(_numbers(_slacks, each, x)) for each in (box, *constraints)],
        )
        halves = np.split(room, np.cumsum(sizes)[:-1])
        is_tied = [np.add(*np.split(each, 2)) <= 0 for each in halves]
        is_equality = np.concatenate([np.r_[each, each & False] for each in is_tied])
        is_twin = np.concatenate([np.r_[each & False, each] for each in is_tied])
        is_near = room < _NEAR * max(np.abs(point).max(), 1) * np.linalg.norm(normals, axis=1)
        rows = np.flatnonzero(is_equality | (is_near & ~is_twin))
        kept, multipliers = _binding(
            _numbers(xp.hessian(value), x), gradient, normals[rows], room[rows], is_equality[rows]
        )
        rows, is_pressed = rows[kept], np.zeros(2 * n, bool)
    at_low, at_high, chosen = (constant(each, x) for each in (is_pressed[:n], is_pressed[n:], rows))

    def conditions(unknowns: Tensor) -> Tensor:
        """Those of Karush, Kuhn and Tucker, for the point followed by the multipliers."""
        x, weights = unknowns[:n], unknowns[n:]
        if len(rows):
            return xp.concat([xp.grad(lambda x: value(x) - weights @ slacks(x)[chosen])(x), slacks(x)[chosen]])
        if not is_pressed.any():
            return xp.grad(value)(x)
        room = _slacks(box, x)
        return xp.where(at_low, room[:n], xp.where(at_high, room[n:], xp.grad(value)(x)))

    return root_of(name, conditions, xp.concat([x, constant(multipliers, x)]), failure)[:n]
