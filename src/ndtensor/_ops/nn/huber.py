"""The Huber loss of each difference, over a divisor."""

from __future__ import annotations

from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.indexing.searching import where


def _huber(differences: Tensor, delta: float, divisor: float) -> Tensor:
    magnitudes = differences.abs()
    clipped = magnitudes.clip(max=delta)
    return (clipped if divisor == 1 else clipped / divisor) * (magnitudes - clipped * 0.5)


def _huber_vjp(g: Tensor, x: Tensor, delta: float, divisor: float) -> Tensor:
    slopes = where(x.abs() < delta, x, x.sign() * delta)
    return g * (slopes if divisor == 1 else slopes / divisor)


huber = Composite("huber_loss", _huber, Rule(_huber_vjp, reach=unchanged))
