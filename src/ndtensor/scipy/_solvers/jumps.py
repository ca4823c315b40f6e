"""Finds a jump of an integrand or a right-hand side whose position may move with a tensor in the graph.

Moving it changes the integral by a term that no derivative of the function shows, so such a gradient is refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.autograd.graph import edge_of
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dispatch.modes import KernelCall, Mode
from ndtensor._core.tensor import Tensor

_STEPS = ("ceil", "floor", "floor_divide", "greater", "greater_equal", "less", "less_equal", "round", "sign", "trunc")
_HALVINGS, _MOST_SEARCHES = 44, 4


class Switches(Mode):
    """Notes the step functions of tensors in the graph: their operands, and their outcomes."""

    def __init__(self) -> None:
        self.operands: list[Tensor] = []
        self.outcomes: list[bytes] = []

    def apply(self, call: KernelCall) -> Any:
        out = call.run()
        if call.kernel.name in _STEPS and (moving := [x for x in call.tensors() if edge_of(x)]):
            self.operands += moving
            self.outcomes.append(to_host(out).tobytes())
        return out


class Probe(NamedTuple):
    point: Sequence[Any]  # the time or the variable of integration comes first
    outcomes: list[bytes]
    value: np.ndarray[Any, Any]


def _gap(left: Probe, right: Probe) -> float:
    return float(np.abs(right.value - left.value).max(initial=0))


def find_jump(probe: Callable[[Sequence[Any]], Probe], probes: Sequence[Probe]) -> float | None:
    """Bisect between neighbours whose switches differ. At a mere kink, the gap between their values closes."""
    searches = 0
    for left, last in itertools.pairwise(sorted(probes, key=lambda each: float(each.point[0]))):
        while left.outcomes != last.outcomes and (searches := searches + 1) <= _MOST_SEARCHES:
            right, gaps, size = last, [], np.abs([left.value, last.value]).max(initial=0)
            for _ in range(_HALVINGS):
                middle = probe([(a + b) / 2 for a, b in zip(left.point, right.point)])
                left, right = (middle, right) if middle.outcomes == left.outcomes else (left, middle)
                gaps.append(_gap(left, right))
            if gaps[-1] > max(gaps[_HALVINGS // 2] / 2, 1e-6 * size):
                return float(left.point[0])
            left = right
    return None
