"""What batch, layer, group and instance norm share: mean 0 and variance 1 over some axes, then a scale and a shift."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.dispatch.op import Rule, moves, unchanged
from ndtensor._core.tensor import Tensor
from ndtensor._ops.elementwise.arithmetic import sqrt, square
from ndtensor._ops.reductions import standard
from ndtensor._ops.reductions.rescaling import as_unit, eps_in, known_moderate, lane_unit
from ndtensor._ops.reductions.standard import total, whole_lanes
from ndtensor._transforms.layers import Layer, fused_unless_compiled

_Axes = tuple[int, ...]
LARGEST_OFFSET = 256.0
"""A mean of up to this many standard deviations is harmless. Rounding a larger one shifts the result visibly."""


def _average(x: Tensor, axis: _Axes) -> Tensor:
    shape = x.shape
    return total(x, axis) / math.prod([shape[at] for at in axis])


class Moments(NamedTuple):
    """The mean and the biased variance that a call found, with the axes kept and detached.

    With a ``frame`` of ``(origin, unit)``, they are those of ``(input - origin) / unit``.
    """

    mean: Tensor
    variance: Tensor
    frame: tuple[Tensor, Tensor] | None = None

    def of_input(self, weight: float, correction: float) -> tuple[Tensor, Tensor]:
        """The input's own mean and its variance times ``correction``, both times ``weight``."""
        mean, variance = self.mean, self.variance * (weight * correction)
        if self.frame is None:
            return mean * weight, variance
        origin, unit = self.frame
        return (mean * unit + origin) * weight, variance * unit * unit


def _statistics(x: Tensor, axis: _Axes, eps: float | Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """``x`` less its mean, the mean, the variance, and the gain: the inverse of the standard deviation."""
    mean = _average(x, axis)
    centered = x - mean
    variance = _average(square(centered), axis)
    return centered, mean, variance, 1.0 / sqrt(variance + eps)


def _centered_and_gain(
    x: Tensor, axis: _Axes, eps: float | Tensor, mean: Tensor, gain: Tensor
) -> tuple[Tensor, Tensor]:
    """``x`` less its mean, and the gain. A higher derivative needs both as functions of ``x``."""
    if not enabled.get():
        return x - mean, gain
    centered, _, _, gain = _statistics(x, axis, eps)
    return centered, gain


def _is_constant_per_lane(weight: Tensor, ndim: int, axis: _Axes) -> bool:
    """Whether the weight is constant within each lane, so that it can join the gain."""
    return all(length == 1 or at not in axis for at, length in enumerate(weight.shape, ndim - weight.ndim))


def _forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: _Axes, eps: float | Tensor
) -> tuple[Tensor, ...]:
    centered, mean, variance, gain = _statistics(x, axis, eps)
    if weight is None:
        out = centered * gain
    else:
        out = centered * (gain * weight) if _is_constant_per_lane(weight, x.ndim, axis) else centered * gain * weight
    return out if bias is None else out + bias, mean, variance, gain


def _input_vjp(
    g: Tensor, x1: Tensor, x2: Tensor | None, axis: _Axes, eps: float | Tensor, mean: Tensor, gain: Tensor
) -> Tensor:
    centered, gain = _centered_and_gain(x1, axis, eps, mean, gain)
    scale = gain
    if x2 is not None:
        g, scale = (g, gain * x2) if _is_constant_per_lane(x2, x1.ndim, axis) else (g * x2, gain)
    return (g - _average(g, axis) - centered * (_average(g * centered, axis) * square(gain))) * scale


def _weight_vjp(g: Tensor, x1: Tensor, axis: _Axes, eps: float | Tensor, mean: Tensor, gain: Tensor) -> Tensor:
    centered, gain = _centered_and_gain(x1, axis, eps, mean, gain)
    return g * (centered * gain)


_STANDARDIZE = Layer(
    "standardize",
    _forward,
    Rule(_input_vjp, reach=whole_lanes),
    Rule(_weight_vjp, reach=unchanged),
    moves(unchanged),
    residuals=("mean", "variance", "gain"),
)


def _framed_forward(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: _Axes, eps: float
) -> tuple[Tensor, ...]:
    low, high = (extreme(x, axis=axis, keepdims=True) for extreme in (standard.min, standard.max))
    origin = low.clip(min=0.0) + high.clip(max=0.0)  # the point of the range nearest to 0, so no difference overflows
    unit = as_unit((high - origin).maximum(origin - low), math.sqrt(abs(eps)))
    return *_forward((x - origin) / unit, weight, bias, axis, eps_in(unit, eps)), origin, unit


_IN_A_FRAME = Layer(
    "standardize",
    _framed_forward,
    Rule(
        lambda g, x1, x2, axis, eps, mean, gain, origin, unit: (
            _input_vjp(g, (x1 - origin) / unit, x2, axis, eps_in(unit, eps), mean, gain) / unit
        ),
        reach=whole_lanes,
    ),
    Rule(
        lambda g, x1, axis, eps, mean, gain, origin, unit: _weight_vjp(
            g, (x1 - origin) / unit, axis, eps_in(unit, eps), mean, gain
        ),
        reach=unchanged,
    ),
    moves(unchanged),
    residuals=("mean", "variance", "gain", "origin", "unit"),
)
"""The same for ``(x - origin) / unit``, in which nothing can overflow, underflow or cancel."""


@fused_unless_compiled
def standardize(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: _Axes, eps: float
) -> tuple[Tensor, Moments]:
    """``(x - mean) / sqrt(variance + eps) * weight + bias``, for operands of one kind that broadcast to ``x``."""
    if x._kind.place.is_cpu or not x.size:
        with np.errstate(all="ignore"):
            out, mean, variance, gain = _STANDARDIZE.with_residuals(x, weight, bias, axis=axis, eps=eps)
            if not x.size or (
                known_moderate(square(gain)) and known_within(mean * gain, -LARGEST_OFFSET, LARGEST_OFFSET)
            ):
                return out, Moments(mean, variance)  # nothing overflowed, underflowed or cancelled
    out, mean, variance, _, origin, unit = _IN_A_FRAME.with_residuals(x, weight, bias, axis=axis, eps=eps)
    return out, Moments(mean, variance, (origin, unit))


def over_root_of_squares(x: Tensor, axis: _Axes, eps: float, count: int) -> Tensor:
    """``x / sqrt(sum(x**2) / count + eps)``."""
    if x._kind.place.is_cpu:
        with np.errstate(all="ignore"):
            spread = total(square(x), axis) / count + eps
        if known_moderate(spread):
            return x * (1.0 / sqrt(spread))
    unit = lane_unit(x, axis, math.sqrt(abs(eps)))
    x = x / unit
    return x * (1.0 / sqrt(total(square(x), axis) / count + eps_in(unit, eps)))
