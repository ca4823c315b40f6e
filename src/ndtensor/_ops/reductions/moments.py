"""The mean and the variance of a tensor of 32 bits or more, without overflow or underflow on the way."""

from __future__ import annotations

import math

import numpy as np

from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.autograd.graph import is_recorded
from ndtensor._core.dispatch.composite import Composite, OptionalKernel
from ndtensor._core.dispatch.op import Rule
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._ops.reductions.axes import (
    count_of,
    inverse_root,
    namespace,
    spread,
    summed,
    unless_out_of_range,
    with_keepdims,
)
from ndtensor._ops.shape.views import squeeze
from ndtensor._transforms.fuse import fuse
from ndtensor.backend import _scaled

_Axes = tuple[int, ...]
_WORTH_FUSING = 1 << 21


def _divided_sum(x: Tensor, axis: _Axes, keepdims: bool, shape: tuple[int, ...], count: Tensor | int) -> Tensor:
    shrink = _scaled.headroom(count_of(shape, axis))

    def shrunk() -> Tensor:
        with np.errstate(over="ignore", under="ignore"):
            return summed(x * shrink, axis, keepdims) / (count * shrink)

    return unless_out_of_range(lambda: summed(x, axis, keepdims) / count, shrunk)


def _mean_rule(g: Tensor, x_shape: tuple[int, ...], axis: _Axes, keepdims: bool) -> Tensor:
    return spread(g / count_of(x_shape, axis), x_shape, axis, keepdims)


_MEAN = Composite(
    "mean",
    lambda x, axis, keepdims: _divided_sum(x, axis, keepdims, x.shape, count_of(x.shape, axis)),
    Rule(_mean_rule, reach=with_keepdims),
    replaceable=True,
    is_linear=True,
)
_DIVIDED_SUM = Composite(
    "mean",
    _divided_sum,
    Rule(lambda g, axis, keepdims, shape, count: spread(g / count, shape, axis, keepdims), reach=with_keepdims),
)


def divided_sum(x: Tensor, axes: _Axes, keepdims: bool, count: Tensor | int) -> Tensor:
    """The sum over a constant ``count``."""
    return _DIVIDED_SUM(x, axis=axes, keepdims=keepdims, shape=x.shape, count=count)


def mean(x: Tensor, axes: _Axes, keepdims: bool) -> Tensor:
    if type(x) is Tensor and element_count(x):  # the sum of a deferred tensor can be fused
        return _MEAN(x, axis=axes, keepdims=keepdims)
    return divided_sum(x, axes, keepdims, count_of(x.shape, axes))


def _scaled_variance(
    x: Tensor, centre: Tensor | None = None, *, axis: _Axes, keepdims: bool, freedom: float, root: bool
) -> tuple[Tensor, ...]:
    xp, centre = namespace(x), mean(x, axis, True) if centre is None else centre
    scale, total, drift = _scaled.central_sums(xp, x, centre, axis)
    total, offset = _scaled.about_mean(xp, total, drift, count_of(x.shape, axis))
    out = _scaled.spread_from(xp, scale, total, freedom, root)
    return out if keepdims else squeeze(out, axis), centre, scale, total, offset


_SCALED_VARIANCE = OptionalKernel("scaled_variance", _scaled_variance)


def _variance(
    x: Tensor, axis: _Axes, keepdims: bool, freedom: Tensor | float, root: bool, about: Tensor | None
) -> tuple[Tensor, ...]:
    """A tensor as ``freedom`` is a divisor for each lane, and needs ``keepdims``."""
    operands, divisor = (x,) if about is None else (x, about), math.inf if isinstance(freedom, Tensor) else freedom
    out, centre, scale, total, offset = _SCALED_VARIANCE(
        *operands, axis=axis, keepdims=keepdims, freedom=divisor, root=root
    )
    if isinstance(freedom, Tensor):
        out = _scaled.spread_from(namespace(x), scale, total, freedom, root)
    return out, centre, scale, total, offset


def _gradient(x: Tensor, scale: Tensor, centre: Tensor, offset: Tensor, gain: Tensor, root: bool) -> Tensor:
    gradient = (x / scale - centre - offset) * gain
    return gradient if root else gradient * scale


_fused_gradient = fuse(_gradient)


def _variance_rule(
    g: Tensor, x: Tensor, axis: _Axes, keepdims: bool, freedom: Tensor | float, root: bool,
    centre: Tensor, scale: Tensor, total: Tensor, offset: Tensor,
) -> Tensor:  # fmt: skip
    g, centre = with_keepdims(g, axis, keepdims), centre / scale
    if enabled.get():  # a higher derivative needs them as functions of x
        deviations = x / scale - centre
        offset = summed(deviations, axis, True) / count_of(x.shape, axis)  # scaled, so it cannot overflow
        total = summed(_scaled.squared(deviations - offset), axis, True)
    gain = g * (inverse_root(total * freedom) if root else 2 / freedom)
    return (_gradient if math.prod(x.shape) < _WORTH_FUSING else _fused_gradient)(x, scale, centre, offset, gain, root)


_VARIANCE = {
    root: Composite(
        name, _variance, Rule(_variance_rule, reach=with_keepdims), residuals=("centre", "scale", "total", "offset")
    )
    for root, name in ((False, "var"), (True, "std"))
}


def variance(x: Tensor, axes: _Axes, keepdims: bool, correction: float, root: bool) -> Tensor:
    """The variance, or its ``root``."""
    freedom = count_of(shape := x.shape, axes) - correction
    if 0 in shape:
        return summed(_scaled.squared(x), axes, keepdims) * math.nan
    options = {"axis": axes, "keepdims": keepdims, "freedom": freedom if freedom > 0 else math.nan, "root": root}
    out: Tensor = _VARIANCE[root](x, **options, about=None) if is_recorded(x) else _SCALED_VARIANCE(x, **options)[0]
    return out


def spread_about(x: Tensor, centre: Tensor, axes: _Axes, freedom: Tensor, root: bool) -> Tensor:
    """The same, given the mean and a divisor for each lane. Both keep the reduced axes, as the result does."""
    if 0 in x.shape:
        return variance(x, axes, True, 0.0, root)
    return _VARIANCE[root](x, axis=axes, keepdims=True, freedom=freedom, root=root, about=centre)
