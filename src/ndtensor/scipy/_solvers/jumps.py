"""Finds a jump of an integrand or a right-hand side whose position may move with a tensor in the graph.

Moving it changes the integral by a term that no derivative of the function shows, so such a gradient is refused.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ndtensor._core.autograd.graph import Node, edge_of
from ndtensor._core.dispatch.host import to_host
from ndtensor._core.dispatch.modes import KernelCall, Mode
from ndtensor._core.tensor import Tensor

_COMPARISONS, _ROUNDINGS = (
    ("greater", "greater_equal", "less", "less_equal"),
    ("ceil", "floor", "round", "sign", "trunc"),
)
_HALVINGS, _MOST_SEARCHES = 44, 4


class Switch(NamedTuple):
    """A step function of a tensor in the graph."""

    name: str
    operands: Sequence[Any]
    outcome: np.ndarray[Any, Any]

    def argument(self) -> Tensor:
        """What passes a fixed level when the outcome changes."""
        if self.name in _ROUNDINGS:
            return self.operands[0]
        return self.operands[0] - self.operands[1] if self.name in _COMPARISONS else self.operands[0] / self.operands[1]


class Switches(Mode):
    def __init__(self) -> None:
        self.found: list[Switch] = []

    def apply(self, call: KernelCall) -> Any:
        out = call.run()
        if call.kernel.name in (*_COMPARISONS, *_ROUNDINGS, "floor_divide") and any(map(edge_of, call.tensors())):
            self.found.append(Switch(call.kernel.name, call.operands, to_host(out).copy()))
        return out


class Probe(NamedTuple):
    point: Sequence[Any]  # the time or the variable of integration comes first
    switches: list[Switch]
    value: np.ndarray[Any, Any]
    nodes: list[Node | None]  # what may move a switch

    @property
    def outcomes(self) -> list[bytes]:
        return [each.outcome.tobytes() for each in self.switches]


def _gap(left: Probe, right: Probe) -> float:
    return float(np.abs(right.value - left.value).max(initial=0))


def _moves(far: Probe, left: Probe, right: Probe, slope: Callable[..., float]) -> bool:
    """``t / scale > 0`` is a test of a tensor too, but its slope in that vanishes as the jump comes near."""
    for distant, before, after in zip(far.switches, left.switches, right.switches):
        if before.outcome.shape != after.outcome.shape:
            return True
        flipped = before.outcome != after.outcome
        if flipped.any() and slope(before, flipped, left.nodes) > 1e-6 * slope(distant, flipped, far.nodes):
            return True
    return False


def find_jump(
    probe: Callable[[Sequence[Any]], Probe], slope: Callable[..., float], probes: Sequence[Probe]
) -> float | None:
    """Bisect between neighbours whose switches differ. At a mere kink, the gap between their values closes."""
    searches = 0
    for left, last in itertools.pairwise(sorted(probes, key=lambda each: float(each.point[0]))):
        while left.outcomes != last.outcomes and (searches := searches + 1) <= _MOST_SEARCHES:
            far, right, gaps, size = left, last, [], np.abs([left.value, last.value]).max(initial=0)
            for _ in range(_HALVINGS):
                middle = probe([(a + b) / 2 for a, b in zip(left.point, right.point)])
                left, right = (middle, right) if middle.outcomes == left.outcomes else (left, middle)
                gaps.append(_gap(left, right))
            if gaps[-1] > max(gaps[_HALVINGS // 2] / 2, 1e-6 * size) and _moves(far, left, right, slope):
                return float(left.point[0])
            left = right
    return None
