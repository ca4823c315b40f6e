"""Softmax, its logarithm, and ``logsumexp``."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ndtensor._core import checks
from ndtensor._core.autograd.grad_mode import enabled
from ndtensor._core.checks import Axes
from ndtensor._core.convert import as_tensor
from ndtensor._core.dispatch.composite import Composite, OptionalKernel
from ndtensor._core.dispatch.host import known_within
from ndtensor._core.dispatch.op import Rule, unchanged
from ndtensor._core.operands import REAL_FLOATING, cast
from ndtensor._core.tensor import Tensor, element_count
from ndtensor._core.widening import widened
from ndtensor._ops.elementwise.transcendental import exp, log, log1p
from ndtensor._ops.indexing.searching import where
from ndtensor._ops.reductions import standard
from ndtensor._ops.reductions.standard import reduced_axes, total, whole_lanes
from ndtensor._ops.shape.views import squeeze
from ndtensor._transforms.fuse import fuse
from ndtensor._transforms.layers import Layer

_AWAY_FROM_ONE = 1 + 1 / 16
"""The logarithm of a rounded total that is at least this large loses at most four bits."""


def _exponentials(x: Tensor, axis: tuple[int, ...]) -> tuple[Tensor, ...]:
    """``exp(x - peaks)``, which cannot overflow, the maxima of the lanes, and the sums of the first. Not recorded."""
    peaks = standard.max(x, axis=axis, keepdims=True)
    with np.errstate(over="ignore"):
        powers = exp(x - peaks)
    return powers, peaks, total(powers, axis)


_EXPONENTIALS: Callable[..., tuple[Tensor, ...]] = OptionalKernel("exponentials", _exponentials)


@fuse
def _total_below_one(powers: Tensor, axis: tuple[int, ...]) -> Tensor:
    return total(powers - powers.floor(), axis)


def _log_of(totals: Tensor, powers: Tensor, axis: tuple[int, ...]) -> Tensor:
    """A total just above 1 has lost the digits of its small terms, so those are added again without the 1."""
    if known_within(totals, _AWAY_FROM_ONE, math.inf):
        return log(totals)
    return where((totals >= 1) & (totals < 2), log1p(_total_below_one(powers, axis)), log(totals))


def _softmax(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    powers, _, totals = _EXPONENTIALS(x, axis=axis)
    return powers.div_(totals)


def _log_softmax(x: Tensor, axis: tuple[int, ...]) -> Tensor:
    powers, peaks, totals = _EXPONENTIALS(x, axis=axis)
    return (x - peaks).sub_(_log_of(totals, powers, axis))


def _shifted(x: Tensor, axis: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """``_exponentials`` for lanes whose maximum may be infinite. It may be recorded."""
    peaks = standard.max(x.detach(), axis=axis, keepdims=True)
    peaks = where(peaks.isfinite(), peaks, 0.0)
    powers = exp(x - peaks)
    return powers, peaks, total(powers, axis)


def _logsumexp(x: Tensor, axis: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    with np.errstate(all="ignore"):  # a lane whose maximum is infinite has that as its result
        powers, peaks, totals = _shifted(x, axis)
        return _log_of(totals, powers, axis) + peaks, peaks, totals


def _logsumexp_rule(g: Tensor, x: Tensor, axis: tuple[int, ...], peaks: Tensor, totals: Tensor) -> Tensor:
    """The softmax. ``exp(x - y)`` would be wrong where ``y`` has rounded to a large maximum."""
    powers, _, totals = _shifted(x, axis) if enabled.get() else (exp(x - peaks), peaks, totals)
    return powers * (g / totals)


@fuse
def _refined_vjp(g: Tensor, y: Tensor, axis: tuple[int, ...], is_log: bool) -> Tensor:
    """The gradient of a lane adds up to zero. One step of refinement makes it so where a term near 1 cancels."""
    probabilities = exp(y) if is_log else y
    estimate = g - probabilities * total(g, axis) if is_log else y * (g - total(g * y, axis))
    return estimate - probabilities * total(estimate, axis)


_SOFTMAX_VJP = OptionalKernel("softmax_vjp", _refined_vjp)


def _softmax_vjp(g: Tensor, y: Tensor, axis: tuple[int, ...], is_log: bool) -> Tensor:
    return (_refined_vjp if enabled.get() else _SOFTMAX_VJP)(g, y, axis=axis, is_log=is_log)


_SOFTMAX = Layer("softmax", _softmax, Rule(lambda g, y, axis: _softmax_vjp(g, y, axis, False), reach=whole_lanes))
_LOG_SOFTMAX = Layer(
    "log_softmax", _log_softmax, Rule(lambda g, y, axis: _softmax_vjp(g, y, axis, True), reach=whole_lanes)
)
_LOGSUMEXP = Layer("logsumexp", _logsumexp, Rule(_logsumexp_rule, reach=unchanged), residuals=("peaks", "totals"))


def _normalized(op: Composite, x: Tensor, axis: int) -> Tensor:
    x = as_tensor(x, op.name, REAL_FLOATING)
    ndim = x.ndim
    axis = checks.axis_of(op.name, axis, ndim or 1)
    if not element_count(x):
        return x.clone()
    return cast(op(widened(x.contiguous()), axis=(axis,) if ndim else ()), x._kind.dtype)


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """``exp(x)``, scaled to sum to one along an axis."""
    return _normalized(_SOFTMAX, x, axis)


def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    """``log(softmax(x))``, without underflow."""
    return _normalized(_LOG_SOFTMAX, x, axis)


def logsumexp(x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False) -> Tensor:
    """``log(sum(exp(x)))`` over axes, or over all, without overflow."""
    x = as_tensor(x, "logsumexp", REAL_FLOATING)
    axes = reduced_axes("logsumexp", x, axis)
    if not element_count(x):
        return standard.sum(x, axis=axes, keepdims=keepdims) - math.inf
    out = cast(_LOGSUMEXP(widened(x), axis=axes), x._kind.dtype)
    return out if keepdims else squeeze(out, axes)
