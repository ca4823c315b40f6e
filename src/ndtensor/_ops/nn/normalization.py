"""What batch, layer, group and instance norm share: mean 0 and variance 1 over some axes, then a scale and a shift."""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.composite import Composite
from ndtensor._core.dispatch.op import Rule, moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import sqrt, square
from ndtensor._ops.reductions import standard
from ndtensor._ops.reductions.rescaling import as_unit, eps_in, known_moderate, known_within, lane_unit
from ndtensor._ops.reductions.standard import total, whole_lanes
from ndtensor._transforms.fuse import fuse

LARGEST_OFFSET = 256.0
"""A mean of up to this many standard deviations is harmless. Rounding a larger one shifts the result visibly."""


def _average(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    shape = x.shape
    return total(x, axis) / math.prod([shape[at] for at in axis])


class Moments:
    """The mean and the biased variance that a call found, lined up with its input and outside the graph.

    With a ``frame`` of ``(origin, unit)``, they and ``eps`` are those of ``(input - origin) / unit``.
    """

    __slots__ = ("eps", "frame", "gain", "mean", "variance")

    mean: Tensor
    variance: Tensor
    gain: Tensor  # the inverse of the standard deviation, with `eps`

    def __init__(self, eps: float | Tensor, frame: tuple[Tensor, Tensor] | None = None) -> None:
        self.eps, self.frame = eps, frame

    def of_input(self, weight: float, correction: float) -> tuple[Tensor, Tensor]:
        """The input's own mean and its variance times ``correction``, both times ``weight``."""
        mean, variance = self.mean, self.variance * (weight * correction)
        if self.frame is None:
            return mean * weight, variance
        origin, unit = self.frame
        return (mean * unit + origin) * weight, variance * unit * unit

    def are_accurate(self) -> bool:
        """Whether it is known that nothing overflowed, underflowed or cancelled."""
        gain = self.gain
        return known_moderate(square(gain)) and known_within(self.mean * gain, -LARGEST_OFFSET, LARGEST_OFFSET)

    def measure(self, x: Tensor, axis: tuple[int, ...]) -> Tensor:
        """Fill this in, and give ``x`` less its mean."""
        self.mean = _average(x, axis)
        centered = x - self.mean
        self.variance = _average(square(centered), axis)
        self.gain = 1.0 / sqrt(self.variance + self.eps)
        return centered

    def recall(self, x: Tensor, axis: tuple[int, ...]) -> tuple[Tensor, Tensor]:
        """``x`` less its mean, and the gain. A higher derivative needs both as functions of ``x``."""
        if not enabled.get():
            return x - self.mean, self.gain
        recorded = Moments(self.eps)
        return recorded.measure(x, axis), recorded.gain


def _is_flat(weight: Tensor, ndim: int, axis: tuple[int, ...]) -> bool:
    """Whether the weight is constant within each lane, so that it can join the gain."""
    return all(length == 1 or at not in axis for at, length in enumerate(weight.shape, ndim - weight.ndim))


def _forward(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: tuple[int, ...], moments: Moments) -> Tensor:
    centered, gain = moments.measure(x, axis), moments.gain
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
    if x._kind.place.is_cpu or not x.size:
        with np.errstate(all="ignore"):
            out = _STANDARDIZE(x, weight, bias, axis=axis, moments=(moments := Moments(eps)))
            if not x.size or moments.are_accurate():
                return out, moments
    low, high = (extreme(x.detach(), axis=axis, keepdims=True) for extreme in (standard.min, standard.max))
    origin = low.clip(min=0.0) + high.clip(max=0.0)  # the point of the range nearest to 0, so no difference overflows
    unit = as_unit((high - origin).maximum(origin - low), math.sqrt(abs(eps)))
    moments = Moments(eps_in(unit, eps), (origin, unit))
    return _STANDARDIZE((x - origin) / unit, weight, bias, axis=axis, moments=moments), moments


def over_root_of_squares(x: Tensor, axis: tuple[int, ...], eps: float, count: int) -> Tensor:
    """``x / sqrt(sum(x**2) / count + eps)``."""
    if x._kind.place.is_cpu:
        with np.errstate(all="ignore"):
            spread = total(square(x), axis) / count + eps
        if known_moderate(spread):
            return x * (1.0 / sqrt(spread))
    unit = lane_unit(x, axis, math.sqrt(abs(eps)))
    x = x / unit
    return x * (1.0 / sqrt(total(square(x), axis) / count + eps_in(unit, eps)))
