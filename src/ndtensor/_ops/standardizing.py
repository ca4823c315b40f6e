"""What batch, layer, group and instance norm share: mean 0 and variance 1 over some axes, then a scale and a shift."""

from __future__ import annotations

import math

from ndtensor._core.fusing import fuse
from ndtensor._core.grad_mode import enabled
from ndtensor._core.op import Rule, moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.activations import total, whole_lanes
from ndtensor._ops.arithmetic import sqrt, square
from ndtensor._ops.composite import Composite


def _average(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    shape = x.shape
    return total(x, axis) / math.prod([shape[at] for at in axis])


class Moments:
    """The mean and the biased variance that a call found, lined up with its input and outside the graph."""

    __slots__ = ("eps", "mean", "variance")

    eps: float
    mean: Tensor
    variance: Tensor

    def measure(self, x: Tensor, axis: tuple[int, ...]) -> Tensor:
        """Fill this in, and give ``x`` less its mean."""
        self.mean = _average(x, axis)
        centered = x - self.mean
        self.variance = _average(square(centered), axis)
        return centered

    def gain(self) -> Tensor:
        return 1.0 / sqrt(self.variance + self.eps)

    def recall(self, x: Tensor, axis: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """``x`` less its mean, and the gain. A higher derivative needs both as functions of ``x``."""
        if not enabled.get():
            return x - self.mean, self.gain()
        recorded = Moments()
        recorded.eps = self.eps
        return recorded.measure(x, axis), recorded.gain()


def _is_flat(weight: Tensor, ndim: int, axis: tuple[int, ...]) -> bool:
    """Whether the weight is constant within each lane, so that it can join the gain."""
    return all(length == 1 or at not in axis for at, length in enumerate(weight.shape, ndim - weight.ndim))


def _forward(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: tuple[int, ...], moments: Moments) -> Tensor:
    centered, gain = moments.measure(x, axis), moments.gain()
    if weight is None:
        out = centered * gain
    else:
        out = centered * (gain * weight) if _is_flat(weight, x.ndim, axis) else centered * gain * weight
    return out if bias is None else out + bias


def _by_input(g: Tensor, x1: Tensor, x2: Tensor | None, axis: tuple[int, ...], moments: Moments) -> Tensor:
    centered, gain = moments.recall(x1, axis)
    scale = gain
    if x2 is not None:
        g, scale = (g, gain * x2) if _is_flat(x2, x1.ndim, axis) else (g * x2, gain)
    return (g - _average(g, axis) - centered * (_average(g * centered, axis) * square(gain))) * scale


def _by_weight(g: Tensor, x1: Tensor, axis: tuple[int, ...], moments: Moments) -> Tensor:
    centered, gain = moments.recall(x1, axis)
    return g * (centered * gain)


_STANDARDIZE = Composite(
    "standardize", _forward, Rule(_by_input, reach=whole_lanes), Rule(_by_weight, reach=unchanged), moves(unchanged)
)


@fuse
def standardize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: tuple[int, ...], eps: float
) -> tuple[Tensor, Moments]:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, for operands of one kind that broadcast to ``x``."""
    moments = Moments()
    moments.eps = eps
    return _STANDARDIZE(x, weight, bias, axis=axis, moments=moments), moments
