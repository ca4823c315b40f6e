"""The Huber loss of each difference, over a divisor."""

from __future__ import annotations

from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import where


def _huber(gaps: Tensor, delta: float, divisor: float) -> Tensor:
    sizes = gaps.abs()
    near = sizes.clip(max=delta)
    return (near if divisor == 1 else near / divisor) * (sizes - near * 0.5)


def _huber_rule(g: Tensor, x: Tensor, delta: float, divisor: float) -> Tensor:
    slopes = where(x.abs() < delta, x, x.sign() * delta)
    return g * (slopes if divisor == 1 else slopes / divisor)


huber = Composite("huber_loss", _huber, Rule(_huber_rule, reach=unchanged))
